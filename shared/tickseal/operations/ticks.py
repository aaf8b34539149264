"""Operations that execute steps. Each is one or more bounded ticks."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from tickseal.base.durations import format_instant
from tickseal.engine.scheduling.options import Observer, Runtime, TickOptions, TickResult
from tickseal.engine.scheduling.ready_queue import DUE_AT_ONCE_MAX
from tickseal.engine.scheduling.tick import Tick
from tickseal.errors import Conflict, Corrupt, InvalidInput, NotFound, Unavailable
from tickseal.journal.journal import Journal
from tickseal.journal.keys import KeysLost
from tickseal.journal.wakeups import HORIZON_MS, WATCHDOG, Wake
from tickseal.operations.models import TickReport
from tickseal.operations.session import Session
from tickseal.operations.status import moves_at
from tickseal.run.outlook import is_at_rest
from tickseal.store.port import RunKey

# `run` and `worker` have no deadline to return by, so their ticks can hold any step.
LONG_TICK = TickOptions(max_steps=10**9, max_ms=365 * 86_400_000)
EARLY_MS_MAX = 2_000


class Ticker:
    """Runs an engine's ticks, one at a time, as they share its handler processes."""

    def __init__(self, session: Session, runtime: Runtime) -> None:
        self.runtime = runtime
        self._session = session
        self._store, self._clock = session.store, session.clock
        self._lock = threading.Lock()

    def tick_once(
        self, max_steps: int, max_seconds: float, observe: Observer | None, should_stop: Callable[[], bool]
    ) -> TickReport:
        if max_steps < 1 or not 0 < max_seconds <= LONG_TICK.max_ms / 1000:
            raise InvalidInput("A tick needs at least 1 step, and more than 0 seconds but at most a year.")
        options = TickOptions(max_steps, round(max_seconds * 1000), observe=observe, should_stop=should_stop)
        return report_of(self._tick(options))

    def tick_for(
        self, wakes: Sequence[Wake], max_steps: int, max_ms: int, observe: Observer | None
    ) -> TickResult:
        now = self._clock.now_ms()
        # The sender's clock may be ahead of ours, and a tick that came early would send no other wake-up.
        early_ms = min(max((wake.due_at for wake in wakes), default=now) - now, EARLY_MS_MAX, max_ms // 2)
        if early_ms > 0:
            self._clock.sleep_ms(early_ms)
            max_ms -= early_ms
        helpers = {wake.key: wake.helpers for wake in wakes if wake.key}
        sweeps = any(wake.key is None for wake in wakes)
        options = TickOptions(
            max_steps,
            max_ms,
            only=list(helpers),
            sweeps=sweeps,
            helpers=helpers,
            sweeps_while_waiting=True,
            recheck_at=0 if any(wake.rechecks for wake in wakes) else None,
            is_watchdog=WATCHDOG in wakes,
            observe=observe,
        )
        return self._tick(options)

    def send_coming_wakeups(self) -> None:
        ledger, now = self._session.ledger, self._clock.now_ms()
        if ledger.wakeups.waker is None:
            return
        coming = (due for due in self._store.due(now + HORIZON_MS, DUE_AT_ONCE_MAX) if due.due_at > now)
        ledger.wake(*(Wake(due.key if isinstance(due.key, RunKey) else None, due.due_at) for due in coming))

    def drive(self, key: RunKey, observe: Observer | None, should_stop: Callable[[], bool]) -> None:
        journals = self._with_descendants(key)
        while not should_stop():
            keys = [journal.key for journal in journals]
            self._tick(replace(LONG_TICK, only=keys, observe=observe, should_stop=should_stop))
            journals, now = self._with_descendants(key), self._clock.now_ms()
            next_at = min(
                (at for journal in journals if (at := moves_at(journal, now)) is not None), default=None
            )
            if journals[0].state.ended or next_at is None or is_at_rest(next_at, now):
                return
            poll_ms = self._store.poll_ms
            self._clock.sleep_ms(min(next_at - now, poll_ms) if next_at > now else poll_ms)

    def work(
        self,
        should_stop: Callable[[], bool],
        observe: Observer | None,
        report: Callable[[TickReport], object],
    ) -> None:
        options = replace(LONG_TICK, observe=observe, should_stop=should_stop)
        while not should_stop():
            try:
                result = self._tick(options)
                options = replace(options, recheck_at=result.recheck_at)
            except Unavailable as outage:
                result = TickResult(notes=[outage.message])
            report(report_of(result))
            if not result.more:
                now, times = self._clock.now_ms(), [*result.parked.values(), result.permit_at or 0]
                self._clock.sleep_ms(min([self._store.poll_ms, *(at - now for at in times if at > now)]))

    def _with_descendants(self, key: RunKey) -> list[Journal]:
        """A run and, after it, the descendants that it waits for."""
        ledger = self._session.ledger
        journals = [Journal(ledger, key).refresh()]
        for journal in journals:
            for step in journal.state.steps.values():
                if (child := step.call.child) and step.awaits(child):
                    with suppress(Corrupt, NotFound):  # it is set aside, or its start is still in the outbox
                        journals.append(Journal(ledger, RunKey(key.tenant, child)).refresh())
        return journals

    def _tick(self, options: TickOptions) -> TickResult:
        """Run one tick.

        On a local store, a process that lacks the keys or the policy is refused before it touches a run. On a
        shared store an idle tick must stay cheap, so lost keys show only when it reads its first run.
        """
        survey = self._session.survey
        if survey.is_local:
            try:
                self._session.require_authority("engine")
            except KeysLost as fault:
                raise Conflict(fault.message) from None  # which ends a worker, unlike an outage
        else:
            survey.met_tenants.update(key.tenant for key in options.only or ())
            survey.may_read_due = True
        with self._lock:
            result = Tick(self.runtime, options).run()
        # It is no reason to refuse the tick: a handler that is missing must stop only its own runs.
        if result.steps and (note := self._session.settings.throttle_fault(self._session.step_types())):
            result.note(note)
        return result


def report_of(result: TickResult) -> TickReport:
    next_due_at = min(filter(None, (result.permit_at, *result.parked.values())), default=None)
    notes = result.notes or ([] if result.records else ["No run was ready to move."])
    return TickReport(
        steps=result.steps,
        more=result.more,
        notes=notes,
        next_due_at=None if next_due_at is None else format_instant(next_due_at),
        obstacles=sorted({kind for kind in result.blocked.values() if kind}),
        unwritten=len(result.unwritten),
    )
