"""core.loop: calls a child again with its own `next`, until its `done` is true."""

from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run.builtins.call import Call
from tickseal.run.events import error
from tickseal.run.refs import Ref
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Loop(Call):
    def completed(self, turn: Turn, step: Step, node: Node, output: Ref, iteration: int) -> Ref | None:
        last, iterations = turn.values.get(output), iteration + 1
        subject = f"run {step.child}" if step.child else f"round {iteration}"
        result = {"last": last, "iterations": iterations}
        try:
            if not isinstance(last, dict) or not isinstance(last.get("done"), bool):
                raise InvalidInput(f"The output of {subject} has no `done` of true or false. Add one.")
            if last["done"]:
                turn.succeed(step, result)
            elif iterations >= node.config["max_iterations"]:
                ref = turn.values.put(result, f"The output of step {step.name}")
                why = error("exhausted", f"The loop was not done after {iterations} iterations.")
                turn.fail(step, why, "exhausted", output=ref)
            elif "next" not in last:
                raise InvalidInput(f"The output of {subject} is not done, and has no `next`. Add one.")
            elif step.expires_at is not None and turn.now >= step.expires_at:
                turn.fail(step, error("timeout", "The loop was not done in time."), "timeout")
            else:
                return turn.values.put(last["next"], "The next input")
        except InvalidInput as fault:
            turn.fail(step, error("output", str(fault)))
        return None
