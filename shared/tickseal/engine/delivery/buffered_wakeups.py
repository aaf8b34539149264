"""Holds the wake-ups of a tick's writes and sends them by courier, as the queue can hang for over 20 s."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from tickseal.base.clock import Clock
from tickseal.engine.delivery.background import PATIENCE_MS, STALL_MS, Background
from tickseal.journal.wakeups import Wake, Wakeups

_LANE = "wake-ups"


class BufferedWakeups(Wakeups):
    def __init__(self, wakeups: Wakeups, clock: Clock, courier: Background) -> None:
        super().__init__()
        self.waker = wakeups.waker
        self._send = partial(wakeups.send, clock)
        self._courier = courier
        self._held: deque[Wake] = deque()
        self._sending: Future[None] | None = None

    @property
    def is_pending(self) -> bool:
        return bool(self._held or (self._sending and not self._sending.done()))

    def send(self, clock: Clock, wakes: Sequence[Wake]) -> None:
        if self.waker:
            self._held.extend(wakes)

    def dispatch(self) -> None:
        """Give the courier all that are held, unless it is still busy with the last ones."""
        if self._held and _LANE not in self._courier.lanes():
            self._sending = self._courier.start(_LANE, partial(self._send, list(self._held)))
            self._held.clear()

    def finish(self, left_ms: int) -> None:
        """Wait until all are sent. The last come after the last park, so they get a moment in any case."""
        give_up_at = self._courier.now_ms() + max(min(left_ms, PATIENCE_MS), STALL_MS)
        self.dispatch()
        while self.is_pending and (wait_ms := give_up_at - self._courier.now_ms()) > 0:
            self._courier.wait(wait_ms)
            self.dispatch()
