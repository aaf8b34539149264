"""Makes the iterators in an output readable twice: once to write it, and once to check what was written."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import islice
from typing import Any

from pydantic import BaseModel

from tickseal.base.values import VALUE_BYTES_MAX

_PLAIN = frozenset({str, int, float, bool, type(None)})
_ITEMS_MAX = VALUE_BYTES_MAX // 2 + 1  # too many for any output, so an endless iterator is refused


class _Rereadable(Iterator[Any]):
    """An iterator that starts again after its end.

    In all else it passes for its source, which a serialiser may use as a file or a cursor instead.
    """

    def __init__(self, source: Iterator[Any]) -> None:
        self._source = source
        self._items: list[Any] = []
        self._rest: Iterator[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._source, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._source.__class__

    def __next__(self) -> Any:
        if self._rest is None:
            self._items = list(islice(self._source, _ITEMS_MAX))
            make_rereadable(self._items)
            self._rest = iter(self._items)
        try:
            return next(self._rest)
        except StopIteration:
            self._rest = iter(self._items)
            raise


def make_rereadable(answer: BaseModel | list[Any]) -> None:
    """Replaces each iterator in the answer's models, dataclasses, lists and maps, in place."""
    seen: set[int] = set()
    waiting: list[Any] = [answer]
    while waiting:
        holder = waiting.pop()
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        if isinstance(holder, dict | list | tuple):
            for key, member in holder.items() if isinstance(holder, dict) else enumerate(holder):
                if type(member) in _PLAIN:
                    continue
                if isinstance(member, Iterator) and not isinstance(holder, tuple):
                    holder[key] = _Rereadable(member)
                else:
                    waiting.append(member)
        elif isinstance(holder, BaseModel) or is_dataclass(holder):
            waiting += (getattr(holder, "__dict__", None), getattr(holder, "__pydantic_extra__", None))
