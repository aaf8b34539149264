"""core.branch: leaves by one of two ports."""

from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run.builtins.base import Builtin
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Branch(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        condition = arguments["condition"]
        if not isinstance(condition, bool):
            raise InvalidInput(
                f"The condition is {condition!r:.80}, not true or false. Compare it with something."
            )
        turn.succeed(step, {}, "branch_true" if condition else "branch_false")
