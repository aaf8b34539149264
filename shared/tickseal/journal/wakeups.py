"""Asks for a tick at the moment when work falls due.

A wake-up only makes the work prompt. If one is lost, the run's `due_at` is still in the index, where the
**watchdog** finds it: that is the tick that a stack runs every 15 minutes.
"""

import logging
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tickseal.base.clock import Clock
from tickseal.store.port import RunKey

HORIZON_MS = 15 * 60_000  # the watchdog's period, and the longest that a queue can delay a message
HELPERS_MAX = 4
WAKES_AT_ONCE = 10
PAUSE_MS = 30_000

_log = logging.getLogger("tickseal.wakeups")


class Wake(NamedTuple):
    key: RunKey | None  # with none, the tick looks in the index, as it must for a document
    due_at: int
    helpers: int = HELPERS_MAX  # how many further ticks may be called in to share the run
    rechecks: bool = False  # with no key: a cause may have been mended, so look at the blocked runs too


WATCHDOG = Wake(None, 0)  # the wake-up that starts the watchdog's tick

# Takes at most WAKES_AT_ONCE, each with its delay in seconds.
Waker = Callable[[list[tuple[Wake, int]]], None]


class Wakeups:
    def __init__(self) -> None:
        self.waker: Waker | None = None
        self._paused_until = 0

    def send(self, clock: Clock, wakes: Sequence[Wake]) -> None:
        """Send the wake-ups that are due within `HORIZON_MS`, and leave later ones to the watchdog.

        Call it only once the work is durable. It never raises.
        """
        if self.waker is None:
            return
        near = [wake for wake in wakes if wake.due_at <= clock.now_ms() + HORIZON_MS]
        for first in range(0, len(near), WAKES_AT_ONCE):
            now = clock.now_ms()
            if now < self._paused_until <= now + PAUSE_MS:  # a longer pause is from a clock that was ahead
                return
            try:
                self.waker([(wake, _delay_s(wake, now)) for wake in near[first : first + WAKES_AT_ONCE]])
            except Exception as fault:
                # A queue that hangs must not hold up every write in turn.
                self._paused_until = clock.now_ms() + PAUSE_MS
                _log.warning("A wake-up was not sent, so its work waits for the watchdog. %s", fault)


def _delay_s(wake: Wake, now: int) -> int:
    least_s = 0 if wake.key else 1  # the index lags behind a write
    return max(least_s, math.ceil(min(wake.due_at - now, HORIZON_MS) / 1000))
