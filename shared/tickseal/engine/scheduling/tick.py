"""The bounded tick, which is the only thing that executes steps.

It goes in **rounds**. The runs that have something to do each take a turn, and the store makes those turns
durable together. Only then are their handlers called and their messages delivered.

A result must be recorded before its lease runs out, so nothing slow may come first. Calls to other services
are made in the background. Other work on the store, such as deliveries and schedules, waits as **tasks**, of
which only a few are done between two rounds.
"""

import logging
import math
from dataclasses import replace
from functools import partial

from tickseal.base.clock import has_come
from tickseal.engine.delivery.buffered_wakeups import BufferedWakeups
from tickseal.engine.lifecycle.schedules import served_too_far
from tickseal.engine.scheduling.flights import Flights
from tickseal.engine.scheduling.held_run import HeldRun
from tickseal.engine.scheduling.options import Bounds, Runtime, TickOptions, TickResult
from tickseal.engine.scheduling.ready_queue import RECHECK_EVERY_MS, Lane, ReadyQueue
from tickseal.engine.scheduling.room import Room
from tickseal.engine.scheduling.scheduler import Allotment, Scheduler
from tickseal.engine.scheduling.tasks import Tasks
from tickseal.engine.scheduling.waiting import Waiter
from tickseal.errors import Corrupt, NotFound, Unavailable
from tickseal.journal.cache import JournalCache
from tickseal.journal.journal import Appended
from tickseal.journal.wakeups import HELPERS_MAX, Wake
from tickseal.run.decide import Allowance, Decision
from tickseal.run.outlook import RECHECK_MS
from tickseal.store.port import DocumentKey, RunKey

SLOW_CALL_MS = 250  # while a call has taken this long, a tick that was woken for some runs takes others too
# A round's calls start only when all its turns are over, so it is kept about as short as a commit allows.
TURNS_MIN, TURNS_MAX, TURNS_FOR_EACH_WRITE_MS = 8, 256, 32
NEAR_PERMIT_MS = 2_000
SCHEDULES_CHECK_EVERY_MS = 60_000
POLL_PAUSE_MS_MAX = 5_000
STORE_TRIES = 3
STORE_PAUSE_MS = 5_000

_log = logging.getLogger("tickseal.tick")


class Tick:
    def __init__(self, runtime: Runtime, options: TickOptions) -> None:
        self._options, self._runtime = options, runtime
        self._executor, self._throttles = runtime.executor, runtime.throttles
        self._store, self._clock = runtime.ledger.store, runtime.ledger.clock
        self._wakeups = BufferedWakeups(runtime.ledger.wakeups, self._clock, runtime.background)
        self._ledger = replace(runtime.ledger, wakeups=self._wakeups)
        self._journals = JournalCache(self._ledger)
        now = self._clock.now_ms()

        self._queue = ReadyQueue(
            self._store, options.only or (), options.recheck_at, runtime.rechecks.worth_reading
        )
        self._result = TickResult(parked=self._queue.parked)
        bounds = self._bounds = Bounds(options, now + options.max_ms, self._result)
        scheduler = self._scheduler = Scheduler(
            self._queue, self._hold, max_steps=options.max_steps, poll_ms=self._store.poll_ms
        )
        self._flights = Flights(runtime, scheduler, bounds.ends_at)
        self._tasks = Tasks(runtime, bounds, scheduler, self._journals, self._wakeups)
        self._waiter = Waiter(runtime, bounds, scheduler, self._flights, self._tasks, self._wakeups)

        # What a tick of this length can be sure to have left when it reaches its first step.
        self._timeout_ms_max = options.max_ms - min(options.max_ms // 10, 2_000)
        self._sweeps = options.only is None or options.sweeps
        self._helpers = dict(options.helpers)
        self._woken: set[RunKey] = set()  # the runs that were parked with a wake-up of their own
        self._poll_at = self._poll_took_ms = 0
        self._rechecks = options.recheck_at is not None and has_come(
            options.recheck_at, now, RECHECK_EVERY_MS
        )
        self._check_schedules_at = 0 if self._sweeps and (self._rechecks or options.is_watchdog) else None
        self._outage: Unavailable | None = None

    def run(self) -> TickResult:
        result = self._result
        if self._rechecks:  # any other tick may use what the last one read
            self._runtime.deployment.begin_tick()
        for throttle in self._throttles.values():
            throttle.begin_tick(keeps_line=self._sweeps or self._options.sweeps_while_waiting)
        try:
            while True:
                records, steps = result.records, result.steps
                self._poll(self._clock.now_ms())
                self._tasks.do(has_calls=bool(self._flights))
                self._work()
                if result.steps > steps:
                    self._wait_for_near_permit()
                # A stale index may name runs for ever, so look again only after progress.
                if result.records == records or not self._bounds.is_open(self._clock.now_ms()):
                    break
        except BaseException:
            self._flights.abort()
            raise
        self._serve_throttles(is_open=False, is_leaving=True)
        now, permit_at = self._clock.now_ms(), self._throttles.next_at
        result.permit_at = None if permit_at is None else max(permit_at, now)
        result.recheck_at = self._queue.recheck_at
        still_due = {key for key, due_at in result.parked.items() if due_at <= now}
        result.more = result.records > 0 and bool(self._queue.lanes or still_due or result.permit_at == now)
        if result.more and (self._queue.lanes or still_due - self._woken):
            self._ledger.wake(Wake(None, now))
        if result.steps and result.permit_at is not None:  # another container may not know who is in line
            self._ledger.wake(Wake(None, result.permit_at, rechecks=True))
        self._wakeups.finish(self._bounds.ends_at - now)
        if self._outage and not result.records:
            raise self._outage
        return result

    @property
    def _turns_max(self) -> int:
        return min(TURNS_MIN + int(TURNS_FOR_EACH_WRITE_MS * self._store.write_ms), TURNS_MAX)

    def _work(self) -> None:
        """Play rounds until every run that was taken is parked, and no other can be taken."""
        while True:
            now = self._clock.now_ms()
            is_open = self._bounds.is_open(now)
            self._serve_throttles(is_open=is_open)
            self._scheduler.admit(now, self._turns_max, is_open=is_open)
            if not (
                self._scheduler.active
                or self._flights
                or self._tasks.are_waiting
                or self._tasks.deliveries.is_pending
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
            self._tasks.deliveries.dispatch()
            self._tasks.do(has_calls=bool(self._flights))
            self._waiter.wait(self._poll_at, now if allotments else None, is_open=is_open)

    # Finding work.

    def _poll(self, now: int, *, is_open: bool = True) -> None:
        """Queue the runs that have become due, and make a task of each document that has."""
        self._scheduler.mark_quiet_runs_stale(now)
        is_waiting = self._options.sweeps_while_waiting and self._flights.oldest_ms(now) >= SLOW_CALL_MS
        reads_index = self._sweeps or (is_waiting and self._executor.vacancy().calls > 0)
        if is_waiting and self._throttles and self._queue.recheck_at is None:
            self._queue.recheck_at = 0  # runs that other ticks have parked may wait for this one's places
        try:
            if is_open:
                self._tasks.documents |= self._misdated_schedules(now) | self._queue.fill(
                    now, reads_index=reads_index
                )
        except Unavailable as outage:
            self._outage = outage
        # Reading a long backlog takes long, and must leave most of the time for working it off.
        # One slow read may only have waited for a lock, so the quicker of the last two counts.
        took_ms = self._clock.now_ms() - now
        usual_ms, self._poll_took_ms = min(took_ms, self._poll_took_ms), took_ms
        self._poll_at = now + took_ms + max(self._store.poll_ms, min(10 * usual_ms, POLL_PAUSE_MS_MAX))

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
                for key, place in throttle.call_next().items() if is_open else ():
                    self._scheduler.wake([key], place.lane)
                throttle.settle(is_leaving=is_leaving)
            except (Corrupt, Unavailable) as fault:
                throttle.rest()
                self._result.note(f"The throttle {name} could not be read or written. {fault}")

    def _wait_for_near_permit(self) -> None:
        """A queue delays a wake-up by whole seconds, which would halve a rate such as 50 a second."""
        if not self._options.sweeps_while_waiting:
            return
        self._serve_throttles(is_open=False, is_leaving=True)
        permit_at, now = self._throttles.next_at, self._clock.now_ms()
        if (
            permit_at is not None
            and now < permit_at <= now + NEAR_PERMIT_MS
            and self._bounds.is_open(permit_at)
        ):
            self._clock.sleep_ms(permit_at - now)

    def _hold(self, key: RunKey, lane: Lane) -> HeldRun:
        return HeldRun(self._journals.hold(key), lane, self._runtime)

    # A round.

    def _play_round(self, allotments: list[Allotment], room: Room, *, is_open: bool) -> None:
        worker, bounds = self._executor.worker, (self._bounds.ends_at, self._timeout_ms_max)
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
                self._tasks.senders[held] = None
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
        held.cancel_calls(now)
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
        elif journal.head.due_at is None:  # so that a tick that never ends does not grow
            self._woken.discard(key)
        if held.records and journal.head.review:
            self._result.dead_letters.add(key)
        blocked = journal.state.run.blocked
        if blocked and blocked.reason == "blocked":
            self._result.blocked[key] = blocked.obstacle
            self._result.note_run(key, f"is blocked at step {blocked.step}. " + blocked.advice)
        elif held.lacks == "time":
            self._result.note_run(key, "has a step whose timeout does not fit in what is left of this tick.")
        self._runtime.rechecks.note_parked(journal)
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
            self._result.note_run(key, "is set aside for review. " + str(fault))
            self._result.dead_letters.add(key)
            self._scheduler.suspend(held, None, now + RECHECK_MS)
        elif held.failures >= STORE_TRIES:
            self._outage = fault
            self._result.note_run(key, f"could not be written. {fault}")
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
