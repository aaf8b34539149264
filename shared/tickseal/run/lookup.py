"""Finds the step that a person names, or says why there is none."""

from tickseal.base.advice import advice
from tickseal.errors import Conflict, NotFound
from tickseal.run import paths
from tickseal.run.fields import Reason
from tickseal.run.paths import StepPath
from tickseal.run.state import RunState
from tickseal.run.step import Step


def path_named(state: RunState, name: str) -> StepPath:
    """The path that this text spells, if the run's program has a step for it."""
    try:
        path = paths.parse(name)
    except ValueError:
        raise no_such_step(state, name) from None
    if path.id not in state.program.nodes and path not in state.compensations:
        raise no_such_step(state, name)
    return path


def no_such_step(state: RunState, name: str) -> NotFound:
    return NotFound(advice(f"Run {state.run.id} has no step {name!r}. See", f"status {state.run.id}"))


def waiting_step(state: RunState, path: StepPath, reason: Reason, now: int, otherwise: str) -> Step:
    """The step at this path. Raises Conflict unless it still waits for that reason.

    `otherwise` is the rest of that error's sentence, after "Step X of run Y".
    """
    step = state.steps.get(path)
    if step is not None and step.is_listening(reason, now):
        return step
    if step is not None and step.reason == reason and step.until is not None and now >= step.until:
        otherwise = "has expired"
    raise Conflict(advice(f"Step {path} of run {state.run.id} {otherwise}. See", f"status {state.run.id}"))


def require_live(state: RunState, action: str) -> None:
    if state.ended:
        raise Conflict(f"Run {state.run.id} is {state.run.state}, so it cannot {action}. Start a new run.")
