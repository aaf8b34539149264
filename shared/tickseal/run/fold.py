"""Applies events to a run's state, and refuses any that the tables or the gate rule out.

The same code runs when an event is first made and whenever the log is read. It reads no stored value,
and over a run, its work for an event does not grow with the program or the history.
"""

from collections.abc import Callable

from tickseal.errors import Corrupt
from tickseal.run import tables
from tickseal.run.events import Event
from tickseal.run.inheritance import marks
from tickseal.run.rules import facts, items, run, shares, steps, undo
from tickseal.run.state import RunState
from tickseal.run.step import AT_ONCE

_RULES: dict[str, Callable[[RunState, Event, int], None]] = {
    "run_started": run.run_started,
    "run_queued": run.no_change,
    "run_admitted": run.run_admitted,
    "run_blocked": run.run_blocked,
    "run_unblocked": run.run_unblocked,
    "cancel_asked": run.cancel_asked,
    "run_stopping": run.run_stopping,
    "run_ended": run.run_ended,
    "dismissed": run.dismissed,
    "redriven": run.redriven,
    "message_sent": run.message_sent,
    "message_delivered": run.message_delivered,
    "snapshot_taken": run.no_change,
    "signalled": facts.signalled,
    "resolved": facts.resolved,
    "request_signed": facts.request_signed,
    "voted": facts.voted,
    "child_ended": facts.child_ended,
    "child_heard": facts.child_heard,
    "share_returned": shares.share_returned,
    "child_rested": shares.child_rested,
    "share_granted": shares.share_granted,
    "share_raised": shares.share_raised,
    "inheritance_asked": marks.inheritance_asked,
    "inherited": marks.inherited,
    "entries_marked": marks.entries_marked,
    "effect_given": marks.effect_given,
    "signals_freed": marks.signals_freed,
    "check_held": marks.check_held,
    "check_dropped": marks.check_dropped,
    "inherited_work_listed": undo.inherited_work_listed,
    "step_checked": steps.step_checked,
    "step_leased": steps.step_leased,
    "step_waiting": steps.step_waiting,
    "step_woken": steps.step_woken,
    "step_succeeded": steps.step_succeeded,
    "step_failed": steps.step_failed,
    "step_skipped": steps.step_skipped,
    "step_cancelled": steps.step_cancelled,
    "late_result": steps.late_result,
    "step_expanded": items.step_expanded,
    "compensation_begun": undo.compensation_begun,
}
# These can follow the end of a run.
_AFTERWARDS = {"late_result", "message_sent", "message_delivered", "dismissed", "redriven", "snapshot_taken"}
# These leave a run `pending`.
_BEFOREHAND = {"run_started", "signalled", "cancel_asked", "snapshot_taken", "inherited", "entries_marked"}


def apply(state: RunState, event: Event, at: int) -> None:
    kind = event["type"]
    if state.run.state in tables.RUN_ENDS and kind not in _AFTERWARDS:
        raise Corrupt(f"The event {kind} follows the end of the run.")
    if state.run.state == "pending" and kind not in _BEFOREHAND:
        run.move_run(state, "running")
    _RULES[kind](state, event, at)


def settle(state: RunState) -> None:
    """After a record: a run that has begun is `running` if a step is or could be, and else `waiting`."""
    own = state.run
    if own.state not in ("running", "waiting"):
        return
    moves = own.running_steps or (own.ready_steps and not own.blocked) or _has_answer(state)
    to = "running" if moves else "waiting"
    if to != own.state:
        run.move_run(state, to)


def _has_answer(state: RunState) -> bool:
    timer = state.next_timer()
    return timer is not None and timer.due_at == AT_ONCE
