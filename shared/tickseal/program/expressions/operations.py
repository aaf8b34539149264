"""What each operator and function does to values. Each pays for work that grows with its operands."""

import operator
import re
from collections.abc import Callable
from math import isfinite
from typing import TypeAlias

from tickseal.base.values import Json, canonical
from tickseal.program.expressions.budget import INT_MAX, INT_MIN, Frame
from tickseal.program.expressions.faults import Failure, listed, noun, shown

Binary: TypeAlias = Callable[[Frame, Json, Json], Json]

# Exact types throughout, as Python's bool is an int and CEL's is not.
_NUMBERS = (int, float)
_INTEGER = re.compile(r"\s*+([+-]?)(?:0(?=\d))*+(\d{1,19})\s*", re.ASCII)
_DOUBLE = re.compile(r"\s*+[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?\s*", re.ASCII)
_BOOLEANS = {
    **dict.fromkeys(("true", "True", "TRUE", "t", "1"), True),
    **dict.fromkeys(("false", "False", "FALSE", "f", "0"), False),
}
_KEYS_NAMED_MAX = 100  # sorting more would cost an overruled failure more than it is charged
_ARITHMETIC_FIX = "Give it numbers. Convert text with int() or double()."
_FIXES = {
    "+": "Add two numbers, two texts or two lists. Convert with string(), int() or double().",
    "%": "Give it integers. Convert with int().",
    "!": "Give it a boolean, such as a comparison.",
    "[]": "Index a list with an integer, or a map with text.",
    "in": "Look for an item in a list, or for a text key in a map. For part of a text, use contains().",
    "size": "Give it text, a list or a map.",
    "string": "Give it a number, a boolean or text. An expression amid text writes any value as JSON.",
    "bool": 'Give it "true" or "false", or write a comparison.',
    **dict.fromkeys(("-", "*", "/", "negate"), _ARITHMETIC_FIX),
    **dict.fromkeys(("int", "double"), "Give it a number, or text that holds one."),
    **dict.fromkeys(
        ("<", "<=", ">", ">="), "Compare two numbers or two texts. Convert with int() or double()."
    ),
    **dict.fromkeys(("==", "!="), "Compare like with like. Convert with string(), int() or double()."),
    **dict.fromkeys(("contains", "startsWith", "endsWith"), "Give it text. To search a list, use in."),
}


def mismatch(name: str, *operands: str) -> Failure:
    label = {"negate": "-", "[]": "indexing"}.get(name, name)
    return Failure(f"{label} does not work on {' and '.join(operands)}.", _FIXES[name])


def not_a_condition(found: str) -> Failure:
    return Failure(
        f"a condition must be a boolean, but this is {found}.", "Write a comparison, such as x != 0."
    )


def not_a_map(name: str, found: str) -> Failure:
    return Failure(f"cannot read the field {shown(name)} of {found}.", "Read fields only from a map.")


def not_iterable(name: str, found: str) -> Failure:
    return Failure(f"{name} does not work on {found}.", "Give it a list or a map.")


def not_a_key(found: str) -> Failure:
    return Failure(f"a map's key must be text, but this is {found}.", "Convert it with string().")


def repeated_key(key: str) -> Failure:
    return Failure(f"the key {shown(key)} is repeated.", "Give each key once.")


def unreadable(value: Json, name: str) -> Failure:
    if type(value) is not dict:
        return not_a_map(name, noun(value))
    if len(value) > _KEYS_NAMED_MAX:
        present = f"has {len(value):,} others"
    else:
        # A step can read this message, so it must not depend on the map's order. A likely slip goes first.
        letters = set(name[:64])
        keys = sorted(value, key=lambda key: (set(key[:64]) != letters, key))
        present = f"has {listed(keys)}" if value else "is empty"
    return Failure(
        f"there is no field {shown(name)}: the map {present}.",
        "Correct the name, or test for it first with has().",
    )


def as_text(value: Json) -> str:
    return value if type(value) is str else canonical(value).decode()


def _overflow() -> Failure:
    return Failure("a number does not fit in 64 bits.", "Use smaller numbers, or do this sum in a handler.")


def _arithmetic(
    name: str, on_integers: Callable[[int, int], int], on_doubles: Callable[[float, float], float] | None
) -> Binary:
    def apply(frame: Frame, left: Json, right: Json) -> Json:
        try:
            if type(left) is int and type(right) is int:
                fit = INT_MIN <= left <= INT_MAX and INT_MIN <= right <= INT_MAX
                if fit and INT_MIN <= (whole := on_integers(left, right)) <= INT_MAX:
                    return whole
            elif on_doubles and type(left) in _NUMBERS and type(right) in _NUMBERS:
                if isfinite(real := on_doubles(left, right)):
                    return real
            elif name == "+" and type(left) is type(right) and type(left) in (str, list):
                return _concatenated(frame, left, right)
            else:
                raise mismatch(name, noun(left), noun(right))
        except ZeroDivisionError:
            raise Failure("it divides by zero.", "Test the divisor first: n == 0 ? 0 : total / n.") from None
        except OverflowError:
            pass
        raise _overflow()

    return apply


def _concatenated(frame: Frame, left: Json, right: Json) -> Json:
    length = len(left) + len(right)
    frame.spend(2 + length // (2 if type(left) is list else 16 if left.isascii() and right.isascii() else 4))
    return left + right


def _quotient(left: int, right: int) -> int:
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _remainder(left: int, right: int) -> int:
    return left - right * _quotient(left, right)


_integer_remainder = _arithmetic("%", _remainder, None)


def _modulo(frame: Frame, left: Json, right: Json) -> Json:
    """`7.0` counts as `7`, so that how a number was written cannot fail a step."""
    left, right = (int(one) if type(one) is float and one.is_integer() else one for one in (left, right))
    return _integer_remainder(frame, left, right)


def _negate(frame: Frame, value: Json) -> Json:
    if type(value) not in _NUMBERS:
        raise mismatch("negate", noun(value))
    return _in_range(-value) if type(value) is int else -value


def _in_range(whole: int) -> int:
    if not INT_MIN <= whole <= INT_MAX:
        raise _overflow()
    return whole


def _not(frame: Frame, value: Json) -> bool:
    if type(value) is not bool:
        raise mismatch("!", noun(value))
    return not value


def _ordering(name: str, compare: Callable[[Json, Json], bool]) -> Binary:
    def apply(frame: Frame, left: Json, right: Json) -> bool:
        if type(left) is str and type(right) is str:
            frame.spend_on_text(left if len(left) < len(right) else right)
        elif not ((type(left) in _NUMBERS and type(right) in _NUMBERS) or type(left) is type(right) is bool):
            raise mismatch(name, noun(left), noun(right))
        return compare(left, right)

    return apply


def _equal(frame: Frame, left: Json, right: Json) -> bool:
    kind = type(left)
    if kind is not type(right):
        return kind in _NUMBERS and type(right) in _NUMBERS and left == right
    if kind is not list and kind is not dict:
        if kind is str and len(left) == len(right) > 64:
            frame.spend_on_text(left)
        return bool(left == right)
    if len(left) != len(right):
        return False
    # Paid in full up front, so that the cost does not depend on the order of a map's keys.
    frame.spend(4 + 2 * len(left) + (sum(map(len, left)) // 64 if kind is dict else 0))
    if kind is list:
        return all(_equal(frame, one, other) for one, other in zip(left, right, strict=True))
    return left.keys() == right.keys() and all(_equal(frame, left[key], right[key]) for key in sorted(left))


def _in(frame: Frame, item: Json, whole: Json) -> bool:
    if type(whole) is dict and type(item) is str:
        frame.spend_on_text(item)
        return item in whole
    if type(whole) is not list:
        raise mismatch("in", noun(item), noun(whole))
    # Python's own search is far quicker, and right unless it could take true for 1 or false for 0.
    if type(item) not in (list, dict) and item not in (0, 1):
        frame.spend(len(whole) * (1 + (len(item) // 256 if type(item) is str else 0)) // 4)
        return item in whole
    frame.spend(2 * len(whole))
    return any(_equal(frame, item, other) for other in whole)


def _index(frame: Frame, whole: Json, key: Json) -> Json:
    if type(whole) is dict and type(key) is str:
        frame.spend_on_text(key)
        if key not in whole:
            raise unreadable(whole, key)
        return whole[key]
    if type(whole) is not list or type(key) not in _NUMBERS or key % 1:
        raise mismatch("[]", noun(whole), noun(key))
    if not 0 <= key < len(whole):
        raise Failure(
            f"a list of {len(whole):,} has no item at index {shown(key)}.",
            "Count from 0, and test size() first.",
        )
    return whole[int(key)]


def _text_test(name: str, test: Callable[[str, str], bool]) -> Binary:
    def apply(frame: Frame, text: Json, part: Json) -> bool:
        if type(text) is not str or type(part) is not str:
            raise mismatch(name, noun(text), noun(part))
        frame.spend(len(text if name == "contains" else part) // 8)
        return test(text, part)

    return apply


def _size(frame: Frame, value: Json) -> int:
    if type(value) not in (str, list, dict):
        raise mismatch("size", noun(value))
    return len(value)


def _int(frame: Frame, value: Json) -> int:
    if type(value) in (int, float, bool):
        return _in_range(int(value))
    if type(value) is not str:
        raise mismatch("int", noun(value))
    frame.spend(4 + len(value) // 4)
    if match := _INTEGER.fullmatch(value):
        return _in_range(int(match[1] + match[2]))
    raise Failure(f"{shown(value)} is not a 64-bit integer.", "Give int() digits, or use double().")


def _double(frame: Frame, value: Json) -> float:
    if type(value) is str:
        frame.spend(4 + len(value) // 4)
        if not _DOUBLE.fullmatch(value):
            raise Failure(f"{shown(value)} is not a number.", 'Give double() text like "1.5".')
    elif type(value) not in _NUMBERS:
        raise mismatch("double", noun(value))
    try:
        if isfinite(real := float(value)):
            return real
    except OverflowError:
        pass
    raise _overflow()


def _string(frame: Frame, value: Json) -> str:
    if type(value) is str:
        return value
    if type(value) not in (int, float, bool):
        raise mismatch("string", noun(value))
    text = repr(value).lower()  # as JSON writes it, without the cost of an encoder
    frame.spend(4 + len(text) // 2)
    return text


def _bool(frame: Frame, value: Json) -> bool:
    if type(value) is bool:
        return value
    if type(value) is not str:
        raise mismatch("bool", noun(value))
    if value not in _BOOLEANS:
        raise Failure(f"{shown(value)} is not a boolean.", _FIXES["bool"])
    return _BOOLEANS[value]


OPERATIONS: dict[str, Callable[..., Json]] = {
    "+": _arithmetic("+", operator.add, operator.add),
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _quotient, operator.truediv),
    "%": _modulo,
    "<": _ordering("<", operator.lt),
    "<=": _ordering("<=", operator.le),
    ">": _ordering(">", operator.gt),
    ">=": _ordering(">=", operator.ge),
    "==": _equal,
    "!=": lambda frame, left, right: not _equal(frame, left, right),
    "in": _in,
    "[]": _index,
    "!": _not,
    "negate": _negate,
    "contains": _text_test("contains", operator.contains),
    "startsWith": _text_test("startsWith", str.startswith),
    "endsWith": _text_test("endsWith", str.endswith),
    "size": _size,
    "int": _int,
    "double": _double,
    "string": _string,
    "bool": _bool,
}
