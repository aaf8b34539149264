"""The parts of `tickseal.toml` that say who may approve, and where they are asked."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from pydantic_core import InitErrorDetails

from tickseal.base.durations import duration_ms
from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.problems import Strict, Texts
from tickseal.settings.hooks import Name

GatedTier = Literal["T2", "T3"]
_Place = tuple[str, ...]

QUORUM_DEFAULT = {"T2": 1, "T3": 2}

_CHANNEL = re.compile(r"slack:[A-Z0-9]+|discord:[0-9]+|telegram:(-?[0-9]+|@\w+)|webhook:https?://\S+")
_SLACK_USER = re.compile(r"[A-Z0-9]+/[A-Z0-9]+")


def _as_texts(value: Json) -> Json:
    """One or several, and a numeric id may go without quotes."""
    return [
        str(each) if type(each) is int else each for each in (value if isinstance(value, list) else [value])
    ]


def _check_slack(users: list[str]) -> list[str]:
    if not all(map(_SLACK_USER.fullmatch, users)):
        raise ValueError(
            "A Slack user is known by workspace and member id. Write it like T0123456789/U0123456789."
        )
    return users


def _check_channel(text: str) -> str:
    if not _CHANNEL.fullmatch(text):
        raise ValueError("This is no channel. Write slack:ID, discord:ID, telegram:ID or webhook:URL.")
    return text


def _as_ms(value: Json) -> int:
    try:
        return max(duration_ms(value), 1)
    except InvalidInput as fault:
        raise ValueError(str(fault)) from None


Identities = Annotated[list[str], BeforeValidator(_as_texts)]


class Person(Strict):
    """One person's identities. Whichever they use, they have one vote."""

    local: Identities = []  # the names that they log in with
    aws: Identities = []
    slack: Annotated[Identities, AfterValidator(_check_slack)] = []
    discord: Identities = []
    telegram: Identities = []
    webhook: Identities = []

    def identities(self) -> list[str]:
        return [f"{kind}:{own}" for kind, owns in self for own in owns]


class Narrowing(Strict):
    """Rules for one workflow. They can only ask for more than its tier does."""

    approvers: Texts | None = None
    quorum: int | None = Field(default=None, ge=1)
    channel: Annotated[str, AfterValidator(_check_channel)] | None = None
    require_comment: bool = False
    expiry_ms: Annotated[int, BeforeValidator(_as_ms)] | None = Field(default=None, alias="expiry")


class Policy(Narrowing):
    self_approval: bool = False
    workflows: dict[Name, Narrowing] = {}  # a rule under `refund@2` or `refund*` would silently never apply


class ChatSettings(Strict):
    url: str | None = None  # of a stand-in for the tool's API


class ApprovalSettings(Strict):
    approvals: dict[GatedTier, Policy] = {}
    people: dict[str, Person] = {}
    chat: dict[Literal["slack", "discord", "telegram", "webhook"], ChatSettings] = {}

    @model_validator(mode="after")
    def _check_approvals(self) -> Self:
        # An error of pydantic's own, as only that can give each fault a place, and so a line.
        faults = [
            InitErrorDetails(type="value_error", loc=place, input=None, ctx={"error": ValueError(message)})
            for place, message in (*self._shared_identities(), *self._policy_faults())
        ]
        if faults:
            raise ValidationError.from_exception_data(type(self).__name__, faults)
        return self

    def _shared_identities(self) -> Iterator[tuple[_Place, str]]:
        owners: dict[str, str] = {}
        for name, person in self.people.items():
            for identity in person.identities():
                if owners.setdefault(identity, name) != name:
                    place = ("people", name, identity.partition(":")[0])
                    yield (
                        place,
                        f"{identity} stands for two people. Keep it here or under {owners[identity]!r}.",
                    )

    def _policy_faults(self) -> Iterator[tuple[_Place, str]]:
        for tier, policy in self.approvals.items():
            approvers, quorum = policy.approvers or [], policy.quorum or QUORUM_DEFAULT[tier]
            # An approver who has no identity yet cannot vote, which matters only if too few others can.
            if len(self.people.keys() & approvers) < quorum:
                yield from _faults(("approvals", tier), approvers, quorum, list(self.people), "[people]")
            for name, narrow in policy.workflows.items():
                place = ("approvals", tier, "workflows", name)
                chosen = approvers if narrow.approvers is None else narrow.approvers
                yield from _faults(
                    place, chosen, narrow.quorum or quorum, approvers, f"the approvers of {tier}"
                )
                if (narrow.quorum or quorum) < quorum:
                    yield (
                        (*place, "quorum"),
                        f"This is a lower quorum than its tier has. Ask for {quorum} or more.",
                    )


def _faults(
    place: _Place, approvers: list[str], quorum: int, known: list[str], where: str
) -> Iterator[tuple[_Place, str]]:
    place = (*place, "approvers")
    for name in approvers:
        if name not in known:
            yield place, f"This names {name!r}, who is not in {where}. Add them there, or correct the name."
    if 0 < len(set(approvers)) < quorum:
        yield place, f"This has fewer approvers than its quorum of {quorum}. Add some, or lower the quorum."
