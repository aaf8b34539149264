"""Operations on approval requests."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from tickseal.base.durations import format_instant
from tickseal.base.values import Json, copied, encoded
from tickseal.errors import Corrupt, Forbidden, InvalidInput, NotFound
from tickseal.gateway.channel import Reply
from tickseal.journal.journal import Journal
from tickseal.operations.approval_models import ApprovalRequest, Vote
from tickseal.operations.models import Page
from tickseal.operations.paging import paged
from tickseal.operations.session import Session
from tickseal.run.approvals import request_of
from tickseal.run.encoding import decode
from tickseal.run.fields import Verdict
from tickseal.run.messages import ToGateway
from tickseal.run.step import Step
from tickseal.store.port import HeadFilter


def approvals(
    session: Session, run_id: str | None = None, cursor: str | None = None, limit: int | None = 100
) -> Page[ApprovalRequest]:
    after = tuple((cursor or "").split(",", 1))

    def page_of(requests: Iterator[ApprovalRequest]) -> Page[ApprovalRequest]:
        return paged(requests, limit, lambda request: f"{request.run_id},{request.step}")

    if run_id:
        return page_of(_requests_of_run(session, run_id, after))
    if (asking := session.gateway.requests.hints.asking_runs(session.tenant)) is not None:
        with suppress(NotFound):
            return page_of(_requests_of_runs(session, asking, after))
    # An entry is damaged or names no run, so the run that it stood for may be any live one.
    live = sorted(head.key.run_id for head in session.store.heads(session.tenant, HeadFilter(live=True)))
    return page_of(_requests_of_runs(session, live, after))


def approve(
    session: Session, run_id: str, step: str, comment: str = "", request: str | None = None
) -> ApprovalRequest:
    return _vote(session, run_id, [step], "approved", comment, None if request is None else [request])[0]


def reject(
    session: Session, run_id: str, step: str, comment: str = "", request: str | None = None
) -> ApprovalRequest:
    return _vote(session, run_id, [step], "rejected", comment, None if request is None else [request])[0]


def approve_many(
    session: Session, run_id: str, steps: list[str], comment: str = "", requests: list[str] | None = None
) -> list[ApprovalRequest]:
    return _vote(session, run_id, steps, "approved", comment, requests)


def reject_many(
    session: Session, run_id: str, steps: list[str], comment: str = "", requests: list[str] | None = None
) -> list[ApprovalRequest]:
    return _vote(session, run_id, steps, "rejected", comment, requests)


def callback(session: Session, tool: str, headers: Mapping[str, str], body: bytes) -> Reply:
    return session.gateway.callback(tool, headers, body)


def set_chat_credential(session: Session, reference: str, value: str) -> None:
    # Whoever sets a signing secret can sign clicks, so one tenant must not set it for the others.
    if session.tenant != session.settings.tenant:
        raise Forbidden(
            f"Chat credentials serve every tenant. Set them as the tenant {session.settings.tenant}."
        )
    session.gateway.channels.set_credential(reference, value)


def forget_policy(session: Session) -> None:
    session.policy_mark.forget()


def receive_for_gateway(session: Session, run_id: str, messages: list[dict[str, Json]]) -> None:
    try:
        declared = decode(encoded(messages), list[ToGateway])
    except ValueError as fault:
        raise InvalidInput(f"These are not a run's messages for the gateway: {fault}.") from None
    session.gateway.requests.receive(session.key(run_id), declared, is_stack=True)


def _vote(
    session: Session,
    run_id: str,
    steps: list[str],
    verdict: Verdict,
    comment: str,
    requests: list[str] | None,
) -> list[ApprovalRequest]:
    if isinstance(steps, str) or not steps:
        raise InvalidInput('Give a list of one or more steps, like ["pay[0]", "pay[1]"].')
    if isinstance(requests, str) or not all(isinstance(each, str) for each in requests or ()):
        raise InvalidInput("Give each request's id as text: the `request` that `approvals` lists.")
    journal, names = session.journal(run_id), list(dict.fromkeys(steps))
    decided = session.gateway.vote_on(journal, names, verdict, session.actor, comment, requests or ())
    return [_request(journal, step) for step in decided]


def _requests_of_runs(
    session: Session, run_ids: list[str], after: tuple[str, ...]
) -> Iterator[ApprovalRequest]:
    for run_id in run_ids:
        with suppress(Corrupt):  # it is among the dead letters, and must not hide the other requests
            yield from _requests_of_run(session, run_id, after)


def _requests_of_run(session: Session, run_id: str, after: tuple[str, ...]) -> Iterator[ApprovalRequest]:
    if run_id >= after[0]:
        journal, now = session.journal(run_id), session.clock.now_ms()
        for name, step in sorted(journal.state.steps.items()):
            if (run_id, name) > after and step.is_listening("approval", now):
                yield _request(journal, step)


def _request(journal: Journal, step: Step) -> ApprovalRequest:
    run, node, request = journal.state.run, journal.state.node(step.path), request_of(step)
    return ApprovalRequest(
        request=request.id,
        run_id=run.id,
        workflow=run.started.workflow,
        version=run.started.version,
        step=step.path,
        uses=node.uses,
        tier=request.tier,
        message=request.message,
        input=journal.values.unshared().get(request.input),
        input_hash=request.input.hash,
        config=copied(node.config),
        asked_at=format_instant(request.asked_at),
        expires_at=None if step.until is None else format_instant(step.until),
        votes=[
            Vote(approver=vote.approver, verdict=vote.verdict, comment=vote.comment) for vote in request.votes
        ],
        verdict=step.answer if isinstance(step.answer, str) else None,
    )
