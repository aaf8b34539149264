"""Applies events to a run's state, and refuses any that the tables or an approval rule out.

The same code runs when an event is first made and whenever the log is read. It reads no stored value,
and over a run, its work for an event does not grow with the program or the history.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from tickseal.base.durations import format_instant
from tickseal.errors import Corrupt
from tickseal.run import (
    approvals,
    attempts,
    children,
    compensation,
    events,
    lifecycle,
    limits,
    lists,
    outbox,
    resolutions,
    signals,
    snapshot,
    steps,
)
from tickseal.run.events import Event, RunStarted, SnapshotTaken
from tickseal.run.fields import Identity
from tickseal.run.inheritance import holds, marks, take_up
from tickseal.run.state import Programs, Run, RunState
from tickseal.run.step import AT_ONCE
from tickseal.run.tables import RUN_ENDS
from tickseal.run.turn import Turn
from tickseal.run.values import Values

E = TypeVar("E", bound=Event)
Rule = Callable[[RunState, Any, int], None]  # takes the state, the event and its time


def _rule(kind: type[E], rule: Callable[[RunState, E, int], None]) -> tuple[type[Event], Rule]:
    """Pairs them, so that mypy can check that the rule takes that event."""
    return kind, rule


def _no_change(state: RunState, event: Event, at: int) -> None:
    """For an event that is only there to be read."""


RULES = dict(
    [
        _rule(events.RunStarted, lifecycle.run_started),
        _rule(events.RunQueued, _no_change),
        _rule(events.RunAdmitted, lifecycle.run_admitted),
        _rule(events.RunBlocked, lifecycle.run_blocked),
        _rule(events.RunUnblocked, lifecycle.run_unblocked),
        _rule(events.CancelAsked, lifecycle.cancel_asked),
        _rule(events.RunStopping, lifecycle.run_stopping),
        _rule(events.RunEnded, lifecycle.run_ended),
        _rule(events.Dismissed, lifecycle.dismissed),
        _rule(events.Redriven, lifecycle.redriven),
        _rule(events.SnapshotTaken, _no_change),
        _rule(events.MessageSent, outbox.message_sent),
        _rule(events.MessageDelivered, outbox.message_delivered),
        _rule(events.StepWaiting, steps.step_waiting),
        _rule(events.StepWoken, steps.step_woken),
        _rule(events.StepSucceeded, steps.step_succeeded),
        _rule(events.StepFailed, steps.step_failed),
        _rule(events.StepSkipped, steps.step_skipped),
        _rule(events.StepCancelled, steps.step_cancelled),
        _rule(events.StepLeased, attempts.step_leased),
        _rule(events.LateResult, attempts.late_result),
        _rule(events.RequestSigned, approvals.request_signed),
        _rule(events.Voted, approvals.voted),
        _rule(events.Signalled, signals.signalled),
        _rule(events.SignalKeysStored, signals.signal_keys_stored),
        _rule(events.Resolved, resolutions.resolved),
        _rule(events.ChildHeard, children.child_heard),
        _rule(events.ChildEnded, children.child_ended),
        _rule(events.StepExpanded, lists.step_expanded),
        _rule(events.ItemsStored, lists.items_stored),
        _rule(events.CompensationBegun, compensation.compensation_begun),
        _rule(events.CompensableStored, compensation.compensable_stored),
        _rule(events.CompensableRecalled, compensation.compensable_recalled),
        _rule(events.InheritedWorkListed, compensation.inherited_work_listed),
        _rule(events.ChildRested, limits.child_rested),
        _rule(events.ShareGranted, limits.share_granted),
        _rule(events.ShareReturned, limits.share_returned),
        _rule(events.ShareRaised, limits.share_raised),
        _rule(events.InheritanceAsked, take_up.inheritance_asked),
        _rule(events.Inherited, take_up.inherited),
        _rule(events.StepChecked, take_up.step_checked),
        _rule(events.SignalsFreed, take_up.signals_freed),
        _rule(events.EntriesMarked, marks.entries_marked),
        _rule(events.EffectGiven, marks.effect_given),
        _rule(events.CheckHeld, holds.check_held),
        _rule(events.CheckDropped, holds.check_dropped),
    ]
)
_MAY_FOLLOW_THE_END = (
    events.LateResult,
    events.MessageSent,
    events.MessageDelivered,
    events.Dismissed,
    events.Redriven,
    events.SnapshotTaken,
)
_LEAVE_A_RUN_PENDING = (
    events.RunStarted,
    events.Signalled,
    events.CancelAsked,
    events.SnapshotTaken,
    events.SignalKeysStored,
    events.Inherited,
    events.EntriesMarked,
)


def begin(
    tenant: str, run_id: str, started: RunStarted, at: int, programs: Programs, *, archive: bool = False
) -> RunState:
    """The state after a run's first event."""
    actor = started.actor if started.format_1_actor is None else started.format_1_actor
    identity = started.identity or Identity(run_id, tenant, actor, format_instant(at))
    state = RunState(Run(run_id, tenant, started, at, identity), programs, archive=archive)
    lifecycle.begin(state)
    return state


def apply(state: RunState, event: Event, at: int) -> None:
    """Change the state by one event, with the function that `RULES` pairs with its type."""
    if state.run.state in RUN_ENDS and not isinstance(event, _MAY_FOLLOW_THE_END):
        raise Corrupt(f"The event {event.tag} follows the end of the run.")
    if state.run.state == "pending" and not isinstance(event, _LEAVE_A_RUN_PENDING):
        lifecycle.move_run(state, "running")
    RULES[type(event)](state, event, at)


def end_record(state: RunState) -> None:
    """Set the run's state after a record: `running` if some step is running or can start, else `waiting`."""
    run = state.run
    if run.state not in ("running", "waiting"):
        return
    moves = run.running_steps or (run.ready_steps and not run.blocked) or state.next_due(AT_ONCE)
    if (run.state == "running") != bool(moves):
        lifecycle.move_run(state, "running" if moves else "waiting")


def new_turn(state: RunState, values: Values, now: int) -> Turn:
    return Turn(state, values, now, apply)


def take_snapshot(turn: Turn) -> None:
    """End the turn with a snapshot. Whatever grows with the finished work first leaves the state."""
    lists.store_results(turn)
    signals.store_keys(turn)
    compensation.store_compensable(turn)
    turn.emit(SnapshotTaken(turn.values.put_own(snapshot.snapshot_of(turn.state)), snapshot.FORMAT))
