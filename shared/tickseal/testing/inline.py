"""An executor that makes its calls in this process, and lets them take time on a manual clock."""

import heapq
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from tickseal.base.clock import Clock
from tickseal.engine.execution.protocol import TIMED_OUT


class Answer(NamedTuple):
    reply: bytes  # as `tickseal.engine.execution.call.call` gives it
    takes_ms: float = 0  # at or past the call's timeout, the reply is lost


class InlineExecutor:
    """It cannot kill a call: only `takes_ms` makes one time out."""

    worker = "inline"

    def __init__(self, answer: Callable[[bytes], Answer], clock: Clock, capacity: int) -> None:
        self.capacity = capacity
        self._answer = answer
        self._clock = clock
        self._order = count()
        self._flying: list[tuple[int, int, Any, bytes]] = []  # a heap, by when each call ends

    def submit(self, token: Any, request: bytes, timeout_ms: int) -> None:
        reply, takes_ms = self._answer(request)
        if takes_ms >= timeout_ms:
            reply, takes_ms = TIMED_OUT, timeout_ms
        heapq.heappush(self._flying, (self._clock.now_ms() + int(takes_ms), next(self._order), token, reply))

    def collect(self, wait_ms: int) -> list[tuple[Any, bytes]]:
        if wait_ms and self._flying:  # nothing outside can write meanwhile, so there is no need to poll
            self._clock.sleep_ms(max(0, self._flying[0][0] - self._clock.now_ms()))
        ended = []
        while self._flying and self._flying[0][0] <= self._clock.now_ms():
            ended.append(heapq.heappop(self._flying)[2:])
        return ended

    def is_dead(self, worker: str) -> bool:
        return False

    def abort(self) -> None:
        self._flying.clear()

    def close(self) -> None:
        self.abort()
