"""A run that a tick holds: its journal, its calls in flight, and the results that are not yet recorded."""

import math
from enum import Enum
from functools import partial

from msgspec.structs import replace

from tickseal.engine.delivery.outbox import Outbox
from tickseal.engine.execution.executor import CANCELLED_MS
from tickseal.engine.scheduling.options import Runtime
from tickseal.engine.scheduling.ready_queue import Lane
from tickseal.engine.scheduling.room import RunRoom
from tickseal.errors import Corrupt, Unavailable
from tickseal.journal.journal import Appended, Journal, Parking
from tickseal.run import outlook
from tickseal.run.attempts import WORKER_LOST, Group, Job, Result, holds_lease
from tickseal.run.decide import Allowance, Decision, Lack, decide
from tickseal.run.fields import error
from tickseal.run.outbox import record_deliveries
from tickseal.run.paths import StepPath
from tickseal.run.turn import Turn


class Phase(Enum):
    """Whether the tick's copy of a run is up to date with its log. Only `HeldRun`'s methods change it."""

    STALE = "others may have appended, so it must be read before its next turn"
    CURRENT = "it is as its last turn left it"
    IN_DOUBT = "its last turn failed, and may or may not have been stored"
    PARKED = "its head is written, and the tick has let it go"


class Flight:
    """A call that has been given to the executor, and has not yet ended."""

    __slots__ = ("began_at", "has_begun", "held", "is_cancelled", "is_ended_early", "job")

    def __init__(self, held: "HeldRun", job: Job, now: int) -> None:
        self.held = held
        self.job = replace(job, input_data=b"", memo_data=b"")  # which the executor has by now
        self.began_at = now
        self.has_begun = False  # its throttles have been told that it has
        self.is_cancelled = False
        self.is_ended_early = False


class HeldRun:
    def __init__(self, journal: Journal, lane: Lane, runtime: Runtime) -> None:
        self.key = journal.key
        self.journal = journal
        self.outbox = Outbox()
        self._deployment, self._executor, self._throttles = (
            runtime.deployment,
            runtime.executor,
            runtime.throttles,
        )
        # A run that a delivery has just made needs no reading: its first turn appends, which proves as much.
        is_new = journal.is_loaded and journal.state.run.state == "pending"
        self._phase = Phase.CURRENT if is_new else Phase.STALE
        self.calls: dict[tuple[StepPath, int], Flight] = {}  # by step and lease
        self._results: list[Result] = []
        self.ended_groups: list[Group | None] = []  # of the calls that gave those results
        self.records = 0  # how many it has appended
        self.failures = 0  # how many turns in a row have failed

        # As its last turn left it.
        self.timer_at = math.inf
        self.lacks: Lack | None = None  # for its next step
        self.group: Group | None = None  # of that step, if it lacks room

        # The scheduler's notes.
        self.lane = lane
        self.line: tuple[Lane, Group | None] | None = None  # the one that it waits in for room
        self.last_turn_at = 0
        self.slice_began_at = self.slice_steps = 0

    def begin_slice(self, now: int) -> None:
        self.slice_began_at, self.slice_steps, self.last_turn_at = now, 0, now

    @property
    def must_be_read(self) -> bool:
        return self._phase is Phase.STALE or self._phase is Phase.IN_DOUBT

    @property
    def can_deliver(self) -> bool:
        """Messages go out only from a state that is known to be durable."""
        is_durable = self._phase in (Phase.CURRENT, Phase.STALE) and self.journal.is_loaded
        return is_durable and self.outbox.has_work(self.journal.state)

    def mark_stale(self) -> None:
        if self._phase is Phase.CURRENT:
            self._phase = Phase.STALE

    def call_started(self, flight: Flight) -> None:
        self.calls[flight.job.step, flight.job.lease] = flight

    def call_ended(self, job: Job, result: Result) -> None:
        self.calls.pop((job.step, job.lease), None)
        self._results.append(result)
        self.ended_groups.append(job.need.group)

    def take_turn(self, allowance: Allowance, room: RunRoom, *, is_leaving: bool) -> Appended[Decision]:
        """Decide and append. The append may share a commit, so it counts only after `turn_is_durable`."""
        if self.must_be_read:
            self.journal.refresh()
            self._reconcile()
        parking_for = partial(self._parking, allowance, is_leaving)
        return self.journal.update("engine", partial(self._decide, allowance, room), parking_for)

    def turn_is_durable(self, turn: Appended[Decision]) -> None:
        decision = turn.outcome
        self._phase = Phase.PARKED if turn.is_parked else Phase.CURRENT
        self._results, self.ended_groups, self.outbox.delivered = [], [], {}
        self.lacks, self.group, self.failures = decision.lacks, decision.group, 0
        self.records += turn.link is not None
        self.slice_steps += decision.steps
        timer = self.journal.state.next_timer()
        self.timer_at = math.inf if timer is None or timer.due_at is None else timer.due_at

    def line_up_for_permits(self) -> None:
        """Join the lines of the throttles that its steps wait for, and leave the others."""
        state = self.journal.state
        for name, throttle in self._throttles.items():
            if self.lacks in ("steps", "room"):
                throttle.note_delay(self.key)
            else:
                waits = not (self.lacks or state.run.blocked) and name in state.first_throttled()
                throttle.note_turn(self.key, self.lane, waits=waits)

    def is_stopping(self, job: Job) -> bool:
        """Whether the run, or the list that this call is for, is stopping."""
        state = self.journal.state
        step = state.steps.get(job.step) if state.has_stopping_work else None
        return step is not None and state.is_winding_down(step)

    def cancel_calls(self, now: int) -> None:
        """Tell the calls in flight that the run or their list is stopping, and end those that are pure."""
        state = self.journal.state
        for flight in self.calls.values() if state.has_stopping_work else ():
            job = flight.job
            if not flight.is_cancelled and self.is_stopping(job):
                flight.is_cancelled = True
                must_finish = job.node.is_external or state.steps[job.step].must_finish
                flight.is_ended_early = not must_finish and now + CANCELLED_MS < job.kill_at
                self._executor.cancel(flight, ends_it=flight.is_ended_early)

    def turn_is_in_doubt(self) -> None:
        self.failures += 1
        self.forget()
        for throttle in self._throttles.values():
            throttle.note_turn(self.key, self.lane, waits=False)

    def forget(self) -> None:
        self._phase = Phase.IN_DOUBT
        self.journal.forget()

    def set_aside(self, fault: Exception) -> Exception:
        """List for review a run that cannot be advanced. Returns the fault to report."""
        cause = str(fault) if isinstance(fault, Corrupt) else f"tickseal failed on it: {fault!r}"
        try:
            if self.journal.head_if_read:
                self.journal.set_aside(error("stuck", cause).message)
        except Unavailable as outage:
            return outage
        except Corrupt:  # its head cannot be written either
            pass
        return Corrupt(cause)

    def _reconcile(self) -> None:
        """Bring this tick's results in line with the leases in the log that was just read.

        It drops results that are already recorded. It adds a `crashed` result for each lease that nobody will
        report on: one of a dead worker, or one of this worker with no call behind it.
        """
        state, executor = self.journal.state, self._executor
        if self._phase is Phase.IN_DOUBT:  # the write that seemed to fail may have recorded these already
            self._results = [
                result
                for result in self._results
                if result.step in state.steps and holds_lease(state.steps[result.step], result.lease)
            ]
        if not state.run.running_steps:
            return
        ours = self.calls.keys() | {(result.step, result.lease) for result in self._results}
        for step in state.steps.values():
            worker, lease = step.attempts.worker, step.attempts.lease
            if (
                worker
                and (step.path, lease) not in ours
                and (worker == executor.worker or executor.is_dead(worker))
            ):
                why = error(WORKER_LOST, "The worker stopped before it recorded a result.")
                self._results.append(Result(step.path, lease, "crashed", error=why))

    def _decide(self, allowance: Allowance, room: RunRoom, turn: Turn) -> Decision:
        room.begin_turn()
        record_deliveries(turn, self.outbox.delivered)
        return decide(turn, self._results, self._deployment, allowance)

    def _parking(
        self, allowance: Allowance, is_leaving: bool, turn: Turn, decision: Decision
    ) -> Parking | None:
        """When the run is next due, if this turn should park it.

        None if this tick will come back to the run, which leaves the head as it is.
        """
        state = turn.state
        wants_more = decision.lacks in ("steps", "room") and not is_leaving
        may_deliver = turn.now < allowance.ends_at and self.outbox.has_work(state)
        if decision.jobs or self.calls or wants_more or may_deliver:
            return None
        permit_at = self._throttles.permit_at(self.key, self.lane, state.first_throttled(), turn.now)
        times = (outlook.due_at(state, turn.now, permit_at), self.outbox.due_at(state, turn.now))
        # A run whose step did not fit in this tick keeps its place, so that it is first in the next.
        return Parking(min((at for at in times if at is not None), default=None), decision.lacks == "time")
