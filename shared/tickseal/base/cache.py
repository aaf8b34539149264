"""Keeps the things that were used last, up to a total size."""

from collections.abc import Callable, Hashable
from typing import Any

ENTRIES_MIN = 4  # whatever their size, or a step that reads a few large values would load them every time


class Cache:
    """Threads may share one. It takes no lock, so two of them may both make a value that is missing."""

    def __init__(self, bytes_max: float) -> None:
        self._bytes_max = bytes_max
        self._entries: dict[Hashable, tuple[Any, int]] = {}  # with its size, the least recently used first
        self._added_bytes = 0  # since the entries were last counted

    def get(self, key: Hashable, size_bytes: int, make: Callable[[], Any]) -> Any:
        """The value for this key. If there is none, `make` gives it."""
        entry = self._entries.pop(key, None)
        if entry is None:
            entry = make(), size_bytes
            self._added_bytes += size_bytes
        self._entries[key] = entry
        if self._added_bytes > self._bytes_max / 8:
            self._trim()
        return entry[0]

    def _trim(self) -> None:
        self._added_bytes, total_bytes = 0, 0
        for number, (key, (_, size_bytes)) in enumerate(reversed(self._entries.copy().items())):
            total_bytes += size_bytes
            if total_bytes > self._bytes_max and number >= ENTRIES_MIN:
                self._entries.pop(key, None)
