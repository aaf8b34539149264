"""The steps that make other runs.

    core.call   runs a pinned version as a child, and waits for its end
    core.loop   calls that child again with the child's own `next`, until its `done` is true
    core.start  starts an independent run, and waits only to learn that it exists

A step never writes to another run's log. It sends a message, and the answer comes back as an event.
"""

from tickseal.base.values import Json, value_hash
from tickseal.catalog.names import check_run_id
from tickseal.errors import Corrupt, InvalidInput
from tickseal.program.compiled import Node
from tickseal.run import graph, limits, signals
from tickseal.run.events import ChildEnded, ChildHeard, StepCancelled, StepSucceeded, StepWaiting, StepWoken
from tickseal.run.fields import Pin, StartOutcome, error
from tickseal.run.inheritance import take_up
from tickseal.run.messages import CallChild, CancelChild, Ended, StartRun, to_run
from tickseal.run.refs import Ref
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn

# Deciding: in the parent.


def start_call(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    """Call the child, or a loop's next one."""
    state, run, iteration, unread = turn.state, turn.state.run, step.call.iteration, step.call.unread
    value = step.call.carried or turn.values.put(arguments, f"The input of step {step.path}")
    take_up.reopen_call(turn, step)
    # A redrive passes over each earlier child that would only give the same output again.
    while (earlier := take_up.earlier_child(turn, step, iteration)) and (
        output := take_up.take_child_whole(turn, earlier, node, value)
    ):
        if (carried := _go_on_from(turn, step, node, output, iteration)) is None:
            return
        iteration, value = iteration + 1, carried
        unread = signals.stored(turn.values, [*signals.loaded(turn.values, unread), *earlier.unread])
    # No caller may put `~` in an id, so nobody else can take this one first.
    child = f"{run.id.partition('~')[0]}~{node.id}-{value_hash([run.id, step.path, iteration])[-16:]}"
    share, until = limits.first_share(state, step, node), step.expires_at or turn.after(node.timeout_ms)
    turn.emit(
        StepWaiting(
            step.path, "child", until, child=child, iteration=iteration, expires_at=until, share=share
        )
    )
    nonce = _nonce_for(turn, step, child)
    message = CallChild(
        step.path, _pin(node), value, nonce, run.started.actor, run.starters, iteration, share, unread
    )
    take_up.add_branch(turn, message, earlier)
    turn.send(to_run(child), message)


def start_run(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    run, run_id = turn.state.run, arguments["id"]
    if not isinstance(run_id, str):
        raise InvalidInput(f"The id is {run_id!r:.80}, but a run's id is text. Convert it with string().")
    value = turn.values.put(arguments.get("input", {}), f"The input of run {check_run_id(run_id)}")
    turn.emit(StepWaiting(step.path, "child", None, child=run_id, must_finish=True))
    nonce = _nonce_for(turn, step, run_id)
    turn.send(to_run(run_id), StartRun(step.path, _pin(node), value, nonce, run.started.actor, run.starters))


def wake(turn: Turn, step: Step, node: Node) -> None:
    """End the step as its child ended or its start fared. If its timeout has passed, cancel the child.

    A loop that is not done goes on to its next round instead of ending.
    """
    answer = step.answer
    if isinstance(answer, ChildEnded):
        take_up.mark_child_ended(turn, step, "completed" if answer.state == "completed" else "stopped")
        _end_as_child_did(turn, step, node, answer)
    elif isinstance(answer, StartOutcome) and answer.error:
        take_up.mark_child_ended(turn, step, "refused")
        turn.fail(step, answer.error)
    elif isinstance(answer, StartOutcome):
        turn.succeed(step, {"run_id": step.call.child}, answer.state)
    else:
        _cancel_child(turn, step, compensate=True, timed_out=True)


def interrupt(turn: Turn, step: Step) -> None:
    """Cancel the step's child, because the run or the list that the step is in is stopping."""
    _cancel_child(turn, step, compensate=turn.state.compensates or not turn.state.run.is_stopping)


def _cancel_child(turn: Turn, step: Step, *, compensate: bool, timed_out: bool = False) -> None:
    """Ask the child to cancel. The step goes on waiting until the child has ended."""
    child = step.call.child
    turn.emit(StepWaiting(step.path, "child", None, child=child, must_finish=True, timed_out=timed_out))
    turn.send(to_run(str(child)), CancelChild(step.path, compensate))


def _end_as_child_did(turn: Turn, step: Step, node: Node, ended: ChildEnded) -> None:
    child = step.call.child
    if ended.output:
        if carried := _go_on_from(turn, step, node, ended.output, step.call.iteration):
            turn.emit(StepWoken(step.path, carried, ended.unread))
    elif ended.state == "failed" and ended.error:
        if ended.spent_share and not turn.state.run.is_stopping:
            limits.stop(turn, ended.spent_share)
        place = f" at step {ended.error.step}" if ended.error.step else ""
        turn.fail(step, error("child", f"Run {child} failed{place}: " + ended.error.advice))
    elif step.call.timed_out:
        turn.fail(step, error("timeout", f"Run {child} did not end in time, and was cancelled."), "timeout")
    elif turn.state.is_winding_down(step):
        turn.emit(StepCancelled(step.path))
    else:
        turn.fail(step, error("child", f"Run {child} was cancelled."))


def _go_on_from(turn: Turn, step: Step, node: Node, output: Ref, iteration: int) -> Ref | None:
    """End the step with this output of its child. If it is a loop that is not done, return the next input."""
    if node.uses != "core.loop@1":
        turn.emit(StepSucceeded(step.path, "success", output))
        return None
    last, iterations = turn.values.get(output), iteration + 1
    subject = f"run {step.call.child}" if step.call.child else f"round {iteration}"
    result = {"last": last, "iterations": iterations}
    try:
        if not isinstance(last, dict) or not isinstance(last.get("done"), bool):
            raise InvalidInput(f"The output of {subject} has no `done` of true or false. Add one.")
        if last["done"]:
            turn.succeed(step, result)
        elif iterations >= node.config["max_iterations"]:
            why = error("exhausted", f"The loop was not done after {iterations} iterations.")
            turn.fail(step, why, "exhausted", turn.values.put(result, f"The output of step {step.path}"))
        elif "next" not in last:
            raise InvalidInput(f"The output of {subject} is not done, and has no `next`. Add one.")
        elif step.expires_at is not None and turn.now >= step.expires_at:
            turn.fail(step, error("timeout", "The loop was not done in time."), "timeout")
        else:
            return turn.values.put(last["next"], "The next input")
    except InvalidInput as fault:
        turn.fail(step, error("output", str(fault)))
    return None


def _pin(node: Node) -> Pin:
    assert node.child is not None
    return Pin(node.child.workflow, node.child.version, node.child.seal)


def _nonce_for(turn: Turn, step: Step, run_id: str) -> str:
    return value_hash([turn.state.run.first_hash, step.path, run_id])[-32:]


# Deciding: in the child.


def report_end(turn: Turn) -> None:
    """Tell the parent how this run has ended."""
    run = turn.state.run
    state = run.state
    assert state == "completed" or state == "failed" or state == "cancelled"
    unread = signals.stored(turn.values, signals.unread(turn.state) if state == "completed" else [])
    turn.tell_parent(
        lambda caller: Ended(
            caller,
            state=state,
            output=run.output,
            error=run.error,
            steps=run.steps_used,
            cost=run.cost,
            compensation_failed=run.compensation_error is not None or run.child_compensation_failed,
            has_acted=run.has_acted,
            unread=unread,
        )
    )


# Folding.


def note_child(state: RunState, edited: Step, event: StepWaiting) -> None:
    """Note the run that the step waits for. It is called again when the step asks that run to cancel."""
    call = edited.call
    call.child, call.timed_out = event.child, event.timed_out
    call.iteration = call.iteration if event.iteration is None else event.iteration
    call.carried = event.carried or call.carried
    edited.expires_at = event.expires_at or edited.expires_at
    edited.must_finish |= event.must_finish
    if event.share:
        state.shares.put(edited.path, event.share)


def next_round(edited: Step, event: StepWoken) -> None:
    call = edited.call
    call.iteration, call.carried, call.unread = call.iteration + 1, event.carried, event.unread
    call.child, call.last_message, edited.must_finish = None, 0, False


def child_heard(state: RunState, event: ChildHeard, at: int) -> None:
    state.edit(state.step_of(event)).call.last_message = event.number


def child_ended(state: RunState, event: ChildEnded, at: int) -> None:
    run, step = state.run, state.step_of(event)
    if not step.awaits(event.child):
        raise Corrupt(f"Step {step.path} does not wait for the run {event.child}.")
    run.steps_used += event.steps
    run.cost += event.cost
    run.child_compensation_failed |= event.compensation_failed
    run.has_acted |= event.has_acted
    call = take_answer(state, step, event).call
    call.has_completed_child |= event.state == "completed"
    call.has_acted |= event.has_acted


def take_answer(state: RunState, step: Step, answer: ChildEnded | StartOutcome) -> Step:
    """Give the step its answer, and free what its child has not used of its share. Returns it, edited."""
    limits.forget_share(state, step.path)
    step = graph.answer(state, step, answer)
    step.must_finish = True
    return step
