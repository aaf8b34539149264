"""Who approved a step and what they saw, taken only from records that have been verified."""

from collections.abc import Iterable

from tickseal.base.advice import advice
from tickseal.base.durations import format_instant
from tickseal.errors import NotFound
from tickseal.journal.audit import Verified
from tickseal.operations.approval_models import ApprovalEvidence, VoteEvidence
from tickseal.run.events import Event, MessageSent, StepWaiting, Voted
from tickseal.run.messages import RequestCancelled, RequestExpired


def approvals_of(verified: Iterable[Verified], name: str) -> list[ApprovalEvidence]:
    """One entry for each time that the step asked. It returns only if every record passes."""
    found: list[ApprovalEvidence] = []
    *callers, step = name.split(":")
    for each in verified:
        if list(each.callers) == callers:
            for event in each.link.events:
                _note(found, each, event, step)
    if not found:
        raise NotFound(
            advice(
                f"The run never asked for approval of a step {name!r:.100}. Name an item like pay[3], "
                "and a child's step like regions[2]:deploy. See",
                "history RUN",
            )
        )
    return found


def _note(found: list[ApprovalEvidence], verified: Verified, event: Event, step: str) -> None:
    """Add what this event says of that step's approvals, if anything."""
    state, body = verified.chain.state, verified.link.body
    if isinstance(event, StepWaiting) and event.step == step and event.request and event.input:
        node = state.node(event.step)
        found.append(
            ApprovalEvidence(
                request=event.request.id,
                run_id=state.run.id,
                workflow=state.program.name,
                version=state.run.started.version,
                seal=state.program.seal,
                step=event.step,
                uses=node.uses,
                tier=event.request.tier,
                message=event.request.message,
                input=verified.value(event.input),
                input_hash=event.input.hash,
                config=node.config,
                asked_at=format_instant(body.at),
            )
        )
    elif isinstance(event, Voted) and event.step == step:
        votes = found[-1].votes
        votes.append(
            VoteEvidence(
                approver=event.approver,
                verdict=event.verdict,
                comment=event.comment,
                identity=event.identity,
                at=format_instant(body.at),
                signer=body.signer,
                shown=verified.value(event.shown),
            )
        )
        if event.verdict != "approved" or len(votes) >= event.quorum:
            found[-1].outcome = event.verdict
    elif isinstance(event, MessageSent):
        is_open = bool(found) and found[-1].outcome == "open"
        if (
            is_open
            and isinstance(event.message, RequestExpired | RequestCancelled)
            and event.message.step == step
        ):
            found[-1].outcome = "expired" if isinstance(event.message, RequestExpired) else "cancelled"
