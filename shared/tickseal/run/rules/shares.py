"""The rules for the share of its parent's limits that a child holds. `run/limits.py` makes these events."""

from tickseal.base.values import Json
from tickseal.run.events import Event
from tickseal.run.state import RunState

SHARED = ("steps", "cost")


def used(state: RunState) -> dict[str, float]:
    """What a run has spent, with all that its children hold."""
    totals = {"steps": state.run.steps_used, "cost": state.run.cost}
    return {
        name: totals[name] + sum(share.get(name, 0) for share in state.shares.values()) for name in SHARED
    }


def set_limits(state: RunState, share: Json) -> None:
    """Each limit is the lower of the program's own and the run's share."""
    run, sealed = state.run, state.program.sealed["limits"]
    ends_at = None if sealed["duration_ms"] is None else run.started_at + sealed["duration_ms"]
    for name, limit in (("steps", sealed["steps"]), ("cost", sealed["cost"]), ("ends_at", ends_at)):
        if bounds := [bound for bound in (limit, share.get(name)) if bound is not None]:
            run.limits = {**run.limits, name: min(bounds)}


def share_returned(state: RunState, event: Event, at: int) -> None:
    share = state.run.started["share"]
    set_limits(state, share | {name: amount for name, amount in used(state).items() if name in share})
    state.run.is_resting, state.run.wants = True, event["wants"]


def share_raised(state: RunState, event: Event, at: int) -> None:
    run = state.run
    set_limits(state, event["share"])
    run.is_resting, run.wants, run.heard = False, None, event["number"]
    _look_again(state)


def child_rested(state: RunState, event: Event, at: int) -> None:
    name = state.open_step(event).name
    share = state.shares[name]
    state.shares.put(name, share | {limit: event["used"][limit] for limit in SHARED if limit in share})
    state.resting.put(name, True)
    if event["wants"] is not None:
        state.wanting.put(name, event["wants"])
    _look_again(state)


def share_granted(state: RunState, event: Event, at: int) -> None:
    name = state.open_step(event).name
    forget(state, name)
    state.shares.put(name, event["share"])


def forget(state: RunState, name: str) -> None:
    for table in (state.shares, state.resting, state.wanting):
        table.drop(name)


def _look_again(state: RunState) -> None:
    """A step that waited for capacity may now start, or may be the one that reaches the limit."""
    if state.run.blocked and state.run.blocked["reason"] == "capacity":
        state.run.blocked = None
