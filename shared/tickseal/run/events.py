"""The events of a run's log, and the role that must have signed each.

An event is stored as a JSON object whose `type` is its tag. What is stored is fixed: to rename an attribute,
keep its stored name with `field(name=...)`. A test holds these classes to the stored names that
`tests/frozen/stored_names.txt` lists.
"""

from collections.abc import Iterator
from typing import ClassVar, Literal

from msgspec import Raw, field
from msgspec.structs import astuple

from tickseal.base.advice import with_command
from tickseal.base.values import Json
from tickseal.run.fields import (
    Action,
    Binding,
    Check,
    Ending,
    Error,
    Finished,
    Hold,
    Identity,
    Limits,
    Mark,
    Number,
    ObstacleKind,
    Origin,
    Pin,
    Question,
    Reason,
    Role,
    RunError,
    Sender,
    StartOutcome,
    Stored,
    Ticket,
    Used,
    Verdict,
)
from tickseal.run.messages import Message
from tickseal.run.paths import StepPath
from tickseal.run.refs import Blob, Joined, Ref
from tickseal.run.tables import Outcome

_ABSENT = Raw()


class Event(Stored, tag_field="type"):
    role: ClassVar[Role] = "engine"

    @property
    def tag(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def signer(self) -> Role:
        return self.role

    def blobs(self) -> Iterator[Blob]:
        """The blobs that this event refers to."""
        return _blobs_among(astuple(self))


class StepEvent(Event):
    step: StepPath


class AttemptEnd(StepEvent, kw_only=True):
    """An event that ends the step's attempt, if it has a `lease`."""

    lease: int | None = None
    outcome: Outcome | None = None
    cost: Number = 0


# What operators do.


class _Delegable(Event, kw_only=True):
    """An event that an operator signs, unless it has an `origin`.

    With one, the engine signs it, on behalf of a schedule or another run.
    """

    role = "operator"

    origin: object = None

    @property
    def signer(self) -> Role:
        return "engine" if self.origin else self.role


class RunStarted(_Delegable, tag="run_started", kw_only=True):
    workflow: str
    version: int
    seal: str
    input: Ref
    nonce: str  # random, so that no other run has this one's idempotency keys
    actor: str
    origin: Origin | None = None
    starters: list[str] = []  # if there are more than `actor`: see `Run.starters`
    ticket: Ticket | None = None
    share: Limits | None = None
    # Of a redrive.
    redrive_of: str | None = None
    redrives: int = 0
    identity: Identity | None = None
    format_1_actor: Json = None  # what expressions see as `run.actor`, if it was not text
    # Of a redrive that format 1 started.
    format_1_inheritance: Ref | None = field(default=None, name="legacy")
    generations: dict[str, int] = {}
    signal_ids: list[str] = []

    @property
    def pin(self) -> Pin:
        return Pin(self.workflow, self.version, self.seal)

    @property
    def is_format_1_redrive(self) -> bool:
        return self.format_1_inheritance is not None


class Signalled(_Delegable, tag="signalled", kw_only=True):
    name: str
    payload: Ref
    actor: str
    id: str | None = None
    origin: Sender | None = None
    is_older: bool = False  # it was sent to an earlier run, so it goes before this run's own


class CancelAsked(_Delegable, tag="cancel_asked", kw_only=True):
    compensate: bool
    actor: str | None = None
    origin: Sender | None = None


class Redriven(_Delegable, tag="redriven", kw_only=True):
    to: str
    actor: str | None = None
    origin: Origin | None = None


class Resolved(StepEvent, tag="resolved"):
    role = "operator"

    action: Action
    actor: str
    attempt: int | None = None
    port: str | None = None
    output: Ref | None = None
    effect: Ref | None = None  # the `Entry` that the step takes as its own


class EffectGiven(Event, tag="effect_given"):
    role = "operator"

    mark: Mark
    to: str  # a run and a step, with a space between
    actor: str


class Dismissed(Event, tag="dismissed"):
    role = "operator"

    actor: str


# Approvals.


class RequestSigned(StepEvent, tag="request_signed"):
    role = "gateway"

    binding: Binding
    approvers: list[str]
    quorum: int
    until: int | None
    shown: Ref | None = None  # the chat message, once it is posted


class Voted(StepEvent, tag="voted"):
    role = "gateway"

    binding: Binding
    verdict: Verdict
    approver: str
    identity: str
    quorum: int
    comment: str
    shown: Ref


# Any step.


class StepLeased(StepEvent, tag="step_leased"):
    lease: int
    until: int
    input_hash: str
    worker: str
    code: str
    idempotent: bool
    shared: bool = False  # the call may be in one process with others


class StepWaiting(AttemptEnd, tag="step_waiting"):
    reason: Reason
    until: int | None
    # After an attempt.
    error: Error | None = None
    memo: Ref | None = None
    # For a permit.
    throttle: str | None = None
    # For a signal.
    signal: str | None = None
    # For approval.
    request: Question | None = None
    input: Ref | None = None
    # In a redrive.
    hold: Hold | None = None
    # For another run.
    child: str | None = None
    iteration: int | None = None
    carried: Ref | None = None
    expires_at: int | None = None
    share: Limits | None = None
    must_finish: bool = field(default=False, name="settling")
    timed_out: bool = False


class StepWoken(StepEvent, tag="step_woken"):
    # For a loop's next round.
    carried: Ref | None = None
    unread: Ref | None = None


class StepSucceeded(AttemptEnd, tag="step_succeeded"):
    port: str
    output: Ref
    # In a redrive.
    inherited: bool = False
    entry: str | None = None
    effect: Ref | None = None  # that entry, if a person gave it to the step


class StepFailed(AttemptEnd, tag="step_failed"):
    port: str
    error: Error
    output: Ref | None = None
    follows_failure: bool = False  # another item of its list failed first, and decides the list's port
    # In a redrive.
    inherited: bool = False
    entry: str | None = None


class StepSkipped(StepEvent, tag="step_skipped"):
    pass


class StepCancelled(StepEvent, tag="step_cancelled"):
    pass


class LateResult(AttemptEnd, tag="late_result"):
    """A result that came after its lease was over. It is only evidence."""

    port: str | None = None
    output: Ref | None = None
    memo: Ref | None = None
    error: Error | None = None


# Signals.


class SignalKeysStored(Event, tag="signal_keys_stored"):
    """Moves the keys of the signals that this run was sent out of the state, and into `buckets`.

    A signal's key is its name and id, by which a repeat is recognised.
    """

    buckets: list[Ref]

    def blobs(self) -> Iterator[Blob]:
        return _blobs_among(tuple(self.buckets))


# Lists.


class StepExpanded(StepEvent, tag="step_expanded"):
    """A `for_each` step has evaluated its list of items.

    A large list is stored in pages, so that starting one item does not read them all.
    """

    items: Ref  # the first page
    count: int
    later_pages: list[Ref] = []
    page_items: int | None = None  # how many each page has, if there are several

    def blobs(self) -> Iterator[Blob]:
        return _blobs_among((self.items, *self.later_pages))


class ItemsStored(StepEvent, tag="items_stored"):
    """Moves the results of the items that have finished so far out of the state, and into a stored `Page`."""

    page: Ref


# Compensation.


class CompensationBegun(StepEvent, tag="compensation_begun"):
    """A compensation begins. `step` is the step whose work it compensates."""

    # For inherited work.
    path: StepPath | None = field(default=None, name="name")  # of the compensation itself
    entry: str | None = None
    # For inherited work that an earlier version's `compensate` is borrowed for.
    borrowed: str | None = field(default=None, name="by")  # that version's seal, a space, and the step
    sealed: Raw = _ABSENT  # the first time, that `compensate` and its contract
    input: Ref | None = None
    message: str | None = None


class CompensableStored(Event, tag="compensable_stored"):
    """Moves the finished steps that have a `compensate` out of the state, and into a stored `Page`."""

    page: Ref


class CompensableRecalled(Event, tag="compensable_recalled"):
    """Brings the newest page of `CompensableStored` back into the state, to compensate its steps next."""

    steps: list[Finished]
    earlier: Ref | None


class InheritedWorkListed(Event, tag="inherited_work_listed"):
    entries: list[str]
    uncompensated: list[str]


# Children, and their shares of the limits.


class ChildHeard(StepEvent, tag="child_heard"):
    number: int


class ChildEnded(Ending, Event, tag="child_ended"):
    step: StepPath
    child: str


class ChildRested(StepEvent, tag="child_rested"):
    used: Used
    wants: int | None


class ShareGranted(StepEvent, tag="share_granted"):
    share: Limits


class ShareReturned(Event, tag="share_returned"):
    wants: int | None


class ShareRaised(Event, tag="share_raised"):
    share: Limits
    number: int


# A redrive's inheritance.


class InheritanceAsked(Event, tag="inheritance_asked"):
    pass


class Inherited(Event, tag="inherited"):
    inheritance: Ref
    asks_again: list[str]
    signal_ids: list[str]
    marks: list[Mark] = []
    arbiter: str | None = None
    watched: dict[str, bool] = {}
    is_unreadable: bool = field(default=False, name="fault")


class StepChecked(StepEvent, tag="step_checked"):
    """The step has been compared with the inheritance, and may run."""

    key: str | None = None
    expires_at: int | None = None
    resumes: str | None = None
    may_have_acted: bool = False


class EntriesMarked(Event, tag="entries_marked"):
    marks: list[Mark]


class SignalsFreed(Event, tag="signals_freed"):
    signal_ids: list[str]


class CheckHeld(Event, tag="check_held"):
    check: Check


class CheckDropped(Event, tag="check_dropped"):
    check: Check


# The run as a whole.


class RunQueued(Event, tag="run_queued"):
    pass


class RunAdmitted(Event, tag="run_admitted"):
    pass


class RunBlocked(StepEvent, tag="run_blocked"):
    reason: Literal["blocked", "capacity"]
    cause: str
    command: str | None = None  # the one that `cause` ends with
    obstacle: ObstacleKind | None = None  # if the reason is `blocked`

    @property
    def advice(self) -> str:
        return with_command(self.cause, self.command)


class RunUnblocked(Event, tag="run_unblocked"):
    pass


class RunStopping(Event, tag="run_stopping"):
    error: RunError


class RunEnded(Event, tag="run_ended"):
    state: Literal["completed", "failed", "cancelled"]
    output: Ref | None = None
    uncompensated: list[str] = []


class MessageSent(Event, tag="message_sent"):
    to: str
    message: Message

    def blobs(self) -> Iterator[Blob]:
        return _blobs_among(astuple(self.message))


class MessageDelivered(Event, tag="message_delivered"):
    number: int
    answer: StartOutcome | None = None


class SnapshotTaken(Event, tag="snapshot_taken"):
    """Always the last event of its record."""

    state: Ref
    format: int = 1


def _blobs_among(fields: tuple[object, ...]) -> Iterator[Blob]:
    for value in fields:
        stored = value.parts if isinstance(value, Joined) else value
        if isinstance(stored, Blob):
            yield stored
