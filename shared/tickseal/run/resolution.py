"""A person's word on a step whose outcome is unknown, or that waits as `changed`."""

from shlex import quote
from typing import NamedTuple

from tickseal.base.values import Json
from tickseal.errors import Conflict, InvalidInput
from tickseal.program.inputs import accepted
from tickseal.run.facts import open_step
from tickseal.run.inheritance import marks
from tickseal.run.inheritance.record import Entry, entries_in, places_in, stored
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Resolution(NamedTuple):
    step: str
    action: str
    actor: str
    attempt: int | None
    output: Json
    port: str | None


def step_to_resolve(turn: Turn, resolution: Resolution) -> Step:
    """The step, if it still waits for the very answer that this is."""
    state, name, action = turn.state, resolution.step, resolution.action
    reason = state.in_doubt.get(name, "outcome_unknown")
    step = open_step(state, name, reason, turn.now, "has no unknown outcome or change to resolve")
    look = f"See what it waits for now: tickseal status {state.run.id}"
    if resolution.attempt is None and step.was_resolvable:
        raise Conflict(
            f"Step {name} has waited to be resolved before, so name the attempt that you mean, "
            f"which is now --attempt {step.attempts}. {look}"
        )
    if resolution.attempt not in (None, step.attempts):
        raise Conflict(
            f"Step {name} is at attempt {step.attempts}, not {resolution.attempt}. "
            f"Nothing was changed. {look}"
        )
    if action in ("keep", "release") and reason != "changed":
        raise InvalidInput(
            f"Step {name} has an unknown outcome. Resolve it with --output, --retry or --fail."
        )
    if action == "release" and "check" not in step.hold:
        raise InvalidInput(
            f"Step {name} is held by its own earlier effect, and no orphan. Use --keep or --retry."
        )
    if action == "retry" and state.is_winding_down(step) and not step.settling:
        raise Conflict(f"Run {state.run.id} is stopping, so nothing starts. Resolve with --output or --fail.")
    return step


def resolve(turn: Turn, resolution: Resolution, effect: Entry | None) -> None:
    """`effect` is the earlier one that the step takes as its own, once `give` has set it aside."""
    step = step_to_resolve(turn, resolution)
    fields: Json = {"effect": stored(turn.values, effect)} if effect else {}
    if resolution.action in ("output", "keep"):
        port, output = result_for(turn, step, resolution, effect)
        fields.update(port=port, output=turn.values.put(output, f"The output of step {step.name}"))
    turn.emit(
        "resolved",
        step=step.name,
        action=resolution.action,
        actor=resolution.actor,
        attempt=step.attempts,
        **fields,
    )


def result_for(turn: Turn, step: Step, resolution: Resolution, effect: Entry | None) -> tuple[str, Json]:
    """The port and output that the step is to end with."""
    node = turn.state.node(step)
    port, output, what = resolution.port or "success", resolution.output, f"The output of step {step.name}"
    if resolution.action == "keep":
        result = effect and effect.result
        if not effect or not result or result.error:
            raise InvalidInput(
                "The earlier effect left no result to keep. If it happened, give one with: "
                f"tickseal resolve {turn.state.run.id} {quote(step.name)} --attempt {step.attempts} "
                f"{f'--effect {effect.id} ' if effect else ''}--output JSON"
            )
        port, output = result.port, turn.values.get(result.output)
        if effect.uses == node.uses:
            return port, output
        what = f"The earlier result of {effect.uses} does not fit {node.uses}, so use --output. It"
    ports = node.contract["ports"]
    if port not in ports:
        raise InvalidInput(
            f"Step {step.name} has no port {port!r}. Give --output and --port, one of: {', '.join(ports)}."
        )
    return port, accepted(ports[port], output, what, turn.state.program.converts_integers)


def give(turn: Turn, effect: Entry, to: str, actor: str) -> None:
    """In the run that answers for an effect, set it aside for one step, so that no other can claim it."""
    state = turn.state
    if state.promises.get(effect.id) == to:
        return
    look = f"See: tickseal status {state.run.id}"
    if state.ended or state.run.stopping or not marks.is_free(state, effect):
        raise Conflict(f"The effect {effect.id} is no longer unclaimed, or its run is stopping. {look}")
    for name in state.in_doubt:
        if (state.steps[name].hold or {}).get("effect") == effect.id and to != f"{state.run.id} {name}":
            raise Conflict(
                f"Step {name} may yet claim the effect {effect.id} as its own. Resolve that first. {look}"
            )
    for place in places_in(marks.index(turn).record.steps.values()):
        for child in place.rounds:
            is_open = state.marks.get(child.run) == "open"
            if is_open and any(entry.id == effect.id for entry in entries_in(child.steps.values())):
                raise Conflict(
                    f"A child that is still running may yet claim the effect {effect.id}. Wait for it. {look}"
                )
    turn.emit("effect_given", marks=[marks.mark_of(effect, "given")], to=to, actor=actor)
