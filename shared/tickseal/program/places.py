"""Keys and names as they appear in a message: short, and unable to steer a terminal."""

from collections.abc import Collection
from itertools import islice

_LISTED_MAX = 12


def listed(words: Collection[str]) -> str:
    shown = (f"{word if word.isprintable() else repr(word):.140}" for word in islice(words, _LISTED_MAX))
    more = f" and {len(words) - _LISTED_MAX:,} more" if len(words) > _LISTED_MAX else ""
    return ", ".join(shown) + more
