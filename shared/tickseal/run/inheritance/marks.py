"""What has become of each lasting entry in this redrive, and the rules that fold that into the state.

An entry with no mark is unclaimed, and its step may yet come. The marks, from weak to strong:

    replaced  its step ran again
    orphan    its step or item is gone, was skipped or was passed by
    released  an orphan that a person has said holds nobody up
    given     a person gave it to a waiting step, which has yet to take it
    claimed   its step took its result
    resumed   its step goes on with it, so its own compensation no longer fits
    settled   this run owes nothing for it: it is compensated, or its step has it as a gift
    moved     the same, but that step is not the one that made it

A child that is taken up again has a mark too, under its earlier run's id: open, and then completed,
stopped or refused.
A child passes each of its marks up to its parent, so the arbiter has them all.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tickseal.errors import Corrupt
from tickseal.run.events import Event, to_run
from tickseal.run.inheritance.record import Entry, Index, Inheritance, index_of
from tickseal.run.state import RunState

if TYPE_CHECKING:
    from tickseal.run.turn import Turn

Mark = list[Any]  # an id and its mark and, for an effect, its handler and likeness

TAKEN = ("claimed", "resumed", "settled", "moved")
_STRENGTH = {None: 0, "replaced": 1, "orphan": 1, "released": 2, "given": 3, "claimed": 4, "resumed": 4}
_STRENGTH |= {"settled": 5, "moved": 5, "open": 1, "completed": 2, "stopped": 2, "refused": 2}


def index(turn: "Turn") -> Index:
    ref = turn.state.run.inheritance
    assert ref is not None, "only a run with an inheritance looks at one"
    return index_of(turn.values, ref)


def mark(turn: "Turn", entries: Iterable[Entry], name: str) -> None:
    marks = []
    for entry in entries:
        own = "released" if name == "orphan" and entry.is_released else name
        if entry.is_lasting and _is_stronger(turn.state, entry.id, own):
            marks.append(mark_of(entry, own))
    record(turn, marks)


def mark_child(turn: "Turn", child: Inheritance, name: str) -> None:
    record(turn, [[child.run, name]])


def mark_of(entry: Entry, name: str) -> Mark:
    return (
        [entry.id, name, entry.handler, entry.effect.likeness]
        if entry.effect and entry.is_effect
        else [entry.id, name]
    )


def record(turn: "Turn", marks: list[Mark]) -> None:
    if marks:
        turn.emit("entries_marked", marks=marks)
        if turn.state.run.arbiter:
            tell_parent(turn, "marked", marks=marks)


def tell_parent(turn: "Turn", news: str, **fields: Any) -> None:
    origin = turn.state.run.started["origin"]
    turn.emit("message_sent", to=to_run(origin["run"]), news=news, step=origin["step"], **fields)


def is_free(state: RunState, entry: Entry) -> bool:
    """Whether a step may still take it."""
    return state.marks.get(entry.id) not in (*TAKEN, "given")


def taken_count(state: RunState, *handler_and_likeness: str) -> int:
    return state.tallies.get(" ".join(["taken", *handler_and_likeness]), 0)


def orphan_count(state: RunState, handler: str) -> int:
    return state.tallies.get(f"orphans {handler}", 0)


def inheritance_asked(state: RunState, event: Event, at: int) -> None:
    state.run.has_asked_for_inheritance = True


def inherited(state: RunState, event: Event, at: int) -> None:
    run = state.run
    if run.inheritance:
        raise Corrupt("The run inherits twice.")
    run.inheritance, run.asks_again = event["inheritance"], event["asks_again"]
    run.arbiter, run.watched = event.get("arbiter"), event.get("watched", {})
    seen = set(event["signal_ids"])
    for key in seen:
        state.signal_ids.put(key, "inherited")
    for name, early in list(state.signals.items()):  # repeats that came before the run knew better
        state.signals.put(name, [signal for signal in early if signal.get("id") not in seen])
    if "fault" in event:
        run.is_lineage_unread = True
        state.uncompensated.put("the work of the earlier runs", True)
    entries_marked(state, event, at)


def entries_marked(state: RunState, event: Event, at: int) -> None:
    for entry_id, name, *effect in event["marks"]:
        if not _is_stronger(state, entry_id, name):
            continue
        old = state.marks.get(entry_id)
        state.marks.put(entry_id, name)
        if effect:
            handler, likeness = effect
            _count(state, f"orphans {handler}", (name == "orphan") - (old == "orphan"))
            for tally in (f"taken {handler}", f"taken {handler} {likeness}"):
                _count(state, tally, (name in TAKEN) - (old in TAKEN))


def effect_given(state: RunState, event: Event, at: int) -> None:
    state.promises.put(event["marks"][0][0], event["to"])
    entries_marked(state, event, at)


def signals_freed(state: RunState, event: Event, at: int) -> None:
    for key in event["signal_ids"]:
        state.signal_ids.drop(key)


def check_held(state: RunState, event: Event, at: int) -> None:
    state.checks.put("{run} {step}".format_map(event["check"]), event["check"])


def check_dropped(state: RunState, event: Event, at: int) -> None:
    state.checks.drop("{run} {step}".format_map(event["check"]))


def _is_stronger(state: RunState, entry_id: str, name: str) -> bool:
    return _STRENGTH[name] > _STRENGTH[state.marks.get(entry_id)]


def _count(state: RunState, tally: str, change: int) -> None:
    if change:
        state.tallies.put(tally, state.tallies.get(tally, 0) + change)
