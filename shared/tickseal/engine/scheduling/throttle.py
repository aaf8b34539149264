"""A worker's side of its throttles: the permits that it has in hand, and who is next for one.

These belong to an engine, and outlive its ticks. A run in line is parked, and is listed for rechecking like a
blocked one. So any other worker puts it in its own line too.
"""

import os
from collections.abc import Iterable
from dataclasses import asdict

from tickseal.base.clock import Clock, has_come
from tickseal.base.values import encoded
from tickseal.engine.execution.executor import Executor
from tickseal.engine.scheduling import permits
from tickseal.engine.scheduling.permit_line import PermitLine, Place
from tickseal.engine.scheduling.permits import LAPSE_MS, PATIENCE_MS, Holding, Sheet, Supply
from tickseal.engine.scheduling.ready_queue import Lane
from tickseal.errors import Unavailable
from tickseal.run.outlook import RECHECK_MS
from tickseal.settings.throttles import ThrottleSettings
from tickseal.store.documents import read_document
from tickseal.store.port import NO_TENANT, DocumentKey, RunKey, Store

KIND = "throttle"

BATCH_MAX = 100
BATCH_MS = 200  # a batch has the permits of so long a time, or a fifth of the places in flight
LEASE_WITHIN_MS = 2_000  # of a permit's date, which leaves the rest of `LAPSE_MS` for its call to begin
SETTLE_MS = 50  # the longest that the document goes without news of what this worker no longer holds
LOOK_AGAIN_MS = 1_000  # after the store has failed, and for the first run that waits for a place
LATER_LOOK_MS = 30_000  # for the other runs that wait for one
ENDED_WITHIN_MS = 1_500  # of a call's timeout, even if its worker is frozen
_TRIES_MAX = 50


class Throttle:
    def __init__(
        self, name: str, settings: ThrottleSettings, store: Store, clock: Clock, executor: Executor
    ) -> None:
        self._key = DocumentKey(NO_TENANT, KIND, name)
        self._settings, self._rate = settings, settings.parsed_rate
        self._store, self._clock, self._executor = store, clock, executor
        self._id = os.urandom(8).hex()
        by_rate = (
            self._rate.calls * BATCH_MS // max(self._rate.window_ms, 5 * BATCH_MS)
            if self._rate
            else BATCH_MAX
        )
        self._batch = max(1, min(by_rate, (settings.in_flight or 5 * BATCH_MAX) // 5, BATCH_MAX))

        self._unused = self._starting = self._calls = 0
        self._begun_at: list[int] = []  # of the calls that the document lacks
        self._told_begun_at: list[int] = []  # of those that it was told of in a commit that may yet fail
        self._paused_until = 0
        self._wants_since: int | None = None
        self._timeout_ms = 0  # the longest that the document allows this worker's calls
        self._dated = 0
        self._has_news = False  # for the document
        self._lack: Supply | None = None  # why the last look found no permit

        self.line = PermitLine()
        self._called: dict[RunKey, Place] = {}  # from the line, each for a permit that is in hand
        self._delayed: dict[RunKey, Place] = {}  # called, and then found to lack room

    # Permits.

    def take(self, key: RunKey, taken: int, timeout_ms: int, *, is_called: bool) -> bool:
        """Take a permit for a run that has taken so many in this turn. It may read and write the document.

        `is_called` says that the run's turn has come, in this throttle's line or another's. A step with two
        throttles would hardly ever be first in both.
        """
        is_contended = bool(self.line.places) or len(self._called) > (key in self._called)
        is_its_turn = is_called and taken < max(1, self._batch // max(1, len(self._called)))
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
        self._begun_at.append(now)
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
        """A commit has failed, which may have had this worker's last writes to the document in it."""
        self._unused, self._dated, self._lack, self._has_news = 0, 0, None, True
        self._begun_at += self._told_begun_at

    def rest(self) -> None:
        """The store has failed, so leave the document alone for a while."""
        self._unused, self._has_news = 0, False
        self._lack = Supply(0, self._clock.now_ms() + LOOK_AGAIN_MS)

    def settle(self, *, is_leaving: bool = False) -> None:
        """Between rounds: give back the permits that nobody waits for, and tell what has begun and ended."""
        is_idle = is_leaving or not (self.line.places or self._called)
        is_time = is_leaving or has_come(self._dated + SETTLE_MS, self._clock.now_ms(), SETTLE_MS)
        if is_time and (self._has_news or (is_idle and self._unused)):
            self._unused, self._has_news = 0 if is_idle else self._unused, True
            self._visit(0, self._timeout_ms)
        self._told_begun_at = []

    def _fill(self, timeout_ms: int) -> bool:
        """Have a permit in hand that is fresh, and that allows a call of this length."""
        now = self._clock.now_ms()
        if has_come(self._dated + LEASE_WITHIN_MS, now, LEASE_WITHIN_MS) or timeout_ms > self._timeout_ms:
            self._unused = 0
        if not self._unused and (self._lack is None or has_come(self._lack.more_at, now, RECHECK_MS)):
            self._visit(self._batch, max(timeout_ms, self._timeout_ms))
        return self._unused > 0

    def _visit(self, wanted: int, timeout_ms: int) -> None:
        """Replace this worker's entry in the document, with up to so many more permits."""
        for _ in range(_TRIES_MAX):
            # A damaged document is written over. Each worker puts its entry back at its next visit.
            found, now = read_document(self._store, self._key, Sheet), self._clock.now_ms()
            sheet = found.value or Sheet()
            sheet.holdings.pop(self._id, None)
            sheet = permits.brought_up_to_date(sheet, self._settings, self._begun_at, now)
            own = self._holding(now, timeout_ms)
            left = permits.supply(self._settings, sheet, own, now, self._executor.is_dead)
            own.unused += min(wanted, left.permits)
            if wanted:
                is_kept_out = left.is_full and left.depends_on_others and not left.permits
                own.wants_since = (own.wants_since or now) if is_kept_out else None
            must_renew = own.wants_since is not None and has_come(self._dated + PATIENCE_MS, now, PATIENCE_MS)
            if not (self._has_news or own.unused or must_renew) or self._write(sheet, own, found.revision):
                self._timeout_ms, self._wants_since = timeout_ms, own.wants_since
                look_at = now + (
                    max(SETTLE_MS, self._store.poll_ms // 10) if left.depends_on_others else RECHECK_MS
                )
                self._lack = None if left.permits else left._replace(more_at=min(left.more_at, look_at))
                return
        raise Unavailable(f"Other workers kept getting to the throttle {self._key.name} first. Try again.")

    def _holding(self, now: int, timeout_ms: int) -> Holding:
        if has_come(self._dated + LEASE_WITHIN_MS, now, LEASE_WITHIN_MS):
            self._unused = 0
        if has_come(self._dated + 2 * PATIENCE_MS, now, 2 * PATIENCE_MS):
            self._wants_since = None
        calls_until = now + LAPSE_MS + timeout_ms + ENDED_WITHIN_MS if self._settings.in_flight else 0
        counts = self._unused, self._starting, self._calls
        return Holding(
            self._executor.worker, now, *counts, calls_until, self._paused_until, self._wants_since
        )

    def _write(self, sheet: Sheet, own: Holding, revision: int) -> bool:
        if own.until() > own.at:
            sheet.holdings[self._id] = own
        if not self._store.put_document(self._key, encoded(asdict(sheet)), revision):
            return False
        self._unused, self._dated, self._has_news = own.unused, own.at, False
        self._told_begun_at, self._begun_at = self._told_begun_at + self._begun_at, []
        return True

    # The line.

    def has_called(self, key: RunKey) -> bool:
        return key in self._called or key in self._delayed

    def note_turn(self, key: RunKey, lane: Lane, *, waits: bool) -> None:
        """The run has had a turn. If it still waits for a permit, it keeps its place or takes the last."""
        place = self._called.pop(key, None) or self._delayed.pop(key, None)
        if waits:
            self.line.join(key, lane, place.since if place else self._clock.now_ms())
        else:
            self.line.leave(key)

    def note_delay(self, key: RunKey) -> None:
        """The run lacks something else. If its turn has come, it keeps that, and holds up no other."""
        if place := self._called.pop(key, None):
            self._delayed[key] = place

    def call_next(self) -> dict[RunKey, Place]:
        """Take from the line the runs for which there are permits."""
        if not (self.line.places and self._fill(self._timeout_ms)):
            return {}
        wanted = min(self._unused - len(self._called), len(self.line.places))
        called = dict(self.line.take_first() for _ in range(wanted))
        self._called |= called
        return called

    def begin_tick(self, *, keeps_line: bool) -> None:
        for key, place in (self._called | self._delayed).items():
            self.line.join(key, place.lane, place.since)
        self._called, self._delayed = {}, {}
        self.line = self.line if keeps_line else PermitLine()

    @property
    def next_at(self) -> int | None:
        """When it next has something to do: find a permit for the first in line, or `settle`."""
        has_spare = self._unused and not (self.line.places or self._called)
        times = [self._dated + SETTLE_MS] if self._has_news or has_spare else []
        if self.line.places and not self._unused:
            times.append(self._lack.more_at if self._lack else 0)
        return min(times, default=None)

    def permit_at(self, key: RunKey, lane: Lane, now: int) -> int:
        """About when this run's turn will come. It matters only if no worker has the run in line by then."""
        lack, ahead = self._lack or Supply(0, now), self.line.ahead_of(key, lane)
        if lack.is_full or self._rate is None:  # nothing says when a call will end, so this backs off
            place = self.line.places.get(key)
            wait_ms = max(LATER_LOOK_MS if ahead else LOOK_AGAIN_MS, (now - place.since) // 2 if place else 0)
        else:
            wait_ms = max(lack.more_at - now, SETTLE_MS) + ahead * self._rate.window_ms // self._rate.calls
        return now + min(wait_ms, RECHECK_MS)


class Throttles(dict[str, Throttle]):
    """By name. A step may wait for one that is no longer configured, and then has nothing to wait for."""

    @property
    def next_at(self) -> int | None:
        return min((at for each in self.values() if (at := each.next_at) is not None), default=None)

    def has_called(self, key: RunKey) -> bool:
        return any(each.has_called(key) for each in self.values())

    def has_in_line(self, key: RunKey) -> bool:
        return any(key in each.line.places for each in self.values())

    def permit_at(self, key: RunKey, lane: Lane, names: Iterable[str], now: int) -> int | None:
        return min(
            (self[name].permit_at(key, lane, now) if name in self else now for name in names), default=None
        )
