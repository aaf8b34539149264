"""Collects a tick's wake-ups and sends them in the background, as a call to SQS can hang for over 20 s."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from tickseal.base.clock import Clock
from tickseal.engine.delivery.background import PATIENCE_MS, STALL_MS, Background
from tickseal.journal.wakeups import Wake, Wakeups

_LANE = "wake-ups"


class BufferedWakeups(Wakeups):
    def __init__(self, wakeups: Wakeups, clock: Clock, background: Background) -> None:
        super().__init__()
        self.waker = wakeups.waker
        self._send = partial(wakeups.send, clock)
        self._background = background
        self._waiting: deque[Wake] = deque()
        self._sending: Future[None] | None = None

    @property
    def is_pending(self) -> bool:
        return bool(self._waiting or (self._sending and not self._sending.done()))

    def send(self, clock: Clock, wakes: Sequence[Wake]) -> None:
        if self.waker:
            self._waiting.extend(wakes)

    def dispatch(self) -> None:
        """Send all that are waiting, unless the last ones are still on their way."""
        if self._waiting and _LANE not in self._background.lanes():
            self._sending = self._background.start(_LANE, partial(self._send, list(self._waiting)))
            self._waiting.clear()

    def finish(self, left_ms: int) -> None:
        """Wait until all are sent, for at most the time that the tick has left.

        It allows `STALL_MS` even if no time is left, as the last wake-ups come from the tick's last parks.
        """
        give_up_at = self._background.now_ms() + max(min(left_ms, PATIENCE_MS), STALL_MS)
        self.dispatch()
        while self.is_pending and (wait_ms := give_up_at - self._background.now_ms()) > 0:
            self._background.wait(wait_ms)
            self.dispatch()
