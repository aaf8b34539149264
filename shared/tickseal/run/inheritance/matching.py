"""Which entry of a tree belongs to which step or item, and what the step should do about it.

Running, deriving the next tree and the dry run all go by these functions.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from tickseal.base.values import Json, checked, value_hash
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node, Program
from tickseal.run.fields import HoldCause
from tickseal.run.inheritance.tree import START, Entry, Inheritance, Item, Place, current_places, entries_in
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
    resume   the entry may have had its effect, and is safe to repeat: run under its idempotency key
    ask      the entry may have had its effect, and is not safe to repeat: wait as `outcome_unknown`
    hold     wait as `changed`
    new      run, unless an effect elsewhere stands in the way. Only one whose `order` is above `since` can.
    """

    action: Literal["inherit", "resume", "ask", "hold", "new"]
    entry: Entry | None = None
    cause: HoldCause | None = None
    since: int = 0


def wanted_by(node: Node, arguments: Json) -> Wanted:
    """The digests by which this step, with this input, is matched to earlier entries.

    Raises InvalidInput for an input on which the step will fail.
    """
    checked(arguments, "The input")
    input_hash = value_hash(arguments)
    if node.uses == START and node.child:  # one id is one run, whichever version it is pinned to
        return Wanted(node, _short([START, node.child.workflow, input_hash]), _short(arguments["id"]))
    return Wanted(node, _short([_contract(node), input_hash]), input_hash[-24:])


def list_match(node: Node, scope: Json, items: Sequence[Json]) -> str:
    """A digest that is equal for two lists whose items have the same contract, config and inputs.

    The order of the items does not count.
    """
    matches = []
    for index, item in enumerate(items):
        try:
            matches.append(wanted_by(node, node.bindings(scope_of_item(scope, item, index))).match)
        except InvalidInput:
            matches.append("")
    return _short(sorted(matches))


def round_match(seal: str, input_hash: str) -> str:
    """A digest that is equal for two child runs of the same version on the same input."""
    return _short([seal, input_hash])


def wiring_of(node: Node) -> str:
    """A digest that is equal for two versions of a step with the same contract, config, edges and inputs."""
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
    # Format 1 could give a failed attempt the key of an earlier effect. That key is not reused, as the
    # provider would take the new call for a repeat and ignore it.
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
    """Pair the indexes of new items with the earlier items that have the same value or key.

    If there are too many earlier items, those with effects are kept, so that no effect is repeated. An
    earlier item keeps its index where it can.
    """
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


def gone_entries(tree: Inheritance, program: Program, child_of: Callable[[Node], Program]) -> Iterator[Entry]:
    """The entries whose steps no longer exist in this program, or in the children that it pins."""
    for step_id, place in tree.steps.items():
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


def approvals_to_ask(tree: Inheritance, program: Program, input_hash: str) -> set[str]:
    """The ids of the `core.approval` steps that must ask again in a redrive.

    An approval is inherited only if no step after it can run. A step that only might run counts as one that
    will.
    """
    approvals = {node.id for node in program.nodes.values() if node.uses == "core.approval@1"}
    if not approvals or input_hash != tree.input_hash:
        return approvals
    changing = {
        node.id for node in program.nodes.values() if tree.finished_wiring.get(node.id) != wiring_of(node)
    }
    while True:
        changing |= program.below(changing)
        above = program.above(changing)
        if approvals & above <= changing:
            return approvals & changing
        changing |= approvals & above


def signal_keys_taken(tree: Inheritance, program: Program) -> set[str]:
    """The keys of the signals that still count as seen. Those of a wait that will run again do not."""
    standing = {signal.key for signal in tree.unread if signal.key}
    freed: set[str] = set()
    for step_id, place in tree.steps.items():
        node = program.nodes.get(step_id)
        match = wanted_by(node, {}).match if node and node.uses == "core.wait@1" else None
        for is_item, instance in [(False, place), *((True, item.place) for item in place.items)]:
            for entry in instance.entries:
                stands = node is not None and node.is_list == is_item and match in entry.matches
                if entry.signal_key:
                    (standing if stands and not entry.is_stale else freed).add(entry.signal_key)
    return set(tree.signal_keys) - freed | standing


def standing_failure(place: Place, node: Node) -> Entry | None:
    """The entry of a list whose failure was routed, if this version routes it too."""
    entry = place.current_entry
    return entry if entry and entry.is_list and _may_inherit(entry, node, is_item=False) else None


def _may_inherit(entry: Entry, node: Node, is_item: bool) -> bool:
    """Whether the entry has a result to inherit. A failure counts only if this version goes on from it."""
    result = entry.result
    if result is None or result.error is None:
        return result is not None
    return node.optional if is_item else node.route_for(result.port) is not None


def _contract(node: Node) -> Json:
    return [node.uses, node.fingerprint, node.config, node.child and node.child.seal]


def _short(value: Json) -> str:
    return value_hash(value)[-24:]
