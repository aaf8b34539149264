"""The sentences of a run's status: why it waits or stopped, each with the command to type next."""

from collections.abc import Iterator
from shlex import quote

from tickseal.base.advice import command_of
from tickseal.base.durations import format_instant
from tickseal.base.values import Json, encoded
from tickseal.errors import InvalidInput
from tickseal.operations.models import Change, Effect, Explanation, Wait
from tickseal.program.inputs import accepted
from tickseal.run.fields import SIGNAL
from tickseal.run.outlook import why_in_review
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.store.port import Head

NAMED_MAX = 5
VALUE_CHARS_MAX = 200

_KEEP_MOVING = ("Keep it moving with", "worker")

_CAUSES = {
    "differs": "it has already had an effect with another contract, config or input",
    "follows_compensated": "it has already had its effect, after work that has since been compensated",
    "started": "the run with that id has already been started",
    "same_input": "another step has already done the same",
    "orphan": "its handler has had an effect for a step or item that this run no longer comes to",
}


def why_stopped(state: RunState, head: Head, unclaimed: list[Effect]) -> Iterator[Explanation]:
    """What there is to say of the run as a whole."""
    run = state.run
    if is_set_aside(state, head):
        yield _says(f"It is set aside for review. {head.review}")
    for error in filter(None, (run.error, run.compensation_error)):
        yield _says(*_apart(f"{f'Step {error.step}' if error.step else 'The run'} failed: " + error.advice))
    if run.uncompensated:
        yield _says(
            f"This may have had its effect, and could not be compensated: {some_of(run.uncompensated)}."
        )
    if unclaimed:
        names = [f"{effect.step} of run {effect.run_id}" for effect in unclaimed]
        yield _says(f"These earlier effects stand, and no step of this run claimed them: {some_of(names)}.")
    if run.redriven_as:
        yield _says("It was redriven.", "See", f"status {run.redriven_as}")
    elif state.ended and why_in_review(state):
        yield from _about_dead_letter(state)
    elif run.state == "failed" and run.parent:
        yield _says("Its parent goes on from here.", "See", f"status {run.parent}")
    elif run.state == "pending" and not is_set_aside(state, head):
        yield _says("No tick has reached it yet.", "Run one with", "tick")
    elif state.awaits_inheritance and not state.ended:
        yield _says("It is reading what the earlier runs did.", *_KEEP_MOVING)


def is_set_aside(state: RunState, head: Head) -> bool:
    """Whether the run is listed for review for a fault that its log does not show."""
    return head.review is not None and why_in_review(state) is None


def _about_dead_letter(state: RunState) -> Iterator[Explanation]:
    run = state.run
    if run.compensation_error or run.child_compensation_failed or run.parent or run.state != "failed":
        yield _says(
            "Not all of its work was compensated.", "Put that right by hand, and then", f"dismiss {run.id}"
        )
    else:
        yield _says("It is a dead letter.", "To take it up again", f"redrive {run.id}")
        yield _says("", "To leave it", f"dismiss {run.id}")


def why_waiting(state: RunState, step: Step, wait: Wait) -> Explanation:
    run, name = state.run, f"Step {wait.step}"
    target = f"{run.id} {quote(wait.step)}"  # a shell would take the brackets of an item for a pattern
    resolve = f"resolve {target} --attempt {wait.attempt}"
    fields = _fields_of(state, step, wait)
    until = "" if fields.until is None else f" until {fields.until}"
    last = step.error.message if step.error else ""
    says = fields.saying
    match wait.reason:
        case "blocked" | "capacity" if run.blocked:
            subject = f"{name} is blocked." if wait.reason == "blocked" else f"{name} waits for capacity."
            return says(*_apart(f"{subject} " + run.blocked.advice))
        case "capacity":
            return says("It queues for its concurrency key.", "See", f"runs --workflow {state.program.name}")
        case "child":
            return says(f"{name} waits for another run{until}.", "See", f"status {fields.child}")
        case "approval":
            return says(
                f"{name} waits for approval{until}.",
                "Decide with",
                f"approve {target} --request {fields.request}",
            )
        case _ if fields.signal is not None:
            return says(
                f"{name} waits for a signal{until}.", "Send it with", _signal_command(state, fields.signal)
            )
        case "outcome_unknown":
            command = f"{resolve} (--output JSON | --retry | --fail)"
            return says(f"{name} may or may not have had its effect: {last}", "Find out, then", command)
        case "changed" if wait.change:
            return says(
                f"{name} {about_change(wait.change)}", "Decide with", f"{resolve} ({_choices(wait.change)})"
            )
        case "throttled":
            return says(f"{name} waits for a permit of the throttle {step.throttle}.", *_KEEP_MOVING)
        case "retry":
            subject = f"Attempt {step.attempts.count} failed"
            if step.attempts.state == "deferred":
                subject = (
                    "It was told to"
                    if step.error and step.error.kind == "retry_after"
                    else "It could not begin"
                )
            return says(
                f"{name} waits{until} to try again. {subject}: {last.removesuffix('.')}.", *_KEEP_MOVING
            )
        case _:
            return says(f"{name} waits{until}.", *_KEEP_MOVING)


def _fields_of(state: RunState, step: Step, wait: Wait) -> Explanation:
    reason, blocked = wait.reason, state.run.blocked
    return Explanation(
        statement="",
        step=wait.step,
        reason=reason,
        until=None if step.until is None else format_instant(step.until),
        request=step.request.id if step.request and reason == "approval" else None,
        signal=state.node(step.path).config["signal"] if reason == SIGNAL else None,
        child=step.call.child if reason == "child" else None,
        obstacle=blocked.obstacle if blocked and reason == "blocked" else None,
    )


def _says(statement: str, how: str | None = None, command: str | None = None) -> Explanation:
    return Explanation(statement=statement, how=how, command=command)


def _apart(message: str) -> tuple[str, None, str | None]:
    """A stored message as an explanation's statement and command."""
    command = command_of(message)
    return message.removesuffix(f": tickseal {command}"), None, command


def about_change(change: Change) -> str:
    """The words that follow a held step's name."""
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
    """The command to send a signal. It has `--data`, unless the signal's schema accepts `{}`."""
    command = f"signal {state.run.id} {name}"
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
