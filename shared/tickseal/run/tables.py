"""Every legal transition of a run, a step and an attempt. The fold refuses any other."""

from collections.abc import Mapping
from typing import Literal, TypeAlias, TypeVar, get_args

from tickseal.errors import Corrupt

RunStateName: TypeAlias = Literal[
    "pending", "running", "waiting", "completed", "failed", "cancelling", "cancelled"
]
StepStateName: TypeAlias = Literal[
    "pending", "ready", "running", "waiting", "succeeded", "failed", "skipped", "cancelled", "compensated"
]
Outcome: TypeAlias = Literal[
    "succeeded",
    "polled",
    "deferred",
    "refused",
    "raised",
    "timed_out",
    "crashed",
    "expired",
    "displaced",
    "cancelled",
]
AttemptStateName: TypeAlias = Literal["none", "leased", Outcome]

State = TypeVar("State", bound=str)

RUN: dict[RunStateName, tuple[RunStateName, ...]] = {
    "pending": ("running", "cancelling"),
    "running": ("waiting", "cancelling", "completed", "failed"),
    "waiting": ("running", "cancelling", "completed", "failed"),
    "cancelling": ("cancelled",),
    "completed": (),
    "failed": (),
    "cancelled": (),
}

STEP: dict[StepStateName, tuple[StepStateName, ...]] = {
    "pending": ("ready", "skipped", "cancelled"),
    "ready": ("running", "waiting", "succeeded", "failed", "cancelled"),
    "running": ("waiting", "succeeded", "failed"),
    "waiting": ("ready", "waiting", "succeeded", "failed", "cancelled"),
    "succeeded": ("compensated",),
    "failed": (),
    "skipped": (),
    "cancelled": (),
    "compensated": (),
}

# How a step's latest attempt stands.
ATTEMPT: dict[AttemptStateName, tuple[AttemptStateName, ...]] = {
    "none": ("leased",),
    "leased": get_args(Outcome),
    "succeeded": (),
    "polled": ("leased",),  # returned Pending
    "deferred": ("leased",),  # raised RetryAfter
    "refused": ("leased",),  # raised Permanent, or broke the contract; only `resolve` leases it again
    "raised": ("leased",),
    "timed_out": ("leased",),
    "crashed": ("leased",),
    "expired": ("leased",),  # its worker never reported
    "displaced": ("leased",),  # it was in a shared process, and was cut short by what may be another's fault
    "cancelled": (),  # it was pure, and was ended because its run or list was stopping
}

RUN_ENDS = frozenset(state for state, onward in RUN.items() if not onward)
STEP_OPEN = frozenset({"pending", "ready", "running", "waiting"})


def moved(table: Mapping[State, tuple[State, ...]], subject: str, old: State, new: State) -> State:
    """Returns `new`, if the table allows it after `old`."""
    if new not in table[old]:
        raise Corrupt(f"{subject} cannot go from {old} to {new}.")
    return new
