"""Takes a run's input or a signal's payload: fills in its schema's defaults, then validates it."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from tickseal.base.values import (
    VALUE_BYTES_MAX,
    VALUE_DEPTH_MAX,
    Json,
    canonical,
    checked,
    dotted,
    normalised,
)
from tickseal.catalog.accepting import names_given_otherwise
from tickseal.errors import InvalidInput
from tickseal.program.integers import with_integers
from tickseal.program.places import listed
from tickseal.program.types import referent, validator

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_FAULTS_SHOWN_MAX = 100


def accepted(schema: Json, value: Json, what: str, converts_integers: bool = False) -> Json:
    """A copy of the value with its defaults, or InvalidInput with a line for each bad place.

    With `converts_integers`, `7.0` becomes `7` wherever the schema declares an integer.
    """
    acceptor = _acceptor(canonical(schema))
    filled = acceptor.filled(value, what)
    if not acceptor.validator.is_valid(filled):
        # Sorted, as a step can read this message, and the order of a map must not change what it reads.
        raise _refusal(acceptor.validator.iter_errors(json.loads(canonical(filled))), what)
    return with_integers(schema, filled) if converts_integers else filled


def with_defaults(schema: Json, value: Json, what: str) -> Json:
    return _acceptor(canonical(schema)).filled(value, what)


@lru_cache(maxsize=256)
def _acceptor(schema: bytes) -> "Acceptor":
    return Acceptor(json.loads(schema))


class Acceptor:
    def __init__(self, schema: Json) -> None:
        self.validator = validator(schema)
        self._root = schema
        self._has_defaults = b'"default"' in canonical(schema)
        self._defaults: dict[int, bytes] = {}  # by the id() of the schema that gives each

    def filled(self, value: Json, what: str) -> Json:
        copy = normalised(value, what)
        if self._has_defaults and self._fill(self._root, copy, 0):
            checked(copy, what)
        return copy

    def check_default(self, part: Json) -> None:
        """Raises if the default of this part of the schema does not fit that part."""
        default = json.loads(self._default(part, 0))
        if b'"$ref"' in canonical(part):  # the part needs the whole schema around it
            inner = canonical({"root": self._root, "part": part}).replace(
                b'"$ref":"#', b'"$ref":"#/$defs/root'
            )
            definitions = json.loads(inner)
            for definition in definitions.values():
                definition.pop("$id", None)
            part = {"$ref": "#/$defs/part", "$defs": definitions}
        if "$schema" in self._root:
            part = part | {"$schema": self._root["$schema"]}
        if not (fit := validator(part)).is_valid(default):
            raise _refusal(fit.iter_errors(default), "The default")

    def _fill(self, schema: Json, value: Json, depth: int) -> int:
        """Put defaults into the value, and return how many bytes they added."""
        if not isinstance(value, dict | list):
            return 0
        added_bytes = 0
        for part in self._applying(schema, "object" if isinstance(value, dict) else "array"):
            given_otherwise = names_given_otherwise(part, value)
            for key, child in _members(part, value):
                if key in given_otherwise and key not in value:
                    continue  # its default would hide the value that was given
                if isinstance(value, list) or key in value:
                    added_bytes += self._fill(child, value[key], depth + 1)
                elif giver := next((one for one in self._applying(child, None) if "default" in one), None):
                    default = self._default(giver, depth + 1, child)
                    value[key] = json.loads(default)
                    added_bytes += len(default) + len(key)
                if added_bytes > VALUE_BYTES_MAX or depth > VALUE_DEPTH_MAX:
                    raise InvalidInput(
                        "The defaults expand past the limits of one value. Give fewer defaults."
                    )
        return added_bytes

    def _default(self, giver: Json, depth: int, schema: Json = None) -> bytes:
        """A default, with the defaults inside it."""
        schema = schema or giver
        if id(schema) not in self._defaults:
            default = json.loads(canonical(giver["default"]))
            if depth > VALUE_DEPTH_MAX:
                raise InvalidInput(
                    "A default holds itself without end. Remove the default of the recursive field."
                )
            self._fill(schema, default, depth)
            self._defaults[id(schema)] = canonical(default)
        return self._defaults[id(schema)]

    def _applying(self, schema: Json, kind: str | None) -> Iterator[Json]:
        """The schema and those that surely apply with it. Of a choice, that is the only one of this kind."""
        seen, waiting = set(), [schema]
        while waiting:
            part = waiting.pop()
            if not isinstance(part, dict) or id(part) in seen:
                continue
            seen.add(id(part))
            yield part
            waiting += reversed(part.get("allOf", ()))
            if "$ref" in part:
                waiting.append(referent(self._root, part["$ref"]))
            if kind and (choice := part.get("anyOf") or part.get("oneOf")):
                fitting = [one for one in choice if isinstance(one, dict) and kind in one.get("type", kind)]
                waiting += fitting if len(fitting) == 1 else ()


def _members(schema: Json, value: Json) -> Iterator[tuple[Json, Json]]:
    """The keys or indexes that a schema speaks of, each with its own schema."""
    if isinstance(value, list):
        leading = schema.get("prefixItems", [])
        yield from enumerate(leading[: len(value)])
        if "items" in schema:
            yield from ((index, schema["items"]) for index in range(len(leading), len(value)))
        return
    named = schema.get("properties", {})
    yield from named.items()
    if isinstance(other := schema.get("additionalProperties"), dict) and "patternProperties" not in schema:
        yield from [(key, other) for key in value if key not in named]


def _refusal(errors: Iterator["ValidationError"], what: str) -> InvalidInput:
    lines = [_worded(error, what) for error in islice(errors, _FAULTS_SHOWN_MAX)]
    if more := sum(1 for _ in errors):
        lines.append(f"There are {more:,} more faults. Correct these first.")
    return InvalidInput("\n".join(lines))


def _worded(error: "ValidationError", what: str) -> str:
    place = f"{what} at {dotted(error.instance_path)}" if error.instance_path else what
    facts: Json = error.kind.as_dict()
    if error.kind.name == "required":
        return f"{place} lacks the field {facts['property']!r}. Add it."
    if error.kind.name == "additionalProperties":
        return (
            f"{place} has unknown fields: {listed(facts['unexpected'])}. Remove them or correct their names."
        )
    # The message opens with the whole value, which can be megabytes.
    message = (
        error.message if len(error.message) < 240 else f"{error.message[:80]} ... {error.message[-150:]}"
    )
    if error.kind.name == "type":
        return f"{place} has the wrong type: {message}. Give {' or '.join(facts['types'])} instead."
    return f"{place} is not allowed: {message}. Give a value that meets the schema's `{error.kind.name}`."
