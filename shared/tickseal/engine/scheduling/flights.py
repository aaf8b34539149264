"""A tick's calls in flight: starting them, taking their results, and telling their throttles."""

from msgspec.structs import replace

from tickseal.engine.execution.executor import BEGUN, Terms
from tickseal.engine.execution.protocol import request_for, result_of
from tickseal.engine.scheduling.held_run import Flight, HeldRun
from tickseal.engine.scheduling.options import Runtime
from tickseal.engine.scheduling.scheduler import Scheduler
from tickseal.run.attempts import DEFERRAL_MS_MIN, GRACE_MS, Job, Result
from tickseal.run.fields import error

DELAY_MS_MAX = GRACE_MS * 3 // 10  # of a lease's grace, what a process that is slow to start may use


class Flights:
    def __init__(self, runtime: Runtime, scheduler: Scheduler, ends_at: int) -> None:
        self._ends_at = ends_at
        self._deployment, self._executor = runtime.deployment, runtime.executor
        self._throttles, self._clock = runtime.throttles, runtime.ledger.clock
        self._scheduler = scheduler
        self._flying: dict[Flight, None] = {}  # the oldest first

    def __len__(self) -> int:
        return len(self._flying)

    def oldest_ms(self, now: int) -> int:
        return now - next(iter(self._flying)).began_at if self._flying else 0

    def start(self, held: HeldRun, job: Job) -> None:
        run, now = held.journal.state.run, self._clock.now_ms()
        flight = Flight(held, job, now)
        self._flying[flight] = None
        self._scheduler.count_call(held, 1, now)
        if job.kill_at <= now:  # this process was frozen, and another worker may own the step by now
            why = error("timeout", "The attempt's time ran out before its handler was called.")
            self._end(flight, Result(job.step, job.lease, "deferred", error=why, after_ms=0), now)
            return
        access = self._deployment.access_for(run.tenant, job.node)
        terms = Terms(job.kill_at - now, job.need.group, access.masked_texts())
        terms.delay_ms = max(0, min(DELAY_MS_MAX, self._ends_at - job.kill_at, job.deadline - job.kill_at))
        terms.is_cancelled = held.is_stopping(job)
        if job.need.throttles:
            terms.permit_ms = min(self._throttles[name].lapses_at for name in job.need.throttles) - now
        self._executor.submit(flight, request_for(run, job, access), terms)
        held.call_started(flight)

    def collect(self, wait_ms: int) -> bool:
        """Wait up to that long for news of a call. True if one has ended."""
        news, calls = self._executor.collect(wait_ms), len(self._flying)
        now = self._clock.now_ms()
        for flight, reply in news:
            if reply == BEGUN:
                self._note_begun(flight, now)
            else:
                self._end(flight, result_of(flight.job, reply), now)
        return len(self._flying) < calls

    def abort(self) -> None:
        self._executor.abort()
        for flight in self._flying:
            self._free_permits(flight, self._clock.now_ms())

    def _end(self, flight: Flight, result: Result, now: int) -> None:
        held, job = flight.held, flight.job
        if flight.is_ended_early and result.outcome in ("timed_out", "displaced"):
            why = error("cancelled", "The call was ended, as its run or its list is stopping.")
            result = replace(result, outcome="cancelled", error=why)
        del self._flying[flight]
        held.call_ended(job, result)
        self._scheduler.count_call(held, -1, now)
        self._scheduler.want_turn(held)
        if job.need.throttles:
            self._free_permits(flight, now)
            self._pause_if_asked(job, result, now)

    def _note_begun(self, flight: Flight, now: int) -> None:
        if not flight.has_begun:
            flight.has_begun = True
            for name in flight.job.need.throttles:
                self._throttles[name].call_begun(now)

    def _free_permits(self, flight: Flight, now: int) -> None:
        self._note_begun(flight, now)
        for name in flight.job.need.throttles:
            self._throttles[name].call_ended()

    def _pause_if_asked(self, job: Job, result: Result, now: int) -> None:
        """A provider that turns one call away would turn away the others too."""
        is_turned_away = result.error is not None and result.error.kind == "retry_after"
        if is_turned_away or (result.outcome == "raised" and result.after_ms):
            wait_ms = DEFERRAL_MS_MIN if result.after_ms is None else result.after_ms
            for name in job.need.throttles:
                self._throttles[name].pause(min(now + wait_ms, job.deadline))
