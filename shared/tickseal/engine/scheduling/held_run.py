"""A run that a tick holds: its journal, its calls in flight, and the results that are not yet recorded."""

from enum import Enum
from functools import partial

from tickseal.engine.delivery.outbox import Outbox
from tickseal.engine.execution.deployment import Deployment
from tickseal.engine.execution.executor import Executor
from tickseal.errors import Corrupt, Unavailable
from tickseal.journal.journal import Appended, Journal, Parking
from tickseal.run import outlook
from tickseal.run.attempts import WORKER_LOST, Job, Result, holds_lease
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


class HeldRun:
    def __init__(self, journal: Journal, outbox: Outbox, deployment: Deployment, executor: Executor) -> None:
        self.key = journal.key
        self.journal = journal
        self.outbox = outbox
        self._deployment = deployment
        self._executor = executor
        self._phase = Phase.STALE
        self._in_flight: set[tuple[StepPath, int]] = set()  # each call's step and lease
        self._results: list[Result] = []
        self._timer_at: int | None = None
        self.lacks: Lack | None = None  # what its last turn lacked for its next step
        self.records = 0  # how many it has appended
        self.failures = 0  # how many turns in a row have failed

    @property
    def has_calls(self) -> bool:
        return bool(self._in_flight)

    @property
    def has_results(self) -> bool:
        return bool(self._results)

    @property
    def must_be_read(self) -> bool:
        return self._phase is Phase.STALE or self._phase is Phase.IN_DOUBT

    @property
    def can_deliver(self) -> bool:
        """Messages go out only from a state that is known to be durable."""
        return self._phase in (Phase.CURRENT, Phase.STALE) and self.outbox.has_work(self.journal.state)

    def needs_turn(self, now: int) -> bool:
        """Whether it may have something to record, even if it is allowed to start nothing."""
        is_timer_due = self._timer_at is not None and self._timer_at <= now
        return bool(self._results or self.must_be_read or self.outbox.delivered or is_timer_due)

    def mark_stale(self) -> None:
        if self._phase is Phase.CURRENT:
            self._phase = Phase.STALE

    def call_started(self, job: Job) -> None:
        self._in_flight.add((job.step, job.lease))

    def call_ended(self, result: Result) -> None:
        self._in_flight.discard((result.step, result.lease))
        self._results.append(result)

    def take_turn(self, allowance: Allowance, *, is_leaving: bool) -> Appended[Decision]:
        """Decide and append. The append may share a commit, so it counts only after `turn_is_durable`."""
        if self.must_be_read:
            self.journal.refresh()
            self._reconcile()
        parking_for = partial(self._parking, allowance, is_leaving)
        return self.journal.update("engine", partial(self._decide, allowance), parking_for)

    def turn_is_durable(self, turn: Appended[Decision]) -> None:
        self._phase = Phase.PARKED if turn.is_parked else Phase.CURRENT
        self._results, self.outbox.delivered = [], {}
        self.lacks, self.failures = turn.outcome.lacks, 0
        self.records += turn.link is not None
        timer = self.journal.state.next_timer()
        self._timer_at = timer.due_at if timer else None

    def turn_is_in_doubt(self) -> None:
        self._phase = Phase.IN_DOUBT
        self.failures += 1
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
        ours = self._in_flight | {(result.step, result.lease) for result in self._results}
        for step in state.steps.values():
            worker, lease = step.attempts.worker, step.attempts.lease
            if (
                worker
                and (step.path, lease) not in ours
                and (worker == executor.worker or executor.is_dead(worker))
            ):
                why = error(WORKER_LOST, "The worker stopped before it recorded a result.")
                self._results.append(Result(step.path, lease, "crashed", error=why))

    def _decide(self, allowance: Allowance, turn: Turn) -> Decision:
        record_deliveries(turn, self.outbox.delivered)
        return decide(turn, self._results, self._deployment, allowance)

    def _parking(
        self, allowance: Allowance, is_leaving: bool, turn: Turn, decision: Decision
    ) -> Parking | None:
        """When the run is next due, if this turn should park it.

        None if this tick will come back to the run, which leaves the head as it is.
        """
        state = turn.state
        wants_more = decision.lacks in ("steps", "processes") and not is_leaving
        may_deliver = turn.now < allowance.ends_at and self.outbox.has_work(state)
        if decision.jobs or self._in_flight or wants_more or may_deliver:
            return None
        times = (outlook.due_at(state, turn.now), self.outbox.due_at(state, turn.now))
        # A run whose step did not fit in this tick keeps its place, so that it is first in the next.
        return Parking(min((at for at in times if at is not None), default=None), decision.lacks == "time")
