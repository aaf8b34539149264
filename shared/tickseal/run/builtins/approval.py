"""core.approval: a gate with nothing behind it, so it starts only once it is approved."""

from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run import gate
from tickseal.run.builtins.base import Builtin
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Approval(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        turn.succeed(step, gate.outcome(step))
