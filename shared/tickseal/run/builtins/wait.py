"""core.wait: waits for a signal. The fold hands it one, whether that came early or late."""

from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run.builtins.base import Builtin
from tickseal.run.events import error
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Wait(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        until = step.expires_at or turn.after(node.timeout_ms)
        turn.wait(step, "event", until, signal=node.config["signal"])

    def wake(self, turn: Turn, step: Step, node: Node) -> None:
        if step.answer is None:
            turn.fail(
                step,
                error("timeout", f"The signal {node.config['signal']!r} did not come in time."),
                "timeout",
            )
        else:
            turn.succeed(step, {"payload": turn.values.get(step.answer["payload"])})
