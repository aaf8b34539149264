"""What a run does with its inheritance: as it gets it, before each step starts, and when a step ends."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run import attempts, signals
from tickseal.run.events import LINEAGE, Event, error
from tickseal.run.inheritance import holds, marks, matching
from tickseal.run.inheritance.matching import Verdict, Wanted
from tickseal.run.inheritance.record import (
    Entry,
    Inheritance,
    Item,
    Place,
    current_entries,
    current_places,
    entries_in,
    handler_of,
    index_of,
    loaded,
    stored,
)
from tickseal.run.items import items_of
from tickseal.run.refs import Ref
from tickseal.run.step import Step
from tickseal.run.turn import Turn

_STEP_ENDS = ("step_succeeded", "step_failed", "step_skipped")


def ask_for_inheritance(turn: Turn) -> None:
    if not turn.state.run.has_asked_for_inheritance:
        turn.emit("inheritance_asked")
        turn.emit("message_sent", to=LINEAGE, news="inherit")


def inherit(turn: Turn, ref: Ref, orphans: Iterable[str] = (), **fields: Any) -> None:
    """Take a record, and the orphans that can be foreseen. A child's `fields` come from `for_child`."""
    state, record = turn.state, index_of(turn.values, ref).record
    turn.emit(
        "inherited",
        inheritance=ref,
        asks_again=sorted(
            matching.approvals_to_ask(record, state.program, state.run.started["input"]["hash"])
        ),
        signal_ids=sorted(matching.signal_ids_taken(record, state.program))
        if record.run != state.run.id
        else [],
        **{"marks": [], **fields},
    )
    if record.run == state.run.id:
        _skip_own_work(turn, record)
    else:
        signals.pass_on(turn, record.unread, record.run)
    entries = index_of(turn.values, ref).entries
    _orphan(turn, (entries[entry_id][0] for entry_id in sorted(orphans)))


def _skip_own_work(turn: Turn, record: Inheritance) -> None:
    """A redrive of format 1 gets its record half-way, so the record holds what the run has done itself."""
    marks.mark(turn, current_entries(record.steps.values()), "settled")
    for place in current_places(record.steps.values()):
        for child in place.current_rounds:
            if not child.is_closed:  # it answers for its own branch
                marks.mark(turn, entries_in(child.steps.values()), "settled")
    _orphan(turn, entries_in(record.steps[name] for name in record.settled if name in record.steps))


def take_up(turn: Turn, step: Step, node: Node, *, is_idempotent: bool) -> bool:
    """Look at what a ready step inherits. True if the step has now ended or waits, and so must not start."""
    place = place_of(turn, step) or Place()
    try:
        if node.for_each and step.index < 0:
            return _take_up_list(turn, step, node, place)
        wanted = matching.wanted_by(node, node.bindings(turn.scope_of(step, node)))
    except InvalidInput:
        return False  # it fails on that when it starts
    entries = [
        entry
        for entry in place.entries
        if marks.is_free(turn.state, entry) and _is_whole(turn, place.below(entry))
    ]
    if node.id in turn.state.run.asks_again:
        entries = [entry for entry in entries if entry.is_effect]
    verdict = matching.judge(entries, wanted, is_idempotent=is_idempotent, is_item=step.index >= 0)
    entry = verdict.entry
    if entry is None or verdict.action == "new":
        return _run_unless_held(turn, step, place, wanted, verdict, is_idempotent)
    if verdict.action == "hold":
        turn.wait(step, "changed", None, hold={"cause": verdict.cause, "effect": entry.id})
    elif verdict.action == "inherit":
        _take_result(turn, step, place, entry)
    else:
        _resume(turn, step, place, entry, key=entry.key, may_have_acted=True)
        if verdict.action == "resume":
            return False  # it takes the effect when it is leased, as its gate may yet be rejected
        marks.mark(turn, [entry], "resumed")
        why = error("in_doubt", f"It was left in doubt by step {entry.step} of run {entry.run}.")
        turn.wait(step, "outcome_unknown", None, error=why)
    return True


def _run_unless_held(
    turn: Turn, step: Step, place: Place, wanted: Wanted, verdict: Verdict, is_idempotent: bool
) -> bool:
    run, node, tried = turn.state.run, wanted.node, verdict.entry
    # A redrive of format 1 shares its nonce with the runs before it, so its usual keys may be taken.
    key = tried.key if tried else holds.fresh_key(turn, step) if "legacy" in run.started else None
    if matching.has_effects(node):
        check = holds.check_for(run.id, step.name, wanted, verdict, is_idempotent=is_idempotent)
        if check["is_consequential"]:
            _note_items_gone(turn)
        if holds.hold_if_needed(turn, step, check, key):
            return True
    _go_ahead(turn, step, node, place, key=key, expires_at=tried and _deadline(tried, node))
    return False


def _deadline(wait: Entry, node: Node) -> int | None:
    """A wait keeps the time at which it began, so a new timeout counts from then."""
    if wait.expires_at is None or wait.timeout_ms is None:  # a sleep has no timeout
        return wait.expires_at
    return node.timeout_ms and wait.expires_at - wait.timeout_ms + node.timeout_ms


def _go_ahead(turn: Turn, step: Step, node: Node, place: Place, **fields: Json) -> None:
    _pass_over(turn, place, node)
    if step.state == "waiting" or any(fields.values()):
        turn.emit("step_checked", step=step.name, **fields)


def _resume(turn: Turn, step: Step, place: Place, entry: Entry, **fields: Json) -> None:
    _pass_over(turn, Place([each for each in place.entries if each is not entry]), turn.state.node(step))
    turn.emit("step_checked", step=step.name, resumes=entry.id, **fields)


def before_lease(turn: Turn, step: Step) -> None:
    if step.resumes:
        marks.mark(turn, [marks.index(turn).entries[step.resumes][0]], "resumed")


def _take_up_list(turn: Turn, step: Step, node: Node, place: Place) -> bool:
    entry = matching.standing_failure(place, node)
    if entry is None or not _is_whole(turn, place.below(entry)):
        return False
    scope = turn.scope(node.reads)
    if matching.list_match(node, scope, items_of(node, scope)) not in entry.matches:
        return False
    _take_result(turn, step, place, entry)
    return True


def _take_result(turn: Turn, step: Step, place: Place, entry: Entry) -> None:
    node, result = turn.state.node(step), entry.result
    assert result is not None
    marks.mark(turn, [entry], "claimed")
    _pass_over(turn, place, node)
    claim(turn, place.below(entry))
    fields = {name: value for name, value in vars(result).items() if value is not None}
    kind = "step_failed" if result.error else "step_succeeded"
    turn.emit(kind, step=step.name, inherited=True, entry=entry.id, **fields)


def claim(turn: Turn, places: list[Place]) -> None:
    """Take the current work below a result that is inherited whole."""
    marks.mark(turn, current_entries(places), "claimed")
    marks.mark(turn, matching.orphans_below(places), "orphan")
    marks.mark(turn, entries_in(places), "replaced")


def _is_whole(turn: Turn, places: list[Place]) -> bool:
    """False if a person has given some of this work to another step."""
    return all(marks.is_free(turn.state, entry) for entry in current_entries(places))


def _pass_over(turn: Turn, place: Place, node: Node) -> None:
    handler = handler_of(node.uses)
    marks.mark(turn, (entry for entry in place.entries if entry.handler == handler), "replaced")
    marks.mark(turn, place.entries, "orphan")


def act_on_resolution(turn: Turn, step: Step, node: Node) -> None:
    """A person has resolved a step that waits as `changed`."""
    answer, place = step.answer, place_of(turn, step) or Place()
    if answer["action"] == "fail":
        attempts.fail_as_resolved(turn, step)
    elif answer["action"] in ("retry", "release"):
        _go_ahead(turn, step, node, place, key=holds.fresh_key(turn, step))
        if answer["action"] == "release":
            holds.release(turn, handler_of(node.uses))
    else:
        kept = {}
        if "effect" in answer:
            entry = loaded(Entry, turn.values.get(answer["effect"]))
            marks.mark(turn, [entry], "settled" if step.hold.get("effect") == entry.id else "moved")
            kept = {"entry": entry.id, "effect": answer["effect"]}
        _pass_over(turn, place, node)
        turn.emit(
            "step_succeeded",
            step=step.name,
            port=answer["port"],
            output=answer["output"],
            inherited=True,
            **kept,
        )


def note_orphans(turn: Turn, events: Iterable[Event]) -> None:
    """Mark what these events have shown that no step will claim."""
    steps = marks.index(turn).record.steps
    for event in events:
        place = steps.get(event.get("step") or "")
        item = turn.state.steps.get(event.get("step") or "") if event["type"] in _STEP_ENDS else None
        if item and item.index >= 0 and item.phase == "do" and (own := place_of(turn, item)):
            _orphan(turn, entries_in([own]))
        if place and event["type"] in _STEP_ENDS:
            _orphan(turn, entries_in([place]), waits=[place, *(item.place for item in place.items)])
        elif place and event["type"] == "step_expanded" and event["step"] in turn.state.steps:
            _orphan_items_gone(turn, turn.state.steps[event["step"]], place)


def _note_items_gone(turn: Turn) -> None:
    """Those of the lists that are ready too, so that no hold depends on which step's id comes first."""
    for step_id, place in marks.index(turn).lists.items():
        group = turn.state.steps.get(step_id)
        if group and group.state == "ready" and turn.state.node(group).for_each:
            with suppress(InvalidInput):
                _orphan_items_gone(turn, group, place)


def _orphan_items_gone(turn: Turn, group: Step, place: Place) -> None:
    paired = {id(item) for item in _pairs(turn, group, place)}
    gone = [item.place for item in place.items if id(item) not in paired]
    _orphan(turn, entries_in(gone), waits=gone)


def _orphan(turn: Turn, entries: Iterable[Entry], waits: Iterable[Place] = ()) -> None:
    """The signals that the `waits` took, unless they have taken them again, may be sent again."""
    marks.mark(turn, entries, "orphan")
    taken = (entry for place in waits for entry in place.entries if entry.signal_id)
    freed = [entry.signal_id for entry in taken if entry.id not in turn.state.claimers]
    if freed := [key for key in freed if turn.state.signal_ids.get(key or "") == "inherited"]:
        turn.emit("signals_freed", signal_ids=freed)


def place_of(turn: Turn, step: Step) -> Place | None:
    place = marks.index(turn).record.steps.get(step.node)
    if place is None or step.index < 0:
        return place
    item = _pairs(turn, turn.state.find(step.node), place)[step.index]
    return item.place if item else None


def _pairs(turn: Turn, group: Step, place: Place) -> list[Item | None]:
    pairings, name = marks.index(turn).pairings, (turn.state.run.first_hash, group.name)
    if name not in pairings:
        node = turn.state.node(group)
        scope = turn.scope(node.reads)
        items = turn.values.get(group.items) if group.items else items_of(node, scope)
        pairings[name] = matching.pair_items(place.items, node, scope, items, turn.values)
    return pairings[name]


def reopen_call(turn: Turn, step: Step) -> None:
    """A call goes over its children again, so the compensation of its earlier result no longer fits."""
    place = place_of(turn, step) if turn.state.run.inheritance and not step.iteration else None
    for entry in place.entries if place else ():
        if place and entry.rounds and entry.compensation and marks.is_free(turn.state, entry):
            marks.mark(turn, [entry], "resumed")
            _resume(turn, step, place, entry)


def earlier_child(turn: Turn, step: Step, iteration: int) -> Inheritance | None:
    place = place_of(turn, step) if turn.state.run.inheritance else None
    return place.rounds[iteration] if place and iteration < len(place.rounds) else None


def take_child_whole(turn: Turn, child: Inheritance, node: Node, value: Ref) -> Ref | None:
    """The earlier child's output, if calling it again would only give that."""
    places = list(child.steps.values())
    if child.output is None or child.match != matching.round_match(node.child["seal"], value["hash"]):
        return None
    if not _is_whole(turn, places):
        return None
    claim(turn, places)
    return child.output


def for_child(turn: Turn, earlier: Inheritance | None) -> dict[str, Json]:
    """What the message that starts a child must hold, so that the child belongs to the lineage."""
    run = turn.state.run
    watched = holds.watched(turn) if run.inheritance else {}
    if earlier is None and not watched:
        return {}
    terms = {"arbiter": run.arbiter or run.id, "watched": watched, "marks": list(_marks_below(turn, earlier))}
    fields = {"inheritance": stored(turn.values, earlier or Inheritance()), "terms": terms}
    if earlier is None:
        return fields
    marks.mark_child(turn, earlier, "open")
    return fields | {"redrive_of": earlier.run, "identity": earlier.identity}


def _marks_below(turn: Turn, child: Inheritance | None) -> Iterator[marks.Mark]:
    for entry in entries_in(child.steps.values()) if child else ():
        if name := turn.state.marks.get(entry.id):
            yield marks.mark_of(entry, "moved" if name == "given" else name)


def child_has_ended(turn: Turn, step: Step, state: str) -> None:
    earlier = earlier_child(turn, step, step.iteration)
    if earlier and turn.state.marks.get(earlier.run) == "open":
        # One that was refused never ran, so what it would have inherited is still this run's to answer for.
        marks.mark_child(
            turn, earlier, {"completed": "completed", "refused": "refused"}.get(state, "stopped")
        )
