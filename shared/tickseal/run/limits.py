"""A run's limits on steps, cost and time.

A child is given a share of its parent's limits as an advance. It **rests** whenever it can do nothing: it
gives back what it has not used, and asks for more if that is what it lacks. So once all of a run's children
rest, the run knows just what is left, and only then does a limit stop it.
"""

from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run.events import error, to_run
from tickseal.run.rules.shares import SHARED, used
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn

COST_SHARE_MIN = 1e-6  # a smaller part would round to nothing


def stop_if_late(turn: Turn) -> None:
    run = turn.state.run
    if turn.now >= run.limits.get("ends_at", turn.now + 1) and not run.stopping:
        stop(turn, "duration")


def stop(turn: Turn, name: str) -> None:
    limit = turn.state.run.limits.get(name)
    amount = "" if limit is None else f" of {limit:.12g}"
    why = error(
        "limit", f"The run has reached its limit{amount} on {name}. Raise it under `limits`, and redrive."
    )
    turn.emit("run_stopping", error={"step": None, **why})


def lacking(state: RunState, step: Step) -> str | None:
    """The limit that keeps this step from starting now."""
    return None if step.phase == "undo" or step.settling else _short_of(state, int(not step.is_counted))


def is_reached(state: RunState, name: str) -> bool:
    """Whether no child can give any of that limit back, and no parent can raise it."""
    return not _busy_children(state) and state.run.limits[name] == state.program.sealed["limits"][name]


def why_short(state: RunState, name: str) -> str:
    if _busy_children(state):
        return f"Its children hold the rest of its {name}."
    return f"It has asked run {state.run.parent} for more {name}."


def first_share(state: RunState, step: Step, node: Node) -> Json:
    return _share(state, node, {"steps": 0, "cost": 0}, steps_kept=int(not step.is_counted))


def balance(turn: Turn) -> bool:
    """Answer the children that want more, and rest if nothing can be done. True if it stopped the run."""
    state, run = turn.state, turn.state.run
    if state.ended:
        return False
    for name, steps_needed in [] if run.stopping else sorted(state.wanting.items()):
        short_of = _short_of(state, steps_needed)
        if short_of is None:
            _grant(turn, state.steps[name])
        elif is_reached(state, short_of) and not state.steps[name].settling:
            stop(turn, short_of)
            return True
    if any(name in run.started.get("share", ()) for name in SHARED):
        _rest_if_idle(turn)
    return False


def _grant(turn: Turn, step: Step) -> None:
    share = _share(turn.state, turn.state.node(step), turn.state.shares[step.name], steps_kept=0)
    turn.emit("share_granted", step=step.name, share=share)
    turn.emit("message_sent", to=to_run(str(step.child)), news="granted", step=step.name, share=share)


def _rest_if_idle(turn: Turn) -> None:
    state, run = turn.state, turn.state.run
    timer = state.next_timer()
    has_work = (
        run.running_steps
        or (run.ready_steps and not run.blocked)
        or (timer and (timer.due_at or 0) <= turn.now)
    )
    if has_work or _busy_children(state) or run.wants is not None or run.state == "pending":
        return
    needs = [] if run.stopping else list(state.wanting.values())
    if run.blocked and run.blocked["reason"] == "capacity" and not run.stopping:
        needs.append(int(not state.steps[run.blocked["step"]].is_counted))
    wants = max(needs, default=None)
    if not run.is_resting or wants is not None:
        origin = run.started["origin"]
        turn.emit("share_returned", wants=wants)
        turn.emit(
            "message_sent",
            to=to_run(origin["run"]),
            news="rested",
            step=origin["step"],
            used=used(state),
            wants=wants,
        )


def _share(state: RunState, node: Node, held: Json, *, steps_kept: int) -> Json:
    """What a child holds, and an equal part of what is free or, if known, all the steps that it can need."""
    run, share, free = state.run, dict(state.run.limits), _free(state)
    rivals = max(1, run.open_steps - run.open_groups - _busy_children(state))
    if "steps" in share:
        steps = max(0, int(free["steps"]) - steps_kept)
        known = node.child["steps_max"] and max(1, node.child["steps_max"] - held["steps"])
        share["steps"] = held["steps"] + min(steps, known or max(1, steps // rivals))
    if "cost" in share:
        share["cost"] = held["cost"] + max(free["cost"] / rivals, min(free["cost"], COST_SHARE_MIN))
    return share


def _short_of(state: RunState, steps_needed: int) -> str | None:
    free = _free(state)
    if "cost" in free and free["cost"] <= 0:
        return "cost"
    return "steps" if "steps" in free and free["steps"] < steps_needed else None


def _free(state: RunState) -> dict[str, float]:
    limits = state.run.limits
    # Rounded, so that charges of 0.1 reach a limit of 1 at the tenth.
    return {name: round(limits[name] - amount, 9) for name, amount in used(state).items() if name in limits}


def _busy_children(state: RunState) -> int:
    return len(state.shares) - len(state.resting)
