"""What people and other systems may tell a run. Each is checked against the state, and only recorded."""

from shlex import quote

from tickseal.base.values import Json, checked
from tickseal.errors import Conflict, InvalidInput, NotFound
from tickseal.program.compiled import id_of
from tickseal.program.inputs import accepted
from tickseal.run.rules.facts import signal_key
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn

EARLY_SIGNALS_MAX = 1000
SIGNAL_ID_CHARS_MAX = 256
COMMENT_CHARS_MAX = 2000


def signal(turn: Turn, name: str, payload: Json, actor: str, signal_id: str | None) -> None:
    state = turn.state
    if signal_id is not None:
        _check_signal_id(signal_id)
        if signal_key(name, signal_id) in state.signal_ids:
            return
    _require_live(state, "take a signal")
    schemas = state.program.signals
    if name not in schemas:
        known = f"Send one of: {', '.join(sorted(schemas))}." if schemas else "It has no core.wait step."
        raise InvalidInput(f"Workflow {state.program.name} waits for no signal named {name!r}. {known}")
    if len(state.signals.get(name, ())) >= EARLY_SIGNALS_MAX:
        raise Conflict(
            f"Run {state.run.id} already holds the limit of {EARLY_SIGNALS_MAX:,} unread {name!r} signals. "
            "Send more when it has read some."
        )
    what = f"The data of signal {name!r}"
    payload = accepted(schemas[name], payload, what, state.program.converts_integers)
    checked({"payload": payload}, what)  # the wait's output must be within the limits too
    optional = {} if signal_id is None else {"id": signal_id}
    turn.emit("signalled", name=name, payload=turn.values.put(payload, what), actor=actor, **optional)


def cancel(turn: Turn, actor: str, compensate: bool) -> None:
    _require_live(turn.state, "be cancelled")
    state = turn.state
    if not state.run.stopping:
        turn.emit("cancel_asked", actor=actor, compensate=compensate)
    elif compensate != state.compensates:
        does = "compensates" if state.compensates else "keeps"
        raise Conflict(
            f"Run {state.run.id} is already stopping, and {does} its work. A cancel cannot change that now. "
            f"See: tickseal status {state.run.id}"
        )


def dismiss(turn: Turn, actor: str) -> None:
    run, in_doubt = turn.state.run, turn.state.in_doubt
    if in_doubt:
        step = turn.state.steps[min(in_doubt)]
        raise Conflict(
            f"Run {run.id} has a step to resolve first: tickseal resolve {run.id} {quote(step.name)} "
            f"--attempt {step.attempts} (--output JSON | --retry | --fail)"
        )
    if run.state != "failed" and not (turn.state.ended and (run.undo_error or run.uncompensated)):
        raise Conflict(
            f"Run {run.id} is {run.state} and no dead letter. List them with: tickseal dead-letters"
        )
    if not run.dismissed:
        turn.emit("dismissed", actor=actor)


def open_request(turn: Turn, name: str) -> Step:
    return open_step(
        turn.state,
        name,
        "approval",
        turn.now,
        "has no open approval: it is not asked yet, or already decided",
    )


def sign_request(
    turn: Turn, step: Step, approvers: list[str], quorum: int, until: int | None, shown: Json
) -> None:
    """Record a request's terms once, and what was posted for it once there is something."""
    if "shown" in step.request or ("quorum" in step.request and shown is None):
        return
    posted = {} if shown is None else {"shown": turn.values.put(shown, "The chat message")}
    terms = {"approvers": approvers, "quorum": quorum, "until": until}
    turn.emit("request_signed", step=step.name, binding=turn.state.binding(step), **terms, **posted)


def vote(
    turn: Turn, step: Step, verdict: str, approver: str, identity: str, quorum: int, comment: str, shown: Json
) -> None:
    """Whether this person may vote is the gateway's to check."""
    if any(vote["approver"] == approver for vote in step.request["votes"]):
        raise Conflict(f"{approver} has already voted on step {step.name}. It needs another approver.")
    if len(comment) > COMMENT_CHARS_MAX:
        raise InvalidInput(f"The comment is over the limit of {COMMENT_CHARS_MAX:,} characters. Shorten it.")
    checked(comment, "The comment")
    turn.emit(
        "voted",
        step=step.name,
        binding=turn.state.binding(step),
        verdict=verdict,
        approver=approver,
        identity=identity,
        quorum=quorum,
        comment=comment,
        shown=turn.values.put(shown, "What the approver saw"),
    )


def require_step(state: RunState, name: str) -> None:
    if id_of(name) not in state.program.nodes and name not in state.compensations:
        raise no_such_step(state, name)


def no_such_step(state: RunState, name: str) -> NotFound:
    return NotFound(f"Run {state.run.id} has no step {name!r}. See: tickseal status {state.run.id}")


def _check_signal_id(signal_id: object) -> None:
    if not isinstance(signal_id, str) or not 0 < len(signal_id) <= SIGNAL_ID_CHARS_MAX:
        raise InvalidInput(
            f"{signal_id!r:.80} cannot be a signal's id. Give text of 1 to {SIGNAL_ID_CHARS_MAX} characters."
        )
    checked(signal_id, "The signal's id")


def _require_live(state: RunState, action: str) -> None:
    if state.ended:
        raise Conflict(f"Run {state.run.id} is {state.run.state}, so it cannot {action}. Start a new run.")


def open_step(state: RunState, name: str, reason: str, now: int, otherwise: str) -> Step:
    step = state.steps.get(name)
    if step is not None and step.is_listening(reason, now):
        return step
    require_step(state, name)
    if step is not None and step.reason == reason and step.until is not None and now >= step.until:
        otherwise = "has expired"
    raise Conflict(f"Step {name} of run {state.run.id} {otherwise}. See: tickseal status {state.run.id}")
