"""core.fail: fails the run on purpose."""

from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run.builtins.base import Builtin
from tickseal.run.events import error
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Fail(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        turn.fail(step, error("fail", str(arguments["message"])))
