"""JSON values: their two encodings, their hash, and the limits on one.

A value is stored and sent with its maps in the order in which they were made. It is hashed in canonical
form, with sorted keys, so two values that differ only in that order count as the same.
"""

import hashlib
import json
from collections import Counter
from itertools import chain
from typing import Any, TypeAlias

from tickseal.errors import InvalidInput
from tickseal.slips import json_slip

Json: TypeAlias = Any

VALUE_BYTES_MAX = 32 * 2**20
VALUE_DEPTH_MAX = 64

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
    except UnicodeEncodeError:
        raise InvalidInput(f"{what} holds a lone surrogate, which is not text. Remove it.") from None
    except (TypeError, ValueError) as error:
        raise InvalidInput(
            f"{what} is not JSON: {error}. Use text, finite numbers, booleans, null, lists and maps."
        ) from None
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
        return json.loads(checked(value, what), object_pairs_hook=_without_repeats)
    except ValueError as error:  # such as 1 beside "1"
        raise InvalidInput(f"{what} is not JSON: as text, {error}. Use text for every key.") from None


def parse_json(text: str | bytes, what: str) -> Json:
    """JSON that a person or another program wrote. A repeated key is refused, as it is ambiguous."""
    if len(text) > 2 * VALUE_BYTES_MAX:  # twice, to leave room for indentation
        raise _too_large(what, len(text))
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise too_deep(what) from None
    except UnicodeDecodeError:
        raise InvalidInput(f"{what} is not JSON, as it is not Unicode text. Save it as UTF-8.") from None
    except ValueError as error:
        slip = json_slip(error.doc, error.pos) if isinstance(error, json.JSONDecodeError) else None
        fix = slip or 'Write it like {"name": "value"}.'
        raise InvalidInput(f"{what} is not JSON: {error}. {fix}") from None
    checked(value, what)
    return value


def _without_repeats(pairs: list[tuple[str, Json]]) -> Json:
    value = dict(pairs)
    if len(value) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is repeated")
    return value


def _is_vast(value: Json) -> bool:
    """Whether it is surely too large, found without writing out each copy of a part that it shares."""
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
