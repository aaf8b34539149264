"""The bounded tick, which is the only thing that executes steps.

It goes in **rounds**. The runs that have something to do each take a turn, and the store makes those turns
durable together. Only then are their handlers called and their messages delivered.

A result must be recorded before its lease runs out, so nothing slow may come first. Calls to other services
are made in the background. Other work on the store, such as deliveries and schedules, waits as **tasks**, of
which only a few are done between two rounds.
"""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from tickseal.base.clock import has_come
from tickseal.engine.delivery import in_store
from tickseal.engine.delivery.buffered_wakeups import BufferedWakeups
from tickseal.engine.delivery.deliveries import Deliveries, Patience, Report
from tickseal.engine.delivery.outbox import MESSAGES_AT_ONCE, Parcel, Receiver
from tickseal.engine.lifecycle import lineage
from tickseal.engine.lifecycle.schedules import served_too_far
from tickseal.engine.scheduling import due_documents
from tickseal.engine.scheduling.flights import Flights
from tickseal.engine.scheduling.held_run import HeldRun
from tickseal.engine.scheduling.options import Runtime, TickOptions, TickResult
from tickseal.engine.scheduling.ready_queue import RECHECK_EVERY_MS, Lane, ReadyQueue
from tickseal.engine.scheduling.room import Room
from tickseal.engine.scheduling.scheduler import Allotment, Scheduler
from tickseal.errors import Corrupt, NotFound, Unavailable
from tickseal.journal.cache import JournalCache
from tickseal.journal.journal import Appended
from tickseal.journal.wakeups import HELPERS_MAX, Wake
from tickseal.run.decide import Allowance, Decision
from tickseal.run.messages import CONCURRENCY, GATEWAY, LINEAGE
from tickseal.run.outlook import RECHECK_MS
from tickseal.store.port import DocumentKey, RunKey

TASKS_MS_MAX = 500  # the longest that tasks may go on without a look for results, while calls are in flight
GLANCE_MS_MAX = 50  # between two looks for results, while the tick waits for the background
LINGER_MS_MAX = 3  # after a result, for others that could share its round
SLOW_CALL_MS = 250  # while a call has taken this long, a tick that was woken for some runs takes others too
# A round's calls start only when all its turns are over, so it is kept about as short as a commit allows.
TURNS_MIN, TURNS_MAX, TURNS_FOR_EACH_WRITE_MS = 8, 256, 32
SCHEDULES_CHECK_EVERY_MS = 60_000
POLL_PAUSE_MS_MAX = 5_000
STORE_TRIES = 3
STORE_PAUSE_MS = 5_000

_log = logging.getLogger("tickseal.tick")


class Tick:
    def __init__(self, runtime: Runtime, options: TickOptions) -> None:
        self._options = options
        self._runtime, self._executor, self._throttles = runtime, runtime.executor, runtime.throttles
        self._store, self._clock = runtime.ledger.store, runtime.ledger.clock
        self._background = runtime.background
        self._wakeups = BufferedWakeups(runtime.ledger.wakeups, self._clock, self._background)
        ledger = self._ledger = replace(runtime.ledger, wakeups=self._wakeups)
        self._ends_at = self._clock.now_ms() + options.max_ms
        # What a tick of this length can be sure to have left when it reaches its first step.
        self._timeout_ms_max = options.max_ms - min(options.max_ms // 10, 2_000)

        self._sweeps = options.only is None or options.sweeps
        self._queue = ReadyQueue(self._store, options.only or (), options.recheck_at)
        self._scheduler = Scheduler(
            self._queue, self._hold, max_steps=options.max_steps, poll_ms=self._store.poll_ms
        )
        self._flights = Flights(runtime, self._scheduler)
        self._journals = JournalCache(ledger)
        slow_receivers: dict[str, Receiver] = {
            GATEWAY: runtime.gateway,
            LINEAGE: partial(lineage.receive, runtime.ledger),
        }
        self._deliveries = Deliveries(self._background, slow_receivers)

        # The tasks, in order.
        self._senders: dict[HeldRun, None] = {}  # the runs with messages to deliver
        self._documents: dict[DocumentKey, int] = {}  # those that are due, and since when
        self._helpers = dict(options.helpers)
        self._woken: set[RunKey] = set()  # the runs that were parked with a wake-up of their own
        self._poll_at = 0
        rechecks = options.recheck_at is not None and has_come(
            options.recheck_at, self._clock.now_ms(), RECHECK_EVERY_MS
        )
        self._check_schedules_at = 0 if self._sweeps and (rechecks or options.is_watchdog) else None
        if rechecks:  # any other tick may use what the last one read
            runtime.deployment.begin_tick()
        self._outage: Unavailable | None = None
        self._result = TickResult(parked=self._queue.parked)

    def run(self) -> TickResult:
        result = self._result
        for throttle in self._throttles.values():
            throttle.begin_tick(keeps_line=self._sweeps or self._options.sweeps_while_waiting)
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
            self._flights.abort()
            raise
        self._serve_throttles(is_open=False, is_leaving=True)
        result.permit_at, result.recheck_at = self._throttles.next_at, self._queue.recheck_at
        now = self._clock.now_ms()
        still_due = {key for key, due_at in result.parked.items() if due_at <= now}
        result.more = result.records > 0 and bool(self._queue.lanes or still_due)
        if result.more and (self._queue.lanes or still_due - self._woken):
            self._ledger.wake(Wake(None, now))
        self._wakeups.finish(self._ends_at - now)
        if self._outage and not result.records:
            raise self._outage
        return result

    @property
    def _turns_max(self) -> int:
        return min(TURNS_MIN + int(TURNS_FOR_EACH_WRITE_MS * self._store.write_ms), TURNS_MAX)

    def _is_open(self, now: int) -> bool:
        """Whether the tick may still start steps."""
        options = self._options
        return self._result.steps < options.max_steps and now < self._ends_at and not options.should_stop()

    def _work(self) -> None:
        """Play rounds until every run that was taken is parked, and no other can be taken."""
        while True:
            now = self._clock.now_ms()
            is_open = self._is_open(now)
            self._serve_throttles(is_open=is_open)
            self._scheduler.admit(now, self._turns_max, is_open=is_open)
            if not (
                self._scheduler.active or self._flights or self._has_tasks or self._deliveries.is_pending
            ):
                return
            steps_left = self._options.max_steps - self._result.steps if is_open else 0
            room = Room(self._executor.vacancy(), self._throttles)
            if allotments := self._scheduler.allot(now, steps_left, room, self._turns_max):
                self._play_round(allotments, room, is_open=is_open)
            for group in self._scheduler.lacking:
                self._executor.make_room(group)
            if has_come(self._poll_at, self._clock.now_ms(), POLL_PAUSE_MS_MAX):
                self._poll(self._clock.now_ms(), is_open=is_open)
            self._wakeups.dispatch()
            self._deliveries.dispatch()
            self._do_tasks()
            self._wait(now if allotments else None, is_open=is_open)

    # Finding work.

    def _poll(self, now: int, *, is_open: bool = True) -> None:
        """Queue the runs that have become due, and make a task of each document that has."""
        self._scheduler.mark_quiet_runs_stale(now)
        is_waiting = self._options.sweeps_while_waiting and self._flights.oldest_ms(now) >= SLOW_CALL_MS
        reads_index = self._sweeps or (is_waiting and self._executor.vacancy().calls > 0)
        try:
            if is_open:
                self._documents |= self._misdated_schedules(now) | self._queue.fill(
                    now, reads_index=reads_index
                )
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

    def _serve_throttles(self, *, is_open: bool, is_leaving: bool = False) -> None:
        """Wake the runs for which there are permits now, and bring the throttles' documents up to date."""
        for name, throttle in self._throttles.items():
            try:
                self._scheduler.wake(throttle.call_next() if is_open else ())
                throttle.settle(is_leaving=is_leaving)
            except (Corrupt, Unavailable) as fault:
                throttle.rest()
                self._result.note(f"The throttle {name} could not be read or written. {fault}")

    def _hold(self, key: RunKey, lane: Lane) -> HeldRun:
        return HeldRun(self._journals.hold(key), lane, self._runtime)

    # A round.

    def _play_round(self, allotments: list[Allotment], room: Room, *, is_open: bool) -> None:
        worker, bounds = self._executor.worker, (self._ends_at, self._timeout_ms_max)
        calls = [
            partial(_try_turn, each, Allowance(worker, each.steps, each.room, *bounds), not is_open)
            for each in allotments
        ]
        try:
            turns, is_lost = self._store.gather(calls), False
        except Unavailable as outage:
            turns, is_lost = [outage] * len(calls), True
        now = self._clock.now_ms()
        for allotment, turn in zip(allotments, turns, strict=True):
            held, own = allotment.held, allotment.room
            if isinstance(turn, Exception):
                own.end_turn([])
                self._recover(held, turn)
            else:
                own.end_turn(turn.outcome.jobs)
                self._act_on(held, turn, now, is_open=is_open)
            if held.can_deliver:
                self._senders[held] = None
        self._executor.send()
        for throttle in self._throttles.values() if is_lost else ():
            throttle.distrust()
        self._call_for_help([each.held for each in allotments if each.held.lacks == "room"])

    def _act_on(self, held: HeldRun, turn: Appended[Decision], now: int, *, is_open: bool) -> None:
        """Act on a turn that is now durable: call its handlers, and let the run go if it parked."""
        held.turn_is_durable(turn)
        self._result.steps += turn.outcome.steps
        for job in turn.outcome.jobs:
            self._flights.start(held, job)
        held.cancel_calls()
        held.line_up_for_permits()
        if turn.link:
            self._result.records += 1
            if self._options.observe:
                self._executor.send()  # as the observer may take its time
                self._options.observe(held.key, turn.link.plain_events())
        if turn.is_parked:
            self._let_go(held, has_woken=turn.has_woken)
        else:
            self._scheduler.after_turn(held, now, is_open=is_open)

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
        self._journals.release(journal)
        self._scheduler.release(held, journal.head.due_at, math.inf if held.lacks == "time" else None)

    def _recover(self, held: HeldRun, fault: Exception) -> None:
        """The run's turn has failed. Try it again or let it go, so that the other runs go on."""
        key, now = held.key, self._clock.now_ms()
        held.turn_is_in_doubt()
        self._scheduler.want_turn(held)
        if isinstance(fault, NotFound):
            self._journals.release(held.journal)
            self._scheduler.release(held, None)
        elif not isinstance(fault, Unavailable):
            self._note(key, "is set aside for review. " + str(fault))
            self._result.dead_letters.add(key)
            self._scheduler.suspend(held, None, now + RECHECK_MS)
        elif held.failures >= STORE_TRIES:
            self._outage = fault
            self._note(key, f"could not be written. {fault}")
            self._result.unwritten.add(key)
            self._scheduler.suspend(held, now + STORE_PAUSE_MS, now + STORE_PAUSE_MS)

    def _call_for_help(self, lacking: list[HeldRun]) -> None:
        """Ask for a helper tick for each of these runs that has more ready steps than this tick has room for.

        A helper may ask for another in turn, up to `HELPERS_MAX` in all.
        """
        if not (lacking and self._wakeups.waker):
            return
        wakes, room = [], Room(self._executor.vacancy(), self._throttles)
        for held in lacking:
            if not room.has(held.group) and (helpers := self._helpers.get(held.key, HELPERS_MAX)):
                self._helpers[held.key] = 0
                wakes.append(Wake(held.key, self._clock.now_ms(), helpers - 1))
        self._ledger.wake(*wakes)

    # Tasks.

    @property
    def _has_tasks(self) -> bool:
        return bool(self._senders or self._documents)

    def _do_tasks(self) -> None:
        """Do them all or, while calls are in flight, as many as fit before it is time to look for results."""
        stop_at = self._clock.now_ms() + TASKS_MS_MAX if self._flights else math.inf
        while self._has_tasks:
            if self._senders:
                self._deliver(stop_at)
            if self._documents:
                self._serve(next(iter(self._documents)))
            self._wakeups.dispatch()
            if self._clock.now_ms() >= stop_at:
                return

    def _serve(self, document: DocumentKey) -> None:
        due_at = self._documents.pop(document)
        if self._is_open(self._clock.now_ms()):
            served = due_documents.serve(self._ledger, document, due_at)
            self._scheduler.wake(served.woken)
            if served.note:
                self._result.note(served.note)

    def _deliver(self, stop_at: float) -> None:
        """Deliver the next messages of the first senders, as many as make one batch.

        Whether or not they arrive, each run gets another turn, in which it records the delivery or parks.
        """
        senders: dict[RunKey, HeldRun] = {}
        parcels: list[Parcel] = []
        while self._senders and not _is_full(parcels):
            del self._senders[held := next(iter(self._senders))]
            if not held.can_deliver:
                continue
            if self._clock.now_ms() >= self._ends_at:
                self._scheduler.mark_stale(held.key)
                continue
            self._deliveries.add(held.journal, held.outbox)
            senders[held.key] = held
            parcels += held.outbox.quick_parcels(held.key, held.journal.state)
        deliveries, left, in_doubt = in_store.deliver(self._ledger, self._journals, parcels, stop_at)
        self._senders |= {senders[parcel.sender]: None for parcel in left}
        for key in in_doubt:
            self._scheduler.distrust(key)
        for parcel, delivery in deliveries:
            senders[parcel.sender].outbox.settle(parcel.envelopes, delivery)
        self._take_reports(Report(parcel.sender, parcel.to, delivery) for parcel, delivery in deliveries)

    def _take_reports(self, reports: Iterable[Report]) -> None:
        now = self._clock.now_ms()
        for sender, to, delivery in reports:
            held = self._scheduler.active.get(sender)
            if delivery is None:
                self._note(sender, f"had no answer from the {to} by the end of this tick.")
                self._scheduler.mark_stale(sender)
            elif delivery.fault is not None:
                self._note(sender, f"could not reach the {to} and will try again. " + delivery.fault)
                self._scheduler.mark_stale(sender)
            elif held and self._is_open(now):
                self._scheduler.follow_up(delivery.woken, held.lane, now)
            else:
                self._scheduler.wake(delivery.woken)
            if held:
                self._scheduler.want_turn(held)

    # Waiting.

    def _wait(self, round_began_at: int | None, *, is_open: bool) -> None:
        """Collect the results and deliveries that have come, and wait for one if there is nothing to do."""
        now, is_delivering = self._clock.now_ms(), self._deliveries.is_pending
        if not (self._flights or is_delivering):
            return
        wait_ms = self._free_ms(now, has_played=round_began_at is not None, is_open=is_open)
        if is_delivering:
            self._wait_for_background(min(wait_ms, self._ends_at - now))
            is_over, lacks_room = self._clock.now_ms() >= self._ends_at, self._scheduler.is_crowded
            patience = Patience(
                self._options.max_ms, is_over, self._options.should_stop(), lacks_room and self._is_open(now)
            )
            self._take_reports(self._deliveries.collect(patience))
            return
        if self._wakeups.is_pending:
            self._wait_for_background(wait_ms)
        else:
            self._flights.collect(wait_ms)
        if round_began_at is not None:
            self._linger(min((now - round_began_at) // 3, LINGER_MS_MAX, int(self._store.write_ms)))

    def _free_ms(self, now: int, *, has_played: bool, is_open: bool) -> int:
        """How long the tick has nothing to do, unless a call or a delivery ends."""
        scheduler = self._scheduler
        if (
            self._has_tasks
            or scheduler.has_use_for_a_round(now, is_open=is_open)
            or (has_played and scheduler.lacking)
        ):
            return 0
        permit_at = self._throttles.next_at if is_open else None
        until = min(
            self._poll_at,
            scheduler.timer_at,
            math.inf if permit_at is None else permit_at,
            now + self._store.poll_ms,
        )
        return max(1, int(until - now))

    def _linger(self, wait_ms_max: int) -> None:
        """Wait a moment for more results, if they could share a write with those that have come.

        That is worth the wait on a slow store.
        """
        until = self._clock.now_ms() + wait_ms_max
        while self._scheduler.expects_more_results and (wait_ms := until - self._clock.now_ms()) > 0:
            if not self._flights.collect(wait_ms):
                return

    def _wait_for_background(self, wait_ms: int) -> None:
        """Wait until a background thread or a handler call ends.

        No single system call waits for both, so this waits for the threads and polls the calls in between.
        """
        waited_ms = 0
        while not (self._flights and self._flights.collect(0)) and waited_ms < wait_ms:
            glance_ms = min(1 + waited_ms // 4, GLANCE_MS_MAX) if self._flights else wait_ms
            if self._background.wait(glance_ms):
                return
            waited_ms += glance_ms

    def _note(self, key: RunKey, text: str) -> None:
        self._result.note(f"Run {key.run_id} " + text)


def _is_full(parcels: list[Parcel]) -> bool:
    """Passing on a concurrency key takes many requests in series, so one fills a batch."""
    return len(parcels) >= MESSAGES_AT_ONCE or any(parcel.to == CONCURRENCY for parcel in parcels[-1:])


def _try_turn(allotment: Allotment, allowance: Allowance, is_leaving: bool) -> Appended[Decision] | Exception:
    """Take the run's turn, and return its result or the exception that it raised.

    Raising would roll back the commit that the other turns of this round share.
    """
    held = allotment.held
    try:
        return held.take_turn(allowance, allotment.room, is_leaving=is_leaving)
    except (NotFound, Unavailable) as fault:
        return fault
    except Exception as fault:
        if not isinstance(fault, Corrupt):
            _log.exception("Run %s cannot be advanced.", held.key.run_id)
        return held.set_aside(fault)
