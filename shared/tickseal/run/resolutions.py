"""A person's answer for a step whose outcome is unknown, or that waits as `changed` in a redrive."""

from shlex import quote
from typing import NamedTuple

from tickseal.base.advice import advice
from tickseal.base.values import Json
from tickseal.errors import Conflict, Corrupt, InvalidInput
from tickseal.program.compiled import Node
from tickseal.program.inputs import accepted
from tickseal.run import graph, lookup
from tickseal.run.events import EffectGiven, Resolved, StepSucceeded, StepWoken
from tickseal.run.fields import Action, error
from tickseal.run.inheritance import marks, take_up
from tickseal.run.inheritance.tree import Entry, entries_in, places_in
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Resolution(NamedTuple):
    """What a person asks for, before it is checked."""

    step: str
    action: Action
    actor: str
    attempt: int | None
    output: Json
    port: str | None


# Deciding: what an operator does.


def step_to_resolve(turn: Turn, resolution: Resolution) -> Step:
    """The step that the resolution names. Refuses one that was meant for an earlier wait, or does not fit."""
    state, action = turn.state, resolution.action
    path = lookup.path_named(state, resolution.step)
    reason = state.to_resolve.get(path, "outcome_unknown")
    step = lookup.waiting_step(state, path, reason, turn.now, "has no unknown outcome or change to resolve")
    attempt, hold = step.attempts.count, step.inheriting.hold
    look = advice("See what it waits for now", f"status {state.run.id}")
    if resolution.attempt is None and step.has_waited_for_resolve:
        raise Conflict(
            f"Step {path} has waited to be resolved before, so name the attempt that you mean, "
            f"which is now --attempt {attempt}. " + look
        )
    if resolution.attempt not in (None, attempt):
        raise Conflict(
            f"Step {path} is at attempt {attempt}, not {resolution.attempt}. Nothing was changed. " + look
        )
    if action in ("keep", "release") and reason != "changed":
        raise InvalidInput(
            f"Step {path} has an unknown outcome. Resolve it with --output, --retry or --fail."
        )
    if action == "release" and not (hold and hold.check):
        raise InvalidInput(
            f"Step {path} is held by its own earlier effect, and no orphan. Use --keep or --retry."
        )
    if action == "retry" and state.is_winding_down(step) and not step.must_finish:
        raise Conflict(f"Run {state.run.id} is stopping, so nothing starts. Resolve with --output or --fail.")
    return step


def resolve(turn: Turn, resolution: Resolution, effect: Entry | None) -> None:
    """Record the resolution. `effect` is an earlier one for the step to take, which `give` has set aside."""
    step = step_to_resolve(turn, resolution)
    port = output = None
    if resolution.action in ("output", "keep"):
        port, value = result_for(turn, step, resolution, effect)
        output = turn.values.put(value, f"The output of step {step.path}")
    taken = turn.values.put_declared(effect) if effect else None
    turn.emit(
        Resolved(step.path, resolution.action, resolution.actor, step.attempts.count, port, output, taken)
    )


def result_for(turn: Turn, step: Step, resolution: Resolution, effect: Entry | None) -> tuple[str, Json]:
    """The port and output that the step is to end with. Refuses those that its contract does not allow."""
    node = turn.state.node(step.path)
    port, output, what = resolution.port or "success", resolution.output, f"The output of step {step.path}"
    if resolution.action == "keep":
        result = effect and effect.result
        if not effect or not result or result.error:
            raise InvalidInput(
                advice(
                    "The earlier effect left no result to keep. If it happened, give one with",
                    f"resolve {turn.state.run.id} {quote(step.path)} --attempt {step.attempts.count} "
                    f"{f'--effect {effect.id} ' if effect else ''}--output JSON",
                )
            )
        port, output = result.port, turn.values.get(result.output)
        if effect.uses == node.uses:
            return port, output
        what = f"The earlier result of {effect.uses} does not fit {node.uses}, so use --output. It"
    if port not in node.ports:
        raise InvalidInput(
            f"Step {step.path} has no port {port!r}. "
            f"Give --output and --port, one of: {', '.join(node.ports)}."
        )
    return port, accepted(node.ports[port], output, what, turn.state.program.converts_integers)


def give(turn: Turn, effect: Entry, to: str, actor: str) -> None:
    """In the run that has inherited an effect, set it aside for one step, so that no other can claim it."""
    state = turn.state
    if state.promises.get(effect.id) == to:
        return
    look = advice("See", f"status {state.run.id}")
    if state.ended or state.run.is_stopping or not marks.is_free(state, effect):
        raise Conflict(f"The effect {effect.id} is no longer unclaimed, or its run is stopping. " + look)
    for path in state.to_resolve:
        hold = state.steps[path].inheriting.hold
        if hold and hold.effect == effect.id and to != f"{state.run.id} {path}":
            raise Conflict(
                f"Step {path} may yet claim the effect {effect.id} as its own. Resolve that first. " + look
            )
    for place in places_in(marks.index(turn).tree.steps.values()):
        for child in place.rounds:
            is_open = state.marks.get(child.run) == "open"
            if is_open and any(entry.id == effect.id for entry in entries_in(child.steps.values())):
                raise Conflict(
                    f"A child that is still running may yet claim the effect {effect.id}. Wait for it. "
                    + look
                )
    turn.emit(EffectGiven(marks.mark_of(effect, "given"), to, actor))


# Deciding: what a tick does.


def wake(turn: Turn, step: Step, node: Node, answer: Resolved) -> None:
    """Do what the person asked for."""
    if answer.action == "fail":
        turn.fail(step, error("resolved", f"{answer.actor} resolved the step as failed."))
    elif step.reason == "changed":
        take_up.act_on_resolution(turn, step, node, answer)
    elif answer.port and answer.output:
        is_inherited = not step.attempts.lease  # the attempt was an earlier run's
        turn.emit(StepSucceeded(step.path, answer.port, answer.output, inherited=is_inherited))
    else:
        turn.emit(StepWoken(step.path))


# Folding.


def resolved(state: RunState, event: Resolved, at: int) -> None:
    step = state.step_of(event)
    if step.path not in state.to_resolve:
        raise Corrupt(f"Step {step.path} is resolved, but its outcome was not in doubt.")
    state.to_resolve.drop(step.path)
    step = graph.answer(state, step, event)
    step.has_waited_for_resolve = True
    if step.reason == "outcome_unknown" and event.action != "output":  # the person says that nothing happened
        step.attempts.may_have_acted = False
        step.attempts.is_polling &= event.action == "retry"
        if step.inheriting.resumes:
            state.marks.put(step.inheriting.resumes, "settled")
