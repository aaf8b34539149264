"""What the fold holds of one step.

A snapshot stores these classes by position and not by name.
"""

from typing import TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from tickseal.run.encoding import by_position
from tickseal.run.events import ChildEnded, Resolved
from tickseal.run.fields import DISPLACED, Error, Finished, Hold, Reason, Signal, StartOutcome, Verdict
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref
from tickseal.run.tables import AttemptStateName, StepStateName

AT_ONCE = 0  # a `due_at` that is before any time

# Something from outside that ends a wait.
Answer: TypeAlias = Signal | Verdict | Resolved | ChildEnded | StartOutcome


class Attempts(Struct, omit_defaults=True, rename=by_position(), gc=False):
    """The calls of a step's handler."""

    state: AttemptStateName = "none"  # of the latest
    count: int = 0  # a poll, a deferral or a displaced call is not counted
    lease: int = 0  # the number of the latest call, counting every one
    worker: str | None = None  # the one that has the lease, while it runs
    first_leased_at: int | None = None
    is_idempotent: bool = False  # as the latest call was made
    memo: Ref | None = None
    may_have_acted: bool = False  # some attempt ended without saying what it had done
    is_polling: bool = False  # the handler has begun a job, and has not yet said how that ended
    deferrals: int = 0  # in a row
    is_shared: bool = False  # as the latest call was made
    was_displaced: bool = False
    goes_alone: bool = False  # no later call of it may share a process


class Vote(Struct, array_like=True, gc=False):
    approver: str
    verdict: Verdict
    comment: str


class Request(Struct, array_like=True, gc=False):
    """An approval request, with its votes."""

    id: str
    tier: str
    message: str | None
    input: Ref
    asked_at: int
    votes: tuple[Vote, ...] = ()
    quorum: int | None = None  # once the gateway has signed the request
    shown: Ref | None = None  # the chat message, once it is posted


class Items(Struct, array_like=True, gc=False):
    """How far a `for_each` step has come."""

    pages: list[Ref]
    page_items: int
    count: int
    made: int = 0  # items are made in order, as places come free
    open: int = 0
    unstored: int = 0  # how many results are in `RunState.results`
    stored: Ref | None = None  # the newest `Page` of the others
    stopped_by: Finished | None = None  # the first item that failed or was cancelled


class Call(Struct, omit_defaults=True, rename=by_position(), gc=False):
    """The run that a `core.call`, `core.loop` or `core.start` step waits for."""

    child: str | None = None
    last_message: int = 0  # the number of the last message that was taken from it
    timed_out: bool = False
    has_completed_child: bool = False
    has_acted: bool = False  # any of the step's children has had an effect
    # Of a loop.
    iteration: int = 0
    carried: Ref | None = None  # the next round's input
    unread: Ref | None = None  # the signals that the last round left


class Inheriting(Struct, omit_defaults=True, rename=by_position(), gc=False):
    """What a step of a redrive takes from the earlier runs."""

    is_checked: bool = False  # it has been compared with the inheritance
    hold: Hold | None = None
    key: str | None = None  # the idempotency key to use in place of its own
    resumes: str | None = None  # the id of the earlier entry whose work it continues
    has_result: bool = False  # it took a result, and did not run
    entry: str | None = None  # the entry with that result


class Compensating(Struct, array_like=True, gc=False):
    """What a compensation is for."""

    step: StepPath | None  # None for inherited work that no step of this run has claimed
    item: Finished | None = None  # that step's result, if it is an item
    # If it runs an earlier version's `compensate`: its key in `RunState.borrowed`, and what it is given.
    borrowed: str | None = None
    input: Ref | None = None
    message: str | None = None


class Step(Struct, omit_defaults=True, rename=by_position(), gc=False):
    """One instance of a step of the program. Change one only through `RunState.edit`."""

    path: StepPath
    attempts: Attempts = field(default_factory=Attempts)
    call: Call = field(default_factory=Call)
    inheriting: Inheriting = field(default_factory=Inheriting)
    state: StepStateName = "pending"
    due_at: int | None = None  # when `decide` must next look at it
    is_counted: bool = False  # it has been counted against the limit on steps, as it is when it first starts

    # Once it has ended.
    port: str | None = None
    output: Ref | None = None
    error: Error | None = None  # while it waits to try again, that of the last attempt

    # While it waits.
    reason: Reason | None = None
    until: int | None = None  # the end of its wait, or of its lease
    answer: Answer | None = None  # `decide` has yet to act on it
    throttle: str | None = None  # the one whose permit it waits for
    expires_at: int | None = None  # a time limit that outlasts one wait: a loop's, or one that was inherited

    # What only some steps have.
    request: Request | None = None  # the latest
    approved_input: str | None = None  # the hash of the input that may run
    items: Items | None = None
    compensating: Compensating | None = None
    signal_key: str | None = None  # of the signal that it took
    must_finish: bool = False  # it has begun something elsewhere, so a stopping run waits for it
    is_cut_short: bool = False  # it failed with no retry, as the run or its list was stopping
    has_waited_for_resolve: bool = False

    def copy(self) -> "Step":
        """A copy that can be changed, together with its parts, while this one stays as it is."""
        step = replace(self)
        step.attempts, step.call = replace(self.attempts), replace(self.call)
        step.inheriting = replace(self.inheriting)
        step.request = self.request and replace(self.request)
        step.items = self.items and replace(self.items)
        return step

    def finished(self) -> Finished:
        return Finished(self.path, self.port, self.output, self.error)

    @property
    def is_interruptible(self) -> bool:
        """Whether nothing is in flight or in doubt, so that it can be cancelled where it stands."""
        return (
            self.state in ("pending", "ready", "waiting")
            and not self.path.is_compensation
            and not self.must_finish
            and not (
                self.error and self.error.kind == DISPLACED
            )  # but for another, it would still be running
            and self.reason not in ("outcome_unknown", "items")
        )

    @property
    def is_in_doubt(self) -> bool:
        """Whether its handler may have had an effect, even if the step does not succeed."""
        return self.attempts.may_have_acted or self.attempts.is_polling

    @property
    def has_finished_rounds(self) -> bool:
        """Whether it is a call or a loop, and a child of it has completed.

        Such a child does not compensate its own work, so only this step's `compensate` can.
        """
        return self.call.has_completed_child or self.call.iteration > 0 or self.port == "exhausted"

    def is_listening(self, reason: Reason, at: int) -> bool:
        """Whether it waits for that reason, and an answer that arrives at this time would still count."""
        return (
            self.reason == reason
            and self.answer is None
            and self.due_at != AT_ONCE  # about to be cancelled
            and (self.until is None or at < self.until)
        )

    def awaits(self, child: str) -> bool:
        return self.reason == "child" and self.call.child == child and self.answer is None
