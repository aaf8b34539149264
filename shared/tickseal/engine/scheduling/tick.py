"""The bounded tick, which is the only thing that executes steps.

It goes in rounds. The runs that have something to do each take a turn, and the store makes those turns
durable together. Only then are their handlers called and their messages delivered.

A result must be recorded before its lease runs out, so nothing slow may come first. The courier makes the
calls to other services, and the chores that use the store are done in slices, each after a round.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tickseal.base.clock import has_come
from tickseal.engine.delivery import to_runs
from tickseal.engine.delivery.buffered_wakeups import BufferedWakeups
from tickseal.engine.delivery.deliveries import Deliveries
from tickseal.engine.delivery.outbox import Outbox, Receiver
from tickseal.engine.execution.call import request_for, result_of
from tickseal.engine.lifecycle import concurrency
from tickseal.engine.lifecycle.schedules import served_too_far
from tickseal.engine.scheduling import due_documents
from tickseal.engine.scheduling.held_run import Drive
from tickseal.engine.scheduling.options import Machinery, Orders, Outcome
from tickseal.engine.scheduling.ready_queue import Line
from tickseal.engine.scheduling.scheduler import Portion, Roster
from tickseal.errors import Corrupt, NotFound, Unavailable
from tickseal.journal.cache import JournalCache
from tickseal.journal.wakeups import HELPERS_MAX, Wake
from tickseal.run.attempts import Job, Result
from tickseal.run.decide import Allowance, Decision
from tickseal.run.events import CONCURRENCY, RUN, error
from tickseal.run.state import RECHECK_MS
from tickseal.store.port import DocumentKey, RunKey

CHORES_MS_MAX = 500  # at a stretch, while calls are in flight
GLANCE_MS_MAX = 50  # between looks at the calls, while the tick waits for the courier
LINGER_MS_MAX = 3
SCHEDULES_CHECK_EVERY_MS = 60_000
POLL_PAUSE_MS_MAX = 5_000
STORE_TRIES = 3
STORE_PAUSE_MS = 5_000

_log = logging.getLogger("tickseal.tick")


class Tick:
    def __init__(self, machinery: Machinery, orders: Orders) -> None:
        self._machinery = machinery
        self._orders = orders
        self._store, self._clock = machinery.ledger.store, machinery.ledger.clock
        self._executor = machinery.executor
        self._courier = machinery.courier
        self._wakeups = BufferedWakeups(machinery.ledger.wakeups, self._clock, self._courier)
        ledger = self._ledger = replace(machinery.ledger, wakeups=self._wakeups)
        self._ends_at = self._clock.now_ms() + orders.max_ms
        # What a tick of this length can be sure to have left when it reaches its first step.
        self._timeout_ms_max = orders.max_ms - min(orders.max_ms // 10, 2_000)
        reads_index = orders.only is None or orders.sweeps
        self._line = Line(self._store, orders.only or (), reads_index=reads_index, rechecks=orders.rechecks)
        self._roster = Roster(
            self._line,
            self._new_drive,
            max_steps=orders.max_steps,
            processes=self._executor.capacity,
            poll_ms=self._store.poll_ms,
        )
        self._helpers = dict(orders.helpers)
        self._woken: set[RunKey] = set()  # parked with a wake-up of their own
        # Apart, so that a delivery that is lost cannot spoil a journal that a drive holds.
        self._driven, self._told = JournalCache(ledger), JournalCache(ledger)
        self._receivers: dict[str, Receiver] = {
            RUN: partial(to_runs.receive, ledger, self._told),
            CONCURRENCY: partial(concurrency.receive, ledger),
        }
        self._flying = 0
        self._chores: dict[Drive | DocumentKey, Callable[[], None]] = {}  # in order, one for each
        self._poll_at = 0
        self._check_schedules_at = 0 if reads_index and (orders.rechecks or orders.is_watchdog) else None
        self._outage: Unavailable | None = None
        self._outcome = Outcome(parked=self._line.parked)
        self._deliveries = Deliveries(machinery, orders, self._ends_at, self._roster, self._outcome)

    def run(self) -> Outcome:
        outcome = self._outcome
        if self._orders.rechecks:  # woken ticks come too often for each to read the one key anew
            self._machinery.deployment.begin_tick()
        try:
            while True:
                records = outcome.records
                self._poll(self._clock.now_ms())
                self._do_chores()
                self._work()
                # A stale index may name runs for ever, so look again only after progress.
                if outcome.records == records or not self._is_open(self._clock.now_ms()):
                    break
        except BaseException:
            self._executor.abort()
            raise
        now = self._clock.now_ms()
        still_due = {key for key, due_at in outcome.parked.items() if due_at <= now}
        outcome.more = outcome.records > 0 and bool(self._line or still_due)
        if outcome.more and (self._line or still_due - self._woken):
            self._ledger.wake(Wake(None, now))
        self._wakeups.finish(self._ends_at - now)
        if self._outage and not outcome.records:
            raise self._outage
        return outcome

    @property
    def _free(self) -> int:
        return self._executor.capacity - self._flying

    def _is_open(self, now: int) -> bool:
        return (
            self._outcome.steps < self._orders.max_steps
            and now < self._ends_at
            and not self._orders.should_stop()
        )

    def _work(self) -> None:
        """Until every run that was taken is parked, and no other can be taken."""
        while True:
            now = self._clock.now_ms()
            is_open = self._is_open(now)
            self._roster.admit(now, is_open=is_open)
            if not (self._roster.active or self._flying or self._chores or self._deliveries.is_pending):
                return
            steps_left = self._orders.max_steps - self._outcome.steps if is_open else 0
            portions = self._roster.portions(now, steps_left, self._free, is_open=is_open)
            if portions:
                self._play(portions, is_leaving=not is_open)
            polls = is_open and has_come(self._poll_at, self._clock.now_ms(), POLL_PAUSE_MS_MAX)
            if polls:
                self._poll(self._clock.now_ms())
            may_have_work = bool(portions or polls or self._chores)
            self._wakeups.dispatch()
            self._deliveries.dispatch()
            self._do_chores()
            self._await(may_have_work, now if portions else None)

    def _poll(self, now: int) -> None:
        self._roster.suspect_quiet_runs(now)
        try:
            for key, due_at in (self._misdated_schedules(now) | self._line.fill(now)).items():
                self._chores[key] = partial(self._serve, key, due_at)
        except Unavailable as outage:
            self._outage = outage
        # Reading a long backlog takes long, and must leave most of the time for working it off.
        took_ms = self._clock.now_ms() - now
        self._poll_at = now + took_ms + max(self._store.poll_ms, min(20 * took_ms, POLL_PAUSE_MS_MAX))

    def _misdated_schedules(self, now: int) -> dict[DocumentKey, int]:
        check_at = self._check_schedules_at
        if check_at is None or not has_come(check_at, now, SCHEDULES_CHECK_EVERY_MS):
            return {}
        self._check_schedules_at = now + SCHEDULES_CHECK_EVERY_MS
        try:
            return dict.fromkeys(served_too_far(self._ledger), now)
        except (Corrupt, Unavailable) as fault:
            self._outcome.note(f"The schedules could not be checked against the clock. {fault}")
            return {}

    def _do_chores(self) -> None:
        """All of them, or as many as fit before it is time to look for results."""
        stop_at = self._clock.now_ms() + CHORES_MS_MAX
        for key in list(self._chores):
            self._chores.pop(key)()
            self._wakeups.dispatch()
            if self._flying and self._clock.now_ms() >= stop_at:
                return

    def _serve(self, document: DocumentKey, due_at: int) -> None:
        if not self._is_open(self._clock.now_ms()):
            return
        woken = due_documents.serve(self._ledger, document, due_at)
        if isinstance(woken, str):
            self._outcome.note(woken)
        else:
            self._roster.wake(woken)

    def _new_drive(self, key: RunKey) -> Drive:
        outbox = Outbox(self._store, self._receivers, self._told)
        return Drive(self._driven.take(key), outbox, self._machinery.deployment, self._executor)

    def _play(self, portions: list[Portion], *, is_leaving: bool) -> None:
        worker, bounds = self._executor.worker, (self._ends_at, self._timeout_ms_max)
        turns = [
            partial(_try_turn, drive, Allowance(worker, steps, processes, *bounds), is_leaving)
            for drive, steps, processes in portions
        ]
        outcomes: list[Decision | Exception]
        try:
            outcomes = self._store.gather(turns)
        except Unavailable as outage:
            outcomes = [outage] * len(turns)
        for (drive, _, _), outcome in zip(portions, outcomes, strict=True):
            if isinstance(outcome, Decision):
                self._act(drive, outcome)
            else:
                self._recover(drive, outcome)
            if drive.can_deliver:
                self._chores[drive] = partial(self._deliveries.deliver, drive)
        if not self._free:
            self._call_for_help()

    def _call_for_help(self) -> None:
        """Once for each run that lacks processes. The tick that comes may call the next, up to a bound."""
        wakes = []
        for key, drive in self._roster.active.items():
            if drive.lacks == "processes" and (helpers := self._helpers.get(key, HELPERS_MAX)):
                self._helpers[key] = 0
                wakes.append(Wake(key, self._clock.now_ms(), helpers - 1))
        self._ledger.wake(*wakes)

    def _act(self, drive: Drive, decision: Decision) -> None:
        journal = drive.journal
        drive.turn_is_durable(decision)
        self._outcome.steps += decision.steps
        for job in decision.jobs:
            self._dispatch(drive, job)
        if journal.written:
            self._outcome.records += 1
            if self._orders.observe:
                self._orders.observe(journal.key, journal.written)
        if drive.is_parked:
            if journal.has_woken:
                self._woken.add(journal.key)
            if drive.has_written and journal.head.review:
                self._outcome.dead_letters.add(journal.key)
            blocked = journal.state.run.blocked
            if blocked and blocked["reason"] == "blocked":
                self._outcome.blocked.add(journal.key)
                self._note(journal.key, f"is blocked at step {blocked['step']}. {blocked['cause']}")
            elif decision.lacks == "time":
                self._note(journal.key, "has a step whose timeout does not fit in what is left of this tick.")
            self._driven.keep(journal)
            self._roster.release(
                journal.key, journal.head.due_at, math.inf if decision.lacks == "time" else None
            )

    def _dispatch(self, drive: Drive, job: Job) -> None:
        run = drive.journal.state.run
        timeout_ms = job.kill_at - self._clock.now_ms()
        if timeout_ms <= 0:  # this process was frozen, and another worker may own the step by now
            why = error("timeout", "The attempt's time ran out before its handler was called.")
            drive.results.append(Result(job.step, job.lease, "deferred", error=why))
            return
        request = request_for(run, job, self._machinery.deployment.secrets(run.tenant, job.node))
        self._executor.submit((drive, job), request, timeout_ms)
        drive.flying.add((job.step, job.lease))
        self._flying += 1

    def _await(self, may_have_work: bool, round_began_at: int | None) -> None:
        """Collect the results and deliveries that have come, and wait for one if there is nothing to do."""
        now, is_delivering = self._clock.now_ms(), self._deliveries.is_pending
        if not (self._flying or is_delivering):
            return
        is_busy = may_have_work and (self._chores or self._roster.has_use_for_a_round(now, self._free))
        wait_ms = 0 if is_busy else self._store.poll_ms
        if is_delivering:
            self._await_courier(min(wait_ms, self._ends_at - now))
            self._deliveries.collect(is_open=self._is_open(now))
        elif self._wakeups.is_pending:
            self._await_courier(wait_ms)
        else:
            self._collect(wait_ms)
        if round_began_at is None or is_delivering:
            return
        # What finishes together shares a round, so a slow store is worth a short wait for the rest.
        until = self._clock.now_ms() + min((now - round_began_at) // 3, LINGER_MS_MAX)
        while self._flying and (wait_ms := until - self._clock.now_ms()) > 0:
            flying = self._flying
            self._collect(wait_ms)
            if self._flying == flying:
                return

    def _await_courier(self, wait_ms: int) -> None:
        """Calls cannot be waited for at the same time, so look at them in between, ever less often."""
        flying, waited_ms = self._flying, 0
        while True:
            if flying:
                self._collect(0)
            if self._flying < flying or waited_ms >= wait_ms:
                return
            glance_ms = min(1 + waited_ms // 4, GLANCE_MS_MAX) if flying else wait_ms
            if self._courier.wait(glance_ms):
                return
            waited_ms += glance_ms

    def _collect(self, wait_ms: int) -> None:
        for (drive, job), reply in self._executor.collect(wait_ms):
            self._flying -= 1
            drive.flying.discard((job.step, job.lease))
            drive.results.append(result_of(job, reply))

    def _recover(self, drive: Drive, fault: Exception) -> None:
        """One run's trouble is not the others'."""
        key, now = drive.journal.key, self._clock.now_ms()
        drive.turn_is_in_doubt()
        if isinstance(fault, NotFound):
            self._roster.release(key, None)
        elif not isinstance(fault, Unavailable):
            self._note(key, f"is set aside for review. {fault}")
            self._outcome.dead_letters.add(key)
            self._roster.suspend(key, None, now + RECHECK_MS)
        elif drive.failures >= STORE_TRIES:
            self._outage = fault
            self._note(key, f"could not be written. {fault}")
            self._outcome.unwritten.add(key)
            self._roster.suspend(key, now + STORE_PAUSE_MS, now + STORE_PAUSE_MS)

    def _note(self, key: RunKey, text: str) -> None:
        self._outcome.note(f"Run {key.run_id} {text}")


def _try_turn(drive: Drive, allowance: Allowance, is_leaving: bool) -> Decision | Exception:
    try:
        return drive.take_turn(allowance, is_leaving=is_leaving)
    except (NotFound, Unavailable) as fault:
        return fault
    except Exception as fault:
        if not isinstance(fault, Corrupt):
            _log.exception("Run %s cannot be advanced.", drive.journal.key.run_id)
        return drive.set_aside(fault)
