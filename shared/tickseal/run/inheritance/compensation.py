"""Compensates what a redrive inherited, reached or not, by the version that did the work."""

from collections.abc import Iterator, Mapping

from msgspec import Raw

from tickseal.base.values import encoded
from tickseal.run.events import CompensationBegun, InheritedWorkListed
from tickseal.run.inheritance import marks
from tickseal.run.inheritance.tree import Compensation, Entry, Place
from tickseal.run.turn import Turn


def list_work(turn: Turn) -> None:
    """Log the inherited entries that this run must compensate, oldest first, and those that it cannot."""
    state = turn.state
    places = marks.index(turn).tree.steps.values()
    entries = [entry for place in places for entry in _answered_for(place, state.marks)]
    entries += [turn.values.get_declared(ref, Entry) for ref in state.gifts.values()]
    covered = {below.id for entry in entries for below in _covered_by(turn, entry)}
    owed: list[str] = []
    uncompensated: list[str] = []
    for entry in sorted(
        (entry for entry in entries if entry.id not in covered), key=lambda entry: entry.order
    ):
        is_resumed = state.marks.get(entry.id) == "resumed"
        if not is_resumed and _is_usable(turn, entry):
            owed.append(entry.id)
            continue
        is_renewed = not is_resumed and _has_new_compensation(turn, entry)
        if is_renewed:
            owed.append(entry.id)
        elif is_resumed:  # its step has been compensated as the run's own work
            claimer = state.claimers.get(entry.id)
            is_renewed = bool(entry.rounds and claimer and claimer.compensation() in state.compensations)
        if entry.compensation and not (is_renewed and _has_taken_all(turn, entry.compensation)):
            uncompensated.append(state.claimers.get(entry.id) or f"{entry.step} of run {entry.run}")
    turn.emit(InheritedWorkListed(owed, uncompensated))


def begin(turn: Turn, entry_id: str) -> None:
    """Begin to compensate one of the entries that were listed."""
    state = turn.state
    if entry_id in state.gifts:
        entry = turn.values.get_declared(state.gifts[entry_id], Entry)
    else:
        entry, _ = marks.index(turn).entries[entry_id]
    step = state.claimers.get(entry_id) or entry.step
    path = step.compensation()
    if path in state.compensations:  # a vote names its step, so no two may share a path
        path = step.compensation(entry_id)
    marks.mark(turn, [entry, *_covered_by(turn, entry)], "settled")
    event = CompensationBegun(step, path, entry_id)
    if entry.compensation and _is_usable(turn, entry):
        _borrow(turn, event, entry.compensation)
    turn.emit(event)


def _covered_by(turn: Turn, call: Entry) -> Iterator[Entry]:
    """The entries of a call's earlier children that its earlier `compensate` covers, if that is to run."""
    if (
        call.compensation
        and _is_usable(turn, call)
        and turn.state.marks.get(call.id) not in ("resumed", "settled")
    ):
        known = marks.index(turn).entries
        yield from (known[entry_id][0] for entry_id in call.compensation.covers if entry_id in known)


def _borrow(turn: Turn, event: CompensationBegun, compensation: Compensation) -> None:
    """Have the event run the earlier version's `compensate`.

    That is read from the published version and not from the tree, so that it keeps its gate.
    """
    state, pin = turn.state, compensation.pin
    event.borrowed = f"{pin.seal} {compensation.step}"
    event.input, event.message = compensation.input, compensation.message
    if event.borrowed not in state.borrowed:
        program = state.programs(state.run.tenant, pin.workflow, pin.version, pin.seal)
        node = program.nodes[compensation.step].compensation
        assert node is not None
        event.sealed = Raw(encoded({"step": node.sealed, "contract": node.contract}))


def _is_usable(turn: Turn, entry: Entry) -> bool:
    """Whether the `compensate` of the version that did the work can be run for this entry.

    It cannot without an input. Nor can a call's, if a person has given some of its child's work to another
    step.
    """
    compensation = entry.compensation
    if compensation is None or compensation.input is None:
        return False
    return all(turn.state.marks.get(entry_id) != "moved" for entry_id in compensation.covers)


def _has_taken_all(turn: Turn, earlier: Compensation) -> bool:
    """Whether this run has taken up each effect that a call's earlier compensation was for."""
    known = marks.index(turn).entries
    effects = (entry_id for entry_id in earlier.covers if entry_id in known and known[entry_id][0].is_effect)
    return all(turn.state.marks.get(entry_id) in marks.TAKEN for entry_id in effects)


def _has_new_compensation(turn: Turn, entry: Entry) -> bool:
    """Whether the step that took this entry's result has a `compensate` in this version."""
    claimer = turn.state.claimers.get(entry.id)
    step = turn.state.steps.get(claimer) if claimer else None
    return (
        step is not None and step.state == "succeeded" and turn.state.node(step.path).compensation is not None
    )


def _answered_for(
    place: Place, marked: Mapping[str, str], *, is_enclosed: bool = False, is_in_child: bool = False
) -> Iterator[Entry]:
    """The entries that are this run's to compensate.

    Work inside a child that completed is left to the `compensate` of the step that called it. `is_enclosed`
    says that this place is in such a child of an earlier run, and `is_in_child` in such a child of this one.
    """
    is_enclosed = is_enclosed and place.is_reached
    for entry in place.entries:
        mark = marked.get(entry.id)
        is_the_calls = (is_enclosed and entry.id == place.current) or (is_in_child and mark in marks.TAKEN)
        if mark not in ("settled", "moved") and not is_the_calls:
            yield entry
    for item in place.items:
        yield from _answered_for(item.place, marked, is_enclosed=is_enclosed, is_in_child=is_in_child)
    enclosed_rounds = len(place.current_rounds) if is_enclosed else 0
    for number, child in enumerate(place.rounds):
        mark = marked.get(child.run)
        if mark in ("open", "stopped"):  # the child that took it up has compensated it, or kept it
            continue
        has_completed = mark == "completed"
        for below in child.steps.values():
            yield from _answered_for(
                below,
                marked,
                is_enclosed=not has_completed and (child.is_closed or number < enclosed_rounds),
                is_in_child=is_in_child or has_completed,
            )
