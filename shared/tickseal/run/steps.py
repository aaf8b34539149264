"""Folds the events that any kind of step can have: waiting, waking and ending.

Each moves the step, and then lets the features that are concerned add their part.
"""

from tickseal.errors import Corrupt
from tickseal.run import approvals, attempts, children, compensation, graph, lists, signals
from tickseal.run.events import StepCancelled, StepFailed, StepSkipped, StepSucceeded, StepWaiting, StepWoken
from tickseal.run.fields import SIGNAL, Signal
from tickseal.run.inheritance import take_up
from tickseal.run.state import RunState
from tickseal.run.step import Step


def step_waiting(state: RunState, event: StepWaiting, at: int) -> None:
    step = graph.move(state, state.step_of(event), "waiting", event.reason)
    attempts.end_attempt(state, step, event, event.error, event.memo)
    step.until, step.error, step.inheriting.hold = event.until, event.error, event.hold
    state.set_due(step, event.until)
    if event.reason == "approval":
        approvals.note_request(step, event, at)
    elif event.reason == "child":
        children.note_child(state, step, event)
    elif event.reason == "outcome_unknown" or event.reason == "changed":
        state.to_resolve.put(step.path, event.reason)
    elif event.throttle is not None:
        state.set_throttle(step, event.throttle)
    elif event.signal is not None:
        signals.listen(state, step, event.signal)


def step_woken(state: RunState, event: StepWoken, at: int) -> None:
    before = state.step_of(event)
    if before.reason == "outcome_unknown" and before.answer is None:
        raise Corrupt(f"Step {before.path} is repeated while its outcome is unknown.")
    step = graph.move(state, before, "ready")
    if event.carried:
        children.next_round(step, event)
    elif before.reason == "outcome_unknown":
        # An approval covers automatic retries alone, so a gated step asks again. Its deadline starts anew.
        step.approved_input = step.attempts.first_leased_at = None
    elif before.reason == "approval" or (before.reason == "throttled" and not step.attempts.lease):
        # In a redrive, an orphan may have appeared while it waited.
        step.inheriting.is_checked &= bool(step.has_waited_for_resolve or step.inheriting.resumes)


def step_succeeded(state: RunState, event: StepSucceeded, at: int) -> None:
    before, node = state.step_of(event), state.node(event.step)
    step = graph.move(state, take_up.note_result(state, before, event), "succeeded")
    attempts.end_attempt(state, step, event, None, None)
    if before.items:
        if not lists.is_complete(before.items):
            raise Corrupt(f"Step {step.path} succeeds before its items have.")
    elif not event.inherited:
        was_resolved = before.reason == "outcome_unknown" and before.answer is not None
        if not (node.is_builtin or event.outcome or was_resolved):
            raise Corrupt(f"Step {step.path} succeeds without having run.")
        if node.approval and step.approved_input is None:
            raise Corrupt(f"Step {step.path} succeeds without an approval.")
    step.port, step.output, step.error = event.port, event.output, None
    take_up.settle_resumed(state, step, node)
    # What a redrive has inherited is compensated after its own work, and from another stack.
    if node.compensation and not step.items and step.inheriting.entry is None:
        compensation.remember(state, step)
    _ended(state, step, event.port)


def step_failed(state: RunState, event: StepFailed, at: int) -> None:
    step = graph.move(state, take_up.note_result(state, state.step_of(event), event), "failed")
    attempts.end_attempt(state, step, event, event.error, None)
    step.port, step.output, step.error = event.port, event.output, event.error
    step.is_cut_short = state.is_winding_down(step)
    node = state.node(step.path)
    route = node.route_for(event.port)
    if route is None and not (step.path.is_item and (node.optional or event.follows_failure)):
        graph.stop(state, event.error.at(step.path))
    _ended(state, step, route)


def step_skipped(state: RunState, event: StepSkipped, at: int) -> None:
    _ended(state, graph.move(state, state.step_of(event), "skipped"), None)


def step_cancelled(state: RunState, event: StepCancelled, at: int) -> None:
    before = state.step_of(event)
    step = graph.move(state, before, "cancelled")
    if isinstance(before.answer, Signal):
        signals.give_back(state, step, before.answer)
    if before.reason in ("timer", SIGNAL):
        step.expires_at = before.until  # a redrive waits only for the rest of this time
    _ended(state, step, None)


def _ended(state: RunState, edited: Step, port: str | None) -> None:
    """Pass on a step's end to its list, to the step that it compensates, or to the steps after it.

    `port` is the one whose edges are taken, if any.
    """
    if edited.path.is_compensation:
        compensation.compensation_ended(state, edited)
        return
    node = state.node(edited.path)
    may_have_acted = (edited.is_in_doubt and node.is_external) or (node.calls and edited.has_finished_rounds)
    if node.compensation and may_have_acted and edited.state != "succeeded" and not edited.items:
        # It cannot be compensated, as `compensate` needs its output.
        state.uncompensated.put(edited.path, True)
    if edited.path.is_item:
        lists.item_ended(state, edited)
        return
    if edited.items:
        lists.list_ended(state, edited)
    graph.leave(state, node, port)
