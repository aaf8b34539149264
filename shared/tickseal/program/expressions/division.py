"""Finds the divisions whose result would depend on whether a number was written `7` or `7.0`.

Dividing two integers drops the fraction, and JSON's `7` is an integer even where a schema says `number`.
So a division is sound only if one operand is surely a float, or both are surely integers.
"""

from tickseal.base.values import Json
from tickseal.program import types
from tickseal.program.expressions.faults import Failure


class AmbiguousDivision(Failure):
    """The one fault that leaves an expression's type as it is, and that a sealed program can have."""

    def __init__(self) -> None:
        super().__init__(
            "the division drops the fraction if a number arrives written as 7, and keeps it if as 7.0.",
            "To keep the fraction, write double(a) / b. To drop it, write int(a / b).",
        )


def is_float(schema: Json) -> bool:
    """Whether every number of this type is a float."""
    numbers = [variant for kind, variant in types.variants(schema) if kind in ("integer", "number")]
    return bool(numbers) and all(types.IS_FLOAT in variant for variant in numbers)


def is_ambiguous(operands: list[Json]) -> bool:
    return not any(map(is_float, operands)) and any("number" in types.kinds(one) for one in operands)
