"""Where time comes from. Times are milliseconds since the epoch."""

import time
from typing import Protocol

from tickseal.base.durations import duration_ms, instant_ms


class Clock(Protocol):
    def now_ms(self) -> int: ...

    def sleep_ms(self, duration_ms: int) -> None: ...


class SystemClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def sleep_ms(self, duration_ms: int) -> None:
        time.sleep(duration_ms / 1000)


class ManualClock:
    """A clock for tests, which moves only when it is told to."""

    def __init__(self, start: str = "2030-01-01T00:00:00Z") -> None:
        self._now_ms = instant_ms(start)

    def now_ms(self) -> int:
        return self._now_ms

    def sleep_ms(self, duration_ms: int) -> None:
        self._now_ms += duration_ms

    def advance(self, duration: str | float) -> None:
        self.sleep_ms(duration_ms(duration))


def has_come(at: int, now: int, wait_ms_max: int) -> bool:
    """Whether a wait until `at`, which was set to last at most `wait_ms_max`, is over.

    If `at` is further off than that, the clock has been put back since, and the wait counts as over.
    """
    return not now < at <= now + wait_ms_max
