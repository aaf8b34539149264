"""Who approved a step and what they saw, taken only from records that have been verified."""

from collections.abc import Iterable

from tickseal.base.durations import format_instant
from tickseal.errors import NotFound
from tickseal.journal.audit import Verified
from tickseal.operations.approval_models import ApprovalEvidence, VoteEvidence
from tickseal.run.events import Event


def approvals_of(verified: Iterable[Verified], name: str) -> list[ApprovalEvidence]:
    """One entry for each time that the step asked. It returns only if every record passes."""
    found: list[ApprovalEvidence] = []
    *callers, step = name.split(":")
    for each in verified:
        for event in each.link.events:
            if event.get("step") == step and list(each.callers) == callers:
                _note(found, each, event)
    if not found:
        raise NotFound(
            f"The run never asked for approval of a step {name!r:.100}. Name an item like pay[3], "
            "and a child's step like regions[2]:deploy. See: tickseal history RUN"
        )
    return found


def _note(found: list[ApprovalEvidence], verified: Verified, event: Event) -> None:
    state, body = verified.chain.state, verified.link.body
    at = format_instant(body["at"])
    if event["type"] == "step_waiting" and "request" in event:
        node = state.node_named(event["step"])
        found.append(
            ApprovalEvidence(
                request=event["request"]["id"],
                run_id=state.run.id,
                workflow=state.program.name,
                version=state.run.started["version"],
                seal=state.program.seal,
                step=event["step"],
                uses=node.uses,
                tier=event["request"]["tier"],
                message=event["request"]["message"],
                input=verified.value(event["input"]),
                input_hash=event["input"]["hash"],
                config=node.config,
                asked_at=at,
            )
        )
    elif event["type"] == "voted":
        votes = found[-1].votes
        votes.append(
            VoteEvidence(
                **event | {"at": at, "signer": body["signer"], "shown": verified.value(event["shown"])}
            )
        )
        if event["verdict"] != "approved" or len(votes) >= event["quorum"]:
            found[-1].outcome = event["verdict"]
    elif (
        event["type"] == "message_sent"
        and event["news"] in ("expired", "cancelled")
        and found[-1].outcome == "open"
    ):
        found[-1].outcome = event["news"]
