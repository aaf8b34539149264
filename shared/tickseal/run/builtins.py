"""How each `core.*` step starts. They run no user code, so they need no lease or process."""

from collections.abc import Callable

from tickseal.base.durations import duration_ms, instant_ms
from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run import approvals, children, signals
from tickseal.run.events import StepWaiting
from tickseal.run.fields import error
from tickseal.run.step import Step
from tickseal.run.turn import Turn

# Given the step's input, it ends the step or makes it wait. Raising InvalidInput before that fails the step.
Start = Callable[[Turn, Step, Node, Json], None]


def _approval(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    """Succeed with the verdict. A `core.approval` is gated, so it has been approved before it starts."""
    turn.succeed(step, approvals.verdict_output(step))


def _branch(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    condition = arguments["condition"]
    if not isinstance(condition, bool):
        raise InvalidInput(
            f"The condition is {condition!r:.80}, not true or false. Compare it with something."
        )
    turn.succeed(step, {}, "branch_true" if condition else "branch_false")


def _fail(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    turn.fail(step, error("fail", str(arguments["message"])))


def _sleep(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    until = turn.now + duration_ms(arguments["for"]) if "for" in arguments else instant_ms(arguments["until"])
    turn.emit(StepWaiting(step.path, "timer", max(step.expires_at or until, turn.now)))


def _switch(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    """Leave by the port that the value names, or by `default` if that is not one of the declared cases."""
    value = arguments["value"]
    if not isinstance(value, str):
        raise InvalidInput(f"The value is {value!r:.80}, but cases are text. Convert it with string().")
    turn.succeed(step, {}, value if value in node.config["cases"] else "default")


def _value(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    turn.succeed(step, arguments)


BUILTINS: dict[str, Start] = {
    "core.approval@1": _approval,
    "core.branch@1": _branch,
    "core.call@1": children.start_call,
    "core.fail@1": _fail,
    "core.loop@1": children.start_call,
    "core.sleep@1": _sleep,
    "core.start@1": children.start_run,
    "core.switch@1": _switch,
    "core.value@1": _value,
    "core.wait@1": signals.start_wait,
}
