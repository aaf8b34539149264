"""The sentences of a run's status: why it waits or stopped, each with the command to type next."""

from collections.abc import Iterator
from shlex import quote

from tickseal.base.durations import format_instant
from tickseal.base.values import Json, encoded
from tickseal.errors import InvalidInput
from tickseal.operations.models import Change, Effect, Wait
from tickseal.program.inputs import accepted
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.store.port import Head

NAMED_MAX = 5
VALUE_CHARS_MAX = 200

_CAUSES = {
    "differs": "it has already had an effect with another contract, config or input",
    "follows_compensated": "it has already had its effect, after work that has since been compensated",
    "started": "the run with that id has already been started",
    "same_input": "another step has already done the same",
    "orphan": "its handler has had an effect for a step or item that this run no longer comes to",
}


def why_stopped(state: RunState, head: Head, unclaimed: list[Effect]) -> Iterator[str]:
    run = state.run
    is_set_aside = head.review is not None and state.review() is None  # for a fault outside its log
    if is_set_aside:
        yield f"It is set aside for review. {head.review}"
    if run.error:
        subject = f"Step {run.error['step']}" if run.error["step"] else "The run"
        yield f"{subject} failed: {run.error['message']}"
    if run.undo_error:
        yield f"Step {run.undo_error['step']} failed: {run.undo_error['message']}"
    if run.uncompensated:
        yield f"This may have had its effect, and could not be compensated: {some_of(run.uncompensated)}."
    if unclaimed:
        names = [f"{effect.step} of run {effect.run_id}" for effect in unclaimed]
        yield f"These earlier effects stand, and no step of this run claimed them: {some_of(names)}."
    if run.redriven_as:
        yield f"It was redriven. See: tickseal status {run.redriven_as}"
    elif state.ended and state.review():
        yield from _about_dead_letter(state)
    elif run.state == "failed" and run.parent:
        yield f"Its parent goes on from here. See: tickseal status {run.parent}"
    elif run.state == "pending" and not is_set_aside:
        yield "No tick has reached it yet. Run one with: tickseal tick"
    elif state.lacks_inheritance and not state.ended and run.has_asked_for_inheritance:
        yield "It is reading what the earlier runs did. Keep it moving with: tickseal worker"


def _about_dead_letter(state: RunState) -> Iterator[str]:
    run = state.run
    if run.undo_error or run.child_undo_failed or run.parent or run.state != "failed":
        yield f"Not all of its work was undone. Put that right by hand, and then: tickseal dismiss {run.id}"
    else:
        yield f"It is a dead letter. To take it up again: tickseal redrive {run.id}"
        yield f"To leave it: tickseal dismiss {run.id}"


def why_waiting(state: RunState, step: Step, wait: Wait) -> str:
    run, node = state.run, state.node(step)
    target = f"{run.id} {quote(step.name)}"  # a shell would take the brackets of an item for a pattern
    resolve = f"tickseal resolve {target} --attempt {wait.attempt}"
    until = "" if step.until is None else f" until {format_instant(step.until)}"
    last = step.error["message"] if step.error else ""
    match wait.reason:
        case "blocked":
            return f"Step {step.name} is blocked. {run.blocked['cause']}"
        case "capacity" if run.blocked:
            return f"Step {step.name} waits for capacity. {run.blocked['cause']}"
        case "capacity":
            return f"It queues for its concurrency key. See: tickseal runs --workflow {state.program.name}"
        case "child":
            return f"Step {step.name} waits for another run{until}. See: tickseal status {step.child}"
        case "approval":
            return (
                f"Step {step.name} waits for approval{until}. "
                f"Decide with: tickseal approve {target} --request {step.request['id']}"
            )
        case "event":
            command = _signal_command(state, node.config["signal"])
            return f"Step {step.name} waits for a signal{until}. Send it with: {command}"
        case "outcome_unknown":
            return (
                f"Step {step.name} may or may not have had its effect: {last} "
                f"Find out, then: {resolve} (--output JSON | --retry | --fail)"
            )
        case "changed" if wait.change:
            choices = _choices(wait.change)
            return f"Step {step.name} {about_change(wait.change)} Decide with: {resolve} ({choices})"
        case "retry":
            subject = (
                "It was told to" if step.attempt_state == "deferred" else f"Attempt {step.attempts} failed"
            )
            return (
                f"Step {step.name} waits{until} to try again. {subject}: "
                f"{last.removesuffix('.')}. Keep it moving with: tickseal worker"
            )
        case _:
            return f"Step {step.name} waits{until}. Keep it moving with: tickseal worker"


def about_change(change: Change) -> str:
    """Goes on from a step's name."""
    sentences = [f"is held, as {_CAUSES[change.cause]}."]
    if change.uses:
        sentences.append(f"Now: {_call(change.uses, change.config, change.input)}.")
    sentences += [f"Earlier: {about_effect(effect)}." for effect in change.effects[:NAMED_MAX]]
    if len(change.effects) > NAMED_MAX:
        sentences.append(f"There are {len(change.effects):,} in all, which --json lists.")
    return " ".join(sentences)


def about_effect(effect: Effect) -> str:
    doubt = ", in doubt" if effect.in_doubt else ""
    call = _call(effect.uses, effect.config, effect.input)
    return f"{call}, as step {effect.step} of run {effect.run_id} (effect {effect.id}{doubt})"


def _signal_command(state: RunState, name: str) -> str:
    """With `--data`, unless the signal's schema accepts the empty object that is sent without it."""
    command = f"tickseal signal {state.run.id} {name}"
    try:
        accepted(state.program.signals[name], {}, "The data", state.program.converts_integers)
    except InvalidInput:
        return f"{command} --data JSON"
    return command


def _choices(change: Change) -> str:
    choices = ["--retry", *(["--release"] if change.cause == "orphan" else []), "--fail"]
    if change.effects:
        first, is_one = change.effects[0], len(change.effects) == 1 or change.cause != "orphan"
        how = "--output JSON" if first.in_doubt else "--keep"
        choices.insert(0, f"{how} --effect {first.id if is_one else 'ID'}")
    return " | ".join(choices)


def _call(uses: str, config: Json, arguments: Json) -> str:
    return f"{uses} with {_short(arguments)}" + (f" and config {_short(config)}" if config else "")


def _short(value: Json) -> str:
    text = encoded(value).decode()
    return text if len(text) <= VALUE_CHARS_MAX else f"{text[:VALUE_CHARS_MAX]}... (cut; --json has it whole)"


def some_of(names: list[str], named_max: int = NAMED_MAX) -> str:
    """The first names, and a count of the rest."""
    more = f" and {len(names) - named_max:,} more" if len(names) > named_max else ""
    return ", ".join(names[:named_max]) + more
