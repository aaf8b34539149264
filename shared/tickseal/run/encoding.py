"""Turns the declared types of a run into JSON and back.

Users' values never pass through here: they are embedded as the bytes that `base.values` wrote. msgspec
spells some floats differently (`1e16` for `1e+16`), which would move the hashes of released values.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec

from tickseal.run import paths

T = TypeVar("T")


def _as_plain_text(text: object) -> str:
    """msgspec asks for this with any subclass of `str`, such as a step's path."""
    if not isinstance(text, str):
        raise TypeError(f"A {type(text).__name__} cannot be stored")
    return str.__str__(text)


encode = msgspec.json.Encoder(enc_hook=_as_plain_text).encode


def by_position() -> Callable[[str], str]:
    """For a struct's `rename`: store each field under its position.

    Unlike in an array, it can then be left out.
    """
    positions: dict[str, str] = {}
    return lambda name: positions.setdefault(name, str(len(positions)))


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Raises ValueError if the data is not of that type."""
    decoded: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    return decoded


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=lambda _, text: paths.parse(text))
