"""What a run does when no step is open: compensate, or end and tell whoever waits for it."""

from tickseal.base.values import encoded
from tickseal.errors import InvalidInput
from tickseal.run import signals
from tickseal.run.events import CONCURRENCY, error, to_run
from tickseal.run.inheritance import compensation
from tickseal.run.rules import undo
from tickseal.run.turn import Turn


def finish(turn: Turn) -> None:
    state, run = turn.state, turn.state.run
    if not run.stopping:
        _complete(turn)
    elif not (state.compensates and _compensate_next(turn)):
        left = (
            {"uncompensated": sorted(state.uncompensated)}
            if state.compensates and state.uncompensated
            else {}
        )
        turn.emit("run_ended", state="cancelled" if run.state == "cancelling" else "failed", **left)
    if state.ended:
        _announce(turn)


def _compensate_next(turn: Turn) -> bool:
    """Its own work is newer than all that it inherited. False if nothing is left."""
    state = turn.state
    if name := undo.newest(state):
        turn.emit("compensation_begun", step=name)
        return True
    if state.run.inheritance and not state.run.has_listed_inherited_work:
        compensation.list_inherited_work(turn)
    if entry_id := undo.newest_inherited(state):
        compensation.begin_next(turn, entry_id)
    return entry_id is not None


def _complete(turn: Turn) -> None:
    program = turn.state.program
    try:
        output = turn.values.put(
            program.output(turn.scope(program.sealed["output_reads"])), "The run's output"
        )
    except InvalidInput as fault:
        turn.emit("run_stopping", error={"step": None, **error("output", str(fault))})
    else:
        turn.emit("run_ended", state="completed", output=output)


def _announce(turn: Turn) -> None:
    run = turn.state.run
    if "ticket" in run.started:
        turn.emit("message_sent", to=CONCURRENCY, news="released", ticket=run.started["ticket"])
    if run.parent:
        unread = signals.unread(turn.state) if run.state == "completed" else []
        turn.emit(
            "message_sent",
            to=to_run(run.parent),
            news="ended",
            step=run.started["origin"]["step"],
            state=run.state,
            output=run.output,
            error=run.error,
            steps=run.steps_used,
            cost=run.cost,
            has_acted=run.has_acted,
            unread=turn.values.put_encoded(encoded(unread)) if unread else None,
            undo_failed=run.undo_error is not None or run.child_undo_failed,
        )
