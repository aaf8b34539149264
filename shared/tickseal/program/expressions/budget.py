"""The limits on an expression, and the meter that holds one evaluation to them.

Cost is counted, never timed, so the same template and data pass or fail alike on every machine.
A unit stands for about one closure call or 16 bytes of memory.
"""

from collections.abc import Mapping

from tickseal.base.values import VALUE_BYTES_MAX, VALUE_DEPTH_MAX, Json
from tickseal.program.expressions.faults import OverLimit

LENGTH_MAX = 10_000
NESTING_MAX = 100
COST_MAX = 10_000_000
INT_MIN, INT_MAX = -(2**63), 2**63 - 1

_REMEMBERED_BYTES_MIN = 256


class Frame:
    """What one evaluation of a template sees, and what it has used."""

    __slots__ = ("bound", "cost", "result_bytes", "scope")

    def __init__(self, scope: Mapping[str, Json]) -> None:
        self.scope = scope
        self.bound: dict[int, Json] = {}  # the variable of each enclosing comprehension, outermost first
        self.cost = 0
        self.result_bytes = 0

    def spend(self, cost: int) -> None:
        self.cost += cost
        if self.cost > COST_MAX:
            raise OverLimit(
                f"it needs more than the limit of {COST_MAX:,} operations.",
                "Give it less data, or do this work in a handler.",
            )

    def spend_on_text(self, text: str) -> None:
        self.spend(len(text) // (16 if text.isascii() else 4))

    def emit(self, value: Json) -> None:
        """Count a part of the result before anything writes it out, as sharing can make it vast."""
        self.result_bytes += _json_bytes(value, VALUE_BYTES_MAX - self.result_bytes, VALUE_DEPTH_MAX, {})


def _json_bytes(value: Json, room: int, depth_left: int, known: dict[int, int]) -> int:
    """Nearly the length of the value's JSON, and never more. A large shared part is walked once."""
    kind = type(value)
    if kind is not list and kind is not dict:
        size = len(value) if kind is str else 0
    elif id(value) in known:
        size = known[id(value)]
    elif not depth_left:
        raise OverLimit(f"the result is nested deeper than the limit of {VALUE_DEPTH_MAX}.", "Flatten it.")
    else:
        size = 1 if kind is list else 1 + 3 * len(value) + sum(map(len, value))
        for child in value if kind is list else value.values():
            child_kind = type(child)
            if child_kind is str:
                size += len(child) + 3
            elif child_kind is list or child_kind is dict:
                size += _json_bytes(child, room - size, depth_left - 1, known) + 1
            else:
                size += len(repr(child)) + 1
            if size > room:
                break
        if size >= _REMEMBERED_BYTES_MIN:
            known[id(value)] = size
    if size > room:
        raise OverLimit(
            f"the result is over the limit of {VALUE_BYTES_MAX // 2**20} MiB.",
            "Pass on less data, or store it elsewhere and pass a reference to it.",
        )
    return size
