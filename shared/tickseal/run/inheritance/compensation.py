"""Compensates what a redrive inherited, reached or not, by the version that did the work."""

from collections.abc import Iterator, Mapping

from tickseal.base.values import Json
from tickseal.run.inheritance import marks
from tickseal.run.inheritance.record import Compensation, Entry, Place, loaded
from tickseal.run.rules.undo import SUFFIX
from tickseal.run.turn import Turn


def list_inherited_work(turn: Turn) -> None:
    """Say once what is to be compensated, oldest first, and what cannot be."""
    state = turn.state
    places = marks.index(turn).record.steps.values()
    entries = [entry for place in places for entry in _answered_for(place, state.marks)]
    entries += [loaded(Entry, turn.values.get(ref)) for ref in state.gifts.values()]
    covered = {below.id for entry in entries for below in _undone_with(turn, entry)}
    owed, uncompensated = [], []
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
            is_renewed = (
                bool(entry.rounds) and state.claimers.get(entry.id, "") + SUFFIX in state.compensations
            )
        if entry.compensation and not (is_renewed and _has_taken_all(turn, entry.compensation)):
            uncompensated.append(state.claimers.get(entry.id) or f"{entry.step} of run {entry.run}")
    turn.emit("inherited_work_listed", entries=owed, uncompensated=uncompensated)


def begin_next(turn: Turn, entry_id: str) -> None:
    state = turn.state
    if entry_id in state.gifts:
        entry = loaded(Entry, turn.values.get(state.gifts[entry_id]))
    else:
        entry, _ = marks.index(turn).entries[entry_id]
    claimer = state.claimers.get(entry_id)
    name = (claimer or entry.step) + SUFFIX
    if name in state.compensations:  # an approval names its step, so no two may share a name
        name += f"~{entry_id}"
    marks.mark(turn, [entry, *_undone_with(turn, entry)], "settled")
    how = _by_earlier_version(turn, entry) if _is_usable(turn, entry) else {}
    turn.emit("compensation_begun", step=claimer or entry.step, name=name, entry=entry_id, **how)


def _undone_with(turn: Turn, call: Entry) -> Iterator[Entry]:
    """The work of a call's earlier children, if the call is undone by the compensation that it had then."""
    if (
        call.compensation
        and _is_usable(turn, call)
        and turn.state.marks.get(call.id) not in ("resumed", "settled")
    ):
        known = marks.index(turn).entries
        yield from (known[entry_id][0] for entry_id in call.compensation.covers if entry_id in known)


def _by_earlier_version(turn: Turn, entry: Entry) -> dict[str, Json]:
    """The step comes from a published version and not from the record, so it has its own gate."""
    state, compensation = turn.state, entry.compensation
    assert compensation is not None
    by = f"{compensation.pin[2]} {compensation.step}"
    fields = {"by": by, "input": compensation.input, "message": compensation.message}
    if by in state.borrowed:
        return fields
    node = state.programs(state.run.tenant, *compensation.pin).nodes[compensation.step].undo
    assert node is not None
    return fields | {"sealed": {"step": node.sealed, "contract": node.contract}}


def _is_usable(turn: Turn, entry: Entry) -> bool:
    """A call's compensation is not if another step now has some of the work that it would undo."""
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
    step = turn.state.steps.get(turn.state.claimers.get(entry.id, ""))
    return step is not None and step.state == "succeeded" and turn.state.node(step).undo is not None


def _answered_for(
    place: Place, marked: Mapping[str, str], *, is_enclosed: bool = False, is_in_child: bool = False
) -> Iterator[Entry]:
    """The entries that are this run's to compensate.

    `is_enclosed`: an earlier child ended with this place in it, so its current work is the call's to undo.
    `is_in_child`: a child of this run completed with it, so what that child claimed is the call's to undo.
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
