"""core.value: names a computed value."""

from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run.builtins.base import Builtin
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Value(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        turn.succeed(step, arguments)
