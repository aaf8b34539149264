"""Durations and instants as people write them, to and from whole milliseconds."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from tickseal.errors import InvalidInput

_UNIT_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}

# A thousand years, so that now plus any duration is a date that Python can hold.
DURATION_MS_MAX = 365_000 * _UNIT_MS["d"]

_NUMBER = r"([0-9]{1,30}(?:\.[0-9]{1,30})?)"
_DURATION = re.compile("".join(rf"(?:{_NUMBER} ?{unit} ?)?" for unit in _UNIT_MS))
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def duration_ms(value: object) -> int:
    """`500ms`, `30s`, `5m`, `2h`, `3d`, `1h30m` or a number of seconds. Part of a millisecond rounds up."""
    exact_ms = _exact_ms(value)
    if exact_ms is None:
        raise InvalidInput(
            f"{value!r:.60} is not a duration. Write it like 500ms, 30s, 5m, 2h, 3d or 1h30m, or in seconds."
        )
    if exact_ms > DURATION_MS_MAX:
        raise InvalidInput(f"A duration is over the limit of {format_duration(DURATION_MS_MAX)}. Shorten it.")
    return math.ceil(exact_ms)


def _exact_ms(value: object) -> Decimal | None:
    if isinstance(value, int | float) and not isinstance(value, bool):
        # Through its text, so that 1.1 seconds is 1100 ms and not a hair more.
        return Decimal(repr(min(value, DURATION_MS_MAX))) * 1000 if value >= 0 else None
    if not isinstance(value, str) or not (text := value.strip()):
        return None
    if re.fullmatch(_NUMBER, text):
        return Decimal(text) * 1000
    if match := _DURATION.fullmatch(text):
        parts = zip(match.groups("0"), _UNIT_MS.values(), strict=True)
        return sum((Decimal(count) * unit_ms for count, unit_ms in parts), Decimal())
    return None


def format_duration(ms: int) -> str:
    """The text that `duration_ms` reads back as `ms`, such as `1h30m`."""
    text = ""
    for unit, unit_ms in _UNIT_MS.items():
        count, ms = divmod(ms, unit_ms)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def instant_ms(text: object) -> int:
    """An RFC 3339 time as milliseconds since 1970. It must have an offset, or it would depend on the host."""
    try:
        if isinstance(text, str) and _INSTANT.fullmatch(text.upper()):
            return (datetime.fromisoformat(text.upper()).astimezone(UTC) - _EPOCH) // timedelta(
                milliseconds=1
            )
    except (ValueError, OverflowError):
        pass  # the right shape, but no such day or hour
    raise InvalidInput(
        f"{text!r:.60} is not a time with an offset. "
        "Write it like 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+01:00."
    )


def format_instant(ms: int) -> str:
    """RFC 3339 in UTC. The width is fixed, so that text order is time order."""
    return (_EPOCH + timedelta(milliseconds=ms)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
