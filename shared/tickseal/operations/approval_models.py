"""What the operations on approvals return."""

from typing import Any, Literal

from tickseal.operations.models import Model


class Vote(Model):
    approver: str
    verdict: str
    comment: str


class Asking(Model):
    request: str  # the id that a vote names
    run_id: str
    workflow: str
    version: int
    step: str
    uses: str
    tier: str
    message: str | None
    input: Any
    input_hash: str
    config: Any
    asked_at: str


class ApprovalRequest(Asking):
    expires_at: str | None
    votes: list[Vote]
    verdict: Literal["approved", "rejected"] | None  # None while it needs more votes


class VoteEvidence(Vote):
    identity: str
    at: str
    signer: str
    shown: Any  # a chat message's `tool` and `text`; else the `message` and `input_hash` that the vote named


class ApprovalEvidence(Asking):
    seal: str
    votes: list[VoteEvidence] = []
    outcome: str = "open"  # or approved, rejected, expired, cancelled
