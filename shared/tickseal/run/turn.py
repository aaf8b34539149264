"""One writer's turn at a run: the events that will become one record."""

from collections.abc import Callable

from tickseal.base.values import Json
from tickseal.run.events import Event, MessageSent, StepFailed, StepSucceeded
from tickseal.run.fields import Error, Number
from tickseal.run.messages import Message, ToParent, to_run
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.tables import Outcome
from tickseal.run.values import Values
from tickseal.run.view import View


class Turn(View):
    """Collects one writer's events, and folds each at once so that the next decision sees it.

    The fold replaces a `Step` with a changed copy, so read the step from the state again after an event.
    `fold.new_turn` makes a turn.
    """

    def __init__(
        self, state: RunState, values: Values, now: int, apply: Callable[[RunState, Event, int], None]
    ) -> None:
        super().__init__(state, values)
        self.now = now
        self.events: list[Event] = []
        self._apply = apply

    def emit(self, event: Event) -> None:
        self._apply(self.state, event, self.now)
        self.events.append(event)

    def send(self, to: str, message: Message) -> None:
        self.emit(MessageSent(to, message))

    def tell_parent(self, message_for: Callable[[StepPath], ToParent]) -> None:
        """Send the message that `message_for` makes, given the parent's step that waits for this run."""
        caller = self.state.run.caller
        assert caller is not None, "only a child has something to tell a parent"
        self.send(to_run(caller.run), message_for(caller.step))

    def succeed(self, step: Step, output: Json, port: str = "success") -> None:
        self.emit(StepSucceeded(step.path, port, self.values.put(output, f"The output of step {step.path}")))

    def fail(
        self,
        step: Step,
        error: Error,
        port: str = "error",
        output: Ref | None = None,
        *,
        lease: int | None = None,
        outcome: Outcome | None = None,
        cost: Number = 0,
    ) -> None:
        path = step.path
        items = self.state.steps[path.block].items if path.block and path.is_item else None
        follows_failure = items is not None and items.stopped_by is not None
        self.emit(
            StepFailed(path, port, error, output, follows_failure, lease=lease, outcome=outcome, cost=cost)
        )

    def after(self, duration_ms: int | None) -> int | None:
        return None if duration_ms is None else self.now + duration_ms
