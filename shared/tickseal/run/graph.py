"""How a step changes state in the fold, and what its end means for the steps after it."""

from collections.abc import Iterable

from tickseal.program.compiled import Node
from tickseal.run import tables
from tickseal.run.fields import SIGNAL, Reason, RunError
from tickseal.run.paths import StepPath
from tickseal.run.state import Join, RunState
from tickseal.run.step import AT_ONCE, Answer, Step
from tickseal.run.tables import StepStateName

# A ready step that comes to wait for one of these has not started, and may yet inherit a result.
_BEFORE_STARTING = ("checking", "changed", "outcome_unknown")


def move(state: RunState, step: Step, to: StepStateName, reason: Reason | None = None) -> Step:
    """Change a step's state, if its table allows that, and end whatever it waited for.

    Returns the step, edited, for the caller to add to. `reason` is why it is to wait.
    """
    run, old = state.run, step.state
    run.ready_steps += (to == "ready") - (old == "ready")
    run.running_steps += (to == "running") - (old == "running")
    run.open_steps += (to in tables.STEP_OPEN) - (old in tables.STEP_OPEN)
    if step.reason == SIGNAL:
        state.listeners.drop(step.path)
    elif step.reason == "changed":
        state.to_resolve.drop(step.path)
    step = state.edit(step)
    step.state, step.reason = tables.moved(tables.STEP, step.path, old, to), reason
    step.due_at = step.until = step.answer = step.throttle = step.attempts.worker = step.inheriting.hold = (
        None
    )
    if old == "ready" and not step.is_counted and to != "cancelled" and reason not in _BEFORE_STARTING:
        step.is_counted = True
        run.steps_used += 1
    if to == "ready":
        state.mark_ready(step)
    return step


def create(state: RunState, path: StepPath) -> Step:
    """Add a step that is ready. Returns it, edited."""
    state.run.open_steps += 1
    return move(state, Step(path), "ready")


def answer(state: RunState, step: Step, given: Answer) -> Step:
    """Give a waiting step what it waits for, so that `decide` wakes it next. Returns it, edited."""
    step = state.edit(step)
    step.answer = given
    state.set_due(step, AT_ONCE)
    return step


def reach(state: RunState, node: Node, *, runs: bool) -> None:
    """Add a step to the state, now that its incoming edges have decided whether it runs.

    One that does not run is added as pending and due. `decide` then emits `StepSkipped`, so that the log
    shows the skip.
    """
    if runs:
        create(state, StepPath.of(node.id))
    else:
        state.run.open_steps += 1
        state.put(Step(StepPath.of(node.id), due_at=AT_ONCE))


def leave(state: RunState, node: Node, port: str | None) -> None:
    """Follow the edges out of a step that has ended, and drop the finished steps that nobody will read.

    The edges of `port` are taken. Those of every other port are dead: they will never be taken.
    """
    if not state.run.is_stopping:
        for dependent, ports in node.dependents.items():
            _join(state, dependent, port in ports, bool(ports) and port not in ports)
    for read in node.reads:
        state.reads.put(read, state.reads.get(read, 0) + 1)
        _forget_if_unread(state, state.program.nodes[read])
    _forget_if_unread(state, node)


def stop(state: RunState, error: RunError | None) -> None:
    """Start nothing new from here on. If the run is stopping already, its first error stands."""
    run = state.run
    if not run.is_stopping:
        run.is_stopping, run.error = True, error
        interrupt(state, state.steps.values())


def interrupt(state: RunState, steps: Iterable[Step]) -> None:
    """Have `decide` look at once at those of these steps that it can cancel."""
    for step in [step for step in steps if step.is_interruptible]:
        state.set_due(state.edit(step), AT_ONCE)


def _join(state: RunState, node: Node, is_taken: bool, is_dead: bool) -> None:
    """Count the end of a step that `node` waits for, and run or skip `node` once that is decided.

    If `node` only reads that step's result, there is no edge, and neither `is_taken` nor `is_dead` is set.
    """
    before = state.joins.get(node.id) or Join()
    join = Join(before.ended + 1, before.taken + is_taken, before.dead + is_dead)
    is_last = join.ended == node.awaited
    if is_last:
        state.joins.drop(node.id)
    else:
        state.joins.put(node.id, join)
    if node.merges:
        if is_last:
            reach(state, node, runs=join.taken > 0)
    elif not before.dead and (is_dead or is_last):
        reach(state, node, runs=not is_dead)


def _forget_if_unread(state: RunState, node: Node) -> None:
    if node.read_at_end or state.reads.get(node.id, 0) < node.readers:
        return
    step = state.steps.get(StepPath.of(node.id))
    if step is not None and step.state not in tables.STEP_OPEN:
        state.reads.drop(node.id)
        state.forget(step)
