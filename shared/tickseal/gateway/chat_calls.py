"""Keeps a chat channel that hangs from taking all of a tick's delivery threads.

The gateway lists and signs a request before it posts it. So as long as a post to such a channel is
refused at once, every run gets its turn, and so does every other channel.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from tickseal.base.clock import Clock, has_come
from tickseal.errors import Unavailable

CALLS_AT_ONCE = 3  # to one channel: well under a tick's delivery threads
HUNG_AFTER_S = 1.0  # of real time: sooner than a tick gives up on the runs that wait for a thread
REST_MS = 10_000

_HUNG = "The chat tool is not answering, so this message is left for later."


class ChatCalls:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._has_ended = threading.Condition()
        self._started_at: dict[str, list[float]] = defaultdict(list)  # by channel, oldest first
        self._rests_until: dict[str, int] = {}

    @contextmanager
    def calling(self, channel: str) -> Iterator[None]:
        """Wait for a turn to call the channel. Raises `Unavailable` if it hangs, or has just timed out."""
        started_at = self._begin(channel)
        try:
            yield
        except Unavailable:
            # On a stack each call has a process of its own, which learns of the hang only this way.
            if time.monotonic() - started_at >= HUNG_AFTER_S:
                self._rests_until[channel] = self._clock.now_ms() + REST_MS
            raise
        finally:
            with self._has_ended:
                self._started_at[channel].remove(started_at)
                self._has_ended.notify_all()

    def _begin(self, channel: str) -> float:
        with self._has_ended:
            under_way = self._started_at[channel]
            while len(under_way) >= CALLS_AT_ONCE:
                wait_s = under_way[-1] + HUNG_AFTER_S - time.monotonic()
                if wait_s <= 0:
                    raise Unavailable(_HUNG)
                self._has_ended.wait(wait_s)
            if not has_come(self._rests_until.get(channel, 0), self._clock.now_ms(), REST_MS):
                raise Unavailable(_HUNG)
            under_way.append(time.monotonic())
            return under_way[-1]
