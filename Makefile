# These need only Python 3.11 or later. Each target installs what it needs into .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: installs bench demo docs test test-slow simulate model lint build kills console

demo: .venv/base.installed
	$(BIN)/python examples/demo.py

# The console in a browser, and the whole stack in the sandbox.
SLOW_TESTS := tests/console tests/sandbox

test: .venv/dev.installed
	$(BIN)/pytest -n 2 $(addprefix --ignore=,$(SLOW_TESTS))

test-slow: .venv/dev.installed
	$(BIN)/pytest -n 2 $(SLOW_TESTS)

# Kills real workers 1,100 times, and times 20 restarts. It takes several minutes.
kills: .venv/dev.installed
	PYTHONPATH=tests $(BIN)/python -m crashes

# Seeded histories of crashes and races. One that fails prints the command that replays it.
FIRST ?= 0
COUNT ?= 100000
simulate: .venv/dev.installed
	PYTHONPATH=tests $(BIN)/python -m simulation $(FIRST) $(COUNT)

# Random programs and chains of redrives, on the engine and on a model of the docs. One that fails prints its seed.
model: COUNT = 20000
model: .venv/dev.installed
	PYTHONPATH=tests $(BIN)/python -m model $(FIRST) $(COUNT) --processes 2

# Times tickseal beside its peers. This one needs npm too, which installs Restate's server.
# For more rounds and the plot: make bench BENCH="7 --plot"
# For a part of the table: make bench BENCH="--only fan_out,children --engines tickseal,restate"
RESTATE_VERSION := 1.8.1
bench: .venv-bench/installed .venv-bench/restate/$(RESTATE_VERSION).installed
	@.venv-bench/bin/python benchmarks/compare.py $(BENCH)

# Rewrites the parts of the docs that follow from the code.
docs: .venv/base.installed
	$(BIN)/python docs/generate.py

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/cfn-lint template.yaml

# This one needs Node.js 20.19 or 22.12, or later. It rebuilds the bundle, and fails if that is not the one in git.
BUNDLE := shared/tickseal/console/static
console:
	cd console && npm ci
	cd console && npm run lint && npm run typecheck && npm run build
	@git diff --exit-code --stat -- $(BUNDLE) && ! git ls-files --others -- $(BUNDLE) | grep . \
		|| { echo "The bundle did not match its source. Commit the new $(BUNDLE)." >&2; exit 1; }

# This one needs Python 3.13 too.
build: .venv-sam/installed
	.ci/build

# Installs the last commit from a wheel and from git, on Python 3.11 and 3.13. It takes several minutes.
installs: .venv-sam/installed
	.ci/install $(WAYS)

# The SAM CLI pins libraries of its own, so it lives apart.
.venv-sam/installed: requirements-sam.txt
	$(PYTHON) -m venv .venv-sam
	.venv-sam/bin/python -m pip install --quiet --disable-pip-version-check --requirement requirements-sam.txt
	@touch $@

.venv-bench/installed: pyproject.toml requirements-dev.txt requirements-bench.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --quiet --disable-pip-version-check \
		--constraint requirements-dev.txt --requirement requirements-bench.txt --editable .
	@touch $@

# The server needs no install script, and the one that comes with it only reports the download.
.venv-bench/restate/$(RESTATE_VERSION).installed:
	npm install --prefix $(@D) --ignore-scripts --no-save --no-package-lock --no-audit --no-fund \
		--loglevel error @restatedev/restate-server@$(RESTATE_VERSION) >&2
	@rm -f $(@D)/*.installed && touch $@

# pip is made last, so a half-made environment is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/base.installed: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(INSTALL) --constraint requirements-dev.txt --editable .
	@touch $@

.venv/dev.installed: .venv/base.installed
	$(INSTALL) --requirement requirements-dev.txt
	@touch $@
