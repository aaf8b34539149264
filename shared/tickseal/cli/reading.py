"""Reads what a command is given: JSON values, files, standard input, and the pages of a list."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

import click

from tickseal.base.values import VALUE_BYTES_MAX, Json, parse_json
from tickseal.errors import InvalidInput

if TYPE_CHECKING:
    from tickseal.operations.models import Page

T = TypeVar("T")

PAGE_ITEMS_MAX = 1000


def json_option(flag: str, text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(flag, metavar="JSON|@FILE", help=f"{text} @- reads standard input.")


def json_value(given: str | None, flag: str) -> Json:
    """The value of a `json_option`, or None if it was left out."""
    if given is None:
        return None
    value = json_file(given[1:]) if given.startswith("@") else _typed(given, flag)
    if value is None:  # which the operations would take for a value left out
        raise InvalidInput(f"{flag} cannot be null. Write {{}} for no values, or put the null in a map.")
    return value


def _typed(given: str, flag: str) -> Json:
    try:
        return parse_json(given.removeprefix("\ufeff"), flag)  # as "$(cat FILE)" keeps a byte-order mark
    except InvalidInput as fault:
        if given == "-" or is_file(given):
            raise InvalidInput(f"{flag} is not JSON. To read it from there, write {flag} @{given}") from None
        raise InvalidInput(f"{fault} In a shell, put single quotes around it.") from None


def json_file(path: str) -> Json:
    return parse_json(contents(path), "Standard input" if path == "-" else path)


def contents(path: str) -> bytes:
    """The bytes of a file or standard input. One that is too large is read only far enough to show that."""
    with opened(path) as file:
        return file.read(2 * VALUE_BYTES_MAX + 1)


def opened(path: str) -> AbstractContextManager[BinaryIO]:
    if path == "-":
        if sys.stdin is None:
            raise InvalidInput("Standard input is closed. Pipe the value into the command.")
        return nullcontext(sys.stdin.buffer)
    try:
        return Path(os.path.expanduser(path)).open("rb")  # noqa: PTH111 (pathlib raises on ~nobody)
    except OSError as fault:
        raise InvalidInput(f"Cannot read {path!r:.200}: {fault.strerror}. Check the path.") from None


def is_file(path: str) -> bool:
    """A pipe counts. Unlike pathlib, this does not raise on text that is too long for a name."""
    return os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112


def listed(fetch: "Callable[..., Page[T]]", limit: int | None) -> list[T]:
    """The first `limit` items of a paged operation, or all of them."""

    def items() -> Iterator[T]:
        cursor = None
        while True:
            page = fetch(cursor=cursor, limit=limit and min(limit, PAGE_ITEMS_MAX))
            yield from page.items
            if (cursor := page.cursor) is None:
                return

    return list(islice(items(), limit and min(limit, sys.maxsize)))
