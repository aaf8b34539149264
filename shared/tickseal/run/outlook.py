"""What lies ahead of a run: when it is next due, whether it is at rest, and whether it needs a person."""

from collections.abc import Iterable, Iterator

from tickseal.run.messages import GATEWAY
from tickseal.run.state import RunState
from tickseal.run.step import Step

RECHECK_MS = 15 * 60_000  # a run that is blocked or leased is looked at again this soon, in any case
SHORT_WAIT_MS = 60_000  # a run that will move by itself within this is not at rest


def due_at(state: RunState, now: int, permit_at: int | None) -> int | None:
    """When a tick could next move this run, leaving aside its outbox. None if only a write can.

    `permit_at` is when its throttled steps, if it has any, may expect a permit.
    """
    run = state.run
    if state.ended:
        return None
    can_start = run.ready_steps and not (run.blocked or state.awaits_inheritance)
    if run.state == "pending" or not state.has_more_to_wait_for or can_start:
        return now
    timer = state.next_timer()
    times = [] if timer is None or timer.due_at is None else [max(timer.due_at, now)]
    if permit_at is not None and not run.blocked and state.first_throttled():
        times.append(max(permit_at, now))
    if run.blocked or run.running_steps:
        times.append(now + RECHECK_MS)
    if run.limits and run.limits.ends_at is not None and not run.is_stopping:
        times.append(max(run.limits.ends_at, now))
    return min(times, default=None)


def moves_at(state: RunState, now: int, parked_until: int | None) -> int | None:
    """When the run will next move with no help from a person, a signal or a child.

    A timeout that is still to come does not count, as the run is waiting for something else.
    """
    if state.ended or any(envelope.to != GATEWAY for envelope in state.outbox.values()):
        return parked_until
    if state.run.running_steps or (due_at(state, now, None) or now + 1) <= now:
        return now
    if state.first_throttled() and not state.run.blocked:
        return parked_until
    timers = (step.until for step in state.steps.values() if step.reason in ("timer", "retry"))
    return min((until for until in timers if until is not None), default=None)


def waits(state: RunState, steps: Iterable[Step]) -> Iterator[tuple[Step | None, str]]:
    """What the run waits for, of itself and among these steps: each reason, with its step if it has one."""
    run = state.run
    if run.blocked and run.blocked.step in state.steps:
        yield state.steps[run.blocked.step], run.blocked.reason
    yield from (
        (step, step.reason) for step in steps if step.reason and not step.items and step.answer is None
    )
    if run.is_queued and not run.is_stopping and run.state != "pending":
        yield None, "capacity"


def is_at_rest(next_move_at: int | None, now: int) -> bool:
    """Whether someone who follows a run that next moves then should stop waiting for it."""
    return next_move_at is None or next_move_at - now > SHORT_WAIT_MS


def why_in_review(state: RunState) -> str | None:
    """Why a person should look at this run, if they should."""
    run = state.run
    # A child's failure is its parent's to handle, but only a person can finish a compensation.
    error = run.compensation_error or (run.error if run.state == "failed" and not run.parent else None)
    if state.ended and not (run.is_dismissed or run.redriven_as):
        if error:
            return f"Step {error.step}: {error.message}" if error.step else error.message
        if run.uncompensated:
            return f"It could not compensate {', '.join(run.uncompensated[:5])}."
    if not state.to_resolve:
        return None
    path = min(state.to_resolve)
    if state.to_resolve[path] == "changed":
        return f"Step {path} could repeat an effect of an earlier run."
    return f"The outcome of step {path} is unknown."
