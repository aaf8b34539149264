"""Steps that wait as `changed`: which effects elsewhere hold a step up, and what ends its wait.

Only the arbiter knows what is unclaimed in the whole lineage. A child's step sends it a check, by way of
the runs between them, so that the check arrives after all that those runs have claimed.
"""

from collections.abc import Iterator
from itertools import islice

from tickseal.base.values import value_hash
from tickseal.run import paths
from tickseal.run.events import CheckDropped, CheckHeld, StepChecked, StepWaiting
from tickseal.run.fields import Check, Hold, HoldCause
from tickseal.run.inheritance import marks
from tickseal.run.inheritance.matching import Judgement, Wanted, is_consequential
from tickseal.run.inheritance.tree import Entry, Index, handler_of
from tickseal.run.messages import CheckAnswered, CheckAsked, OrphansReleased, to_run
from tickseal.run.paths import StepPath
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn

EFFECTS_SHOWN_MAX = 5


def obstacles(state: RunState, index: Index, check: Check) -> tuple[HoldCause, list[Entry]] | None:
    """Why a step must wait as `changed`, with the first few effects in its way. None if it may run.

    `state` and `index` are the arbiter's. The step is one that `judge` has found to be new.
    """
    handler, likeness = check.handler, check.likeness
    alike = index.alike.get((handler, likeness), ())
    may_matter = check.is_consequential or handler in index.consequential
    if may_matter and marks.taken_count(state, handler, likeness) < len(alike):
        unclaimed = (entry for entry in alike if state.marks.get(entry.id) not in marks.TAKEN)
        if found := first_few(entry for entry in unclaimed if is_repeated_by(entry, check)):
            return "same_input", found
    if check.is_consequential and marks.orphan_count(state, handler):
        found = first_few(entry for entry in orphans(state, index, handler) if entry.order > check.since)
        return ("orphan", found) if found else None
    return None


def check_for(run_id: str, name: str, wanted: Wanted, judgement: Judgement, *, is_idempotent: bool) -> Check:
    """The question to put to the arbiter, for a step that `judge` has found to be new."""
    node = wanted.node
    matters = is_consequential(node, is_idempotent=is_idempotent)
    return Check(run_id, name, handler_of(node.uses), wanted.likeness, matters, judgement.since)


def is_repeated_by(entry: Entry, check: Check) -> bool:
    """Whether the step would repeat this effect in a way that matters.

    The caller has already matched the entry to the step's handler and input.
    """
    return bool((check.is_consequential or entry.must_not_repeat) and entry.order > check.since)


def first_few(entries: Iterator[Entry]) -> list[Entry]:
    return list(islice(entries, EFFECTS_SHOWN_MAX))


# Deciding.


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
    """Make the step wait if it might repeat another step's effect, and return whether it waits.

    The arbiter decides at once. A child run makes the step wait as `checking`, and asks the arbiter. `key` is
    the idempotency key to run under, if the wait ends without a person.
    """
    state = turn.state
    if state.run.arbiter:
        is_doubtful = state.run.watched.get(check.handler)
        if is_doubtful is None or not (is_doubtful or check.is_consequential):
            return False
        turn.emit(StepWaiting(step.path, "checking", None, hold=Hold(check=check, key=key)))
        turn.tell_parent(lambda caller: CheckAsked(caller, check))
        return True
    found = obstacles(state, marks.index(turn), check)
    if found:
        turn.emit(StepWaiting(step.path, "changed", None, hold=Hold(found[0], check=check, key=key)))
    return found is not None


def take_check(turn: Turn, check: Check) -> None:
    """Answer a descendant's step that asks whether it may run. Any run but the arbiter passes that up."""
    if turn.state.run.arbiter:
        turn.tell_parent(lambda caller: CheckAsked(caller, check))
    elif found := obstacles(turn.state, marks.index(turn), check):
        turn.emit(CheckHeld(check))
        _answer(turn, check, found[0])
    else:
        _answer(turn, check, None)


def take_answer(turn: Turn, path: StepPath, cause: HoldCause | None) -> None:
    """Let a step run, or make it wait as `changed`, as the arbiter has answered its check.

    A check may be answered twice: first with a cause, and again when that cause is gone.
    """
    step = turn.state.steps.get(path)
    hold = step and step.inheriting.hold
    if not (
        step and hold and (step.is_listening("checking", turn.now) or step.is_listening("changed", turn.now))
    ):
        return
    if cause is None:
        turn.emit(StepChecked(path, hold.key))
    elif step.reason == "checking":
        turn.emit(StepWaiting(path, "changed", None, hold=Hold(cause, check=hold.check, key=hold.key)))


def review(turn: Turn) -> bool:
    """As the arbiter, let go each step whose obstacles have been claimed or released. True if any was."""
    state = turn.state
    if not state.run.inheritance or state.run.arbiter or state.ended:
        return False
    held = (
        step for path in state.to_resolve if (step := state.steps[path]).is_listening("changed", turn.now)
    )
    checks = [hold.check for step in held if (hold := step.inheriting.hold) and hold.check]
    cleared = [
        check for check in (*checks, *state.checks.values()) if not obstacles(state, marks.index(turn), check)
    ]
    for check in cleared:
        if check.run == state.run.id:
            take_answer(turn, paths.parse(check.step), None)
        else:
            turn.emit(CheckDropped(check))
            _answer(turn, check, None)
    return bool(cleared)


def release(turn: Turn, handler: str) -> None:
    """Mark this handler's orphans as released, as a person asked. A child passes that up to the arbiter."""
    if turn.state.run.arbiter:
        turn.tell_parent(lambda caller: OrphansReleased(caller, handler))
    else:
        marks.mark(turn, list(orphans(turn.state, marks.index(turn), handler)), "released")


def fresh_key(turn: Turn, step: Step) -> str:
    """A key that no other run or step can have."""
    return value_hash([turn.state.run.first_hash, step.path])[-64:]


def orphans(state: RunState, index: Index, handler: str) -> Iterator[Entry]:
    return (entry for entry in index.by_handler.get(handler, ()) if state.marks.get(entry.id) == "orphan")


def _answer(turn: Turn, check: Check, cause: HoldCause | None) -> None:
    turn.send(to_run(check.run), CheckAnswered(paths.parse(check.step), cause))


# Folding.


def check_held(state: RunState, event: CheckHeld, at: int) -> None:
    state.checks.put(f"{event.check.run} {event.check.step}", event.check)


def check_dropped(state: RunState, event: CheckDropped, at: int) -> None:
    state.checks.drop(f"{event.check.run} {event.check.step}")
