"""Compiles an expression's tree to a closure."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from tickseal.base.values import Json
from tickseal.program.expressions import operations
from tickseal.program.expressions.budget import Frame
from tickseal.program.expressions.faults import Failure, OverLimit, noun
from tickseal.program.expressions.syntax import Node, levels

Closure: TypeAlias = Callable[[Frame], Json]

# What a node costs each time a comprehension runs it, if not 1. Lists and maps pay for their memory.
_COSTS = {"call": 2, "list": 4, "object": 12, "map": 8, "filter": 8, "all": 8, "exists": 8}
_OVERRULED_FAILURE_COST = 200


def closure(node: Node) -> Closure:
    return _COMPILERS[node[0]](node)


def is_path(node: Node) -> bool:
    while node[0] == "select":
        node = node[2][0]
    return node[0] == "variable"


def _fault(node: Node) -> Closure:
    raise Failure(*node[1])


def _literal(node: Node) -> Closure:
    value = node[1]
    return lambda frame: value


def _bound(node: Node) -> Closure:
    level = node[1]
    return lambda frame: frame.bound[level]


def _path(node: Node) -> Closure:
    """A whole chain of fields is one loop, as that is most of what expressions do."""
    names: list[str] = []
    while node[0] == "select":
        names.insert(0, node[1])
        node = node[2][0]
    root = None if node[0] == "variable" else closure(node)
    if root is None:
        names.insert(0, node[1])

    def read(frame: Frame) -> Json:
        value = frame.scope if root is None else root(frame)
        try:
            for name in names:
                value = value[name]
        except (KeyError, TypeError):
            if value is frame.scope:
                raise Failure(f"there is no variable {name} here.", f"Use {', '.join(value)}.") from None
            raise operations.unreadable(value, name) from None
        return value

    return read


def _has(node: Node) -> Closure:
    name, target = node[1], closure(node[2][0])

    def has(frame: Frame) -> bool:
        value = target(frame)
        if type(value) is not dict:
            raise operations.unreadable(value, name)
        return name in value

    return has


def _call(node: Node) -> Closure:
    apply = operations.OPERATIONS[node[1]]
    first = closure(node[2][0])
    if len(node[2]) == 1:
        return lambda frame: apply(frame, first(frame))
    second = closure(node[2][1])
    return lambda frame: apply(frame, first(frame), second(frame))


def _list(node: Node) -> Closure:
    items = list(map(closure, node[2]))
    return lambda frame: [item(frame) for item in items]


def _object(node: Node) -> Closure:
    entries = list(zip(map(closure, node[2][::2]), map(closure, node[2][1::2]), strict=True))

    def build(frame: Frame) -> Json:
        built = {}
        for key, value in entries:
            name = key(frame)
            if type(name) is not str:
                raise operations.not_a_key(noun(name))
            if len(name) > 64:
                frame.spend_on_text(name)
            if name in built:
                raise operations.repeated_key(name)
            built[name] = value(frame)
        return {name: built[name] for name in sorted(built)}  # like every map that a program spells out

    return build


def _truth(value: Json) -> bool:
    if type(value) is not bool:
        raise operations.not_a_condition(noun(value))
    return value


def _conditional(node: Node) -> Closure:
    condition, chosen, other = map(closure, node[2])
    return lambda frame: chosen(frame) if _truth(condition(frame)) else other(frame)


def _decide(frame: Frame, conditions: Iterator[Closure], decisive: bool) -> bool:
    """CEL's logic: one decisive condition settles it, even if others fail, whatever their order."""
    first_failure = None
    for condition in conditions:
        try:
            if _truth(condition(frame)) is decisive:
                return decisive
        except OverLimit:
            raise
        except Failure as failure:
            frame.spend(_OVERRULED_FAILURE_COST)
            first_failure = first_failure or failure
    if first_failure:
        raise first_failure
    return not decisive


def _logic(node: Node) -> Closure:
    conditions, decisive = list(map(closure, node[2])), node[0] == "||"
    return lambda frame: _decide(frame, iter(conditions), decisive)


def _comprehension(node: Node) -> Closure:
    name, level, (target_node, body_node) = node
    target, body = closure(target_node), closure(body_node)
    item_cost = 2 + sum(_COSTS.get(part[0], 1) for parts in levels(body_node) for part in parts)

    def each(frame: Frame) -> Iterator[Json]:
        items = target(frame)
        if type(items) is dict:
            # Sorted, so that two maps that differ only in order give the same result.
            frame.spend(4 * len(items) + sum(map(len, items)) // 16)
            items = sorted(items)
        elif type(items) is not list:
            raise operations.not_iterable(name, noun(items))
        for item in items:
            frame.spend(item_cost)
            frame.bound[level] = item
            yield item

    if name == "map":
        return lambda frame: [body(frame) for _ in each(frame)]
    if name == "filter":
        return lambda frame: [item for item in each(frame) if _truth(body(frame))]
    return lambda frame: _decide(frame, (body for _ in each(frame)), name == "exists")


_COMPILERS: dict[str, Callable[[Node], Closure]] = {
    "fault": _fault,
    "literal": _literal,
    "bound": _bound,
    "variable": _path,
    "select": _path,
    "has": _has,
    "call": _call,
    "list": _list,
    "object": _object,
    "?:": _conditional,
    **dict.fromkeys(("&&", "||"), _logic),
    **dict.fromkeys(("map", "filter", "all", "exists"), _comprehension),
}
