"""JSON values: their two encodings, their hash, and the limits on one.

A value is stored and sent with its maps in the order in which they were made. It is hashed in canonical
form, with sorted keys, so two values that differ only in that order count as the same.
"""

import hashlib
import json
import math
import pickle
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, TypeAlias

from tickseal.base import strict_json
from tickseal.base.typing_mistakes import fix_for_json
from tickseal.errors import InvalidInput

Json: TypeAlias = Any
Place: TypeAlias = tuple[str | int, ...]  # the keys and indexes that lead to a part of a value

VALUE_BYTES_MAX = 32 * 2**20
VALUE_DEPTH_MAX = 64

NOT_FINITE = "holds NaN or infinity. Use null or text instead."
SURROGATE = "holds a lone surrogate, which is not text. Remove it."

_WORD = re.compile(r"[\w$-]{1,70}")
_SURROGATES = re.compile(r"[\ud800-\udfff]")
_DIGITS_MAX = 4300  # Python neither writes nor reads a longer whole number
_COMPACT: dict[str, Any] = {"separators": (",", ":"), "ensure_ascii": False, "allow_nan": False}
_encode_in_order = json.JSONEncoder(**_COMPACT).encode
_encode_sorted = json.JSONEncoder(sort_keys=True, **_COMPACT).encode


def encoded(value: Json) -> bytes:
    return _encode_in_order(value).encode()


def canonical(value: Json) -> bytes:
    return _encode_sorted(value).encode()


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def value_hash(value: Json) -> str:
    return digest(canonical(value))


def checked(value: Json, what: str) -> bytes:
    """The encoded bytes of a value whose keys are text, if it is JSON and within the limits."""
    try:
        data = encoded(value)
    except RecursionError:
        raise too_deep(what) from None
    except (TypeError, ValueError) as error:
        raise _not_json(value, what, error) from None
    if len(data) > VALUE_BYTES_MAX:
        raise _too_large(what, len(data))
    # Counting brackets is far cheaper than the walk, and settles nearly every value.
    if data.count(b"[") + data.count(b"{") > VALUE_DEPTH_MAX and _is_too_deep(value):
        raise too_deep(what)
    return data


def normalised(value: Json, what: str) -> Json:
    """A caller's Python value as it will read back from a store: tuples are lists and keys are text."""
    if _is_vast(value):
        raise _too_large(what, None)
    try:
        return strict_json.read(checked(value, what))
    except ValueError as error:  # such as 1 beside "1"
        place = next((place for place, part in _parts(value) if _has_repeats(part)), ())
        raise InvalidInput(
            f"{what} is not JSON: as text, {error} in {at('the map', place)}. Use text for every key."
        ) from None


def copied(value: Json) -> Json:
    """A copy of a stored value that the caller may change. `deepcopy` is far slower."""
    return pickle.loads(pickle.dumps(value)) if isinstance(value, dict | list) else value


def parse_json(text: str | bytes, what: str) -> Json:
    """JSON that a person or another program wrote. A repeated key is refused, as it is ambiguous."""
    if len(text) > 2 * VALUE_BYTES_MAX:  # twice, to leave room for indentation
        raise _too_large(what, len(text))
    try:
        value = strict_json.read(text)
    except strict_json.TooDeep:
        raise too_deep(what) from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{what} is not JSON, as it is not Unicode text. Save it as UTF-8.") from None
    except ValueError as error:
        slip = fix_for_json(error.doc, error.pos) if isinstance(error, json.JSONDecodeError) else None
        fix = slip or 'Write it like {"name": "value"}.'
        raise InvalidInput(f"{what} is not JSON: {error}. {fix}") from None
    checked(value, what)
    return value


def leaves(value: Json) -> Iterator[tuple[Place, Json]]:
    """Each key, and each part that is no list or map, with its place. A key's place is its member's."""
    for place, part in _parts(value):
        if isinstance(part, dict):
            yield from (((*place, str(key)), key) for key in part)
        elif not isinstance(part, list | tuple):
            yield place, part


def dotted(path: Sequence[str | int]) -> str:
    """A path as `steps.pay.needs[0]`."""
    parts = (f".{key}" if isinstance(key, str) and _WORD.fullmatch(key) else f"[{key!r:.70}]" for key in path)
    return "".join(parts).removeprefix(".")


def at(what: str, place: Place) -> str:
    """Names a part of a value in a message, as `The input at rows[0].price`."""
    return f"{what} at {dotted(place)}" if place else what


def has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATES.search(text) is not None


def _parts(value: Json) -> Iterator[tuple[Place, Json]]:
    """The value and all its parts, in order. A list or map that it holds twice is given once."""
    seen: set[int] = set()
    waiting: list[tuple[Place, Json]] = [((), value)]
    while waiting:
        place, part = waiting.pop()
        if isinstance(part, dict | list | tuple):
            if id(part) in seen:
                continue
            seen.add(id(part))
            keys: Any = map(str, part) if isinstance(part, dict) else range(len(part))
            members = zip(keys, part.values() if isinstance(part, dict) else part, strict=True)
            waiting += reversed([((*place, key), member) for key, member in members])
        yield place, part


def _not_json(value: Json, what: str, error: Exception) -> InvalidInput:
    """The error for a value that could not be encoded, with the place of its first fault."""
    fix = "Use text, finite numbers, booleans, null, lists and maps."
    for place, leaf in leaves(value):
        if isinstance(leaf, float) and not math.isfinite(leaf):
            fault = NOT_FINITE
        elif isinstance(leaf, str) and has_surrogate(leaf):
            fault = SURROGATE
        elif isinstance(leaf, int) and leaf.bit_length() > _DIGITS_MAX and abs(leaf) >= 10**_DIGITS_MAX:
            fault = f"holds a number of over {_DIGITS_MAX:,} digits. Use text instead."
        elif not isinstance(leaf, str | int | float | None):
            fault = f"has the type {type(leaf).__name__}. {fix}"
        else:
            continue
        return InvalidInput(f"{what} is not JSON: {at('the value', place)} {fault}")
    return InvalidInput(f"{what} is not JSON: {error}. {fix}")


def _has_repeats(part: Json) -> bool:
    return isinstance(part, dict) and len(json.loads(encoded(dict.fromkeys(part)))) < len(part)


def _is_vast(value: Json) -> bool:
    """Whether the value is surely over the size limit, found without encoding it.

    A small value can refer to one list or map so many times that its JSON would fill the memory.
    """
    least_bytes = 0
    level: dict[int, tuple[Json, int]] = {0: ([value], 1)}  # by id(), each container and its copies
    for _ in range(VALUE_DEPTH_MAX + 1):
        parents, level = level.values(), {}
        for parent, copies in parents:
            least_bytes += len(parent) * copies
            for child in chain(parent, parent.values()) if isinstance(parent, dict) else parent:
                if isinstance(child, str):
                    least_bytes += len(child) * copies
                elif isinstance(child, (dict, list, tuple)):
                    level[id(child)] = child, copies + level.get(id(child), (child, 0))[1]
        if not level or least_bytes > VALUE_BYTES_MAX:
            break
    return least_bytes > VALUE_BYTES_MAX


def _is_too_deep(value: Json) -> bool:
    containers = (dict, list, tuple)
    level = [value] if isinstance(value, containers) else []
    for _ in range(VALUE_DEPTH_MAX):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, containers)
        ]
    return bool(level)


def too_deep(what: str) -> InvalidInput:
    return InvalidInput(f"{what} is nested deeper than the limit of {VALUE_DEPTH_MAX}. Flatten it.")


def _too_large(what: str, size: int | None) -> InvalidInput:
    measure = f"{size:,} bytes, " if size else ""
    return InvalidInput(
        f"{what} is {measure}over the limit of {VALUE_BYTES_MAX // 2**20} MiB. "
        "Store the data elsewhere and pass a reference to it."
    )
