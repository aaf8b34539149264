"""Turns the declared types of a run into JSON and back.

Users' values never pass through here: they are embedded as the bytes that `base.values` wrote. msgspec
spells some floats differently (`1e16` for `1e+16`), which would move the hashes of released values.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec

from tickseal.run import paths
from tickseal.run.paths import StepPath

T = TypeVar("T")


# msgspec asks the hook what to store for a subclass of `str`, such as a step's path.
encode = msgspec.json.Encoder(enc_hook=str.__str__).encode


def by_position() -> Callable[[str], str]:
    """For a struct's `rename`: store each field under its position, which is shorter than its name.

    The struct is still a JSON object, so a field with its default value can be left out, as it could not in
    an array.
    """
    positions: dict[str, str] = {}
    return lambda name: positions.setdefault(name, str(len(positions)))


def decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Raises ValueError if the data is not of that type."""
    decoded: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    return decoded


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_path_from)


@lru_cache(4096)
def _path_from(_kind: type, text: str) -> StepPath:
    return paths.parse(text)
