"""Which entry of a record belongs to which step or item, and what the step should do about it.

Running, deriving the next record and the dry run all go by these functions.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from tickseal.base.values import Json, checked, value_hash
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node, Program
from tickseal.run.fields import HoldCause
from tickseal.run.inheritance.record import START, Entry, Inheritance, Item, Place, current_places, entries_in
from tickseal.run.lists import key_of, scope_of_item
from tickseal.run.values import Values

_WIRING = ("needs", "join", "with", "for_each", "optional")


class Wanted(NamedTuple):
    """What a step is about to do."""

    node: Node
    match: str
    likeness: str


class Judgement(NamedTuple):
    """What the entries at a step's own place mean for it.

    inherit  take the entry's result
    resume   the entry may have had its effect: run under its key
    ask      the same, but it is not safe to repeat, so a person must resolve it
    hold     wait as `changed`
    new      run, unless an effect elsewhere stands in the way, of those that came after `since`
    """

    action: Literal["inherit", "resume", "ask", "hold", "new"]
    entry: Entry | None = None
    cause: HoldCause | None = None
    since: int = 0


def wanted_by(node: Node, arguments: Json) -> Wanted:
    """Raises InvalidInput for an input on which the step will fail."""
    checked(arguments, "The input")
    input_hash = value_hash(arguments)
    if node.uses == START and node.child:  # one id is one run, whichever version it is pinned to
        return Wanted(node, _short([START, node.child.workflow, input_hash]), _short(arguments["id"]))
    return Wanted(node, _short([_contract(node), input_hash]), input_hash[-24:])


def list_match(node: Node, scope: Json, items: Sequence[Json]) -> str:
    """The same for two lists whose items ask for the same things, in any order."""
    matches = []
    for index, item in enumerate(items):
        try:
            matches.append(wanted_by(node, node.bindings(scope_of_item(scope, item, index))).match)
        except InvalidInput:
            matches.append("")
    return _short(sorted(matches))


def round_match(seal: str, input_hash: str) -> str:
    """The same for two children that run the same version on the same input."""
    return _short([seal, input_hash])


def wiring_of(node: Node) -> str:
    """The same for two versions of a step that do the same with the same steps before them."""
    return _short([_contract(node), *(node.sealed[key] for key in _WIRING)])


def has_effects(node: Node) -> bool:
    return node.uses == START or node.is_external


def is_consequential(node: Node, *, is_idempotent: bool) -> bool:
    return not is_idempotent or node.approval is not None or node.compensation is not None


def judge(entries: Sequence[Entry], wanted: Wanted, *, is_idempotent: bool, is_item: bool) -> Judgement:
    """Compare what a step is about to do with the entries at its own place."""
    node, newest_first = wanted.node, entries[::-1]
    same = [entry for entry in newest_first if wanted.match in entry.matches]
    # A run cannot be started again, whatever was compensated before it.
    standing = [entry for entry in same if not entry.is_stale or (entry.uses == START and entry.is_effect)]
    finished = [entry for entry in standing if _may_inherit(entry, node, is_item)]
    if finished:
        return Judgement("inherit", max(finished, key=lambda entry: entry.is_effect))
    for entry in standing:
        if entry.effect:
            return Judgement("resume" if is_idempotent and entry.effect.is_idempotent else "ask", entry)
    if node.uses == START:
        for entry in newest_first:
            if entry.uses == START and entry.effect and entry.effect.likeness == wanted.likeness:
                return Judgement("hold", entry, "started")
    effects = [entry for entry in newest_first if entry.is_effect]
    if any(entry.effect and entry.effect.is_consequential for entry in effects) or (
        effects and is_consequential(node, is_idempotent=is_idempotent)
    ):
        entry = next((entry for entry in effects if entry in same), effects[0])
        return Judgement("hold", entry, "follows_compensated" if entry in same else "differs")
    # Format 1 could give a failed attempt the key of an earlier effect, which the provider would swallow.
    tried = next((each for each in standing if not any(each.key == other.key for other in effects)), None)
    # If the step's own effect was compensated, any like effect from before then was a separate one.
    since = max((entry.order for entry in same if entry.is_compensated), default=0)
    return Judgement("new", tried, since=since)


def pair_items(
    known: Sequence[Item], node: Node, scope: Json, items: Sequence[Json], values: Values
) -> list[Item | None]:
    """For each item of a list, the earlier item that it is, if any. No earlier item is given twice."""
    pairs: list[Item | None] = [None] * len(items)
    if not known:
        return pairs

    def pair_by(of_new: Callable[[int], str | None], of_old: Callable[[Item], str | None]) -> None:
        taken = {id(item) for item in pairs}
        olds: dict[str | None, list[Item]] = defaultdict(list)
        news: dict[str | None, list[int]] = defaultdict(list)
        for item in (item for item in known if id(item) not in taken):
            olds[of_old(item)].append(item)
        for index in (index for index, item in enumerate(pairs) if item is None):
            news[of_new(index)].append(index)
        for name in (olds.keys() & news.keys()) - {None}:
            for index, item in _pair_twins(news[name], olds[name]):
                pairs[index] = item

    def key_now(item: Json, index: int) -> str | None:
        with suppress(InvalidInput):  # an earlier item may have another shape
            return key_of(node, scope_of_item(scope, item, index))
        return None

    pair_by(lambda index: value_hash(items[index]), lambda item: item.value.hash)
    if node.item_key:
        for of_old in (lambda item: item.key, lambda item: key_now(values.get(item.value), item.index)):
            pair_by(lambda index: key_now(items[index], index), of_old)
    return pairs


def _pair_twins(indexes: list[int], olds: list[Item]) -> Iterator[tuple[int, Item]]:
    """Those with effects are matched first, so that none is repeated. Position only settles a tie."""
    if len(olds) > len(indexes):
        olds = sorted(olds, key=_work_done, reverse=True)[: len(indexes)]
    free, moved = dict.fromkeys(indexes[: len(olds)]), []  # the first, as later ones may wait for a free slot
    for item in sorted(olds, key=lambda item: item.index):
        if item.index in free:
            del free[item.index]
            yield item.index, item
        else:
            moved.append(item)
    yield from zip(free, moved, strict=False)


def _work_done(item: Item) -> tuple[int, int]:
    entries = list(entries_in([item.place]))
    return sum(entry.is_effect for entry in entries), sum(entry.result is not None for entry in entries)


def gone_entries(
    record: Inheritance, program: Program, child_of: Callable[[Node], Program]
) -> Iterator[Entry]:
    """Those for which this program, with the children that it pins, has no step."""
    for step_id, place in record.steps.items():
        node = program.nodes.get(step_id)
        if node is None:
            yield from entries_in([place])
            continue
        items = [item.place for item in place.items]
        if node.is_list:
            yield from place.entries
            yield from entries_in(below for child in place.rounds for below in child.steps.values())
        else:
            yield from entries_in(items)
        for instance in items if node.is_list else [place]:
            rounds = node.config.get("max_iterations", 1) if node.calls else 0
            for child in instance.rounds[:rounds]:
                yield from gone_entries(child, child_of(node), child_of)
            yield from entries_in(
                below for child in instance.rounds[rounds:] for below in child.steps.values()
            )


def orphans_below(places: list[Place]) -> Iterator[Entry]:
    """The entries below a result that are no part of it, and that no later call of their handler replaced."""
    accounted = set()
    for place in current_places(places):
        current = place.current_entry
        accounted |= {entry.id for entry in place.entries if current and entry.handler == current.handler}
    return (entry for entry in entries_in(places) if entry.id not in accounted)


def approvals_to_ask(record: Inheritance, program: Program, input_hash: str) -> set[str]:
    """A `core.approval` stands only if nothing after it can run. Whatever might, counts as running."""
    approvals = {node.id for node in program.nodes.values() if node.uses == "core.approval@1"}
    if not approvals or input_hash != record.input_hash:
        return approvals
    changing = {node.id for node in program.nodes.values() if record.settled.get(node.id) != wiring_of(node)}
    while True:
        changing |= program.below(changing)
        above = program.above(changing)
        if approvals & above <= changing:
            return approvals & changing
        changing |= approvals & above


def signal_keys_taken(record: Inheritance, program: Program) -> set[str]:
    """The keys of the signals that still count as seen. Those of a wait that will run again do not."""
    standing = {signal.key for signal in record.unread if signal.key}
    freed: set[str] = set()
    for step_id, place in record.steps.items():
        node = program.nodes.get(step_id)
        match = wanted_by(node, {}).match if node and node.uses == "core.wait@1" else None
        for is_item, instance in [(False, place), *((True, item.place) for item in place.items)]:
            for entry in instance.entries:
                stands = node is not None and node.is_list == is_item and match in entry.matches
                if entry.signal_key:
                    (standing if stands and not entry.is_stale else freed).add(entry.signal_key)
    return set(record.signal_keys) - freed | standing


def standing_failure(place: Place, node: Node) -> Entry | None:
    """The entry of a list whose failure was routed, if this version routes it too."""
    entry = place.current_entry
    return entry if entry and entry.is_list and _may_inherit(entry, node, is_item=False) else None


def _may_inherit(entry: Entry, node: Node, is_item: bool) -> bool:
    """A failure stands only where the program goes on from it."""
    result = entry.result
    if result is None or result.error is None:
        return result is not None
    return node.optional if is_item else node.route_for(result.port) is not None


def _contract(node: Node) -> Json:
    return [node.uses, node.fingerprint, node.config, node.child and node.child.seal]


def _short(value: Json) -> str:
    return value_hash(value)[-24:]
