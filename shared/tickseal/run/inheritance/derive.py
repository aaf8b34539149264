"""Builds the record of a lineage from its logs, of any format.

The runs are taken oldest first, and the steps of each in the order in which they ended, with a child where
its parent learnt of its end. Each step updates its own place, so what a run did not reach stays as it was.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tickseal.base.values import Json, value_hash
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node, id_of
from tickseal.run import gate, signals
from tickseal.run.events import Event, run_named
from tickseal.run.inheritance import matching
from tickseal.run.inheritance.provenance import Home, Provenance
from tickseal.run.inheritance.record import (
    START,
    Compensation,
    Effect,
    Entry,
    Inheritance,
    Item,
    Place,
    Result,
    current_entries,
    entries_in,
)
from tickseal.run.items import key_of, scope_of_item
from tickseal.run.refs import Ref
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.tables import STEP_OPEN
from tickseal.run.turn import Turn

_STEP_ENDS = ("step_succeeded", "step_failed", "step_cancelled")


class Log(NamedTuple):
    """One whole run."""

    turn: Turn  # its final state, with every step, and its values
    events: list[Event]  # those for which `matters` is true


# Takes a child's id, and whether its parent saw it end. Gives None if it was never created.
ReadChild = Callable[[str, bool], Log | None]


def matters(event: Event) -> bool:
    kind = event["type"]
    if kind == "message_sent":
        return bool(event["news"] == "call")
    return kind in (*_STEP_ENDS, "child_ended", "compensation_begun", "late_result")


def derive(runs: Iterable[Log], read: ReadChild, put: Callable[[Json], Ref]) -> Inheritance:
    """`runs` are a first run and its redrives. `put` stores a value that the record refers to."""
    record, lineage = Inheritance(), _Lineage(read, put)
    for log in runs:
        _Run(lineage, log, record, ()).take_in()
    return record


class _Lineage:
    def __init__(self, read: ReadChild, put: Callable[[Json], Ref]) -> None:
        self.read, self.put = read, put
        self.provenance = Provenance()


class _Run:
    """Takes one run's log into the inheritance at its level."""

    def __init__(self, lineage: _Lineage, log: Log, record: Inheritance, above: tuple[Home, ...]) -> None:
        self._lineage, self._provenance = lineage, lineage.provenance
        self._turn, self._state, self._events = log.turn, log.turn.state, log.events
        self._record, self._above = record, above
        self._suspects = _suspects(self._state)
        self._items: dict[str, list[Item]] = {}  # by step id, in this run's order
        self._calls: dict[str, Event] = {}  # by step, the message that started a child that has not ended
        self._calls_to_come = Counter(
            event["step"] for event in log.events if event["type"] == "message_sent"
        )
        self._entries: dict[str, Entry] = {}  # by step
        self._late = {event["step"] for event in log.events if _reports_late_success(event)}
        # Format 1 inherited by a step's name, whichever item had that position.
        self._by_name = {
            entry.step: entry
            for place in record.steps.values()
            for entry in current_entries(item.place for item in place.items)
        }

    def take_in(self) -> None:
        state, record = self._state, self._record
        for place in record.steps.values():
            place.is_reached = False
        compensated = []
        for event in self._events:
            kind, name = event["type"], event["step"]
            if kind == "message_sent":
                self._calls[name] = event
                self._calls_to_come[name] -= 1
            elif kind == "child_ended":
                self._take_child(self._calls.pop(name), has_ended=True)
            elif kind == "compensation_begun":
                compensated.append(event["entry"] if "by" in event else self._entries[name].id)
            elif kind in _STEP_ENDS:
                self._take_step(state.find(name))
        for sent in self._calls.values():
            self._take_child(sent, has_ended=False)
        for step in [step for step in state.steps.values() if step.state in STEP_OPEN][::-1]:
            self._take_step(step)
        self._take_run()
        self._provenance.note_run(state.program, record)
        self._provenance.compensate(compensated)

    def _take_run(self) -> None:
        state, run, record = self._state, self._state.run, self._record
        record.run, record.identity, record.input_hash = run.id, run.identity, run.started["input"]["hash"]
        record.settled = {
            node.id: matching.wiring_of(node)
            for node in state.program.nodes.values()
            if self._is_settled(node)
        }
        record.unread = (record.unread if run.is_lineage_unread else []) + signals.unread(state)
        # Format 1 passed unread signals on without their ids, which then belong to no entry.
        known = {entry.signal_id for entry in self._entries.values()} | {
            each.get("id") for each in record.unread
        }
        own = {key for key, source in state.signal_ids.items() if source == "own"}
        record.signal_ids = sorted((own - known).union(record.signal_ids))
        for entry_id, mark in state.marks.items():
            if mark == "released" and (entry := self._provenance.entry(entry_id)):
                entry.is_released = True

    def _is_settled(self, node: Node) -> bool:
        step = self._state.steps.get(node.id) or (self._state.archive or {}).get(node.id)
        if step is None or step.state == "skipped":
            return step is not None
        steps = self._state.items(step) if step.items and step.state == "succeeded" else [step]
        return all(step.name in self._entries and self._entries[step.name].result for step in steps)

    def _homes(self, step: Step) -> tuple[Home, ...]:
        """The places that lead from the top of the record to this step or item."""
        place = self._record.steps.setdefault(step.node, Place())
        homes = (*self._above, Home(self._record, step.node, place))
        if step.index < 0:
            return homes
        return (*homes, Home(self._record, step.node, self._items_of(step.node, place)[step.index].place))

    def _items_of(self, step_id: str, place: Place) -> list[Item]:
        if step_id not in self._items:
            group, values = self._state.find(step_id), self._turn.values
            node = self._state.node(group)
            scope, items = self._turn.scope(node.reads), values.get(group.items)
            pairs = matching.pair_items(place.items, node, scope, items, values)
            for known in place.items:
                known.place.is_reached = False
            self._items[step_id] = []
            for index, (value, earlier) in enumerate(zip(items, pairs, strict=True)):
                item = earlier or Item({}, index)
                item.value, item.index = self._lineage.put(value), index
                item.key = key_of(node, scope_of_item(scope, value, index))
                self._items[step_id].append(item)
                place.items += [] if earlier else [item]
        return self._items[step_id]

    def _take_child(self, sent: Event, *, has_ended: bool) -> None:
        log = self._lineage.read(run_named(sent["to"]), has_ended)
        if log is None:
            return
        step = self._state.find(sent["step"])
        homes = self._homes(step)
        place = homes[-1].place
        # Format 1 did not number its rounds, but a run's last child is that of the step's last round.
        last = step.iteration - (step.child is None)
        number = sent.get("iteration", last - self._calls_to_come[step.name])
        place.rounds += [Inheritance() for _ in range(number + 1 - len(place.rounds))]
        child = place.rounds[number]
        for entry in place.entries:
            if entry.rounds > number:
                entry.result = None
        if number:
            place.rounds[number - 1].unread = []  # this round has been given them
        _Run(self._lineage, log, child, homes).take_in()
        ended = log.turn.state.run
        child.match = matching.round_match(sent["pin"]["seal"], sent["input"]["hash"])
        child.output, child.is_closed = ended.output, ended.state == "completed"

    def _take_step(self, step: Step) -> None:
        if step.phase != "do" or not (
            step.is_counted or step.resumes or step.state in ("succeeded", "failed")
        ):
            return
        if step.state == "cancelled" and step.may_have_acted and not step.lease:
            return  # it was to go on with an effect in doubt, and was stopped before its call
        homes = self._homes(step)
        place = homes[-1].place
        entry = self._inherited(step, place) or self._made(step, place)
        earlier = self._provenance.entry(entry.id)
        if earlier:  # it goes on with an effect that was in doubt, or has been given one
            self._provenance.remove(earlier, is_moving=self._provenance.place_of(earlier) is not place)
        place.entries = [
            each for each in place.entries if each.is_lasting or (each.is_compensated and not entry.effect)
        ]
        place.entries.append(entry)
        place.current, place.is_reached = entry.id, True
        self._entries[step.name] = entry
        self._provenance.note_entry(entry, homes)
        if entry.result:
            for closing in [place, *(place.below(entry) if entry.is_list else ())]:
                for child in closing.current_rounds:
                    child.is_closed = True
        if entry.rounds and matching.is_consequential(self._state.node(step), is_idempotent=True):
            completed = (child for child in place.current_rounds if child.output)
            for below in current_entries(each for child in completed for each in child.steps.values()):
                if below.effect:  # the call's gate or `compensate` is for it
                    below.effect.is_consequential = True

    def _inherited(self, step: Step, place: Place) -> Entry | None:
        """The entry that the step took, as it now stands."""
        if not step.is_inherited or step.resumes:
            return None
        node, wanted = self._state.node(step), self._wanted(step)
        if step.entry:
            earlier = self._provenance.entry(step.entry)
        else:
            candidates = [*place.entries[::-1], *filter(None, [self._by_name.get(step.name)])]
            earlier = next((each for each in candidates if wanted and wanted.match in each.matches), None)
            earlier = earlier if "legacy" in self._state.run.started else None
        if earlier is None:
            return None
        entry = replace(earlier, result=self._result(step), is_stale=False, is_compensated=False)
        if wanted and wanted.match not in entry.matches:
            entry.matches = [*entry.matches, wanted.match]
        if entry.effect:
            entry.effect.in_doubt &= step.state == "failed"
            entry.effect.is_consequential |= matching.is_consequential(node, is_idempotent=True)
        if not (entry.compensation and entry.compensation.input) and step.output and not step.error:
            entry.compensation = self._compensation(step) or entry.compensation
        return entry

    def _made(self, step: Step, place: Place) -> Entry:
        state, node = self._state, self._state.node(step)
        entry_id = value_hash([state.run.id, step.name])[-12:]
        entry = Entry(entry_id, state.run.id, step.name, node.uses, [], self._provenance.next_order())
        entry.result, entry.signal_id = self._result(step), step.signal_id
        if step.items is not None:
            return self._made_list(step, place, entry)
        wanted = self._wanted(step)
        if wanted is None:
            entry.result = None  # bad input is found out anew
            return entry
        entry.matches = [wanted.match]
        has_succeeded = step.state in ("succeeded", "compensated")
        in_doubt = not has_succeeded and (
            step.is_in_doubt or step.name in self._late or step.state == "running"
        )
        if node.calls:
            entry.rounds = self._rounds_of(step, node)
        elif step.state == "cancelled":
            entry.expires_at, entry.timeout_ms = step.expires_at, node.timeout_ms
        arguments = node.bindings(self._turn.scope_of(step, node))
        if not node.is_builtin:
            entry.key = state.key_for(step, value_hash(arguments))
        has_acted = step.port == "success" if node.uses == START else has_succeeded or in_doubt
        if has_acted and matching.has_effects(node):
            entry.effect = self._effect(step, wanted, arguments, in_doubt=in_doubt)
        if has_succeeded or entry.effect or step.has_finished_rounds:
            entry.compensation = self._compensation(step)
        return self._continuing(entry, step, place, has_acted=has_acted)

    def _made_list(self, group: Step, place: Place, entry: Entry) -> Entry:
        node = self._state.node(group)
        self._items_of(group.name, place)
        entry.is_list = True
        if group.state == "failed" and entry.result:
            items = self._turn.values.get(group.items)
            entry.matches = [matching.list_match(node, self._turn.scope(node.reads), items)]
        else:
            entry.result = None  # each item answers for itself
        return entry

    def _continuing(self, entry: Entry, step: Step, place: Place, *, has_acted: bool) -> Entry:
        """The new entry, in place of the one that the step went on with, if there is one."""
        earlier = self._provenance.entry(step.resumes) if step.resumes else None
        if earlier is None and entry.effect and "legacy" in self._state.run.started:
            doubts = (each for each in place.entries if each.effect and each.effect.in_doubt)
            same = (each for each in doubts if (each.key, each.matches) == (entry.key, entry.matches))
            earlier = next((each for each in same if each.effect and each.effect.is_idempotent), None)
        if earlier is None:
            return entry
        is_undoable = entry.compensation is not None and entry.compensation.input is not None
        still_fits = step.entry == earlier.id and earlier.compensation and earlier.compensation.input
        if earlier.rounds and is_undoable and not still_fits and _leaves_work_behind(place, earlier, entry):
            earlier.compensation = earlier.compensation and replace(earlier.compensation, input=None)
            return entry
        entry.id = earlier.id
        if still_fits:
            entry.compensation = earlier.compensation
        if not (step.lease or step.child):  # this run made no call of its own
            entry.run, entry.step, entry.order = earlier.run, earlier.step, earlier.order
        if entry.effect and earlier.effect:
            entry.is_stale = earlier.is_stale and entry.effect.in_doubt
            entry.effect.is_consequential |= earlier.effect.is_consequential
            entry.effect.is_idempotent &= earlier.effect.is_idempotent or bool(step.lease)
        if earlier.compensation and (has_acted or earlier.rounds) and not entry.compensation:
            entry.compensation = replace(earlier.compensation, input=None)
        return entry

    def _wanted(self, step: Step) -> matching.Wanted | None:
        node = self._state.node(step)
        with suppress(InvalidInput):
            if not node.for_each or step.index >= 0:
                return matching.wanted_by(node, node.bindings(self._turn.scope_of(step, node)))
        return None

    def _result(self, step: Step) -> Result | None:
        """A failure that the program went on from stands, as what followed it has run."""
        node = self._state.node(step)
        if step.port is None:
            return None
        if step.state == "failed":
            went_on = node.optional if step.index >= 0 else node.route_for(step.port) is not None
            if not went_on or step.is_cut_short or step.node in self._suspects:
                return None
        error = {"kind": step.error["kind"], "message": step.error["message"]} if step.error else None
        return Result(step.port, step.output, error)

    def _effect(self, step: Step, wanted: matching.Wanted, arguments: Json, *, in_doubt: bool) -> Effect:
        node = wanted.node
        is_idempotent = step.is_repeatable if step.lease else node.contract["idempotent"]
        return Effect(
            node.config,
            self._lineage.put(arguments),
            wanted.likeness,
            is_consequential=matching.is_consequential(node, is_idempotent=is_idempotent),
            is_idempotent=is_idempotent,
            in_doubt=in_doubt,
        )

    def _rounds_of(self, step: Step, node: Node) -> int:
        if node.uses == "core.loop@1" and step.output:
            return int(self._turn.values.get(step.output)["iterations"])
        return step.iteration + (step.child is not None or step.output is not None)

    def _compensation(self, step: Step) -> Compensation | None:
        undo, started = self._state.node(step).undo, self._state.run.started
        if undo is None:
            return None
        compensation = Compensation((started["workflow"], started["version"], started["seal"]), step.node)
        if step.state in ("succeeded", "compensated"):
            with suppress(InvalidInput):
                scope = self._turn.scope_of(Step(vars(step) | {"phase": "undo"}), undo)
                arguments = undo.bindings(scope)
                compensation.message = gate.message_for(undo, scope, arguments) if undo.approval else None
                compensation.input = self._lineage.put(arguments)
        return compensation


def _leaves_work_behind(place: Place, earlier: Entry, call: Entry) -> bool:
    """Whether a call's earlier compensation was for an effect that its latest children did not take up."""
    left = set(earlier.compensation.covers if earlier.compensation else ())
    left -= {entry.id for entry in current_entries(place.below(call))}
    return any(entry.is_effect and entry.id in left for entry in entries_in([place]))


def _reports_late_success(event: Event) -> bool:
    """A worker that was given up for dead may have had its effect, whatever a person resolved since."""
    return event["type"] == "late_result" and event["outcome"] in ("succeeded", "polled")


def _suspects(state: RunState) -> set[str]:
    """The steps whose failures, if they stood, could make the redrive fail in just the same way."""
    error = state.run.error
    if not error or error["kind"] not in ("fail", "input", "output"):
        return set()
    return set(state.program.nodes) if error["step"] is None else state.program.above([id_of(error["step"])])
