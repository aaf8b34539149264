"""Who may approve. It comes from the deployment's settings alone, never from a program or run data."""

from typing import NamedTuple

from tickseal.base.advice import advice
from tickseal.errors import Forbidden, InvalidInput
from tickseal.gateway.policy_mark import PolicyMark
from tickseal.run.approvals import request_of
from tickseal.run.state import Run
from tickseal.run.step import Step
from tickseal.settings.approvals import QUORUM_DEFAULT, ApprovalSettings, Narrowing, Policy


class Terms(NamedTuple):
    """The policy as it applies to one request."""

    approvers: list[str]
    quorum: int
    channel: str | None
    self_approval: bool
    require_comment: bool
    until: int | None


class Rules:
    def __init__(self, settings: ApprovalSettings, mark: PolicyMark, *, is_local: bool) -> None:
        self._mark = mark
        self._is_local = is_local
        self._policies: dict[str, Policy] = dict(settings.approvals.items())
        self._people = {own: name for name, person in settings.people.items() for own in person.identities()}
        # With no policy, whoever can read a local store's keys owns it. A shared store has no owner.
        self._owner_approves = is_local and not settings.approvals

    def terms(self, run: Run, step: Step) -> Terms:
        """The approvers, quorum, channel and expiry that the policy gives this step's request.

        Raises Forbidden if the store has had a policy for the request's tier, and this process has none.
        """
        tier = request_of(step).tier
        self._mark.require(tier)
        policy = self._policies.get(tier, Policy())
        narrow = policy.workflows.get(run.started.workflow, Narrowing())
        expiries = [request_of(step).asked_at + each.expiry_ms for each in (policy, narrow) if each.expiry_ms]
        # The quorum never falls below the one that the request was signed with, as a weaker policy may be
        # that of another project.
        quorum = max(narrow.quorum or policy.quorum or QUORUM_DEFAULT[tier], request_of(step).quorum or 1)
        return Terms(
            approvers=(policy.approvers if narrow.approvers is None else narrow.approvers) or [],
            quorum=1 if self._owner_approves else quorum,
            channel=narrow.channel or policy.channel,
            self_approval=policy.self_approval,
            require_comment=policy.require_comment or narrow.require_comment,
            until=min([*expiries, step.until] if step.until else expiries, default=None),
        )

    def require_for_tick(self, tier: str) -> None:
        """Refuse a tick that would sign a shared store's request with no policy for its tier."""
        if not self._is_local and tier not in self._policies:
            raise Forbidden(
                f"This process has no [approvals.{tier}], so nobody can be asked. "
                "Add it to tickseal.toml, or tick from the folder that has it."
            )

    def approver(self, run: Run, step: Step, identity: str, comment: str) -> str:
        """Check that this identity may vote on the step, and return the approver's name.

        Every vote passes through here. An identity is `KIND:ID`, such as `local:ada` or `aws:ARN`.
        """
        if self._owner_approves and identity.startswith("local:"):
            return identity
        terms, tier, person = self.terms(run, step), request_of(step).tier, self._people.get(identity)
        if person is None or person not in terms.approvers:
            raise Forbidden(
                f"{identity} may not decide {tier} steps of {run.started.workflow}. Approvers are listed "
                f"under [approvals.{tier}] in tickseal.toml, and their identities under [people]."
            )
        if person in map(self._people.get, run.starters) and not terms.self_approval:
            raise Forbidden(f"{person} started this run, and so may not approve it. Ask another approver.")
        if terms.require_comment and not comment.strip():
            raise InvalidInput(
                advice(
                    "The policy requires a comment, which a button cannot carry. "
                    "Use approve or reject, as in",
                    f"approve {run.id} '{step.path}' --request {request_of(step).id} --comment TEXT",
                )
            )
        return person
