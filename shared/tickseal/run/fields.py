"""The small types that events, messages and the state have in common.

Times are milliseconds since the epoch. A field that has its default value is left out of the JSON.
"""

from typing import Final, Literal, TypeAlias

from msgspec import Struct, field

from tickseal.base.advice import command_of, with_command
from tickseal.base.values import Json
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref

Number: TypeAlias = int | float  # as `float` alone would read a stored 3 as 3.0
Role: TypeAlias = Literal["publisher", "operator", "gateway", "engine"]
Verdict: TypeAlias = Literal["approved", "rejected"]
Action: TypeAlias = Literal["output", "retry", "fail", "keep", "release"]
HoldCause: TypeAlias = Literal["differs", "follows_compensated", "started", "same_input", "orphan"]
Reason: TypeAlias = Literal[
    "timer",
    "retry",
    "throttled",
    "event",
    "approval",
    "child",
    "items",
    "outcome_unknown",
    "checking",
    "changed",
]
ObstacleKind: TypeAlias = Literal["disabled", "handler", "contract", "secret", "connection", "timeout"]
MarkName: TypeAlias = Literal[
    "replaced", "orphan", "released", "given", "claimed", "resumed", "settled", "moved",  # of an entry
    "open", "completed", "stopped", "refused",  # of an earlier child
]  # fmt: skip

SIGNAL: Final = "event"  # the reason of a step that waits for a signal, as logs and statuses spell it
MESSAGE_CHARS_MAX = 2000
DISPLACED = "displaced"  # the kind of error of a call that had begun in a shared process, and was cut short


class Stored(Struct, omit_defaults=True, gc=False):
    """Anything that is written to a log. None refers back to itself, so the garbage collector skips them."""


class Error(Stored):
    kind: str
    message: str
    command: str | None = None  # the one that `message` ends with

    @property
    def advice(self) -> str:
        return with_command(self.message, self.command)

    def as_value(self) -> dict[str, str]:
        """As expressions see it."""
        return {"kind": self.kind, "message": self.message}

    def at(self, step: StepPath | None) -> "RunError":
        return RunError(self.kind, self.message, self.command, step)


class RunError(Error):
    step: StepPath | None = None  # None if the fault is the run's as a whole


def error(kind: str, message: str) -> Error:
    """An error that can be recorded, however long its message is and whatever that holds."""
    if len(message) > MESSAGE_CHARS_MAX:
        message = f"{message[:MESSAGE_CHARS_MAX]}... (cut from {len(message):,} characters)"
    return Error(kind, message.encode(errors="backslashreplace").decode(), command_of(message))


class Pin(Stored):
    """The published version that a run is tied to."""

    workflow: str
    version: int
    seal: str


class Identity(Stored):
    """What expressions see as `run`. A redrive has that of the first run."""

    id: str
    tenant: str
    actor: Json  # text, except where format 1 stored something else
    started_at: str

    def as_value(self) -> dict[str, Json]:
        return {"id": self.id, "tenant": self.tenant, "actor": self.actor, "started_at": self.started_at}


class Ticket(Stored):
    """A run's place in the queue for its concurrency key."""

    key: str
    place: int
    holders_max: int = field(name="max")


class Limits(Stored):
    """A run's limits, or the share of them that a child holds. None is no limit."""

    steps: int | None = None
    cost: Number | None = None
    ends_at: int | None = None


class Used(Stored):
    steps: int
    cost: Number


class Called(Stored, tag_field="kind", tag="call"):
    """The origin of a child: the step that waits for it."""

    run: str
    step: StepPath


class Started(Stored, tag_field="kind", tag="start"):
    """The origin of a run that a `core.start` step started."""

    run: str
    step: StepPath


class Scheduled(Stored, tag_field="kind", tag="schedule"):
    slot: str
    missed: int


Origin: TypeAlias = Called | Started | Scheduled


class Sender(Stored):
    """The run on whose behalf the engine sent a signal or a cancel, which otherwise only an operator may."""

    run: str
    step: StepPath | None = None


class Signal(Stored, tag_field="type", tag="signal"):
    name: str
    payload: Ref
    id: str | None = None  # as its sender gave it

    @property
    def key(self) -> str | None:
        return None if self.id is None else self.key_of(self.name, self.id)

    @staticmethod
    def key_of(name: str, signal_id: str) -> str:
        """What a repeat is known by. Senders of different signals may choose one id, such as an order's."""
        return f"{name} {signal_id}"


class Question(Stored):
    """What an approval request asks."""

    id: str
    tier: str
    message: str | None


class Binding(Stored):
    """What a vote signs, so that it cannot be moved to another run, step, item, request or input."""

    first_hash: str
    seal: str
    step: StepPath
    phase: str
    request: str
    input_hash: str


class Ending(Stored, kw_only=True):
    """What a child tells its parent of its end."""

    state: Literal["completed", "failed", "cancelled"]
    output: Ref | None
    error: RunError | None
    steps: int
    cost: Number
    compensation_failed: bool = field(name="undo_failed")
    has_acted: bool = True  # it, or a child of its own, has had an effect. Format 1 did not say.
    unread: Ref | None = None  # a list of `Signal`
    spent_share: Literal["steps", "cost", "duration"] | None = None  # format 1: the limit that stopped it


class StartOutcome(Stored, tag_field="type", tag="start_outcome"):
    """What came of a message that starts a run.

    A `CallChild` gets one only if it is refused. Otherwise the parent next hears from the child itself.
    """

    state: Literal["success", "exists", "refused"]
    error: Error | None = None


class Finished(Stored):
    """What is kept of a step or item that has left the state."""

    path: StepPath
    port: str | None = None
    output: Ref | None = None
    error: Error | None = None


class Page(Stored):
    """Finished steps that were moved from the state to a stored value. Pages form a chain."""

    earlier: Ref | None
    steps: list[Finished]


class Mark(Stored, array_like=True):
    """What has become of an entry of the inheritance. See `inheritance.marks`."""

    entry: str
    name: MarkName
    # Only an effect has these.
    handler: str | None = None
    likeness: str | None = None


class Check(Stored):
    """A step's question to the arbiter: has an earlier run already done what this step is about to do?"""

    run: str
    step: str
    handler: str
    likeness: str
    is_consequential: bool
    since: int  # only entries with a later `order` count


class Hold(Stored):
    """Why a step of a redrive may not run yet."""

    cause: HoldCause | None = None  # None until its check is answered
    effect: str | None = None  # the id of the step's own earlier entry, if that effect is what holds it
    check: Check | None = None  # otherwise, its question to the arbiter
    key: str | None = None  # the idempotency key to run under, if the hold ends by itself


class InheritanceTerms(Stored):
    """What a redrive's child must know besides its own part of the inheritance."""

    arbiter: str
    watched: dict[str, bool]  # see `holds.watched`
    marks: list[Mark]
