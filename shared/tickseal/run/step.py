"""What the fold holds of one step."""

from typing import Any

from tickseal.base.values import Json
from tickseal.run.events import Error
from tickseal.run.refs import Ref

AT_ONCE = 0


class Step:
    """One instance of a node. Defaults live on the class, so `vars` holds only what has been set."""

    name: str
    node: str
    index: int = -1  # of a `for_each` item
    phase: str = "do"
    state: str = "pending"
    due_at: int | None = None  # when `decide` must next look at it

    # Of a compensation.
    undoes: str | None = None  # the step of this run whose work it undoes, if there is one
    borrowed: str | None = None  # the earlier version's `compensate` that it runs, with these two values
    given_input: Ref | None = None
    given_message: Json = None

    is_counted: bool = False  # against the limit on steps, which happens when it first starts
    settling: bool = False  # it has begun something elsewhere, which must be seen to its end

    reason: str | None = None  # why it waits
    until: int | None = None  # the end of its wait or lease
    answer: Json = None  # a fact that ends its wait, not yet acted on

    attempt_state: str = "none"
    attempts: int = 0
    lease: int = 0  # unlike `attempts`, never given back, so it names one call of the handler
    worker: str | None = None
    first_leased_at: int | None = None
    is_repeatable: bool = False  # whether the latest attempt was idempotent
    memo: Ref | None = None
    may_have_acted: bool = False  # some attempt ended without saying what it had done
    is_polling: bool = False  # its handler has begun a job that has not said how it ended
    was_resolvable: bool = False  # it has waited for `resolve` before
    signal_id: str | None = None  # of the signal that it was given

    request: Json = None  # the latest approval request, with its votes
    approved: str | None = None  # the hash of the input that may run

    items: Ref | None = None  # of a `for_each` step
    count: int = 0
    made_items: int = 0
    open_items: int = 0
    spoiled_by: str | None = None  # the first item that failed or was cancelled

    child: str | None = None  # the run that it waits for
    iteration: int = 0
    carried: Ref | None = None  # a loop's input, after the first
    expires_at: int | None = None  # outlasts `until`: across a loop's iterations, or for a redrive
    timed_out: bool = False
    has_completed_child: bool = False
    has_acted: bool = False  # whether any of its children has
    heard: int = 0  # the number of the last message from its child
    unread: Ref | None = None  # the signals that a loop's last round left

    # In a redrive.
    is_checked: bool = False  # against what the run inherits
    hold: Json = None  # why it waits as `changed`
    key: str | None = None  # its idempotency key, if that is not the usual one
    resumes: str | None = None  # the entry that it goes on with
    entry: str | None = None  # the entry whose result it took
    is_inherited: bool = False

    is_cut_short: bool = False  # it failed with no retry, as the run was stopping
    port: str | None = None
    output: Ref | None = None
    error: Error | None = None

    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__ = fields

    @property
    def is_interruptible(self) -> bool:
        """Whether nothing is in flight or in doubt, so that it can be stopped where it stands."""
        return (
            self.state in ("pending", "ready", "waiting")
            and self.phase == "do"
            and not self.settling
            and self.reason not in ("outcome_unknown", "items")
        )

    @property
    def is_in_doubt(self) -> bool:
        """Whether its handler may have had an effect, if it does not succeed."""
        return self.may_have_acted or self.is_polling

    @property
    def has_finished_rounds(self) -> bool:
        """Whether it is a loop with a child that completed, whose work only the loop's success could undo."""
        return self.has_completed_child or self.iteration > 0 or self.port == "exhausted"

    def is_listening(self, reason: str, at: int) -> bool:
        """Whether a fact that arrives at this time can still end its wait."""
        return (
            self.reason == reason
            and self.answer is None
            and self.due_at != AT_ONCE  # about to be cancelled
            and (self.until is None or at < self.until)
        )

    def awaits(self, child: str) -> bool:
        return self.reason == "child" and self.child == child and self.answer is None


def item_name(step_id: str, index: int) -> str:
    return f"{step_id}[{index}]"
