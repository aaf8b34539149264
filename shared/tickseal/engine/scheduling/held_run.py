"""A tick's hold on one run: its journal, the calls in flight, and the results not yet recorded."""

from tickseal.engine.delivery.outbox import Outbox
from tickseal.engine.execution.deployment import Deployment
from tickseal.engine.execution.executor import Executor
from tickseal.errors import Corrupt, Unavailable
from tickseal.journal.journal import Journal, Parking
from tickseal.run.attempts import WORKER_LOST, Result, holds_lease
from tickseal.run.decide import Allowance, Decision, decide
from tickseal.run.events import error
from tickseal.run.turn import Turn


class Drive:
    def __init__(self, journal: Journal, outbox: Outbox, deployment: Deployment, executor: Executor) -> None:
        self.journal = journal
        self.outbox = outbox
        self._deployment = deployment
        self._executor = executor
        self.flying: set[tuple[str, int]] = set()  # step and lease
        self.results: list[Result] = []
        self.is_stale = True  # others may have appended since it was read
        self.is_parked = False
        self.has_written = False
        self.lacks: str | None = None
        self.timer_at: int | None = None
        self.failures = 0  # of the store, in a row
        self.steps = 0  # since it last came to the front of the line
        self.fronted_at = 0
        self.last_turn_at = 0
        self._is_leaving = False
        self._allowance: Allowance

    @property
    def can_deliver(self) -> bool:
        return not (self.is_parked or self.failures) and self.outbox.has_work(self.journal.state)

    def has_news(self, now: int) -> bool:
        """Whether it has something to record even if it may start nothing."""
        timer_is_due = self.timer_at is not None and self.timer_at <= now
        return bool(self.results or self.is_stale or self.outbox.delivered or timer_is_due)

    def take_turn(self, allowance: Allowance, *, is_leaving: bool) -> Decision:
        """Decide and append. Nothing may act on the decision until the store has made it durable."""
        self._allowance, self._is_leaving = allowance, is_leaving
        if self.is_stale:
            self.journal.refresh()
            self._reconcile()
        return self.journal.update("engine", self._decide, self._parking)

    def turn_is_durable(self, decision: Decision) -> None:
        self.results = []
        self.outbox.delivered = {}
        self.is_stale = False
        self.failures = 0
        self.has_written |= bool(self.journal.written)
        self.lacks = decision.lacks
        self.steps += decision.steps
        timer = self.journal.state.next_timer()
        self.timer_at = timer.due_at if timer else None

    def turn_is_in_doubt(self) -> None:
        self.journal.forget()
        self.is_stale, self.is_parked = True, False
        self.failures += 1

    def set_aside(self, fault: Exception) -> Exception:
        """Park a run that cannot be advanced, with a backoff. Returns the fault to report."""
        cause = str(fault) if isinstance(fault, Corrupt) else f"tickseal failed on it: {fault!r}"
        try:
            if hasattr(self.journal, "head"):
                self.journal.set_aside(error("stuck", cause)["message"])
        except Unavailable as outage:
            return outage
        except Corrupt:  # its head cannot be written either
            pass
        return Corrupt(cause)

    def _reconcile(self) -> None:
        """Square what this tick holds with the leases that the log shows."""
        state = self.journal.state
        if self.failures:  # the write that seemed to fail may have recorded these already
            self.results = [
                result
                for result in self.results
                if result.step in state.steps and holds_lease(state.steps[result.step], result.lease)
            ]
        ours = self.flying | {(result.step, result.lease) for result in self.results}
        if not state.run.running_steps:
            return
        for step in state.steps.values():
            is_foreign = step.worker is not None and (step.name, step.lease) not in ours
            if is_foreign and (
                step.worker == self._executor.worker or self._executor.is_dead(str(step.worker))
            ):
                why = error(WORKER_LOST, "The worker stopped before it recorded a result.")
                self.results.append(Result(step.name, step.lease, "crashed", error=why))

    def _decide(self, turn: Turn) -> Decision:
        for number, answer in self.outbox.delivered.items():
            if str(number) in turn.state.outbox:
                turn.emit("message_delivered", number=number, **({"answer": answer} if answer else {}))
        return decide(turn, self.results, self._deployment, self._allowance)

    def _parking(self, turn: Turn, decision: Decision) -> Parking | None:
        """The head is left alone for as long as this tick will come back to the run."""
        state = turn.state
        stays = decision.lacks in ("steps", "processes") and not self._is_leaving
        may_deliver = turn.now < self._allowance.ends_at and self.outbox.has_work(state)
        self.is_parked = not (decision.jobs or self.flying or stays or may_deliver)
        if not self.is_parked:
            return None
        times = (state.due_at(turn.now), self.outbox.due_at(state, turn.now))
        # A step that did not fit goes first in the next tick.
        return Parking(min((at for at in times if at is not None), default=None), decision.lacks == "time")
