"""An executor that makes its calls in this process, and lets them take time on a manual clock."""

import heapq
from collections import Counter
from collections.abc import Callable, Hashable
from itertools import count
from typing import Any, NamedTuple

from tickseal.base.clock import Clock
from tickseal.engine.execution.executor import BEGUN, CALLS_IN_A_PROCESS_MAX, CANCELLED_MS, Terms, Vacancy
from tickseal.engine.execution.protocol import TIMED_OUT
from tickseal.run.attempts import Group
from tickseal.settings import Settings


class Answer(NamedTuple):
    reply: bytes  # as `tickseal.engine.execution.call.call` gives it
    takes_ms: float = 0  # at or past the call's timeout, the reply is lost


class InlineExecutor:
    """It cannot kill a call: only `takes_ms` makes one time out."""

    worker = "inline"

    def __init__(self, answer: Callable[[bytes], Answer], clock: Clock, settings: Settings) -> None:
        self._settings = settings
        self._answer = answer
        self._clock = clock
        self._order = count()
        self._flying: list[tuple[int, int, Any, bytes]] = []  # a heap, by when each call or its news ends
        self._groups: dict[Hashable, Group | None] = {}  # by token

    def vacancy(self) -> Vacancy:
        calls = Counter(self._groups.values())
        places = {group: -count % CALLS_IN_A_PROCESS_MAX for group, count in calls.items() if group}
        shared = (calls.total() - calls[None] + sum(places.values())) // CALLS_IN_A_PROCESS_MAX
        processes = self._settings.processes - calls[None] - shared
        return Vacancy(self._settings.calls - calls.total(), max(processes, 0), places)

    def submit(self, token: Hashable, request: bytes, terms: Terms) -> None:
        reply, takes_ms = self._answer(request)
        if takes_ms >= terms.timeout_ms:
            reply, takes_ms = TIMED_OUT, terms.timeout_ms
        now, self._groups[token] = self._clock.now_ms(), terms.group
        if terms.permit_ms is not None:
            heapq.heappush(self._flying, (now, next(self._order), token, BEGUN))
        heapq.heappush(self._flying, (now + int(takes_ms), next(self._order), token, reply))

    def send(self) -> None:
        pass

    def collect(self, wait_ms: int) -> list[tuple[Any, bytes]]:
        if wait_ms and self._flying:
            # Nothing outside can write meanwhile, so only a throttle gives the tick a reason to look up.
            next_ms = max(0, self._flying[0][0] - self._clock.now_ms())
            self._clock.sleep_ms(min(next_ms, wait_ms) if self._settings.throttles else next_ms)
        ended = []
        while self._flying and self._flying[0][0] <= self._clock.now_ms():
            ended.append(heapq.heappop(self._flying)[2:])
        for token, reply in ended:
            if reply != BEGUN:
                del self._groups[token]
        return ended

    def cancel(self, token: Hashable, *, ends_it: bool) -> None:
        """The handler has returned already, so all that this can do is cut the call's time short."""
        end_at = self._clock.now_ms() + CANCELLED_MS
        if ends_it:
            self._flying = [
                (end_at, order, token, TIMED_OUT) if own is token and at > end_at else (at, order, own, reply)
                for at, order, own, reply in self._flying
            ]
            heapq.heapify(self._flying)

    def make_room(self, group: Group | None) -> None:
        """Time costs nothing here, so the call can wait."""

    def is_dead(self, worker: str) -> bool:
        return False

    def abort(self) -> None:
        self._flying.clear()
        self._groups.clear()

    def close(self) -> None:
        self.abort()
