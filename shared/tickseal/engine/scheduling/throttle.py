"""A worker's side of its throttles: the permits that it has in hand, and the runs that wait in line for one.

These belong to an engine, and outlive its ticks. A run in line is parked, due at about when its turn should
come. So if this worker goes away, another puts the run in its own line.
"""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from itertools import count, islice
from typing import NamedTuple

from tickseal.base.clock import Clock, has_come
from tickseal.base.values import encoded
from tickseal.engine.execution.executor import Executor
from tickseal.engine.scheduling import permits
from tickseal.engine.scheduling.permits import LAPSE_MS, Holding, Supply
from tickseal.errors import Unavailable
from tickseal.run.outlook import RECHECK_MS
from tickseal.settings.throttles import WINDOW_MS_MAX, ThrottleSettings
from tickseal.store.documents import read_document
from tickseal.store.port import NO_TENANT, DocumentKey, RunKey, Store

KIND = "throttle"

BATCH_MAX = 100
LEASE_WITHIN_MS = 2_000  # of a permit's date, which leaves the rest of `LAPSE_MS` for its call to begin
SETTLE_MS = 50  # the longest that the document goes without news of what this worker no longer holds
LOOK_AGAIN_MS = 1_000  # after the store has failed, and at the least for a run that waits for a place
ENDED_WITHIN_MS = 1_500  # of a call's timeout, even if its worker is frozen
_TRIES_MAX = 50
_TIMES_IN_A_WINDOW = 200  # times of calls are rounded up to one of so many, which bounds the document


class _Place(NamedTuple):
    number: int
    since: int


class Throttle:
    def __init__(
        self, name: str, settings: ThrottleSettings, store: Store, clock: Clock, executor: Executor
    ) -> None:
        self._key = DocumentKey(NO_TENANT, KIND, name)
        self._settings = settings
        self._store, self._clock, self._executor = store, clock, executor
        self._id = os.urandom(8).hex()
        limits = settings.parsed_rate and settings.parsed_rate.calls, settings.in_flight
        self._batch = min(max(1, min(filter(None, limits)) // 5), BATCH_MAX)

        self._unused = self._starting = self._calls = 0
        self._begun: Counter[int] = Counter()
        self._paused_until = 0
        self._timeout_ms = 0  # the longest that the document allows this worker's calls
        self._dated = 0
        self._has_news = False  # for the document
        self._lack: Supply | None = None  # why the last look found no permit

        self._line: dict[RunKey, _Place] = {}
        self._numbers = count()
        self._called: dict[RunKey, _Place] = {}  # from the line, and yet to have their turns

    # Permits.

    def take(self, key: RunKey, taken: int, timeout_ms: int) -> bool:
        """Take a permit for a run that has taken so many in this turn. It may read and write the document."""
        is_contended = bool(self._line) or len(self._called) > (key in self._called)
        is_its_turn = key in self._called and taken < max(1, self._batch // len(self._called))
        if (is_contended and not is_its_turn) or not self._fill(timeout_ms):
            return False
        self._unused, self._starting, self._calls = self._unused - 1, self._starting + 1, self._calls + 1
        return True

    def give_back(self) -> None:
        """A permit that was taken has not led to a call."""
        self._unused, self._starting, self._calls = self._unused + 1, self._starting - 1, self._calls - 1

    @property
    def lapses_at(self) -> int:
        """By when the call must begin, for any permit that has been taken and is still starting."""
        return self._dated + LAPSE_MS

    def call_begun(self, now: int) -> None:
        if rate := self._settings.parsed_rate:
            step_ms = max(1, rate.window_ms // _TIMES_IN_A_WINDOW)
            self._begun[now + step_ms - now % step_ms] += 1
        self._starting -= 1
        self._has_news = True
        if self._lack and not self._lack.is_full and self._paused_until <= now:
            more_at = min(self._lack.more_at, now + permits.window_ms(self._settings))
            self._lack = self._lack._replace(more_at=more_at)

    def call_ended(self) -> None:
        self._calls -= 1
        if self._settings.in_flight:
            self._has_news = True
            self._lack = None if self._lack and self._lack.is_full else self._lack

    def pause(self, until: int) -> None:
        if until > self._paused_until:
            self._paused_until, self._unused, self._lack = until, 0, Supply(0, until)
            self._has_news = True

    def distrust(self) -> None:
        """A commit has failed, which may have had this worker's last write to the document in it."""
        self._unused, self._dated, self._lack, self._has_news = 0, 0, None, True

    def rest(self) -> None:
        """The store has failed, so leave the document alone for a while."""
        self._unused, self._has_news = 0, False
        self._lack = Supply(0, self._clock.now_ms() + LOOK_AGAIN_MS)

    def settle(self, *, is_leaving: bool = False) -> None:
        """Give back the permits that nobody waits for, and tell the document what has begun and ended."""
        is_idle = is_leaving or not (self._line or self._called)
        is_time = is_leaving or has_come(self._dated + SETTLE_MS, self._clock.now_ms(), SETTLE_MS)
        if is_time and (self._has_news or (is_idle and self._unused)):
            self._unused = 0 if is_idle else self._unused
            self._visit(0, self._timeout_ms)

    def _fill(self, timeout_ms: int) -> bool:
        """Have a permit in hand that is fresh, and that allows a call of this length."""
        now = self._clock.now_ms()
        if has_come(self._dated + LEASE_WITHIN_MS, now, LEASE_WITHIN_MS) or timeout_ms > self._timeout_ms:
            self._unused = 0
        if not self._unused and (self._lack is None or has_come(self._lack.more_at, now, 2 * WINDOW_MS_MAX)):
            self._visit(self._batch, max(timeout_ms, self._timeout_ms))
        return self._unused > 0

    def _visit(self, wanted: int, timeout_ms: int) -> None:
        """Replace this worker's entry in the document, with up to so many more permits."""
        settings = self._settings
        for _ in range(_TRIES_MAX):
            # A damaged document is written over. Each worker puts its entry back at its next visit.
            found, now = read_document(self._store, self._key, dict[str, Holding]), self._clock.now_ms()
            others = {
                name: holding
                for name, holding in (found.value or {}).items()
                if name != self._id and permits.counts_yet(holding, settings, now)
            }
            own = self._holding(now, timeout_ms)
            left = permits.supply(settings, own, others, now, self._executor.is_dead)
            own.unused += min(wanted, left.permits)
            is_needed = self._has_news or own.unused or not wanted
            body = encoded({name: asdict(holding) for name, holding in (others | {self._id: own}).items()})
            if is_needed and not self._store.put_document(self._key, body, found.revision):
                continue
            if is_needed:
                self._unused, self._dated, self._timeout_ms, self._has_news = (
                    own.unused,
                    now,
                    timeout_ms,
                    False,
                )
            if left.depends_on_others:
                left = left._replace(
                    more_at=min(left.more_at, now + max(SETTLE_MS, self._store.poll_ms // 10))
                )
            self._lack = None if left.permits else left
            return
        raise Unavailable(f"Other workers kept getting to the throttle {self._key.name} first. Try again.")

    def _holding(self, now: int, timeout_ms: int) -> Holding:
        window_ms = permits.window_ms(self._settings)
        self._begun = Counter(
            {at: n for at, n in self._begun.items() if now - window_ms < at <= now + window_ms}
        )
        if has_come(self._dated + LEASE_WITHIN_MS, now, LEASE_WITHIN_MS):
            self._unused = 0
        calls_until = now + LAPSE_MS + timeout_ms + ENDED_WITHIN_MS if self._settings.in_flight else 0
        return Holding(
            self._executor.worker,
            now,
            self._unused,
            self._starting,
            self._calls,
            calls_until,
            sorted(self._begun.items()),
            self._paused_until,
        )

    # The line.

    def note_turn(self, key: RunKey, *, waits: bool) -> None:
        """The run has had a turn. If it still waits for a permit, it keeps its place or takes the last."""
        place = self._called.pop(key, None)
        if not waits:
            self._line.pop(key, None)
        elif key not in self._line:
            self._line[key] = _Place(next(self._numbers), place.since if place else self._clock.now_ms())

    def call_next(self) -> list[RunKey]:
        """Take from the line the runs for which there are permits."""
        if not (self._line and self._fill(self._timeout_ms)):
            return []
        keys = list(islice(self._line, max(0, self._unused - len(self._called))))
        self._called |= {key: self._line.pop(key) for key in keys}
        return keys

    def begin_tick(self, *, keeps_line: bool) -> None:
        self._line = self._called | self._line if keeps_line else {}
        self._called = {}

    @property
    def next_at(self) -> int | None:
        """When it next has something to do: find a permit for the first in line, or `settle`."""
        has_spare = self._unused and not (self._line or self._called)
        times = [self._dated + SETTLE_MS] if self._has_news or has_spare else []
        if self._line and not self._unused:
            times.append(self._lack.more_at if self._lack else 0)
        return min(times, default=None)

    def permit_at(self, key: RunKey, now: int) -> int:
        """About when this run's turn will come."""
        lack, rate, place = self._lack or Supply(0, now), self._settings.parsed_rate, self._line.get(key)
        first = next(iter(self._line.values()), None)
        ahead = min(place.number - first.number, len(self._line)) if place and first else len(self._line)
        at = max(lack.more_at, now + SETTLE_MS)
        if lack.is_full or rate is None:  # nothing says when a call will end, so this backs off
            at = now + max(LOOK_AGAIN_MS, (now - place.since) // 2 if place else 0)
        return min(at + (max(ahead, 0) * rate.window_ms // rate.calls if rate else 0), now + RECHECK_MS)


class Throttles(dict[str, Throttle]):
    """By name. A step may wait for one that is no longer configured, and then has nothing to wait for."""

    @property
    def next_at(self) -> int | None:
        return min((at for each in self.values() if (at := each.next_at) is not None), default=None)

    def permit_at(self, key: RunKey, names: Iterable[str], now: int) -> int | None:
        return min((self[name].permit_at(key, now) if name in self else now for name in names), default=None)
