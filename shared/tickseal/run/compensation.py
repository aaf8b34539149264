"""What a stopping run does about the work that it has finished: it compensates one step at a time.

The newest work goes first. A redrive's own work is newer than all that it inherited, so that comes last.
"""

from collections.abc import Iterator

from tickseal.errors import Corrupt
from tickseal.run import graph, lists
from tickseal.run.events import CompensableRecalled, CompensableStored, CompensationBegun, InheritedWorkListed
from tickseal.run.fields import Finished, Page
from tickseal.run.inheritance import compensation as inherited
from tickseal.run.state import RunState
from tickseal.run.step import Compensating, Step
from tickseal.run.turn import Turn
from tickseal.run.view import View


def all_compensable(view: View) -> Iterator[Finished]:
    """The run's own steps that it would compensate if it stopped now, in no order."""
    yield from view.state.compensable.values()
    yield from lists.stored_steps(view.values, view.state.run.compensable_stored)


# Deciding.


def begin_next(turn: Turn) -> bool:
    """Begin to compensate the newest work. False if none is left."""
    state, run = turn.state, turn.state.run
    if not state.compensable and run.compensable_stored:
        page = turn.values.get_declared(run.compensable_stored, Page)
        turn.emit(CompensableRecalled(page.steps, page.earlier))
    if state.compensable:
        turn.emit(CompensationBegun(state.compensable[len(state.compensable) - 1].path))
        return True
    if run.inheritance and not run.has_listed_inherited_work:
        inherited.list_work(turn)
    if state.owed:
        inherited.begin(turn, state.owed[len(state.owed) - 1])
        return True
    return False


def store_compensable(turn: Turn) -> None:
    """Move the steps that would be compensated out of the state. It is done just before a snapshot."""
    state = turn.state
    if len(state.compensable) >= lists.STORED_AT_ONCE_MIN and not state.run.is_stopping:
        steps = [state.compensable[number] for number in range(len(state.compensable))]
        turn.emit(CompensableStored(turn.values.put_declared(Page(state.run.compensable_stored, steps))))


# Folding.


def remember(state: RunState, step: Step) -> None:
    """Put a step that has succeeded, and has a `compensate`, on the stack of work to compensate.

    An item is about to leave the state, so its result is kept with it.
    """
    state.compensable.put(
        len(state.compensable), step.finished() if step.path.is_item else Finished(step.path)
    )


def compensable_stored(state: RunState, event: CompensableStored, at: int) -> None:
    for number in range(len(state.compensable)):
        state.compensable.drop(number)
    state.run.compensable_stored = event.page


def compensable_recalled(state: RunState, event: CompensableRecalled, at: int) -> None:
    if state.compensable or not state.run.compensable_stored:
        raise Corrupt("The steps to compensate are recalled out of turn.")
    for number, step in enumerate(event.steps):
        state.compensable.put(number, step)
    state.run.compensable_stored = event.earlier


def inherited_work_listed(state: RunState, event: InheritedWorkListed, at: int) -> None:
    state.run.has_listed_inherited_work = True
    for number, entry_id in enumerate(event.entries):
        state.owed.put(number, entry_id)
    for name in event.uncompensated:
        state.uncompensated.put(name, True)


def compensation_begun(state: RunState, event: CompensationBegun, at: int) -> None:
    compensating = (
        _take_own(state, event) if event.entry is None else _take_inherited(state, event, event.entry)
    )
    if compensating is None or not state.run.is_stopping or state.run.open_steps:
        raise Corrupt(f"Step {event.step} cannot be compensated here.")
    path = event.path or event.step.compensation()
    if state.run.inheritance:
        state.compensations.put(path, event.borrowed or "")
    step = graph.create(state, path)
    step.compensating = compensating
    step.is_counted = True  # no limit holds back a compensation, so `move` must not count it


def compensation_ended(state: RunState, step: Step) -> None:
    state.forget(step)
    path = step.compensating.step if step.compensating else None
    done = state.steps.get(path) if path else None
    if step.state != "succeeded":
        why = step.error.at(step.path) if step.error else None
        state.run.compensation_error = state.run.compensation_error or why
    elif done and done.state == "succeeded":
        done = graph.move(state, done, "compensated")
    elif path and state.archive and (left := state.archive.get(path)) and left.state == "succeeded":
        left.state = "compensated"
    if done and done.path.is_item:  # another step's compensation may yet read a whole step, but never an item
        state.forget(done)


def _take_own(state: RunState, event: CompensationBegun) -> Compensating | None:
    """Take the event's step off the top of its stack. None if it is not there."""
    top = len(state.compensable) - 1
    newest = state.compensable.get(top)
    if newest is None or newest.path != event.step:
        return None
    state.compensable.drop(top)
    return Compensating(newest.path, newest if newest.path.is_item else None)


def _take_inherited(state: RunState, event: CompensationBegun, entry_id: str) -> Compensating | None:
    top = len(state.owed) - 1
    if state.owed.get(top) != entry_id:
        return None
    state.owed.drop(top)
    if event.borrowed is None:  # this version's `compensate` is used, for the step that took the result
        return Compensating(event.step, state.steps[event.step].finished() if event.step.is_item else None)
    if event.borrowed not in state.borrowed:
        state.borrowed.put(event.borrowed, event.sealed)
    return Compensating(state.claimers.get(entry_id), None, event.borrowed, event.input, event.message)
