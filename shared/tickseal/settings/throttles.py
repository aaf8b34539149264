"""The part of `tickseal.toml` that limits how fast, and how many at once, some calls are made."""

import re
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from tickseal.base.durations import duration_ms
from tickseal.errors import InvalidInput
from tickseal.program.problems import Strict, Texts

WINDOW_MS_MAX = 86_400_000

_RATE = re.compile(r"\s*([1-9][0-9]{0,8})\s*/\s*([0-9]*)\s*([a-z]+)\s*", re.IGNORECASE)
_UNITS = {"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "day": "d"}


class Rate(NamedTuple):
    calls: int
    window_ms: int


class ThrottleSettings(Strict):
    connections: Texts = []
    handlers: Texts = []
    rate: str | None = None
    in_flight: int | None = Field(default=None, ge=1)

    @field_validator("rate")
    @classmethod
    def _is_rate(cls, text: str | None) -> str | None:
        if text is not None:
            _parsed(text)
        return text

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.connections or self.handlers):
            raise ValueError('It covers no call. Add connections = ["NAME"] or handlers = ["bank.*"].')
        if self.rate is None and self.in_flight is None:
            raise ValueError('It sets no limit. Add rate = "50/s" or in_flight = 200.')
        return self

    @cached_property
    def parsed_rate(self) -> Rate | None:
        return None if self.rate is None else _parsed(self.rate)

    def covers(self, uses: str, connection: str | None) -> bool:
        return connection in self.connections or any(matches(uses, pattern) for pattern in self.handlers)


def matches(uses: str, pattern: str) -> bool:
    """A pattern may name a handler with its version or without."""
    return fnmatchcase(uses, pattern) or fnmatchcase(uses.partition("@")[0], pattern)


def _parsed(text: str) -> Rate:
    no_rate = ValueError(
        f'{text!r:.70} is no rate. Write it like "50/s", "600/m" or "5/10s", for up to a day.'
    )
    written = _RATE.fullmatch(text)
    if written is None:
        raise no_rate
    calls, count, unit = written[1], written[2] or "1", written[3].lower()
    try:
        window_ms = duration_ms(count + _UNITS.get(unit.removesuffix("s"), unit))
    except InvalidInput:
        raise no_rate from None
    if not 0 < window_ms <= WINDOW_MS_MAX:
        raise no_rate
    return Rate(int(calls), window_ms)
