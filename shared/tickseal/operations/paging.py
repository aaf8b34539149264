"""Cuts a list into pages, and checks the limits and cursors that callers give."""

import re
import sys
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from tickseal.catalog.names import STORED_RUN_ID
from tickseal.errors import InvalidInput
from tickseal.operations.models import Page

T = TypeVar("T")


def paged(items: Iterable[T], limit: int | None, cursor_of: Callable[[T], str]) -> Page[T]:
    if limit is None:
        return Page(items=list(items))
    check_limit(limit)
    taken = list(islice(items, min(limit + 1, sys.maxsize)))
    return Page(items=taken[:limit], cursor=cursor_of(taken[limit - 1]) if len(taken) > limit else None)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise InvalidInput(f"A limit of {limit} leaves nothing to list. Give 1 or more.")


def cursor_number(cursor: str) -> int:
    return int(_cursor(cursor, "[0-9]{1,18}"))


def cursor_run(cursor: str) -> tuple[int, str]:
    """The start time and id of the last run on a page."""
    started_at, _, run_id = cursor.partition(",")
    return cursor_number(started_at), _cursor(run_id, STORED_RUN_ID)


def _cursor(text: str, pattern: str | re.Pattern[str]) -> str:
    if not re.fullmatch(pattern, text):
        raise InvalidInput("The cursor is not one that this list gave. Leave it out to start again.")
    return text
