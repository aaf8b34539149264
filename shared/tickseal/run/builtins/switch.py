"""core.switch: leaves by the declared case that equals the value. Data can choose a port, never add one."""

from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run.builtins.base import Builtin
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Switch(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        value = arguments["value"]
        if not isinstance(value, str):
            raise InvalidInput(f"The value is {value!r:.80}, but cases are text. Convert it with string().")
        turn.succeed(step, {}, value if value in node.config["cases"] else "default")
