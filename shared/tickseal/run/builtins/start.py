"""core.start: starts an independent run of a pinned version, and waits only to learn that it exists."""

from tickseal.base.values import Json
from tickseal.catalog.names import check_run_id
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run.builtins.base import Builtin
from tickseal.run.builtins.call import send_start
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Start(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        run_id = arguments["id"]
        if not isinstance(run_id, str):
            raise InvalidInput(f"The id is {run_id!r:.80}, but a run's id is text. Convert it with string().")
        value = turn.values.put(arguments.get("input", {}), f"The input of run {check_run_id(run_id)}")
        turn.wait(step, "child", None, child=run_id, settling=True)
        send_start(turn, step, node, run_id, value, news="start")

    def wake(self, turn: Turn, step: Step, node: Node) -> None:
        if step.answer["state"] == "refused":
            turn.fail(step, step.answer["error"])
        else:
            turn.succeed(step, {"run_id": step.child}, step.answer["state"])
