"""Makes the iterators in an output readable twice: once to write it, and once to check what was written."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import islice
from typing import Any

from pydantic import BaseModel

from tickseal.values import VALUE_BYTES_MAX

_PLAIN = frozenset({str, int, float, bool, type(None)})
_ITEMS_MAX = VALUE_BYTES_MAX // 2 + 1  # too many for any output, so an endless iterator is refused


class _Rereadable(Iterator[Any]):
    """An iterator that starts again after its end."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self._rest = iter(items)

    def __next__(self) -> Any:
        try:
            return next(self._rest)
        except StopIteration:
            self._rest = iter(self._items)
            raise


def make_rereadable(answer: BaseModel) -> None:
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
                    holder[key] = _Rereadable(items := list(islice(member, _ITEMS_MAX)))
                    waiting.append(items)
                else:
                    waiting.append(member)
        elif isinstance(holder, BaseModel) or is_dataclass(holder):
            waiting += (getattr(holder, "__dict__", None), getattr(holder, "__pydantic_extra__", None))
