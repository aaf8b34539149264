"""Decides whether a value of one type can ever fit another, and says why not."""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from tickseal.base.values import Json
from tickseal.catalog.accepting import broken_text_rule
from tickseal.catalog.schemas import FIELD_NAMES, TEXT_RULES
from tickseal.errors import InvalidInput
from tickseal.program import types
from tickseal.program.expressions.faults import listed, nouns, shown, suggestion
from tickseal.program.expressions.template import Path

# The keywords that only a validator can judge. A schema without them never loads one.
_CONSTRAINTS = frozenset(
    [
        "enum",
        "const",
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "multipleOf",
        "minLength",
        "maxLength",
        "pattern",
        "uniqueItems",
        "contains",
        "minProperties",
        "maxProperties",
        "patternProperties",
        "propertyNames",
        "dependentRequired",
        "dependentSchemas",
        "unevaluatedProperties",
        "unevaluatedItems",
        "not",
        "if",
    ]
)


class Fault(NamedTuple):
    path: Path
    cause: str
    fix: str
    is_division: bool = False  # see AmbiguousDivision


class Fitter:
    """Checks whether one type can fit another.

    It also makes the types of maps that a program spells out, as their keys are checked more strictly than
    those of a value that is passed on.
    """

    def __init__(self) -> None:
        # Both hold on to the schemas, so that no id is reused.
        self._written: dict[int, Json] = {}
        self._known: dict[tuple[int, int], tuple[list[Fault], Json, Json]] = {}

    def literal_map(self, fields: dict[str, Json]) -> Json:
        schema = {
            "type": "object",
            "properties": fields,
            "required": list(fields),
            "additionalProperties": False,
        }
        if all(map(_is_constant, fields.values())):
            schema["const"] = {name: field["const"] for name, field in fields.items()}
        self._written[id(schema)] = schema
        return schema

    def misfits(self, actual: Json, expected: Json) -> list[Fault]:
        if types.is_any(expected) or types.is_any(actual):
            return []
        # Inferred types share their parts, so without this the walk could be exponential.
        key = id(actual), id(expected)
        if key not in self._known:
            self._known[key] = self._misfits(actual, expected), actual, expected
        return self._known[key][0]

    def _misfits(self, actual: Json, expected: Json) -> list[Fault]:
        given, wanted = types.variants(actual), types.variants(expected)
        attempts = []
        for kind, one in given:
            for wanted_kind, other in wanted:
                if _can_be(kind, one, wanted_kind):
                    faults = list(self._same_kind(kind, one, other)) or _refusals(one, other)
                    if not faults:
                        return _refusals_of_whole(actual, expected)
                    attempts.append(faults)
        if attempts or not given:
            return min(attempts, key=len, default=[])
        return [_wrong_kind(actual, expected)]

    def _same_kind(self, kind: str, actual: Json, expected: Json) -> Iterator[Fault]:
        if kind == "object":
            yield from self._map_misfits(actual, expected)
        elif kind == "array":
            yield from self._list_misfits(actual, expected)
        elif kind == "string" and TEXT_RULES in expected:
            yield from _text_misfits(actual, expected[TEXT_RULES])

    def _map_misfits(self, actual: Json, expected: Json) -> Iterator[Fault]:
        is_strict = id(actual) in self._written or expected.get("additionalProperties") is False
        required = expected.get("required", ())
        certain = dict.fromkeys(actual.get("required", ()))
        for name in {**certain, **dict.fromkeys(required)}:
            given, wanted = types.field_type(actual, name), types.field_type(expected, name)
            if given is not None and wanted is not None:
                yield from _under(name, self.misfits(given, wanted))
            elif given is None and name in required:
                yield Fault((), f"The required key {shown(name)} is missing.", "Add it.")
            elif wanted is None and is_strict:
                fix = suggestion(name, expected.get("properties", ()), "Remove it.")
                yield Fault((name,), f"The key {shown(name)} is not expected here.", fix)
        for field in expected.get(FIELD_NAMES, ()):
            names = [name for name in field["names"] if types.field_type(actual, name) is not None]
            if field["required"] and not names:
                yield Fault((), f"The required key {shown(field['names'][0])} is missing.", "Add it.")
            elif len(names) > 1 and field["exclusive"] and id(actual) in self._written:
                yield Fault(
                    (names[1],), f"The keys {listed(names)} name the same field.", "Keep one of them."
                )

    def _list_misfits(self, actual: Json, expected: Json) -> Iterator[Fault]:
        least, most = expected.get("minItems", 0), expected.get("maxItems")
        first = actual.get("prefixItems", ())
        if actual.get("maxItems", least) < least:
            yield Fault((), f"The list needs at least {least} items.", "Add more.")
        elif most is not None and actual.get("minItems", 0) > most:
            yield Fault((), f"The list may have at most {most} items.", "Remove some.")
        elif actual.get("minItems") == actual.get("maxItems") == len(first):
            for index, item in enumerate(first):
                yield from _under(index, self.misfits(item, types.item_type(expected, index)))
        else:
            yield from _under("*", self.misfits(types.item_type(actual), types.item_type(expected)))


def literal_list(items: list[Json]) -> Json:
    schema = {"type": "array", "minItems": len(items), "maxItems": len(items)}
    if items:
        schema["prefixItems"] = items
    if all(map(_is_constant, items)):
        schema["const"] = [item["const"] for item in items]
    return schema


def literal(value: Json) -> Json:
    schema = {"type": types.kind_of(value), "const": value}
    return schema | {types.IS_FLOAT: True} if type(value) is float else schema


def _is_constant(schema: Json) -> bool:
    return isinstance(schema, dict) and "const" in schema


def _under(key: str | int, faults: list[Fault]) -> Iterator[Fault]:
    return (fault._replace(path=(key, *fault.path)) for fault in faults)


def _can_be(kind: str, schema: Json, wanted_kind: str) -> bool:
    if kind == "number" and wanted_kind == "integer" and type(schema.get("const")) is float:
        return bool(schema["const"].is_integer())
    return types.shared_kind(kind, wanted_kind) is not None


def _text_misfits(actual: Json, rules: Json) -> Iterator[Fault]:
    texts = [value for value in types.values_of(actual) or () if type(value) is str]
    broken = [rule for text in texts if (rule := broken_text_rule(rules, text))]
    if texts and len(broken) == len(texts):
        yield _breach(texts[0], f"{broken[0][0]}: {shown(broken[0][1])}")


def _breach(value: Json, rule: str) -> Fault:
    return Fault((), f"The value {shown(value)} breaks the rule {rule}.", "Give a value that meets it.")


def _wrong_kind(actual: Json, expected: Json) -> Fault:
    given, wanted = types.kinds(actual), types.kinds(expected)
    fix = f"Give it {nouns(wanted)}." if wanted else "Remove it."
    if "string" in wanted and given <= {"integer", "number", "boolean"}:
        fix = "Put it in quotes, or convert it with string()."
    elif given == {"string"} and wanted & {"integer", "number"}:
        fix = "Give it a number, or convert the text with int() or double()."
    return Fault((), f"Expected {nouns(wanted)}, but this is {nouns(given)}.", fix)


def _refusals_of_whole(actual: Json, expected: Json) -> list[Fault]:
    """Variants only approximate oneOf and allOf, so a constant also meets those as they were written."""
    if _is_constant(actual) and ("oneOf" in expected or "allOf" in expected):
        return _judged([actual["const"]], expected)
    return []


def _refusals(actual: Json, expected: Json) -> list[Fault]:
    values = types.values_of(actual)
    return [] if not values or _CONSTRAINTS.isdisjoint(expected) else _judged(values, expected)


def _judged(values: list[Json], expected: Json) -> list[Fault]:
    refusal = _judge(json.dumps(expected))
    if not all(map(refusal, values)):
        return []
    value, allowed = values[0], types.values_of(expected)
    if allowed and value not in allowed:
        is_text = all(type(one) is str for one in (value, *allowed))
        fix = suggestion(value, allowed, "") if is_text else f"Use one of {listed(allowed)}."
        return [Fault((), f"The value {shown(value)} is not allowed here.", fix)]
    return [_breach(value, refusal(value))]


@lru_cache(maxsize=256)
def _judge(schema_json: str) -> Callable[[Json], str]:
    """A function that gives the rule which a value breaks, or ""."""
    schema = json.loads(schema_json)
    try:
        validator = types.validator(schema)
    except InvalidInput:  # a part of an older draft's schema; the run checks values against the whole
        return lambda value: ""

    def refusal(value: Json) -> str:
        try:
            error = next(validator.iter_errors(value), None)
        except ValueError:  # not JSON, which sealing refuses
            return ""
        if error is None:
            return ""
        keyword = str(error.schema_path[-1]) if error.schema_path else "false"
        is_plain = len(error.schema_path) == 1 and not isinstance(schema.get(keyword, {}), dict | list)
        return f"{keyword}: {shown(schema[keyword])}" if is_plain else shown(keyword)

    return refusal
