"""Steps that wait as `changed`: which effects elsewhere hold a step up, and what ends its wait.

Only the arbiter knows what is unclaimed in the whole lineage. A child's step sends it a check, by way of
the runs between them, so that the check arrives after all that those runs have claimed.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from tickseal.base.values import value_hash
from tickseal.run.events import to_run
from tickseal.run.inheritance import marks
from tickseal.run.inheritance.matching import Cause, Verdict, Wanted, is_consequential
from tickseal.run.inheritance.record import Entry, Index, handler_of
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn

EFFECTS_SHOWN_MAX = 5

Check = dict[str, Any]  # what a step asks the arbiter, as `check_for` makes it


def obstacles(state: RunState, index: Index, check: Check) -> tuple[Cause, list[Entry]] | None:
    """Why the arbiter holds a step that has no effect of its own, with the first few effects that do it."""
    handler, likeness = check["handler"], check["likeness"]
    alike = index.alike.get((handler, likeness), ())
    may_matter = check["is_consequential"] or handler in index.consequential
    if may_matter and marks.taken_count(state, handler, likeness) < len(alike):
        unclaimed = (entry for entry in alike if state.marks.get(entry.id) not in marks.TAKEN)
        if found := first_few(entry for entry in unclaimed if is_repeated_by(entry, check)):
            return "same_input", found
    if check["is_consequential"] and marks.orphan_count(state, handler):
        found = first_few(entry for entry in orphans(state, index, handler) if entry.order > check["since"])
        return ("orphan", found) if found else None
    return None


def check_for(run_id: str, name: str, wanted: Wanted, verdict: Verdict, *, is_idempotent: bool) -> Check:
    return {
        "run": run_id,
        "step": name,
        "handler": handler_of(wanted.node.uses),
        "likeness": wanted.likeness,
        "is_consequential": is_consequential(wanted.node, is_idempotent=is_idempotent),
        "since": verdict.since,
    }


def is_repeated_by(entry: Entry, check: Check) -> bool:
    """For an unclaimed effect with the step's handler and input: whether doing it again would matter."""
    return bool((check["is_consequential"] or entry.matters) and entry.order > check["since"])


def first_few(entries: Iterator[Entry]) -> list[Entry]:
    return list(islice(entries, EFFECTS_SHOWN_MAX))


def watched(turn: Turn) -> dict[str, bool]:
    """The handlers that have an unclaimed effect, and whether one of their effects is consequential."""
    state = turn.state
    if state.run.arbiter:
        return state.run.watched
    index = marks.index(turn)
    return {
        handler: handler in index.consequential
        for handler, effects in index.by_handler.items()
        if marks.taken_count(state, handler) < len(effects)
    }


def hold_if_needed(turn: Turn, step: Step, check: Check, key: str | None) -> bool:
    """True if the step now waits. `key` is the one to run under, if the wait ends by itself."""
    state = turn.state
    if state.run.arbiter:
        is_doubtful = state.run.watched.get(check["handler"])
        if is_doubtful is None or not (is_doubtful or check["is_consequential"]):
            return False
        turn.wait(step, "checking", None, hold={"check": check, "key": key})
        marks.tell_parent(turn, "check", check=check)
        return True
    found = obstacles(state, marks.index(turn), check)
    if found:
        turn.wait(step, "changed", None, hold={"check": check, "key": key, "cause": found[0]})
    return found is not None


def take_check(turn: Turn, check: Check) -> None:
    """A descendant's step asks whether it may run."""
    if turn.state.run.arbiter:
        marks.tell_parent(turn, "check", check=check)
    elif found := obstacles(turn.state, marks.index(turn), check):
        turn.emit("check_held", check=check)
        _answer(turn, check, found[0])
    else:
        _answer(turn, check, None)


def take_answer(turn: Turn, name: str, cause: Cause | None) -> None:
    """The arbiter has answered one of this run's checks, perhaps not for the first time."""
    step = turn.state.steps.get(name)
    if step is None or not any(step.is_listening(reason, turn.now) for reason in ("checking", "changed")):
        return
    if cause is None:
        turn.emit("step_checked", step=name, key=step.hold["key"])
    elif step.reason == "checking":
        turn.wait(step, "changed", None, hold=step.hold | {"cause": cause})


def review(turn: Turn) -> bool:
    """As the arbiter, let go each step whose obstacles have been claimed or released. True if any was."""
    state = turn.state
    if not state.run.inheritance or state.run.arbiter or state.ended:
        return False
    own = (state.steps[name] for name, reason in state.in_doubt.items() if reason == "changed")
    checks = [
        step.hold["check"] for step in own if "check" in step.hold and step.is_listening("changed", turn.now)
    ]
    cleared = [
        check for check in (*checks, *state.checks.values()) if not obstacles(state, marks.index(turn), check)
    ]
    for check in cleared:
        if check["run"] == state.run.id:
            take_answer(turn, check["step"], None)
        else:
            turn.emit("check_dropped", check=check)
            _answer(turn, check, None)
    return bool(cleared)


def release(turn: Turn, handler: str) -> None:
    if turn.state.run.arbiter:
        marks.tell_parent(turn, "release", handler=handler)
    else:
        marks.mark(turn, list(orphans(turn.state, marks.index(turn), handler)), "released")


def fresh_key(turn: Turn, step: Step) -> str:
    """A key that no other run or step can have."""
    return value_hash([turn.state.run.first_hash, step.name])[-64:]


def orphans(state: RunState, index: Index, handler: str) -> Iterator[Entry]:
    return (entry for entry in index.by_handler.get(handler, ()) if state.marks.get(entry.id) == "orphan")


def _answer(turn: Turn, check: Check, cause: Cause | None) -> None:
    turn.emit("message_sent", to=to_run(check["run"]), news="checked", step=check["step"], cause=cause)
