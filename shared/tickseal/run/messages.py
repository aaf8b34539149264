"""What a run tells others. A message waits in the run's outbox until its delivery is recorded."""

from typing import TypeAlias

from msgspec import Struct

from tickseal.run.fields import (
    Check,
    Ending,
    HoldCause,
    Identity,
    InheritanceTerms,
    Limits,
    Mark,
    Pin,
    Stored,
    Ticket,
    Used,
)
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref

# The receivers. Another run is `run:ID`.
GATEWAY = "gateway"
CONCURRENCY = "concurrency"
LINEAGE = "lineage"
RUN = "run"


def to_run(run_id: str) -> str:
    return f"{RUN}:{run_id}"


def run_named(receiver: str) -> str:
    return receiver.removeprefix(f"{RUN}:")


class _Message(Stored, tag_field="news"):
    pass


# To the gateway.


class _AboutRequest(_Message):
    step: StepPath
    request: str


class RequestOpened(_AboutRequest, tag="asked"):
    pass


class RequestApproved(_AboutRequest, tag="approved"):
    approvers: list[str]
    comment: str


class RequestRejected(_AboutRequest, tag="rejected"):
    approvers: list[str]
    comment: str


class RequestExpired(_AboutRequest, tag="expired"):
    pass


class RequestCancelled(_AboutRequest, tag="cancelled"):
    pass


# To the receiver for concurrency keys, in `engine/lifecycle/concurrency.py`.


class KeyWanted(_Message, tag="queued"):
    ticket: Ticket


class KeyReleased(_Message, tag="released"):
    ticket: Ticket


# To the receiver that builds a redrive's inheritance, in `engine/lifecycle/lineage.py`.


class InheritanceWanted(_Message, tag="inherit"):
    pass


# To a run that does not exist yet.


class _Start(_Message):
    step: StepPath
    pin: Pin
    input: Ref
    nonce: str
    actor: str
    starters: list[str]


class StartRun(_Start, tag="start"):
    pass


class CallChild(_Start, tag="call"):
    iteration: int | None = None  # format 1 did not number its rounds
    share: Limits | None = None
    unread: Ref | None = None  # the signals that the round before it left
    # In a redrive.
    inheritance: Ref | None = None
    terms: InheritanceTerms | None = None
    redrive_of: str | None = None
    identity: Identity | None = None


# To a child, or to a descendant that has sent a check. `step` is the sender's own step, except in
# `CheckAnswered`, where it is the receiver's.


class CancelChild(_Message, tag="cancel"):
    step: StepPath
    compensate: bool


class ShareGiven(_Message, tag="granted"):
    step: StepPath
    share: Limits


class CheckAnswered(_Message, tag="checked"):
    step: StepPath
    cause: HoldCause | None  # None if the step may run


# To a parent. `step` is the one that waits for the sender.


class Ended(Ending, _Message, tag="ended"):
    step: StepPath


class Rested(_Message, tag="rested"):
    step: StepPath
    used: Used
    wants: int | None


class Marked(_Message, tag="marked"):
    step: StepPath
    marks: list[Mark]


class CheckAsked(_Message, tag="check"):
    step: StepPath
    check: Check


class OrphansReleased(_Message, tag="release"):
    step: StepPath
    handler: str


RequestClosed: TypeAlias = RequestApproved | RequestRejected | RequestExpired | RequestCancelled
ToGateway: TypeAlias = RequestOpened | RequestClosed
ToParent: TypeAlias = Ended | Rested | Marked | CheckAsked | OrphansReleased
ToChild: TypeAlias = CancelChild | ShareGiven | CheckAnswered
Message: TypeAlias = (
    ToGateway | KeyWanted | KeyReleased | InheritanceWanted | StartRun | CallChild | ToChild | ToParent
)


class Envelope(Struct, array_like=True):
    """A message in the outbox. A run numbers its messages from 1, so a receiver can tell a repeat."""

    number: int
    sent_at: int
    to: str
    message: Message
