"""Operations that execute steps. Each is one or more bounded ticks."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from tickseal.base.clock import has_come
from tickseal.base.durations import format_instant
from tickseal.engine.scheduling.options import Machinery, Observer, Orders, Outcome
from tickseal.engine.scheduling.ready_queue import DUE_AT_ONCE_MAX, RECHECK_EVERY_MS
from tickseal.engine.scheduling.tick import Tick
from tickseal.errors import Corrupt, InvalidInput, NotFound, Unavailable
from tickseal.journal.journal import Journal
from tickseal.journal.wakeups import HORIZON_MS, WATCHDOG, Wake
from tickseal.operations.base import Base
from tickseal.operations.models import TickReport
from tickseal.run.events import GATEWAY
from tickseal.store.port import RunKey

# `run` and `worker` have no deadline to return by, so their ticks can hold any step.
LONG_TICK = Orders(max_steps=10**9, max_ms=365 * 86_400_000)
SHORT_WAIT_MS = 60_000
SKEW_MS_MAX = 2_000


class Ticks(Base):
    _machinery: Machinery
    _ticking: threading.Lock  # one engine has one set of processes

    def run_workflow_tick(
        self,
        max_steps: int = 1000,
        max_seconds: float = 840,
        observe: Observer | None = None,
        should_stop: Callable[[], bool] = bool,
    ) -> TickReport:
        """Advance the due runs of every tenant, within both bounds. Any number of ticks may overlap."""
        if max_steps < 1 or not 0 < max_seconds <= LONG_TICK.max_ms / 1000:
            raise InvalidInput("A tick needs at least 1 step, and more than 0 seconds but at most a year.")
        orders = Orders(max_steps, round(max_seconds * 1000), observe=observe, should_stop=should_stop)
        return report_of(self._tick(orders))

    def tick_for(
        self, wakes: Sequence[Wake], max_steps: int, max_ms: int, observe: Observer | None = None
    ) -> Outcome:
        """The tick that these wake-ups ask for. Blocked and leased runs wait until they are due."""
        now = self._clock.now_ms()
        # The sender's clock may be ahead of ours, and a tick that came early would send no other wake-up.
        early_ms = min(max((wake.due_at for wake in wakes), default=now) - now, SKEW_MS_MAX, max_ms // 2)
        if early_ms > 0:
            self._clock.sleep_ms(early_ms)
            max_ms -= early_ms
        helpers = {wake.key: wake.helpers for wake in wakes if wake.key}
        sweeps = any(wake.key is None for wake in wakes)
        orders = Orders(max_steps, max_ms, list(helpers), sweeps, helpers, rechecks=False, observe=observe)
        return self._tick(replace(orders, is_watchdog=WATCHDOG in wakes))

    def send_coming_wakeups(self) -> None:
        """The watchdog's look ahead: one for each run or document that falls due before it fires again."""
        if self._ledger.wakeups.waker is None:
            return
        now = self._clock.now_ms()
        coming = (due for due in self._store.due(now + HORIZON_MS, DUE_AT_ONCE_MAX) if due.due_at > now)
        self._ledger.wake(
            *(Wake(due.key if isinstance(due.key, RunKey) else None, due.due_at) for due in coming)
        )

    def drive(
        self, run_id: str, observe: Observer | None = None, should_stop: Callable[[], bool] = bool
    ) -> None:
        """Advance one run and its children until it ends, or needs a person, a signal or a long timer."""
        family = self._family(run_id)
        while not should_stop():
            keys = [journal.key for journal in family]
            self._tick(replace(LONG_TICK, only=keys, observe=observe, should_stop=should_stop))
            family, now = self._family(run_id), self._clock.now_ms()
            moves_at = min(
                (at for journal in family if (at := _moves_at(journal, now)) is not None), default=None
            )
            if family[0].state.ended or moves_at is None or moves_at - now > SHORT_WAIT_MS:
                return
            poll_ms = self._store.poll_ms
            self._clock.sleep_ms(min(moves_at - now, poll_ms) if moves_at > now else poll_ms)

    def work(
        self,
        should_stop: Callable[[], bool],
        observe: Observer | None = None,
        report: Callable[[TickReport], object] = bool,
    ) -> None:
        """Tick until told to stop, and then let the attempts in flight finish."""
        recheck_at = 0
        while not should_stop():
            rechecks = has_come(recheck_at, self._clock.now_ms(), RECHECK_EVERY_MS)
            try:
                outcome = self._tick(
                    replace(LONG_TICK, rechecks=rechecks, observe=observe, should_stop=should_stop)
                )
            except Unavailable as outage:
                outcome = Outcome(notes=[str(outage)])
            report(report_of(outcome))
            now = self._clock.now_ms()
            if rechecks:
                recheck_at = now + RECHECK_EVERY_MS
            if not outcome.more:
                waits = [due_at - now for due_at in outcome.parked.values() if due_at > now]
                self._clock.sleep_ms(min([self._store.poll_ms, *waits]))

    def _family(self, run_id: str) -> list[Journal]:
        """A run and, after it, the descendants that it waits for."""
        family = [self._journal(run_id)]
        for journal in family:
            for step in journal.state.steps.values():
                if step.child and step.awaits(step.child):
                    with suppress(Corrupt, NotFound):  # it is set aside, or its start is still in the outbox
                        family.append(self._journal(step.child))
        return family

    def _tick(self, orders: Orders) -> Outcome:
        with self._ticking:
            return Tick(self._machinery, orders).run()


def _moves_at(journal: Journal, now: int) -> int | None:
    """When the run will next move with no help from outside."""
    state, run = journal.state, journal.state.run
    if journal.head.review and not state.review():  # set aside, however ready its log says it is
        return None
    if state.ended or any(message["to"] != GATEWAY for message in state.outbox.values()):
        return journal.head.due_at
    if run.running_steps or (state.due_at(now) or now + 1) <= now:
        return now
    timers = (step.until for step in state.steps.values() if step.reason in ("timer", "retry"))
    return min((until for until in timers if until is not None), default=None)


def report_of(outcome: Outcome) -> TickReport:
    next_due_at = min(outcome.parked.values(), default=None)
    notes = outcome.notes or ([] if outcome.records else ["No run was ready to move."])
    return TickReport(
        steps=outcome.steps,
        more=outcome.more,
        notes=notes,
        next_due_at=None if next_due_at is None else format_instant(next_due_at),
        unwritten=len(outcome.unwritten),
    )
