"""core.call: runs a pinned version as a child, and waits for its end."""

from tickseal.base.values import Json, encoded, value_hash
from tickseal.program.compiled import Node
from tickseal.run import limits
from tickseal.run.builtins.base import Builtin
from tickseal.run.events import error, to_run
from tickseal.run.inheritance import steps as inheritance
from tickseal.run.refs import Ref
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Call(Builtin):
    def start(self, turn: Turn, step: Step, node: Node, arguments: Json) -> None:
        state, iteration, unread = turn.state, step.iteration, step.unread
        value = step.carried or turn.values.put(arguments, f"The input of step {step.name}")
        inheritance.reopen_call(turn, step)
        # A redrive passes over each earlier child that would only give the same output again.
        while (earlier := inheritance.earlier_child(turn, step, iteration)) and (
            output := inheritance.take_child_whole(turn, earlier, node, value)
        ):
            if (carried := self.completed(turn, step, node, output, iteration)) is None:
                return
            iteration, value = iteration + 1, carried
            left = [*(turn.values.get(unread) or ()), *earlier.unread]
            unread = turn.values.put_encoded(encoded(left)) if left else None
        # No caller may put `~` in an id, so nobody can take this one first.
        tag = value_hash([state.run.id, step.name, iteration])[-16:]
        child = f"{state.run.id.partition('~')[0]}~{node.id}-{tag}"
        share = {"share": limits.first_share(state, step, node)} if state.run.limits else {}
        until = step.expires_at or turn.after(node.timeout_ms)
        turn.wait(step, "child", until, child=child, iteration=iteration, expires_at=until, **share)
        fields = inheritance.for_child(turn, earlier) | share | ({"unread": unread} if unread else {})
        send_start(turn, step, node, child, value, news="call", iteration=iteration, **fields)

    def interrupt(self, turn: Turn, step: Step, node: Node) -> None:
        self._cancel_child(turn, step, compensate=turn.state.compensates or not turn.state.run.stopping)

    def wake(self, turn: Turn, step: Step, node: Node) -> None:
        ended = step.answer
        if ended is None:
            self._cancel_child(turn, step, compensate=True, timed_out=True)
            return
        inheritance.child_has_ended(turn, step, ended["state"])
        if ended["state"] == "completed":
            if carried := self.completed(turn, step, node, ended["output"], step.iteration):
                turn.emit("step_woken", step=step.name, carried=carried, unread=ended.get("unread"))
        elif ended["state"] == "refused":
            turn.fail(step, ended["error"])
        elif ended["state"] == "failed":
            if ended.get("spent_share") and not turn.state.run.stopping:  # a child of format 1 stopped there
                limits.stop(turn, ended["spent_share"])
            place = f" at step {ended['error']['step']}" if ended["error"]["step"] else ""
            turn.fail(step, error("child", f"Run {step.child} failed{place}: {ended['error']['message']}"))
        elif step.timed_out:
            turn.fail(
                step, error("timeout", f"Run {step.child} did not end in time, and was cancelled."), "timeout"
            )
        elif turn.state.is_winding_down(step):
            turn.emit("step_cancelled", step=step.name)
        else:
            turn.fail(step, error("child", f"Run {step.child} was cancelled."))

    def completed(self, turn: Turn, step: Step, node: Node, output: Ref, iteration: int) -> Ref | None:
        """End the step with this child's output, or return the input of the next child."""
        turn.emit("step_succeeded", step=step.name, port="success", output=output)
        return None

    def _cancel_child(self, turn: Turn, step: Step, *, compensate: bool, timed_out: bool = False) -> None:
        """The step goes on waiting, as the child has its own work to settle and undo."""
        turn.wait(step, "child", None, child=step.child, settling=True, timed_out=timed_out)
        turn.emit(
            "message_sent", to=to_run(str(step.child)), news="cancel", step=step.name, compensate=compensate
        )


def send_start(turn: Turn, step: Step, node: Node, run_id: str, value: Ref, **fields: Json) -> None:
    started = turn.state.run.started
    turn.emit(
        "message_sent",
        to=to_run(run_id),
        step=step.name,
        pin={key: node.child[key] for key in ("workflow", "version", "seal")},
        input=value,
        nonce=value_hash([turn.state.run.first_hash, step.name, run_id])[-32:],
        actor=started["actor"],
        starters=turn.state.run.starters,
        **fields,
    )
