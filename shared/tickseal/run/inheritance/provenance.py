"""Tracks which entries came after which, so that compensating one makes all that followed it stale.

An entry comes after another if both were current in some run, and in that run its step was downstream of the
other's, or it was in a later round of the same loop. An edge counts only if that run's version had it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tickseal.program.compiled import Program
from tickseal.run.inheritance.tree import (
    START,
    Entry,
    Inheritance,
    Place,
    current_entries,
    current_places,
)


class Level(NamedTuple):
    """One of the places on the way to an entry."""

    tree: Inheritance
    step_id: str
    place: Place


class _Order:
    """The steps of one run, or the rounds of one loop, each with the ids of its current entries."""

    def __init__(self, next_of: Callable[[str], Iterable[str]]) -> None:
        self._next_of = next_of
        self.entries: dict[str, list[str]] = {}
        self._passed: set[str] = set()

    def after(self, part: str) -> Iterator[str]:
        """The entries that came after that part, less those that an earlier call gave."""
        waiting = [part]
        while waiting:
            for later in self._next_of(waiting.pop()):
                if later not in self._passed:
                    self._passed.add(later)
                    waiting.append(later)
                    yield from self.entries.get(later, ())


class Provenance:
    def __init__(self) -> None:
        self._entries: dict[str, tuple[Entry, tuple[Level, ...]]] = {}
        self._parts: dict[str, list[tuple[_Order, str]]] = defaultdict(list)  # by entry, where it has stood
        self._orders = 0

    def next_order(self) -> int:
        self._orders += 1
        return self._orders

    def entry(self, entry_id: str) -> Entry | None:
        entry, levels = self._entries.get(entry_id, (None, ()))
        return entry if entry and any(each is entry for each in levels[-1].place.entries) else None

    def place_of(self, entry: Entry) -> Place:
        return self._entries[entry.id][1][-1].place

    def note_entry(self, entry: Entry, levels: tuple[Level, ...]) -> None:
        self._entries[entry.id] = entry, levels
        if entry.rounds and entry.compensation and not entry.compensation.covers:
            completed = (child for child in levels[-1].place.rounds[: entry.rounds] if child.is_closed)
            below = current_entries(place for child in completed for place in child.steps.values())
            entry.compensation.covers = [each.id for each in below]

    def note_run(self, program: Program, tree: Inheritance) -> None:
        steps = _Order(lambda step_id: (node.id for node in program.nodes[step_id].dependents))
        for step_id, place in tree.steps.items():
            self._note_part(steps, step_id, [place])
        for place in current_places(tree.steps.values()):
            if len(rounds := place.current_rounds) > 1:
                self._note_loop(rounds)

    def remove(self, entry: Entry, *, is_moving: bool) -> None:
        if is_moving:
            self._unsettle(entry)
            for call in (each for level in self._entries[entry.id][1] for each in level.place.entries):
                if call.compensation and entry.id in call.compensation.covers:
                    call.compensation.input = None  # it would compensate what is now another step's
        place = self.place_of(entry)
        place.entries = [each for each in place.entries if each is not entry]

    def compensate(self, entry_ids: Iterable[str]) -> None:
        """Mark these entries and their child runs' work as compensated, and all that followed as stale."""
        compensated = [entry for entry_id in entry_ids if (entry := self.entry(entry_id))]
        covered = [each for entry in compensated if entry.compensation for each in entry.compensation.covers]
        compensated += filter(None, map(self.entry, covered))
        for entry in compensated:
            for order, part in self._parts[entry.id]:
                for later in filter(None, map(self.entry, order.after(part))):
                    self._make_stale(later)
        for entry in compensated:
            self._unsettle(entry)
        for entry in compensated:
            if entry.is_effect or entry.compensation:
                entry.is_compensated, entry.compensation, entry.order = True, None, self.next_order()
            if not (entry.uses == START and entry.effect):  # that run still exists
                entry.effect = entry.result = entry.key = None
            entry.is_stale = True

    def _note_loop(self, rounds: list[Inheritance]) -> None:
        order = _Order(lambda number: [str(int(number) + 1)] if int(number) < len(rounds) else [])
        for number, child in enumerate(rounds):
            self._note_part(order, str(number), child.steps.values())

    def _note_part(self, order: _Order, part: str, places: Iterable[Place]) -> None:
        order.entries[part] = [entry.id for entry in current_entries(places)]
        for entry_id in order.entries[part]:
            self._parts[entry_id].append((order, part))

    def _make_stale(self, entry: Entry) -> None:
        entry.is_stale = True
        self._unsettle(entry)

    def _unsettle(self, entry: Entry) -> None:
        """Drop the result of each list, call and child run around this entry, so that none is inherited."""
        levels = self._entries[entry.id][1]
        if levels[-1].place.current != entry.id:
            return
        for level, outer in zip(levels[::-1], [*levels[-2::-1], None], strict=True):
            if not level.place.is_reached:
                return
            level.tree.finished_wiring.pop(level.step_id, None)
            whole = outer and outer.place.current_entry
            if outer and outer.tree is not level.tree:  # it is in a child
                level.tree.output = None
                if not any(child is level.tree for child in outer.place.current_rounds):
                    return
            elif whole and not whole.is_list:  # it is an item of a step that is no list any more
                return
            if whole:
                whole.result = None
