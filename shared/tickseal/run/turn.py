"""One writer's turn at a run: the events that will become one record."""

from collections.abc import Iterable
from typing import Any

from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run import fold
from tickseal.run.events import Error, Event
from tickseal.run.refs import Values
from tickseal.run.state import RunState
from tickseal.run.step import Step, item_name


class Turn:
    """Each event is applied as it is made, so that the next decision sees it."""

    def __init__(self, state: RunState, values: Values, now: int) -> None:
        self.state = state
        self.values = values
        self.now = now
        self.events: list[Event] = []

    def emit(self, kind: str, **fields: Any) -> None:
        fields["type"] = kind
        fold.apply(self.state, fields, self.now)
        self.events.append(fields)

    def succeed(self, step: Step, output: Json, port: str = "success") -> None:
        ref = self.values.put(output, f"The output of step {step.name}")
        self.emit("step_succeeded", step=step.name, port=port, output=ref)

    def fail(self, step: Step, error: Error, port: str = "error", **fields: Any) -> None:
        if step.index >= 0 and step.phase == "do" and self.state.steps[step.node].spoiled_by:
            fields["follows_failure"] = True  # the list leaves by the port of the item that failed first
        self.emit("step_failed", step=step.name, port=port, error=error, **fields)

    def wait(self, step: Step, reason: str, until: int | None, **fields: Any) -> None:
        self.emit("step_waiting", step=step.name, reason=reason, until=until, **fields)

    def after(self, duration_ms: int | None) -> int | None:
        return None if duration_ms is None else self.now + duration_ms

    def scope(self, reads: Iterable[str]) -> dict[str, Json]:
        """What expressions may see."""
        run = self.state.run
        return {
            "input": self.values.get(run.started["input"]),
            "run": run.identity,
            "steps": {read: self._as_read(self.state.find(read)) for read in reads},
        }

    def scope_of(self, step: Step, node: Node) -> dict[str, Json]:
        scope = self.scope(read for read in node.reads if step.index < 0 or read != step.node)
        if step.index >= 0:
            scope.update(item=self.values.get(self.state.find(step.node).items)[step.index], index=step.index)
            if step.phase == "undo":  # it undoes one item, so that is the output which it reads
                scope["steps"][step.node] = self._as_read(self.state.find(item_name(step.node, step.index)))
        return scope

    def _as_read(self, step: Step) -> Json:
        fields: Json = {} if step.port is None else {"port": step.port}
        if step.output is not None:
            fields["output"] = self.values.get(step.output)
        if step.error is not None:
            fields["error"] = step.error
        return fields
