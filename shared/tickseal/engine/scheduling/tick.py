"""The bounded tick, which is the only thing that executes steps.

It goes in **rounds**. The runs that have something to do each take a turn, and the store makes those turns
durable together. Only then are their handlers called and their messages delivered.

A result must be recorded before its lease runs out, so nothing slow may come first. Calls to other services
are made in the background. Other work on the store, such as deliveries and schedules, waits as **tasks**, of
which only a few are done between two rounds.
"""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from tickseal.base.clock import has_come
from tickseal.engine.delivery import to_runs
from tickseal.engine.delivery.buffered_wakeups import BufferedWakeups
from tickseal.engine.delivery.deliveries import Deliveries, Patience, Report
from tickseal.engine.delivery.outbox import Outbox, Receiver
from tickseal.engine.execution.protocol import request_for, result_of
from tickseal.engine.lifecycle import concurrency, lineage
from tickseal.engine.lifecycle.schedules import served_too_far
from tickseal.engine.scheduling import due_documents
from tickseal.engine.scheduling.held_run import HeldRun
from tickseal.engine.scheduling.options import Runtime, TickOptions, TickResult
from tickseal.engine.scheduling.ready_queue import ReadyQueue
from tickseal.engine.scheduling.scheduler import Allotment, Scheduler
from tickseal.errors import Corrupt, NotFound, Unavailable
from tickseal.journal.cache import JournalCache
from tickseal.journal.journal import Appended
from tickseal.journal.wakeups import HELPERS_MAX, Wake
from tickseal.run.attempts import Job, Result
from tickseal.run.decide import Allowance, Decision
from tickseal.run.fields import error
from tickseal.run.messages import CONCURRENCY, GATEWAY, LINEAGE, RUN
from tickseal.run.outlook import RECHECK_MS
from tickseal.store.port import DocumentKey, RunKey

TASKS_MS_MAX = 500  # the longest that tasks may go on without a look for results, while calls are in flight
GLANCE_MS_MAX = 50  # between two looks for results, while the tick waits for the background
LINGER_MS_MAX = 3  # after a result, for others that could share its round
SCHEDULES_CHECK_EVERY_MS = 60_000
POLL_PAUSE_MS_MAX = 5_000
STORE_TRIES = 3
STORE_PAUSE_MS = 5_000

_log = logging.getLogger("tickseal.tick")


class Tick:
    def __init__(self, runtime: Runtime, options: TickOptions) -> None:
        self._options = options
        self._deployment, self._executor = runtime.deployment, runtime.executor
        self._store, self._clock = runtime.ledger.store, runtime.ledger.clock
        self._background = runtime.background
        self._wakeups = BufferedWakeups(runtime.ledger.wakeups, self._clock, self._background)
        ledger = self._ledger = replace(runtime.ledger, wakeups=self._wakeups)
        self._ends_at = self._clock.now_ms() + options.max_ms
        # What a tick of this length can be sure to have left when it reaches its first step.
        self._timeout_ms_max = options.max_ms - min(options.max_ms // 10, 2_000)

        reads_index = options.only is None or options.sweeps
        self._queue = ReadyQueue(
            self._store, options.only or (), reads_index=reads_index, rechecks=options.rechecks
        )
        self._scheduler = Scheduler(
            self._queue,
            self._hold,
            max_steps=options.max_steps,
            processes=self._executor.capacity,
            poll_ms=self._store.poll_ms,
        )
        # Deliveries have a cache of their own, so that one whose commit fails cannot spoil a held journal.
        self._held_journals, self._receiving_journals = JournalCache(ledger), JournalCache(ledger)
        self._quick_receivers: dict[str, Receiver] = {
            RUN: partial(to_runs.receive, ledger, self._receiving_journals),
            CONCURRENCY: partial(concurrency.receive, ledger),
        }
        slow_receivers: dict[str, Receiver] = {
            GATEWAY: runtime.gateway,
            LINEAGE: partial(lineage.receive, runtime.ledger),
        }
        self._deliveries = Deliveries(self._background, slow_receivers)

        self._calls = 0  # in flight
        # In order, and at most one for each run or document.
        self._tasks: dict[HeldRun | DocumentKey, Callable[[], None]] = {}
        self._helpers = dict(options.helpers)
        self._woken: set[RunKey] = set()  # the runs that were parked with a wake-up of their own
        self._poll_at = 0
        self._check_schedules_at = 0 if reads_index and (options.rechecks or options.is_watchdog) else None
        self._outage: Unavailable | None = None
        self._result = TickResult(parked=self._queue.parked)

    def run(self) -> TickResult:
        result = self._result
        if self._options.rechecks:  # a tick that a wake-up started may use what the last one read
            self._deployment.begin_tick()
        try:
            while True:
                records = result.records
                self._poll(self._clock.now_ms())
                self._do_tasks()
                self._work()
                # A stale index may name runs for ever, so look again only after progress.
                if result.records == records or not self._is_open(self._clock.now_ms()):
                    break
        except BaseException:
            self._executor.abort()
            raise
        now = self._clock.now_ms()
        still_due = {key for key, due_at in result.parked.items() if due_at <= now}
        result.more = result.records > 0 and bool(self._queue or still_due)
        if result.more and (self._queue or still_due - self._woken):
            self._ledger.wake(Wake(None, now))
        self._wakeups.finish(self._ends_at - now)
        if self._outage and not result.records:
            raise self._outage
        return result

    @property
    def _free(self) -> int:
        """How many more calls may be in flight."""
        return self._executor.capacity - self._calls

    def _is_open(self, now: int) -> bool:
        """Whether the tick may still start steps."""
        options = self._options
        return self._result.steps < options.max_steps and now < self._ends_at and not options.should_stop()

    def _work(self) -> None:
        """Play rounds until every run that was taken is parked, and no other can be taken."""
        while True:
            now = self._clock.now_ms()
            is_open = self._is_open(now)
            self._scheduler.admit(now, is_open=is_open)
            if self._scheduler.is_idle and not (self._calls or self._tasks or self._deliveries.is_pending):
                return
            steps_left = self._options.max_steps - self._result.steps if is_open else 0
            allotments = self._scheduler.allot(now, steps_left, self._free, is_open=is_open)
            if allotments:
                self._play_round(allotments, is_leaving=not is_open)
            polls = is_open and has_come(self._poll_at, self._clock.now_ms(), POLL_PAUSE_MS_MAX)
            if polls:
                self._poll(self._clock.now_ms())
            may_have_work = bool(allotments or polls or self._tasks)
            self._wakeups.dispatch()
            self._deliveries.dispatch()
            self._do_tasks()
            self._wait(may_have_work, now if allotments else None)

    # Finding work.

    def _poll(self, now: int) -> None:
        """Queue the runs that have become due, and make a task of each document that has."""
        self._scheduler.mark_quiet_runs_stale(now)
        try:
            for key, due_at in (self._misdated_schedules(now) | self._queue.fill(now)).items():
                self._tasks[key] = partial(self._serve, key, due_at)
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
            self._result.note(f"The schedules could not be checked against the clock. {fault}")
            return {}

    def _hold(self, key: RunKey) -> HeldRun:
        outbox = Outbox(self._store, self._quick_receivers, self._receiving_journals)
        return HeldRun(self._held_journals.take(key), outbox, self._deployment, self._executor)

    # A round.

    def _play_round(self, allotments: list[Allotment], *, is_leaving: bool) -> None:
        worker, bounds = self._executor.worker, (self._ends_at, self._timeout_ms_max)
        calls = [
            partial(_try_turn, held, Allowance(worker, steps, processes, *bounds), is_leaving)
            for held, steps, processes in allotments
        ]
        try:
            turns = self._store.gather(calls)
        except Unavailable as outage:
            turns = [outage] * len(calls)
        for (held, _, _), turn in zip(allotments, turns, strict=True):
            if isinstance(turn, Exception):
                self._recover(held, turn)
            else:
                self._act_on(held, turn)
            if held.can_deliver:
                self._tasks[held] = partial(self._deliver, held)
        if not self._free:
            self._call_for_help()

    def _act_on(self, held: HeldRun, turn: Appended[Decision]) -> None:
        """Act on a turn that is now durable: call its handlers, and let the run go if it parked."""
        held.turn_is_durable(turn)
        self._result.steps += turn.outcome.steps
        self._scheduler.count_steps(held.key, turn.outcome.steps)
        for job in turn.outcome.jobs:
            self._start_call(held, job)
        if turn.link:
            self._result.records += 1
            if self._options.observe:
                self._options.observe(held.key, turn.link.plain_events())
        if turn.is_parked:
            self._let_go(held, has_woken=turn.has_woken)

    def _start_call(self, held: HeldRun, job: Job) -> None:
        run = held.journal.state.run
        timeout_ms = job.kill_at - self._clock.now_ms()
        if timeout_ms <= 0:  # this process was frozen, and another worker may own the step by now
            why = error("timeout", "The attempt's time ran out before its handler was called.")
            held.call_ended(Result(job.step, job.lease, "deferred", error=why))
            return
        request = request_for(run, job, self._deployment.access_for(run.tenant, job.node))
        self._executor.submit((held, job), request, timeout_ms)
        held.call_started(job)
        self._calls += 1

    def _let_go(self, held: HeldRun, *, has_woken: bool) -> None:
        key, journal = held.key, held.journal
        if has_woken:
            self._woken.add(key)
        if held.records and journal.head.review:
            self._result.dead_letters.add(key)
        blocked = journal.state.run.blocked
        if blocked and blocked.reason == "blocked":
            self._result.blocked[key] = blocked.obstacle
            self._note(key, f"is blocked at step {blocked.step}. " + blocked.advice)
        elif held.lacks == "time":
            self._note(key, "has a step whose timeout does not fit in what is left of this tick.")
        self._held_journals.keep(journal)
        self._scheduler.release(key, journal.head.due_at, math.inf if held.lacks == "time" else None)

    def _recover(self, held: HeldRun, fault: Exception) -> None:
        """The run's turn has failed. Try it again or let it go, so that the other runs go on."""
        key, now = held.key, self._clock.now_ms()
        held.turn_is_in_doubt()
        if isinstance(fault, NotFound):
            self._scheduler.release(key, None)
        elif not isinstance(fault, Unavailable):
            self._note(key, "is set aside for review. " + str(fault))
            self._result.dead_letters.add(key)
            self._scheduler.suspend(key, None, now + RECHECK_MS)
        elif held.failures >= STORE_TRIES:
            self._outage = fault
            self._note(key, f"could not be written. {fault}")
            self._result.unwritten.add(key)
            self._scheduler.suspend(key, now + STORE_PAUSE_MS, now + STORE_PAUSE_MS)

    def _call_for_help(self) -> None:
        """Ask for a helper tick for each run that has more ready steps than this tick has processes.

        A helper may ask for another in turn, up to `HELPERS_MAX` in all.
        """
        wakes = []
        for held in self._scheduler.active():
            if held.lacks == "processes" and (helpers := self._helpers.get(held.key, HELPERS_MAX)):
                self._helpers[held.key] = 0
                wakes.append(Wake(held.key, self._clock.now_ms(), helpers - 1))
        self._ledger.wake(*wakes)

    # Tasks.

    def _do_tasks(self) -> None:
        """Do them all or, while calls are in flight, as many as fit before it is time to look for results."""
        stop_at = self._clock.now_ms() + TASKS_MS_MAX
        for key in list(self._tasks):
            self._tasks.pop(key)()
            self._wakeups.dispatch()
            if self._calls and self._clock.now_ms() >= stop_at:
                return

    def _serve(self, document: DocumentKey, due_at: int) -> None:
        if self._is_open(self._clock.now_ms()):
            served = due_documents.serve(self._ledger, document, due_at)
            self._scheduler.wake(served.woken)
            if served.note:
                self._result.note(served.note)

    def _deliver(self, held: HeldRun) -> None:
        """Deliver the run's next messages.

        Whether or not they arrive, the run gets another turn, in which it records the delivery or parks.
        """
        if not held.can_deliver:
            return
        if self._clock.now_ms() >= self._ends_at:
            held.mark_stale()
        else:
            self._take_reports(self._deliveries.deliver(held.journal, held.outbox))

    def _take_reports(self, reports: Iterable[Report]) -> None:
        for sender, to, delivery in reports:
            if delivery is None:
                self._note(sender, f"had no answer from the {to} by the end of this tick.")
                self._scheduler.mark_stale(sender)
            elif delivery.fault is not None:
                self._note(sender, f"could not reach the {to} and will try again. " + delivery.fault)
                self._scheduler.mark_stale(sender)
            else:
                self._scheduler.wake(delivery.woken)

    # Waiting.

    def _wait(self, may_have_work: bool, round_began_at: int | None) -> None:
        """Collect the results and deliveries that have come, and wait for one if there is nothing to do."""
        now, is_delivering = self._clock.now_ms(), self._deliveries.is_pending
        if not (self._calls or is_delivering):
            return
        is_busy = may_have_work and (self._tasks or self._scheduler.has_use_for_a_round(now, self._free))
        wait_ms = 0 if is_busy else self._store.poll_ms
        if is_delivering:
            self._wait_for_background(min(wait_ms, self._ends_at - now))
            is_over, lacks_room = self._clock.now_ms() >= self._ends_at, self._scheduler.lacks_room
            patience = Patience(
                self._options.max_ms, is_over, self._options.should_stop(), lacks_room and self._is_open(now)
            )
            self._take_reports(self._deliveries.collect(patience))
            return
        if self._wakeups.is_pending:
            self._wait_for_background(wait_ms)
        else:
            self._collect(wait_ms)
        if round_began_at is not None:
            self._linger(min((now - round_began_at) // 3, LINGER_MS_MAX))

    def _linger(self, wait_ms_max: int) -> None:
        """Wait a moment for more results.

        A run's results that are recorded in one round share one write, which is worth the wait on a slow
        store.
        """
        until = self._clock.now_ms() + wait_ms_max
        while self._calls and (wait_ms := until - self._clock.now_ms()) > 0:
            calls = self._calls
            self._collect(wait_ms)
            if self._calls == calls:
                return

    def _wait_for_background(self, wait_ms: int) -> None:
        """Wait until a background thread or a handler call ends.

        No single system call waits for both, so this waits for the threads and polls the calls in between.
        """
        calls, waited_ms = self._calls, 0
        while True:
            if calls:
                self._collect(0)
            if self._calls < calls or waited_ms >= wait_ms:
                return
            glance_ms = min(1 + waited_ms // 4, GLANCE_MS_MAX) if calls else wait_ms
            if self._background.wait(glance_ms):
                return
            waited_ms += glance_ms

    def _collect(self, wait_ms: int) -> None:
        for (held, job), reply in self._executor.collect(wait_ms):
            self._calls -= 1
            held.call_ended(result_of(job, reply))

    def _note(self, key: RunKey, text: str) -> None:
        self._result.note(f"Run {key.run_id} " + text)


def _try_turn(held: HeldRun, allowance: Allowance, is_leaving: bool) -> Appended[Decision] | Exception:
    """Take the run's turn, and return its result or the exception that it raised.

    Raising would roll back the commit that the other turns of this round share.
    """
    try:
        return held.take_turn(allowance, is_leaving=is_leaving)
    except (NotFound, Unavailable) as fault:
        return fault
    except Exception as fault:
        if not isinstance(fault, Corrupt):
            _log.exception("Run %s cannot be advanced.", held.key.run_id)
        return held.set_aside(fault)
