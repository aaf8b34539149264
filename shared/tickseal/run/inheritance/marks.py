"""What has become of each inherited entry in this redrive, if it has an effect or a compensation.

An entry with no mark is unclaimed, and its step may yet come. The marks, from weak to strong:

    replaced  its step ran again
    orphan    its step or item is gone, was skipped or was passed by
    released  an orphan that a person has said holds nobody up
    given     a person gave it to a waiting step, which has yet to take it
    claimed   its step took its result
    resumed   its step goes on with it, so its own compensation no longer fits
    settled   this run need not compensate it as inherited work: it has been compensated, a person has
              resolved it, or its step has run again and made it this run's own work
    moved     a person gave it to another step than the one that made it, and that step has taken it

A child that is taken up again has a mark too, under its earlier run's id: open, and then completed,
stopped or refused.
A child passes each of its marks up to its parent, so the arbiter has them all.
"""

from collections.abc import Iterable

from tickseal.run.events import EffectGiven, EntriesMarked
from tickseal.run.fields import Mark, MarkName
from tickseal.run.inheritance.tree import Entry, Index, Inheritance, index_of
from tickseal.run.messages import Marked
from tickseal.run.state import RunState
from tickseal.run.turn import Turn
from tickseal.run.view import View

TAKEN = ("claimed", "resumed", "settled", "moved")
_STRENGTH = {None: 0, "replaced": 1, "orphan": 1, "released": 2, "given": 3, "claimed": 4, "resumed": 4}
_STRENGTH |= {"settled": 5, "moved": 5, "open": 1, "completed": 2, "stopped": 2, "refused": 2}


def index(view: View) -> Index:
    """The run's inheritance."""
    ref = view.state.run.inheritance
    assert ref is not None, "only a run with an inheritance looks at one"
    return index_of(view.values, ref)


def is_free(state: RunState, entry: Entry) -> bool:
    """Whether a step may still take this entry."""
    return state.marks.get(entry.id) not in (*TAKEN, "given")


def taken_count(state: RunState, *handler_and_likeness: str) -> int:
    """How many effects of this handler, or of those with this likeness too, have been taken."""
    return state.tallies.get(" ".join(["taken", *handler_and_likeness]), 0)


def orphan_count(state: RunState, handler: str) -> int:
    return state.tallies.get(f"orphans {handler}", 0)


# Deciding.


def mark(turn: Turn, entries: Iterable[Entry], name: MarkName) -> None:
    """Give this mark to each of these entries that has a weaker one."""
    marks = []
    for entry in entries:
        own: MarkName = "released" if name == "orphan" and entry.is_released else name
        if entry.is_lasting and _is_stronger(turn.state, entry.id, own):
            marks.append(mark_of(entry, own))
    emit(turn, marks)


def mark_child(turn: Turn, child: Inheritance, name: MarkName) -> None:
    emit(turn, [Mark(child.run, name)])


def mark_of(entry: Entry, name: MarkName) -> Mark:
    if entry.effect and entry.is_effect:
        return Mark(entry.id, name, entry.handler, entry.effect.likeness)
    return Mark(entry.id, name)


def emit(turn: Turn, marks: list[Mark]) -> None:
    """Log these marks and, in a child, pass them up."""
    if marks:
        turn.emit(EntriesMarked(marks))
        if turn.state.run.arbiter:
            turn.tell_parent(lambda caller: Marked(caller, marks))


# Folding.


def entries_marked(state: RunState, event: EntriesMarked, at: int) -> None:
    note(state, event.marks)


def effect_given(state: RunState, event: EffectGiven, at: int) -> None:
    state.promises.put(event.mark.entry, event.to)
    note(state, [event.mark])


def note(state: RunState, marks: Iterable[Mark]) -> None:
    for new in marks:
        if not _is_stronger(state, new.entry, new.name):
            continue
        old = state.marks.get(new.entry)
        state.marks.put(new.entry, new.name)
        if new.handler:
            _count(state, f"orphans {new.handler}", (new.name == "orphan") - (old == "orphan"))
            for tally in (f"taken {new.handler}", f"taken {new.handler} {new.likeness}"):
                _count(state, tally, (new.name in TAKEN) - (old in TAKEN))


def _is_stronger(state: RunState, entry_id: str, name: str) -> bool:
    return _STRENGTH[name] > _STRENGTH[state.marks.get(entry_id)]


def _count(state: RunState, tally: str, change: int) -> None:
    if change:
        state.tallies.put(tally, state.tallies.get(tally, 0) + change)
