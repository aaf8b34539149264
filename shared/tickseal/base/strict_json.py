"""The one reader of JSON that a person or another program wrote. Each caller words its own error."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any


class RepeatedKey(ValueError):
    """A map has the same key twice. Parsers differ on which value counts, so it is refused."""

    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key!r} is repeated")
        self.key = key


class TooDeep(ValueError):
    pass


def read(
    text: str | bytes, *, parse_float: Callable[[str], Any] = float, allows_equal_repeats: bool = False
) -> Any:
    """Parse JSON, and refuse a repeated key. Raises ValueError, which may be `RepeatedKey` or `TooDeep`."""
    as_map = partial(map_of, allows_equal_repeats=True) if allows_equal_repeats else map_of
    try:
        return json.loads(text, object_pairs_hook=as_map, parse_float=parse_float)
    except RecursionError:
        raise TooDeep("it is nested too deeply") from None


def map_of(pairs: list[tuple[str, Any]], *, allows_equal_repeats: bool = False) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        for key, value in pairs:
            if value != members[key] if allows_equal_repeats else key in seen:
                raise RepeatedKey(key)
            seen.add(key)
    return members
