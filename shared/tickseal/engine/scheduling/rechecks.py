"""Which of the runs that are parked as blocked, leased or throttled are worth reading before they are due.

It belongs to an engine, and outlives its ticks. Without it, a worker would read every few seconds each of the
runs that wait in its own lines, or whose calls another worker has in flight.
"""

from functools import cache

from tickseal.engine.execution.executor import Executor
from tickseal.engine.scheduling.throttle import Throttles
from tickseal.journal.journal import Journal
from tickseal.store.port import Due, RunKey

LEASED_MAX = 20_000


class Rechecks:
    def __init__(self, executor: Executor, throttles: Throttles) -> None:
        self._executor = executor
        self._throttles = throttles
        self._leased: dict[RunKey, tuple[int | None, set[str]]] = {}  # when each was due, and to whom

    def note_parked(self, journal: Journal) -> None:
        state = journal.state
        self._leased.pop(journal.key, None)
        if state.run.running_steps and not (state.run.blocked or state.first_throttled()):
            workers = {step.attempts.worker for step in state.steps.values() if step.attempts.worker}
            self._leased[journal.key] = journal.head.due_at, workers
            if len(self._leased) > LEASED_MAX:
                del self._leased[next(iter(self._leased))]

    def worth_reading(self, listed: list[Due]) -> list[Due]:
        is_dead = cache(self._executor.is_dead)

        def may_move(entry: Due) -> bool:
            assert isinstance(entry.key, RunKey)
            due_at, workers = self._leased.get(entry.key, (None, set()))
            is_as_it_was = due_at == entry.due_at and not any(map(is_dead, workers))
            return not (is_as_it_was or self._throttles.has_in_line(entry.key))

        return list(filter(may_move, listed))
