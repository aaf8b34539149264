"""The approval that a gated step needs before it runs: its request, the votes on that, and the verdict.

Whether a person may vote is for the gateway to check. This module only records what the gateway signs.
"""

from tickseal.base.values import Json, canonical, checked, value_hash
from tickseal.errors import Conflict, Corrupt, InvalidInput
from tickseal.program.compiled import Gate, Node
from tickseal.run import graph, lookup
from tickseal.run.events import RequestSigned, StepWaiting, StepWoken, Voted
from tickseal.run.fields import Binding, Question, error
from tickseal.run.messages import (
    GATEWAY,
    RequestApproved,
    RequestCancelled,
    RequestExpired,
    RequestOpened,
    RequestRejected,
)
from tickseal.run.state import RunState
from tickseal.run.step import Request, Step, Vote
from tickseal.run.turn import Turn
from tickseal.run.view import Scope

COMMENT_CHARS_MAX = 2000


def request_of(step: Step) -> Request:
    assert step.request is not None, "a step that has waited for approval has a request"
    return step.request


def binding_of(state: RunState, step: Step) -> Binding:
    request, path = request_of(step), step.path
    return Binding(state.run.first_hash, state.program.seal, path, path.phase, request.id, request.input.hash)


# Deciding: what a tick does.


def message_for(node: Node, scope: Scope, arguments: Json) -> str | None:
    """What the program wants approvers to be told."""
    message = arguments["message"] if node.uses == "core.approval@1" else node.approval_message(scope)
    return message if message is None or isinstance(message, str) else canonical(message).decode()


def ask(turn: Turn, step: Step, gate: Gate, message: str | None, input_data: bytes) -> None:
    """Make the step wait for approval of this input, and have the gateway tell the approvers."""
    # The lease is in the id so that a step that asks again, after `resolve --retry`, has a new request.
    request_id = value_hash([turn.state.run.first_hash, step.path, step.attempts.lease])[-32:]
    question, asked_input = Question(request_id, gate.tier, message), turn.values.put_encoded(input_data)
    turn.emit(
        StepWaiting(step.path, "approval", turn.after(gate.timeout_ms), request=question, input=asked_input)
    )
    turn.send(GATEWAY, RequestOpened(step.path, request_id))


def wake(turn: Turn, step: Step, node: Node) -> None:
    """Make an approved step ready, or fail one that was rejected or whose request has expired.

    Either way, it tells the gateway to close the request.
    """
    path, request = step.path, request_of(step)
    if step.answer == "approved":
        turn.send(GATEWAY, RequestApproved(path, request.id, *_deciding_votes(request)))
        turn.emit(StepWoken(path))
    elif step.answer == "rejected":
        turn.send(GATEWAY, RequestRejected(path, request.id, *_deciding_votes(request)))
        vote = request.votes[-1]
        output = turn.values.put(verdict_output(step), "The verdict") if "rejected" in node.ports else None
        turn.fail(
            step,
            error("rejected", f"Rejected by {vote.approver}. {vote.comment}".strip()),
            "rejected",
            output,
        )
    else:
        turn.send(GATEWAY, RequestExpired(path, request.id))
        turn.fail(step, error("expired", "Nobody decided before the approval expired."), "expired")


def withdraw(turn: Turn, step: Step) -> None:
    """Have the gateway close the request of a step that is being cancelled."""
    turn.send(GATEWAY, RequestCancelled(step.path, request_of(step).id))


def verdict_output(step: Step) -> Json:
    """The output of a `core.approval` step: who gave the verdict, and what they said."""
    approvers, comment = _deciding_votes(request_of(step))
    return {"approvers": approvers, "comment": comment}


def _deciding_votes(request: Request) -> tuple[list[str], str]:
    votes = [vote for vote in request.votes if vote.verdict == request.votes[-1].verdict]
    return [vote.approver for vote in votes], "\n".join(vote.comment for vote in votes if vote.comment)


# Deciding: what the gateway does.


def open_request(turn: Turn, name: str) -> Step:
    """The step of that name, if its request can still be voted on."""
    otherwise = "has no open approval: it is not asked yet, or already decided"
    return lookup.waiting_step(
        turn.state, lookup.path_named(turn.state, name), "approval", turn.now, otherwise
    )


def sign_request(
    turn: Turn, step: Step, approvers: list[str], quorum: int, until: int | None, shown: Json
) -> None:
    """Record a request's terms, once, and the chat message that was posted for it, once there is one."""
    request = request_of(step)
    if request.shown or (request.quorum is not None and shown is None):
        return
    posted = None if shown is None else turn.values.put(shown, "The chat message")
    turn.emit(RequestSigned(step.path, binding_of(turn.state, step), approvers, quorum, until, posted))


def vote(turn: Turn, step: Step, cast: Vote, identity: str, quorum: int, shown: Json) -> None:
    """Record a vote, with the identity that its approver proved and with what they were shown."""
    if any(earlier.approver == cast.approver for earlier in request_of(step).votes):
        raise Conflict(f"{cast.approver} has already voted on step {step.path}. It needs another approver.")
    if len(cast.comment) > COMMENT_CHARS_MAX:
        raise InvalidInput(f"The comment is over the limit of {COMMENT_CHARS_MAX:,} characters. Shorten it.")
    checked(cast.comment, "The comment")
    binding, seen = binding_of(turn.state, step), turn.values.put(shown, "What the approver saw")
    turn.emit(Voted(step.path, binding, cast.verdict, cast.approver, identity, quorum, cast.comment, seen))


# Folding.


def note_request(edited: Step, event: StepWaiting, at: int) -> None:
    """The step has begun to wait for approval."""
    if event.request is None or event.input is None:
        raise Corrupt(f"Step {edited.path} waits for approval, and has no request.")
    edited.request = Request(event.request.id, event.request.tier, event.request.message, event.input, at)


def request_signed(state: RunState, event: RequestSigned, at: int) -> None:
    step = state.edit(_asking_step(state, event, at))
    request = request_of(step)
    request.quorum, request.shown = event.quorum, event.shown or request.shown
    # The policy may make a request expire sooner than the program says, but never later.
    step.until = min((time for time in (step.until, event.until) if time is not None), default=None)
    state.set_due(step, step.until)


def voted(state: RunState, event: Voted, at: int) -> None:
    step = state.edit(_asking_step(state, event, at))
    request = request_of(step)
    if any(earlier.approver == event.approver for earlier in request.votes):
        raise Corrupt(f"{event.approver} votes twice on step {step.path}.")
    request.votes += (Vote(event.approver, event.verdict, event.comment),)
    if event.verdict == "rejected":
        graph.answer(state, step, event.verdict)
    elif len(request.votes) >= event.quorum:
        graph.answer(state, step, event.verdict).approved_input = event.binding.input_hash


def _asking_step(state: RunState, event: RequestSigned | Voted, at: int) -> Step:
    step = state.step_of(event)
    if not step.is_listening("approval", at) or event.binding != binding_of(state, step):
        raise Corrupt(f"What the gateway signed for step {step.path} matches no open request.")
    return step
