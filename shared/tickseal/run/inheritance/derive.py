"""Builds a lineage's inheritance from its logs, of any format.

The runs are read oldest first, and the steps of each in the order in which they ended. A child run is read at
the point where its parent learnt of its end. Each step updates only its own place in the tree, so what a run
did not reach stays as the earlier runs left it.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec import Raw
from msgspec.structs import replace

from tickseal.base.values import Json, value_hash
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run import approvals, signals
from tickseal.run.attempts import idempotency_key
from tickseal.run.events import (
    ChildEnded,
    CompensationBegun,
    Event,
    LateResult,
    MessageSent,
    StepCancelled,
    StepFailed,
    StepSucceeded,
)
from tickseal.run.inheritance import matching
from tickseal.run.inheritance.provenance import Level, Provenance
from tickseal.run.inheritance.tree import (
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
from tickseal.run.lists import key_of, scope_of_item
from tickseal.run.messages import CallChild, run_named
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.tables import STEP_OPEN
from tickseal.run.view import View

_STEP_ENDS = (StepSucceeded, StepFailed, StepCancelled)


class Log(NamedTuple):
    """One whole run."""

    view: View  # its final state, with every step, and its values
    events: list[Event]  # those for which `matters` is true


# Takes a child's id, and whether its parent saw it end. Gives None if it was never created.
ReadChild = Callable[[str, bool], Log | None]


def matters(event: Event) -> bool:
    """Whether `derive` needs this event."""
    if isinstance(event, MessageSent):
        return isinstance(event.message, CallChild)
    return isinstance(event, (*_STEP_ENDS, ChildEnded, CompensationBegun, LateResult))


def derive(runs: Iterable[Log], read: ReadChild, put: Callable[[Json], Ref]) -> Inheritance:
    """Build the inheritance of a first run and its redrives, which `runs` gives oldest first.

    `read` loads a child run's log, and `put` stores a value that the inheritance refers to.
    """
    tree, lineage = Inheritance(), _Lineage(read, put)
    for log in runs:
        _Run(lineage, log, tree, ()).take_in()
    return tree


class _Lineage:
    def __init__(self, read: ReadChild, put: Callable[[Json], Ref]) -> None:
        self.read, self.put = read, put
        self.provenance = Provenance()


class _Run:
    """Adds what one run did to the inheritance: to the whole tree or, for a child run, to its branch."""

    def __init__(self, lineage: _Lineage, log: Log, tree: Inheritance, above: tuple[Level, ...]) -> None:
        self._lineage, self._provenance = lineage, lineage.provenance
        self._view, self._state, self._events = log.view, log.view.state, log.events
        self._tree, self._above = tree, above
        self._suspects = _suspects(self._state)
        self._items: dict[str, list[Item]] = {}  # by step id, in this run's order
        self._calls: dict[
            str, tuple[str, CallChild]
        ] = {}  # by step: a child that has not ended, and its start
        sent = (event.message for event in log.events if isinstance(event, MessageSent))
        self._calls_to_come = Counter(message.step for message in sent if isinstance(message, CallChild))
        self._entries: dict[str, Entry] = {}  # by step
        # A worker that was given up for dead may have had its effect, whatever a person has resolved since.
        late = (event for event in log.events if isinstance(event, LateResult))
        self._late = {event.step for event in late if event.outcome in ("succeeded", "polled")}
        # Format 1 inherited by a step's name, whichever item had that position.
        self._by_name = {
            entry.step: entry
            for place in (tree.steps.values() if self._state.run.started.is_format_1_redrive else ())
            for entry in current_entries(item.place for item in place.items)
        }

    def take_in(self) -> None:
        state, tree = self._state, self._tree
        for place in tree.steps.values():
            place.is_reached = False
        compensated = []
        for event in self._events:
            if isinstance(event, MessageSent) and isinstance(event.message, CallChild):
                self._calls[event.message.step] = run_named(event.to), event.message
                self._calls_to_come[event.message.step] -= 1
            elif isinstance(event, ChildEnded):
                self._take_child(*self._calls.pop(event.step), has_ended=True)
            elif isinstance(event, CompensationBegun):
                compensated.append(
                    event.entry if event.borrowed and event.entry else self._entries[event.step].id
                )
            elif isinstance(event, _STEP_ENDS):
                self._take_step(state.find(event.step))
        for child_id, sent in self._calls.values():
            self._take_child(child_id, sent, has_ended=False)
        for step in [step for step in state.steps.values() if step.state in STEP_OPEN][::-1]:
            self._take_step(step)
        self._take_run()
        self._provenance.note_run(state.program, tree)
        self._provenance.compensate(compensated)

    def _take_run(self) -> None:
        state, run, tree = self._state, self._state.run, self._tree
        tree.run, tree.identity, tree.input_hash = run.id, run.identity, run.started.input.hash
        tree.finished_wiring = {
            node.id: matching.wiring_of(node)
            for node in state.program.nodes.values()
            if self._is_settled(node)
        }
        tree.unread = (tree.unread if run.is_lineage_unreadable else []) + signals.unread(state)
        # Format 1 passed unread signals on without their ids, which then belong to no entry.
        known = {entry.signal_key for entry in self._entries.values()} | {each.key for each in tree.unread}
        tree.signal_keys = sorted((signals.own_keys(self._view) - known).union(tree.signal_keys))
        for entry_id, mark in state.marks.items():
            if mark == "released" and (entry := self._provenance.entry(entry_id)):
                entry.is_released = True

    def _is_settled(self, node: Node) -> bool:
        path = StepPath.of(node.id)
        step = self._state.steps.get(path) or (self._state.archive or {}).get(path)
        if step is None or step.state == "skipped":
            return step is not None
        steps = self._state.items_of(step) if step.items and step.state == "succeeded" else [step]
        return all(step.path in self._entries and self._entries[step.path].result for step in steps)

    def _levels(self, step: Step) -> tuple[Level, ...]:
        """The places that lead from the top of the tree to this step or item."""
        place = self._tree.steps.setdefault(step.path.id, Place())
        levels = (*self._above, Level(self._tree, step.path.id, place))
        if not step.path.is_item:
            return levels
        return (
            *levels,
            Level(
                self._tree,
                step.path.id,
                self._items_of(step.path.id, place)[step.path.index_in_block].place,
            ),
        )

    def _items_of(self, step_id: str, place: Place) -> list[Item]:
        if step_id not in self._items:
            block, values = self._state.find(StepPath.of(step_id)), self._view.values
            node = self._state.node(block.path)
            scope, items = self._view.scope(node.reads), self._view.all_items(block.path)
            pairs = matching.pair_items(place.items, node, scope, items, values)
            for known in place.items:
                known.place.is_reached = False
            self._items[step_id] = []
            for index, (value, earlier) in enumerate(zip(items, pairs, strict=True)):
                stored = self._lineage.put(value)
                item = earlier or Item(stored, index)
                item.value, item.index = stored, index
                item.key = key_of(node, scope_of_item(scope, value, index))
                self._items[step_id].append(item)
                place.items += [] if earlier else [item]
        return self._items[step_id]

    def _take_child(self, child_id: str, sent: CallChild, *, has_ended: bool) -> None:
        log = self._lineage.read(child_id, has_ended)
        if log is None:
            return
        step = self._state.find(sent.step)
        levels = self._levels(step)
        place = levels[-1].place
        # Format 1 did not number its rounds, but a run's last child is that of the step's last round.
        last = step.call.iteration - (step.call.child is None)
        number = last - self._calls_to_come[step.path] if sent.iteration is None else sent.iteration
        place.rounds += [Inheritance() for _ in range(number + 1 - len(place.rounds))]
        child = place.rounds[number]
        for entry in place.entries:
            if entry.rounds > number:
                entry.result = None
        if number:
            place.rounds[number - 1].unread = []  # this round has been given them
        _Run(self._lineage, log, child, levels).take_in()
        ended = log.view.state.run
        child.match = matching.round_match(sent.pin.seal, sent.input.hash)
        child.output, child.is_closed = ended.output, ended.state == "completed"

    def _take_step(self, step: Step) -> None:
        if step.path.is_compensation or not (
            step.is_counted or step.inheriting.resumes or step.state in ("succeeded", "failed")
        ):
            return
        if step.state == "cancelled" and step.attempts.may_have_acted and not step.attempts.lease:
            return  # it was to go on with an effect in doubt, and was stopped before its call
        levels = self._levels(step)
        place = levels[-1].place
        entry = self._inherited(step, place) or self._made(step, place)
        earlier = self._provenance.entry(entry.id)
        if earlier:  # it goes on with an effect that was in doubt, or has been given one
            self._provenance.remove(earlier, is_moving=self._provenance.place_of(earlier) is not place)
        place.entries = [
            each for each in place.entries if each.is_lasting or (each.is_compensated and not entry.effect)
        ]
        place.entries.append(entry)
        place.current, place.is_reached = entry.id, True
        self._entries[step.path] = entry
        self._provenance.note_entry(entry, levels)
        if entry.result:
            for closing in [place, *(place.below(entry) if entry.is_list else ())]:
                for child in closing.current_rounds:
                    child.is_closed = True
        if entry.rounds and matching.is_consequential(self._state.node(step.path), is_idempotent=True):
            completed = (child for child in place.current_rounds if child.output)
            for below in current_entries(each for child in completed for each in child.steps.values()):
                if below.effect:  # the call's gate or `compensate` covers its child's work
                    below.effect.is_consequential = True

    def _inherited(self, step: Step, place: Place) -> Entry | None:
        """The entry that the step took, as it now stands."""
        if not step.inheriting.has_result or step.inheriting.resumes:
            return None
        node, wanted = self._state.node(step.path), self._wanted(step)
        if step.inheriting.entry:
            earlier = self._provenance.entry(step.inheriting.entry)
        else:
            candidates = [*place.entries[::-1], *filter(None, [self._by_name.get(step.path)])]
            earlier = next((each for each in candidates if wanted and wanted.match in each.matches), None)
            earlier = earlier if self._state.run.started.is_format_1_redrive else None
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
        state, node = self._state, self._state.node(step.path)
        entry_id = value_hash([state.run.id, step.path])[-12:]
        entry = Entry(entry_id, state.run.id, step.path, node.uses, [], self._provenance.next_order())
        entry.result, entry.signal_key = self._result(step), step.signal_key
        if step.items is not None:
            return self._made_list(step, place, entry)
        wanted = self._wanted(step)
        if wanted is None:
            entry.result = None  # bad input is found out anew
            return entry
        entry.matches = [wanted.match]
        has_succeeded = step.state in ("succeeded", "compensated")
        in_doubt = not has_succeeded and (
            step.is_in_doubt or step.path in self._late or step.state == "running"
        )
        if node.calls:
            entry.rounds = self._rounds_of(step, node)
        elif step.state == "cancelled":
            entry.expires_at, entry.timeout_ms = step.expires_at, node.timeout_ms
        arguments = self._view.input_of(step, node)
        if not node.is_builtin:
            entry.key = idempotency_key(state.run, step, value_hash(arguments))
        has_acted = step.port == "success" if node.uses == START else has_succeeded or in_doubt
        if has_acted and matching.has_effects(node):
            entry.effect = self._effect(step, wanted, arguments, in_doubt=in_doubt)
        if has_succeeded or entry.effect or step.has_finished_rounds:
            entry.compensation = self._compensation(step)
        return self._continuing(entry, step, place, has_acted=has_acted)

    def _made_list(self, block: Step, place: Place, entry: Entry) -> Entry:
        node = self._state.node(block.path)
        self._items_of(block.path, place)
        entry.is_list = True
        if block.state == "failed" and entry.result:
            items = self._view.all_items(block.path)
            entry.matches = [matching.list_match(node, self._view.scope(node.reads), items)]
        else:
            entry.result = None  # each item is inherited, or not, by its own entry
        return entry

    def _continuing(self, entry: Entry, step: Step, place: Place, *, has_acted: bool) -> Entry:
        """Return the new entry, merged with the earlier one whose work the step resumed, if there is one."""
        earlier = self._provenance.entry(step.inheriting.resumes) if step.inheriting.resumes else None
        if earlier is None and entry.effect and self._state.run.started.is_format_1_redrive:
            doubts = (each for each in place.entries if each.effect and each.effect.in_doubt)
            same = (each for each in doubts if (each.key, each.matches) == (entry.key, entry.matches))
            earlier = next((each for each in same if each.effect and each.effect.is_idempotent), None)
        if earlier is None:
            return entry
        is_usable = entry.compensation is not None and entry.compensation.input is not None
        still_fits = (
            step.inheriting.entry == earlier.id and earlier.compensation and earlier.compensation.input
        )
        if earlier.rounds and is_usable and not still_fits and _leaves_work_behind(place, earlier, entry):
            earlier.compensation = earlier.compensation and replace(earlier.compensation, input=None)
            return entry
        entry.id = earlier.id
        if still_fits:
            entry.compensation = earlier.compensation
        if not (step.attempts.lease or step.call.child):  # this run made no call of its own
            entry.run, entry.step, entry.order = earlier.run, earlier.step, earlier.order
        if entry.effect and earlier.effect:
            entry.is_stale = earlier.is_stale and entry.effect.in_doubt
            entry.effect.is_consequential |= earlier.effect.is_consequential
            entry.effect.is_idempotent &= earlier.effect.is_idempotent or bool(step.attempts.lease)
        if earlier.compensation and (has_acted or earlier.rounds) and not entry.compensation:
            entry.compensation = replace(earlier.compensation, input=None)
        return entry

    def _wanted(self, step: Step) -> matching.Wanted | None:
        node = self._state.node(step.path)
        with suppress(InvalidInput):
            if not node.is_list:
                return matching.wanted_by(node, self._view.input_of(step, node))
        return None

    def _result(self, step: Step) -> Result | None:
        """The step's result, if a redrive may inherit it.

        A failure may be inherited only if the program went on from it, as the steps after it have then run.
        """
        node = self._state.node(step.path)
        if step.port is None:
            return None
        if step.state == "failed":
            went_on = node.optional if step.path.is_item else node.route_for(step.port) is not None
            if not went_on or step.is_cut_short or step.path.id in self._suspects:
                return None
        return Result(step.port, step.output, step.error)

    def _effect(self, step: Step, wanted: matching.Wanted, arguments: Json, *, in_doubt: bool) -> Effect:
        node = wanted.node
        is_idempotent = step.attempts.is_idempotent if step.attempts.lease else node.is_idempotent
        return Effect(
            Raw(node.config_data),
            self._lineage.put(arguments),
            wanted.likeness,
            is_consequential=matching.is_consequential(node, is_idempotent=is_idempotent),
            is_idempotent=is_idempotent,
            in_doubt=in_doubt,
        )

    def _rounds_of(self, step: Step, node: Node) -> int:
        if node.uses == "core.loop@1" and step.output:
            return int(self._view.values.get(step.output)["iterations"])
        return step.call.iteration + (step.call.child is not None or step.output is not None)

    def _compensation(self, step: Step) -> Compensation | None:
        node = self._state.node(step.path).compensation
        if node is None:
            return None
        compensation = Compensation(self._state.run.started.pin, step.path.id)
        if step.state in ("succeeded", "compensated"):
            with suppress(InvalidInput):
                scope = self._view.scope_at(step.path, node, step)
                arguments = node.bindings(scope)
                compensation.message = (
                    approvals.message_for(node, scope, arguments) if node.approval else None
                )
                compensation.input = self._lineage.put(arguments)
        return compensation


def _leaves_work_behind(place: Place, earlier: Entry, call: Entry) -> bool:
    """Whether a call's earlier compensation was for an effect that its latest children did not take up."""
    left = set(earlier.compensation.covers if earlier.compensation else ())
    left -= {entry.id for entry in current_entries(place.below(call))}
    return any(entry.is_effect and entry.id in left for entry in entries_in([place]))


def _suspects(state: RunState) -> set[str]:
    """The steps whose handled failures must not be inherited, as the redrive could then fail the same way.

    They are the steps above the one that failed the run, if it failed by `core.fail` or on bad input or
    output.
    """
    error = state.run.error
    if not error or error.kind not in ("fail", "input", "output"):
        return set()
    return set(state.program.nodes) if error.step is None else state.program.above([error.step.id])
