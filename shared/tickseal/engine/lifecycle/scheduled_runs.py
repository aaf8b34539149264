"""Recognises the runs that a schedule started, and those of them that a wrong clock left asleep."""

import re

from tickseal.errors import Corrupt, NotFound
from tickseal.journal.journal import Journal, Ledger
from tickseal.store.port import RunKey

SKEW_MS_MAX = 60_000  # between two clocks that are both taken to be right

_SLOT_RUN_ID = re.compile(r"[^~]+~[0-9]{8}T[0-9]{6}Z")


def is_slot_run(run_id: str) -> bool:
    return bool(_SLOT_RUN_ID.fullmatch(run_id))


def sleeps_in_the_future(ledger: Ledger, run: RunKey) -> bool:
    """Whether a schedule's run last moved at a time that is still to come, and only a timer will wake it."""
    soon = ledger.clock.now_ms() + SKEW_MS_MAX
    head = ledger.store.head(run) if is_slot_run(run.run_id) else None
    if head is None or head.due_at is None or head.due_at <= soon:
        return False
    journal = Journal(ledger, run)
    try:
        moved_at = [link.body.at for link in journal.replay()][-1]
    except (Corrupt, NotFound):
        return False
    state = journal.state
    reasons = {step.reason for step in state.steps.values() if step.state == "waiting"}
    return moved_at > soon and not state.run.running_steps and reasons <= {"timer", "retry", "items"}
