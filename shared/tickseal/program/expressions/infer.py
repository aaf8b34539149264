"""Infers the type of an expression, and notes what could never be evaluated."""

from collections.abc import Mapping
from itertools import product
from typing import Any

from tickseal.base.values import Json
from tickseal.program import types
from tickseal.program.expressions import operations
from tickseal.program.expressions.division import AmbiguousDivision, is_ambiguous, is_float
from tickseal.program.expressions.faults import Failure, nouns, shown, suggestion
from tickseal.program.expressions.fit import Fitter, literal, literal_list
from tickseal.program.expressions.syntax import Node
from tickseal.program.expressions.unsupported import TYPE_NAMES, unsupported
from tickseal.program.types import ANY, KINDS

_PLAIN: dict[str, Json] = {kind: {"type": kind} for kind in KINDS}
_FLOAT = {"type": "number", types.IS_FLOAT: True}
_NUMBERS = ("integer", "number")
_NUMBER_PAIRS = list(product(_NUMBERS, _NUMBERS))
_ARITHMETIC = {**dict.fromkeys(_NUMBER_PAIRS, "number"), ("integer", "integer"): "integer"}
_ORDERED = dict.fromkeys([*_NUMBER_PAIRS, ("string", "string"), ("boolean", "boolean")], "boolean")
_COMPARABLE = {
    pair: "boolean" for pair in product(KINDS, KINDS) if types.shared_kind(*pair) or "null" in pair
}
# For each operation, the kind of its result by the kinds of its operands.
_SIGNATURES: dict[str, Mapping[Any, str]] = {
    "+": {**_ARITHMETIC, ("string", "string"): "string", ("array", "array"): "array"},
    **dict.fromkeys(("-", "*", "/"), _ARITHMETIC),
    "%": dict.fromkeys(_NUMBER_PAIRS, "integer"),
    **dict.fromkeys(("<", "<=", ">", ">="), _ORDERED),
    **dict.fromkeys(("==", "!="), _COMPARABLE),
    "in": dict.fromkeys([*product(KINDS, ["array"]), ("string", "object")], "boolean"),
    "[]": {("array", "integer"): "array", ("array", "number"): "array", ("object", "string"): "object"},
    "!": {("boolean",): "boolean"},
    "negate": {(kind,): kind for kind in _NUMBERS},
    **{name: {("string", "string"): "boolean"} for name in ("contains", "startsWith", "endsWith")},
    "size": {(kind,): "integer" for kind in ("string", "array", "object")},
    "int": {(kind,): "integer" for kind in (*_NUMBERS, "string", "boolean")},
    "double": {(kind,): "number" for kind in (*_NUMBERS, "string")},
    "string": {(kind,): "string" for kind in (*_NUMBERS, "string", "boolean")},
    "bool": {(kind,): "boolean" for kind in ("string", "boolean")},
}
_HABITS = {"True": "Write true.", "False": "Write false.", "None": "Write null."}


class Inference:
    def __init__(self, scope: Mapping[str, Json], fitter: Fitter) -> None:
        self.scope = scope
        self.fitter = fitter
        self.bound: dict[int, Json] = {}
        self.failures: list[Failure] = []
        self._truncated: Node | None = None  # the argument of the int() that is being read

    def type_of(self, node: Node) -> Json:
        """A faulty part has the type any, so that one mistake is reported once."""
        try:
            found = _RULES[node[0]](self, node)
        except Failure as failure:
            self.failures.append(failure)
            return ANY
        return found if isinstance(found, dict) else ANY

    def _fault(self, node: Node) -> Json:
        for operand in node[2]:
            self.type_of(operand)
        raise Failure(*node[1])

    def _literal(self, node: Node) -> Json:
        return literal(node[1])

    def _bound(self, node: Node) -> Json:
        return self.bound.get(node[1], ANY)

    def _variable(self, node: Node) -> Json:
        name = node[1]
        if name not in self.scope and name in TYPE_NAMES:
            raise unsupported(f"type values, such as {name},", "Declare the type in the schema.")
        if name not in self.scope:
            fix = _HABITS.get(name) or suggestion(name, self.scope, "Put text in quotes.")
            raise Failure(f"there is no variable {shown(name)} here.", fix)
        return self.scope[name]

    def _select(self, node: Node) -> Json:
        _, name, (target_node,) = node
        target = self.type_of(target_node)
        maps = types.of_kind(target, "object")
        if not maps:
            raise operations.not_a_map(name, nouns(types.kinds(target)))
        fields = [field for schema in maps if (field := types.field_type(schema, name)) is not None]
        if fields:
            return fields[0] if len(fields) == 1 else types.union(fields)
        known = (other for schema in maps for other in schema.get("properties", ()))
        if target_node == ("variable", "steps", ()):
            fix = suggestion(name, known, "")
            cause = f"there is no step {shown(name)} before this one."
            raise Failure(cause, f"{fix} To read another step, add it to needs.".lstrip())
        raise Failure(
            f"there is no field {shown(name)}.", suggestion(name, known, "Declare it in the schema.")
        )

    def _has(self, node: Node) -> Json:
        self._select(node)
        return _PLAIN["boolean"]

    def _call(self, node: Node) -> Json:
        name, signature = node[1], _SIGNATURES[node[1]]
        is_truncated, failures_before = node is self._truncated, len(self.failures)
        self._truncated = node[2][0] if name == "int" else None
        operands = list(map(self.type_of, node[2]))
        kinds = list(map(types.kinds, operands))
        results = {signature[given] for given in product(*kinds) if given in signature}
        if not results:
            raise operations.mismatch(name, *map(nouns, kinds))
        if (
            name == "/"
            and not is_truncated
            and len(self.failures) == failures_before
            and is_ambiguous(operands)
        ):
            self.failures.append(AmbiguousDivision())
        if results == {"number"} and (name == "double" or any(map(is_float, operands))):
            return _FLOAT
        if name == "[]":
            return _indexed(operands[0], operands[1], results)
        if name == "in" and kinds[1] == {"array"}:
            _require_comparable(kinds[0], _items(operands[1]))
        if name == "+" and results == {"array"}:
            return {"type": "array", "items": types.union(_all_items(operands))}
        return _PLAIN[results.pop()] if len(results) == 1 else {"type": sorted(results)}

    def _list(self, node: Node) -> Json:
        return literal_list(list(map(self.type_of, node[2])))

    def _object(self, node: Node) -> Json:
        keys, values = list(map(self.type_of, node[2][::2])), list(map(self.type_of, node[2][1::2]))
        fields = {}
        for key, value in zip(keys, values, strict=True):
            if "string" not in types.kinds(key):
                raise operations.not_a_key(nouns(types.kinds(key)))
            if type(name := key.get("const")) is str:
                if name in fields:
                    raise operations.repeated_key(name)
                fields[name] = value
        if len(fields) < len(keys):
            return {"type": "object", "additionalProperties": types.union(values)}
        return self.fitter.literal_map(fields)

    def _condition(self, node: Node) -> None:
        kinds = types.kinds(self.type_of(node))
        if "boolean" not in kinds:
            self.failures.append(operations.not_a_condition(nouns(kinds)))

    def _conditional(self, node: Node) -> Json:
        self._condition(node[2][0])
        return types.union(list(map(self.type_of, node[2][1:])))

    def _logic(self, node: Node) -> Json:
        for operand in node[2]:
            self._condition(operand)
        return _PLAIN["boolean"]

    def _comprehension(self, node: Node) -> Json:
        name, level, (target_node, body) = node
        target = self.type_of(target_node)
        items = _all_items([target]) + [_PLAIN["string"]] * bool(types.of_kind(target, "object"))
        if not types.kinds(target) & {"array", "object"}:
            self.failures.append(operations.not_iterable(name, nouns(types.kinds(target))))
        self.bound[level] = item = types.union(items)
        if name == "map":
            return {"type": "array", "items": self.type_of(body)}
        self._condition(body)
        return {"type": "array", "items": item} if name == "filter" else _PLAIN["boolean"]


def _all_items(lists: list[Json]) -> list[Json]:
    variants = (variant for schema in lists for variant in types.of_kind(schema, "array"))
    return [types.item_type(variant) for variant in variants if variant.get("maxItems") != 0]


def _items(schema: Json) -> Json:
    return types.union(_all_items([schema]))


def _require_comparable(kinds: set[str], items: Json) -> None:
    item_kinds = types.kinds(items)
    if _COMPARABLE.keys().isdisjoint(product(kinds, item_kinds)):
        raise Failure(
            f"{nouns(kinds)} is never in a list whose items are each {nouns(item_kinds)}.",
            "Convert it with string(), int() or double().",
        )


def _indexed(whole: Json, key: Json, kinds: set[str]) -> Json:
    index = key["const"] if type(key.get("const")) is int else None
    if index is not None and index < 0:
        raise Failure("an index cannot be negative.", "Count from 0. The last item is list[size(list) - 1].")
    return types.union(
        types.item_type(variant, index) if kind == "array" else types.value_type(variant)
        for kind, variant in types.variants(whole)
        if kind in kinds
    )


_RULES = {
    "fault": Inference._fault,
    "literal": Inference._literal,
    "bound": Inference._bound,
    "variable": Inference._variable,
    "select": Inference._select,
    "has": Inference._has,
    "call": Inference._call,
    "list": Inference._list,
    "object": Inference._object,
    "?:": Inference._conditional,
    **dict.fromkeys(("&&", "||"), Inference._logic),
    **dict.fromkeys(("map", "filter", "all", "exists"), Inference._comprehension),
}
