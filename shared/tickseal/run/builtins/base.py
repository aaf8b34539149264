"""What a built-in implements."""

from abc import ABC, abstractmethod

from tickseal.base.values import Json
from tickseal.errors import Corrupt
from tickseal.program.compiled import Node
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Builtin(ABC):
    @abstractmethod
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        """End the step or make it wait. Raising `InvalidInput` before that fails it."""

    def interrupt(self, turn: Turn, step: Step, node: Node) -> None:
        """The run is stopping while this step waits for a child."""
        raise Corrupt(f"Step {step.name} has a child to cancel, which {node.uses} never does.")

    def wake(self, turn: Turn, step: Step, node: Node) -> None:
        """Its wait has an answer, or has run out."""
        raise Corrupt(f"Step {step.name} waits, which {node.uses} never does.")
