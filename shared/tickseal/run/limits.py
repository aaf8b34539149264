"""A run's limits on steps, cost and time.

A child is given a share of its parent's limits in advance. Whenever the child can do nothing, it **rests**:
it gives back what it has not used, and asks for more if a limit is what holds it up. Once all of a run's
children rest, the run knows exactly what is left. Only then can a limit on steps or cost stop it.
"""

from typing import Literal, TypeAlias, TypeVar

from tickseal.program.compiled import Node
from tickseal.run.events import ChildRested, RunStopping, ShareGranted, ShareRaised, ShareReturned
from tickseal.run.fields import Limits, Number, Used, error
from tickseal.run.messages import Rested, ShareGiven, to_run
from tickseal.run.paths import StepPath
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn

N = TypeVar("N", bound=Number)
Shared: TypeAlias = Literal["steps", "cost"]  # the limits that children use up

COST_SHARE_MIN = 1e-6  # a smaller share would round to nothing

_NO_LIMITS = Limits()


# Deciding.


def stop_if_late(turn: Turn) -> None:
    run = turn.state.run
    ends_at = (run.limits or _NO_LIMITS).ends_at
    if ends_at is not None and turn.now >= ends_at and not run.is_stopping:
        stop(turn, "duration")


def stop(turn: Turn, name: Literal[Shared, "duration"]) -> None:
    """Stop the run, as it has reached this limit."""
    limit = None if name == "duration" else _limit(turn.state, name)
    amount = "" if limit is None else f" of {limit:.12g}"
    why = f"The run has reached its limit{amount} on {name}. Raise it under `limits`, and redrive."
    turn.emit(RunStopping(error("limit", why).at(None)))


def lacking(state: RunState, step: Step) -> Shared | None:
    """The limit that keeps this step from starting now."""
    if state.run.limits is None or step.path.is_compensation or step.must_finish:
        return None
    return _short_of(state, int(not step.is_counted))


def is_reached(state: RunState, name: Shared) -> bool:
    """Whether no child can give any of that limit back, and no parent can raise it."""
    own_limit = state.program.steps_max if name == "steps" else state.program.cost_max
    return not _busy_children(state) and _limit(state, name) == own_limit


def why_short(state: RunState, name: Shared) -> str:
    if _busy_children(state):
        return f"Its children hold the rest of its {name}."
    return f"It has asked run {state.run.parent} for more {name}."


def first_share(state: RunState, step: Step, node: Node) -> Limits | None:
    """The share for the child that this step is about to call."""
    return state.run.limits and _share(state, node, _NO_LIMITS, steps_kept=int(not step.is_counted))


def balance(turn: Turn) -> bool:
    """Answer the children that want more, and rest if nothing can be done. True if it stopped the run."""
    state, run = turn.state, turn.state.run
    if state.ended:
        return False
    for path, steps_needed in [] if run.is_stopping else sorted(state.wanting.items()):
        short_of = _short_of(state, steps_needed)
        if short_of is None:
            _grant(turn, state.steps[path])
        elif is_reached(state, short_of) and not state.steps[path].must_finish:
            stop(turn, short_of)
            return True
    share = run.started.share
    if share and (share.steps is not None or share.cost is not None):
        _rest_if_idle(turn)
    return False


def _grant(turn: Turn, step: Step) -> None:
    share = _share(turn.state, turn.state.node(step.path), turn.state.shares[step.path], steps_kept=0)
    turn.emit(ShareGranted(step.path, share))
    turn.send(to_run(str(step.call.child)), ShareGiven(step.path, share))


def _rest_if_idle(turn: Turn) -> None:
    state, run = turn.state, turn.state.run
    has_work = run.running_steps or (run.ready_steps and not run.blocked) or state.next_due(turn.now)
    if has_work or _busy_children(state) or run.wants is not None or run.state == "pending":
        return
    needs = [] if run.is_stopping else list(state.wanting.values())
    if run.blocked and run.blocked.reason == "capacity" and not run.is_stopping:
        blocked = state.steps.get(run.blocked.step)
        needs.append(int(not (blocked and blocked.is_counted)))
    wants = max(needs, default=None)
    if not run.is_resting or wants is not None:
        turn.emit(ShareReturned(wants))
        turn.tell_parent(lambda caller: Rested(caller, _used(state), wants))


def _share(state: RunState, node: Node, held: Limits, *, steps_kept: int) -> Limits:
    """A child's new share: what it holds now, plus an equal part of what is free.

    If the most steps that its program can take is known, it gets up to that many instead. `steps_kept` of the
    free steps stay with the parent.
    """
    run, (free_steps, free_cost) = state.run, _free(state)
    rivals = max(1, run.open_steps - run.open_lists - _busy_children(state))
    steps = cost = None
    if free_steps is not None:
        held_steps, spare = held.steps or 0, max(0, free_steps - steps_kept)
        steps_max = node.child and node.child.steps_max
        steps = held_steps + min(spare, max(1, steps_max - held_steps if steps_max else spare // rivals))
    if free_cost is not None:
        cost = (held.cost or 0) + max(free_cost / rivals, min(free_cost, COST_SHARE_MIN))
    return Limits(steps, cost, (run.limits or _NO_LIMITS).ends_at)


def _short_of(state: RunState, steps_needed: int) -> Shared | None:
    free_steps, free_cost = _free(state)
    if free_cost is not None and free_cost <= 0:
        return "cost"
    return "steps" if free_steps is not None and free_steps < steps_needed else None


def _free(state: RunState) -> tuple[int | None, Number | None]:
    """The steps and the cost that are left, where they are limited."""
    limits, used = state.run.limits or _NO_LIMITS, _used(state)
    steps = None if limits.steps is None else limits.steps - used.steps
    # Rounded, so that charges of 0.1 reach a limit of 1 at the tenth.
    return steps, None if limits.cost is None else round(limits.cost - used.cost, 9)


def _used(state: RunState) -> Used:
    """What a run has spent, together with all that its children hold."""
    shares = state.shares.values()
    steps, cost = sum(share.steps or 0 for share in shares), sum(share.cost or 0 for share in shares)
    return Used(state.run.steps_used + steps, state.run.cost + cost)


def _limit(state: RunState, name: Shared) -> Number | None:
    limits = state.run.limits or _NO_LIMITS
    return limits.steps if name == "steps" else limits.cost


def _busy_children(state: RunState) -> int:
    return len(state.shares) - len(state.resting)


# Folding.


def set_limits(state: RunState, share: Limits | None) -> None:
    """Each limit is the lower of the program's own and the run's share."""
    run, program, share = state.run, state.program, share or _NO_LIMITS
    ends_at = None if program.duration_ms_max is None else run.started_at + program.duration_ms_max
    limits = Limits(
        _lower(program.steps_max, share.steps),
        _lower(program.cost_max, share.cost),
        _lower(ends_at, share.ends_at),
    )
    run.limits = None if limits == _NO_LIMITS else limits


def share_returned(state: RunState, event: ShareReturned, at: int) -> None:
    set_limits(state, _cut_to(state.run.started.share or _NO_LIMITS, _used(state)))
    state.run.is_resting, state.run.wants = True, event.wants


def share_raised(state: RunState, event: ShareRaised, at: int) -> None:
    run = state.run
    set_limits(state, event.share)
    run.is_resting, run.wants, run.last_grant = False, None, event.number
    _unblock(state)


def child_rested(state: RunState, event: ChildRested, at: int) -> None:
    path = state.step_of(event).path
    state.shares.put(path, _cut_to(state.shares[path], event.used))
    state.resting.put(path, True)
    if event.wants is not None:
        state.wanting.put(path, event.wants)
    _unblock(state)


def share_granted(state: RunState, event: ShareGranted, at: int) -> None:
    path = state.step_of(event).path
    forget_share(state, path)
    state.shares.put(path, event.share)


def forget_share(state: RunState, path: StepPath) -> None:
    state.shares.drop(path)
    state.resting.drop(path)
    state.wanting.drop(path)


def _cut_to(share: Limits, used: Used) -> Limits:
    return Limits(
        None if share.steps is None else used.steps, None if share.cost is None else used.cost, share.ends_at
    )


def _lower(one: N | None, other: N | None) -> N | None:
    return min((bound for bound in (one, other) if bound is not None), default=None)


def _unblock(state: RunState) -> None:
    """Clear a block for lack of capacity, so that `decide` tries the step again.

    It may now start, or may find that the limit is reached.
    """
    if state.run.blocked and state.run.blocked.reason == "capacity":
        state.run.blocked = None
