"""Every legal transition of a run, a step and an attempt. The fold refuses any other."""

from tickseal.errors import Corrupt

Transitions = dict[str, tuple[str, ...]]

RUN: Transitions = {
    "pending": ("running", "cancelling"),
    "running": ("waiting", "cancelling", "completed", "failed"),
    "waiting": ("running", "cancelling", "completed", "failed"),
    "cancelling": ("cancelled",),
    "completed": (),
    "failed": (),
    "cancelled": (),
}

STEP: Transitions = {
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

# How a step's latest attempt stands. All but `none` and `leased` are outcomes.
ATTEMPT: Transitions = {
    "none": ("leased",),
    "leased": ("succeeded", "polled", "deferred", "refused", "raised", "timed_out", "crashed", "expired"),
    "succeeded": (),
    "polled": ("leased",),  # returned Pending
    "deferred": ("leased",),  # raised RetryAfter
    "refused": ("leased",),  # raised Permanent, or broke the contract; only `resolve` leases it again
    "raised": ("leased",),
    "timed_out": ("leased",),
    "crashed": ("leased",),
    "expired": ("leased",),  # its worker never reported
}

RUN_ENDS = frozenset(state for state, onward in RUN.items() if not onward)
STEP_OPEN = frozenset({"pending", "ready", "running", "waiting"})


def moved(table: Transitions, subject: str, old: str, new: str) -> str:
    if new not in table[old]:
        raise Corrupt(f"{subject} cannot go from {old} to {new}.")
    return new
