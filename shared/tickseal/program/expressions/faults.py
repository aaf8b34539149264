"""The ways an expression goes wrong, and the wording that their messages share."""

import json
from collections.abc import Iterable
from itertools import islice

from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.types import KINDS, kind_of

# A program can have thousands of faults and thousands of names, and their product must stay small.
_CANDIDATES_MAX = 500
_LISTED_MAX = 8
_NOUNS = {
    "null": "null",
    "boolean": "a boolean",
    "integer": "an integer",
    "number": "a number",
    "string": "text",
    "array": "a list",
    "object": "a map",
}


class ExpressionError(InvalidInput):
    """An expression cannot be compiled or evaluated."""


class Failure(Exception):
    """A fault that does not yet know which expression it is in."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix


class OverLimit(Failure):
    """The one failure that `&&`, `||`, `all` and `exists` cannot overrule."""


def within(source: str, cause: str) -> str:
    return f"In ${{{{ {_printable(' '.join(source[:400].split()), 160)} }}}}: {cause}"


def shown(value: Json) -> str:
    """A value for a message: short, on one line, and quick to make however large it is."""
    if type(value) is str:
        return _printable(json.dumps(value[:80], ensure_ascii=False), 60)
    if type(value) in (list, dict) or (type(value) is int and value.bit_length() > 128):
        return noun(value)
    return json.dumps(value)


def noun(value: Json) -> str:
    return _NOUNS.get(kind_of(value), "not JSON")


def nouns(kinds: Iterable[str]) -> str:
    present = set(kinds)
    if present >= set(KINDS):
        return "any value"
    if "number" in present:
        present.discard("integer")
    return " or ".join(_NOUNS[kind] for kind in reversed(KINDS) if kind in present) or "nothing"


def listed(values: Iterable[Json]) -> str:
    first = [shown(value) for value in islice(values, _LISTED_MAX + 1)]
    return ", ".join(first[:_LISTED_MAX]) + (", ..." if len(first) > _LISTED_MAX else "")


def suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    """The fix for an unknown name."""
    from difflib import get_close_matches

    names = list(islice(known, _CANDIDATES_MAX))
    # `steps.get-order` reads as a subtraction, and so asks for the step "get".
    hyphenated = next((other for other in names if other.startswith(name + "-")), None)
    if hyphenated:
        return f"Did you mean {shown(hyphenated)}? An expression reads it as [{shown(hyphenated)}]."
    letters = set(name[:64])
    alike = sorted(names, key=lambda other: len(letters.symmetric_difference(other[:64])))[:_LISTED_MAX]
    if close := get_close_matches(name[:64], [other[:64] for other in alike], n=1):
        return f"Did you mean {shown(close[0])}?"
    return f"Use one of {listed(names)}." if names else otherwise


def _printable(text: str, length_max: int) -> str:
    short = text if len(text) <= length_max else text[:length_max] + "..."
    return short if short.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in short)
