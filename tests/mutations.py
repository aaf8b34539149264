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
    return [Mutation(*guard, f"tests/engine/test_promises.py::test_{name}") for guard in guards]


MUTATIONS = [
    *promise("programmed_actions_only", ("run/decide.py", "deployment.obstacle(state, node) or ", "")),
    *promise(
        "no_runtime_plan_mutation",
        ("run/builtins/switch.py", ' if value in node.config["cases"] else "default"', ""),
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
        ("run/state.py", "generation = 0", "generation = step.lease"),
        ("run/state.py", "{started['nonce']} ", ""),
    ),
    *promise(
        "leased_execution",
        ("run/rules/steps.py", '        due_at=event["until"],\n', "        due_at=at + 1,\n"),
        ("run/rules/steps.py", '        due_at=event["until"],\n', ""),
        ("run/attempts.py", " or not holds_lease(step, result.lease)", ""),
    ),
    *promise(
        "deterministic_dag",
        ("program/graph.py", "self._refuse_cycle(parent, trail)", "pass"),
        ("run/state.py", "heappush(self._ready, (step.node,", "heappush(self._ready, (-ord(step.node[0]),"),
    ),
    *promise("version_pinning", ("engine/execution/deployment.py", "offered != pinned", "False")),
    *promise(
        "fail_closed",
        ("run/rules/steps.py", "if route is None and not", "if False and not"),
        ("journal/blobs.py", "if digest(data) != name:", "if False:"),
    ),
    *promise(
        "bounded_tick",
        ("run/decide.py", "decision.steps >= allowance.steps", "False"),
        ("run/decide.py", "turn.now + (node.timeout_ms or 0) > allowance.ends_at", "False"),
    ),
    *promise(
        "dead_letter",
        ("run/attempts.py", 'step.attempts >= node.retry["attempts"]', "False"),
        ("run/state.py", 'run.state == "failed" and not run.parent', "False"),
    ),
    *promise("audit_chain", ("journal/chain.py", 'tip is not None and body["prev"] != tip', "False")),
    *promise(
        "tiers",
        ("program/step.py", 'self.contract.tier in ("T2", "T3")', "False"),
        ("run/decide.py", "node.approval is not None and step.approved != input_hash", "False"),
        ("journal/chain.py", "signer_of(event) != role", "False"),
    ),
    *promise(
        "three_layers",
        (
            "journal/versions.py",
            "version = self.get(tenant, workflow, number)\n",
            'version = self.get(tenant, workflow); seal = version["seal"]\n',
        ),
    ),
    *promise(
        "effects_are_remembered",
        ("engine/lifecycle/lineage.py", "list(_ids_back_from(ledger, last))[::-1]", "[last.run_id]"),
        (
            "run/inheritance/matching.py",
            'lambda index: value_hash(items[index]), lambda item: item.value["hash"]',
            "str, lambda item: str(item.index)",
        ),
        (
            "run/inheritance/matching.py",
            'return Verdict("hold", entry, "follows',
            'Verdict("hold", entry, "follows',
        ),
        ("run/inheritance/holds.py", 'return "same_input", found', "pass"),
        ("run/inheritance/holds.py", " and marks.orphan_count(state, handler)", " and False"),
        ("run/inheritance/steps.py", "if earlier is None and not watched:", "if True:"),
        ("run/ending.py", "compensation.list_inherited_work(turn)", "pass"),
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
        ("gateway/gateway.py", "if step.lease and", "if False and"),
        ("run/resolution.py", "resolution.attempt not in (None, step.attempts)", "False"),
        ("run/resolution.py", "resolution.attempt is None and step.was_resolvable", "False"),
    ),
]


_LEASE_CHECK = ("run/attempts.py", " or not holds_lease(step, result.lease)", "")
_PARK = "park = Park(self.head.tip_seq, None if link else self.chain.next_seq)"

# Each is one or more edits, made together where a second guard would stop the run in place of the first.
SIMULATED = {
    "the lease check": [_LEASE_CHECK],
    "the lease check, and the fold's behind it": [
        ("run/attempts.py", " or not holds_lease(step, result.lease)", ' or step.attempt_state != "leased"'),
        ("run/rules/steps.py", 'event.get("lease") != step.lease', "False"),
    ],
    "an approval is bound to its input, in the decision and the fold": [
        ("run/decide.py", "node.approval is not None and step.approved != input_hash", "False"),
        ("run/rules/steps.py", 'state.node(step).approval and step.approved != event["input_hash"]', "False"),
        ("run/rules/steps.py", "node.approval and step.approved is None", "False"),
    ],
    "an approval is bound to one asking": [("run/rules/steps.py", "approved=None, ", "")],
    "a button is bound to its request": [
        ("gateway/gateway.py", 'step.request["id"] != click.request', "False")
    ],
    "the write id": [("journal/chain.py", "os.urandom(8).hex()", '""')],
    "the pin check": [("engine/execution/deployment.py", "offered != pinned", "False")],
    "an outside append parks": [("journal/journal.py", "else _outside_parking(turn)", "else None")],
    "a park proves that nothing has changed": [("journal/journal.py", _PARK, "park = None")],
    "a park names the earliest timer": [("run/state.py", "else [max(timer.due_at, now)]", "else []")],
    "a blocked run is looked at again": [("run/state.py", "times.append(now + RECHECK_MS)", "pass")],
    "a tick parks what it cannot advance": [
        (
            "engine/scheduling/held_run.py",
            "if not self.is_parked:",
            "if not self.is_parked or not turn.events:",
        )
    ],
    "an unreadable run backs off": [("journal/journal.py", "due_at=now + RECHECK_MS, ", "")],
    "a sender stays due": [("engine/scheduling/held_run.py", "self.outbox.due_at(state, turn.now)", "None")],
    "a repeat is ignored": [
        ("run/news.py", 'step is not None and step.awaits(sender) and message["number"] > step.heard', "True")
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
    "a woken run is read without the index": [("operations/ticks.py", "list(helpers), sweeps,", "[], True,")],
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
