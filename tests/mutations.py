"""Shows that each promise's test fails when one of its guards is removed.

    python tests/mutations.py [WORD...]

Each mutation is applied to a temporary copy of the package, and its test must then fail on every store.
Words select the mutations whose test or file has one in its name. A new guard gets a row here.
The word `simulator` selects instead those whose loss the simulator must notice, and prints the first seed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "shared" / "tickseal"
SECONDS_MAX = 120
SEEDS_MAX = 5000


class Mutation(NamedTuple):
    file: str
    old: str
    new: str
    test: str


def promise(name, *guards):
    return [Mutation(*guard, f"tests/system/test_promises.py::test_{name}") for guard in guards]


_LEASE_CHECK = ("run/attempts.py", " or not holds_lease(step, number)", "")
_GATE = ("run/decide.py", "node.approval is not None and step.approved_input != input_hash", "False")

MUTATIONS = [
    *promise("programmed_actions_only", ("run/decide.py", "self._deployment.obstacle(state, node)", "None")),
    *promise(
        "no_runtime_plan_mutation",
        ("run/builtins.py", ' if value in node.config["cases"] else "default"', ""),
        (
            "run/decide.py",
            "        input_data = checked(",
            "        from tickseal.program.expressions import compile_template\n"
            "        arguments = compile_template(arguments)(scope)\n"
            "        input_data = checked(",
        ),
    ),
    *promise(
        "checkpoint_every_step", ("journal/journal.py", "if (link or changes) and not", "if changes and not")
    ),
    *promise(
        "idempotent_retry",
        ("run/attempts.py", "generation = step.path, 0", "generation = step.path, step.attempts.lease"),
        ("run/attempts.py", "{run.started.nonce} ", ""),
    ),
    *promise(
        "leased_execution",
        ("run/attempts.py", "state.set_due(step, event.until)", "state.set_due(step, at + 1)"),
        ("run/attempts.py", "state.set_due(step, event.until)", "pass"),
        _LEASE_CHECK,
    ),
    *promise(
        "deterministic_dag",
        ("program/graph.py", "self._refuse_cycle(parent, trail)", "pass"),
        (
            "run/paths.py",
            "return self.id, self.index_in_block",
            "return -ord(self.id[0]), self.index_in_block",
        ),
    ),
    *promise("version_pinning", ("engine/execution/deployment.py", "offered != pinned", "False")),
    *promise(
        "fail_closed",
        ("run/steps.py", "if route is None and not", "if False and not"),
        ("journal/blobs.py", "if digest(data) != digest_in(name):", "if False:"),
    ),
    *promise(
        "bounded_tick",
        ("run/decide.py", "decision.steps >= allowance.steps", "False"),
        ("run/decide.py", "self._turn.now + (node.timeout_ms or 0) > allowance.ends_at", "False"),
    ),
    *promise(
        "dead_letter",
        ("run/attempts.py", "step.attempts.count >= node.retry.attempts", "False"),
        ("run/outlook.py", 'run.state == "failed" and not run.parent', "False"),
    ),
    *promise("audit_chain", ("journal/chain.py", "tip is not None and body.prev != tip", "False")),
    *promise(
        "tiers",
        ("program/step.py", 'self.contract.tier in ("T2", "T3")', "False"),
        _GATE,
        ("journal/chain.py", "event.signer != role", "False"),
    ),
    *promise(
        "three_layers",
        (
            "journal/versions.py",
            "version = self.get(tenant, workflow, number)\n",
            "version = self.get(tenant, workflow); seal = version.seal\n",
        ),
    ),
    *promise(
        "effects_are_remembered",
        ("engine/lifecycle/lineage.py", "list(_ids_back_from(ledger, last))[::-1]", "[last.run_id]"),
        (
            "run/inheritance/matching.py",
            "lambda index: value_hash(items[index]), lambda item: item.value.hash",
            "str, lambda item: str(item.index)",
        ),
        (
            "run/inheritance/matching.py",
            'return Judgement("hold", entry, "follows',
            'Judgement("hold", entry, "follows',
        ),
        ("run/inheritance/holds.py", 'return "same_input", found', "pass"),
        ("run/inheritance/holds.py", " and marks.orphan_count(state, handler)", " and False"),
        ("run/inheritance/take_up.py", "if earlier is None and not watched:", "if True:"),
        ("run/compensation.py", "inherited.list_work(turn)", "pass"),
    ),
    *promise(
        "values_arrive_whole",
        ("engine/execution/calling/outputs.py", "finder.check(value, what)", "pass"),
        ("engine/execution/calling/outputs.py", "check_unchanged(made, value, what)", "pass"),
        ("base/values.py", "data = encoded(value)", "data = canonical(value)"),
    ),
    *promise(
        "decided_as_shown",
        ("gateway/gateway.py", "named - open_ids", "set()"),
        ("gateway/gateway.py", "if step.attempts.lease and", "if False and"),
        ("run/resolutions.py", "resolution.attempt not in (None, attempt)", "False"),
        ("run/resolutions.py", "resolution.attempt is None and step.has_waited_for_resolve", "False"),
    ),
]


_PARK = "park = Park(self.head.tip_seq, None if link else self.chain.next_seq)"

# Each is one or more edits, made together where a second guard would stop the run in place of the first.
SIMULATED = {
    "the lease check": [_LEASE_CHECK],
    "the lease check, and the fold's behind it": [
        (*_LEASE_CHECK[:2], ' or step.attempts.state != "leased"'),
        ("run/attempts.py", "event.lease != attempts.lease", "False"),
    ],
    "an approval is bound to its input, in the decision and the fold": [
        _GATE,
        ("run/attempts.py", "node.approval and step.approved_input != event.input_hash", "False"),
        ("run/steps.py", "node.approval and step.approved_input is None", "False"),
    ],
    "an approval is bound to one asking": [("run/steps.py", "step.approved_input = ", "")],
    "a button is bound to its request": [
        ("gateway/gateway.py", "request_of(step).id != click.request", "False")
    ],
    "the write id": [("journal/chain.py", "os.urandom(8).hex()", '""')],
    "the pin check": [("engine/execution/deployment.py", "offered != pinned", "False")],
    "an outside append parks": [("journal/journal.py", "else _outside_parking(turn)", "else None")],
    "a park proves that nothing has changed": [("journal/journal.py", _PARK, "park = None")],
    "a park names the earliest timer": [("run/outlook.py", "else [max(timer.due_at, now)]", "else []")],
    "a blocked run is looked at again": [("run/outlook.py", "times.append(now + RECHECK_MS)", "pass")],
    "a tick parks what it cannot advance": [
        ("journal/journal.py", "if parking is not None and (parked", "if link and parking and (parked")
    ],
    "an unreadable run backs off": [("journal/journal.py", "due_at=now + RECHECK_MS, ", "")],
    "a sender stays due": [("engine/scheduling/held_run.py", "self.outbox.due_at(state, turn.now)", "None")],
    "a repeat is ignored": [
        (
            "run/inbox.py",
            "step is not None and step.awaits(child) and number > step.call.last_message",
            "True",
        )
    ],
    "a half-seen transaction is read again": [("journal/reading.py", "range(REREADS_MAX, 0, -1)", "()")],
    "the head is read before the log": [
        (
            "journal/journal.py",
            "if chain.next_seq <= head.tip_seq:",
            "if chain.next_seq <= self._ledger.store.head(self.key).tip_seq:",
        )
    ],
    "a snapshot moves the head's pointer": [
        ("journal/journal.py", 'changes["snapshot_seq"] = self.chain.next_seq', "pass")
    ],
    "a woken run is read without the index": [
        ("operations/ticks.py", "only=list(helpers),", "only=[],"),
        ("operations/ticks.py", "sweeps=sweeps,", "sweeps=True,"),
    ],
    "the watchdog looks ahead": [("operations/ticks.py", "due(now + HORIZON_MS,", "due(now,")],
}


@contextmanager
def mutated(edits):
    """A folder that holds a copy of the package, with those edits made."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "tickseal")
        shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
        for file, old, new, *_ in edits:
            source = (copy / file).read_text().replace(old, new)
            compile(source, file, "exec")  # a test that fails on a syntax error proves nothing
            (copy / file).write_text(source)
        yield folder


def first_failure(edits):
    """What the simulator says of the first seed that breaks a promise."""
    with mutated(edits) as folder:
        batch = subprocess.run(
            [sys.executable, "-m", "simulation", "0", str(SEEDS_MAX), "--stop"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join([folder, str(ROOT / "tests")])},
            capture_output=True,
            text=True,
        )
    return next((line for line in batch.stdout.splitlines() if line.startswith("Seed ")), None)


def simulate(words):
    missed = 0
    for guard, edits in SIMULATED.items():
        if not words or any(word in guard for word in words):
            failure = first_failure(edits)
            missed += failure is None
            print(f"{'caught' if failure else 'MISSED'}  {guard}  {failure or '':.140}", flush=True)
    return 1 if missed else 0


def outcomes(tests, mutation=None):
    """Whether each case `passed`, `failed` or `broke` before it ran, on a copy of the package."""
    with mutated([mutation] if mutation else []) as folder:
        report = Path(folder, "report.xml")
        subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--junitxml={report}", *tests],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": folder},
            capture_output=True,
            timeout=SECONDS_MAX,
        )
        return [_outcome(case) for case in ElementTree.parse(report).iter("testcase")]


def _outcome(case):
    tags = {child.tag for child in case}
    return "broke" if tags & {"error", "skipped"} else "failed" if "failure" in tags else "passed"


def main(words):
    if words[:1] == ["simulator"]:
        return simulate(words[1:])
    chosen = [each for each in MUTATIONS if not words or any(word in each.test + each.file for word in words)]
    if not chosen or set(outcomes(sorted({mutation.test for mutation in chosen}))) != {"passed"}:
        return "No mutation was selected, or the tests do not pass on the package as it is."
    missed = 0
    for mutation in chosen:
        found = outcomes([mutation.test], mutation)
        is_caught = set(found) == {"failed"}
        missed += not is_caught
        name = mutation.test.partition("::")[2]
        print(
            f"{'caught' if is_caught else 'MISSED'}  {name}  {mutation.file}  {' '.join(found)}", flush=True
        )
    print(f"{len(chosen) - missed} of {len(chosen)} mutations were caught.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
