"""Simulated time, and actors that take turns in an order which the seed alone decides."""

from heapq import heappop, heappush
from itertools import count

from greenlet import getcurrent, greenlet

from tickseal.base.durations import instant_ms

START_MS = instant_ms("2030-01-01T00:00:00Z")
MINUTE_MS = 60_000
TURNS_MAX = 50_000


class Broken(BaseException):
    """A promise does not hold. It is no `Exception`, so that the engine cannot catch it."""


class Crash(BaseException):
    """The actor's process is gone."""


def require(holds, promise, *details):
    if not holds:
        raise Broken(" ".join([f"{promise}:", *(str(detail)[:400] for detail in details)]))


class Actor(greenlet):
    is_dead = False


class Scheduler:
    def __init__(self, rng):
        self.now = START_MS
        self._rng = rng
        self._queue = []
        self._order = count()
        self._main = getcurrent()

    @property
    def next_at(self):
        return self._queue[0][0] if self._queue else None

    def spawn(self, after_ms, function, *arguments):
        def act():
            try:  # noqa: SIM105 - on the path of every actor
                function(*arguments)
            except Crash:
                pass

        self._enter(self.now + after_ms, Actor(act, self._main))

    def pause(self, duration_ms):
        """Let every other actor that is ready by then go first, or not, as the seed has it."""
        at = self.now + duration_ms
        if getcurrent() is self._main:
            return
        if self._queue and self._queue[0][0] <= at:
            self._enter(at, getcurrent())
            self._main.switch()
        else:
            self._count_turn()
            self.now = at

    def step(self):
        self.now, _, _, actor = heappop(self._queue)
        actor.switch()

    def close(self):
        """Unwind the actors that are left, so that none runs on inside another history."""
        while self._queue:
            if actor := heappop(self._queue)[3]:
                actor.is_dead = True
                actor.throw(Crash)

    def _enter(self, at, actor):
        heappush(self._queue, (at, self._rng.random(), self._count_turn(), actor))

    def _count_turn(self):
        turn = next(self._order)
        require(turn < TURNS_MAX, "LIVENESS", "the history does not come to rest")
        return turn


class SkewedClock:
    def __init__(self, scheduler, skew_ms):
        self._scheduler = scheduler
        self._skew_ms = skew_ms

    def now_ms(self):
        return self._scheduler.now + self._skew_ms

    def sleep_ms(self, duration_ms):
        self._scheduler.pause(duration_ms)
