"""core.sleep: waits for a duration, or until a time."""

from tickseal.base.durations import duration_ms, instant_ms
from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run.builtins.base import Builtin
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Sleep(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        until = (
            turn.now + duration_ms(arguments["for"]) if "for" in arguments else instant_ms(arguments["until"])
        )
        turn.wait(step, "timer", max(step.expires_at or until, turn.now))

    def wake(self, turn: Turn, step: Step, node: Node) -> None:
        turn.succeed(step, {})
