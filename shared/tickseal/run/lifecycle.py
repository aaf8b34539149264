"""The run as a whole: how it starts, queues, stops and ends, and what can follow its end."""

from shlex import quote

from tickseal.base.advice import advice
from tickseal.errors import Conflict, Corrupt, InvalidInput
from tickseal.run import children, compensation, graph, limits, lookup, tables
from tickseal.run.events import (
    CancelAsked,
    Dismissed,
    Redriven,
    RunAdmitted,
    RunBlocked,
    RunEnded,
    RunQueued,
    RunStarted,
    RunStopping,
    RunUnblocked,
)
from tickseal.run.fields import error
from tickseal.run.messages import CONCURRENCY, KeyReleased, KeyWanted
from tickseal.run.state import RunState
from tickseal.run.tables import RunStateName
from tickseal.run.turn import Turn

# Deciding: what a tick does.


def ask_for_key(turn: Turn) -> None:
    """In its first turn, a run with a concurrency key asks to be admitted."""
    run = turn.state.run
    if run.is_queued and run.state == "pending" and run.started.ticket:
        turn.emit(RunQueued())
        turn.send(CONCURRENCY, KeyWanted(run.started.ticket))


def finish(turn: Turn) -> None:
    """No step is open. So complete the run, or begin its next compensation, or end it as stopped."""
    state, run = turn.state, turn.state.run
    if not run.is_stopping:
        _complete(turn)
    elif not (state.compensates and compensation.begin_next(turn)):
        left = sorted(map(str, state.uncompensated)) if state.compensates else []
        turn.emit(RunEnded("cancelled" if run.state == "cancelling" else "failed", uncompensated=left))
    if state.ended and run.started.ticket:
        turn.send(CONCURRENCY, KeyReleased(run.started.ticket))
    if state.ended and run.caller:
        children.report_end(turn)


def _complete(turn: Turn) -> None:
    program = turn.state.program
    try:
        output = turn.values.put(program.output(turn.scope(program.output_reads)), "The run's output")
    except InvalidInput as fault:
        turn.emit(RunStopping(error("output", str(fault)).at(None)))
    else:
        turn.emit(RunEnded("completed", output))


# Deciding: what an operator does.


def cancel(turn: Turn, actor: str, *, compensate: bool) -> None:
    state = turn.state
    lookup.require_live(state, "be cancelled")
    if not state.run.is_stopping:
        turn.emit(CancelAsked(actor=actor, compensate=compensate))
    elif compensate != state.compensates:
        does = "compensates" if state.compensates else "keeps"
        raise Conflict(
            advice(
                f"Run {state.run.id} is already stopping, and {does} its work. "
                "A cancel cannot change that now. See",
                f"status {state.run.id}",
            )
        )


def dismiss(turn: Turn, actor: str) -> None:
    """Take a run off the dead letters."""
    state, run = turn.state, turn.state.run
    if state.to_resolve:
        step = state.steps[min(state.to_resolve)]
        raise Conflict(
            advice(
                f"Run {run.id} has a step to resolve first",
                f"resolve {run.id} {quote(step.path)} "
                f"--attempt {step.attempts.count} (--output JSON | --retry | --fail)",
            )
        )
    if run.state != "failed" and not (state.ended and (run.compensation_error or run.uncompensated)):
        raise Conflict(
            advice(f"Run {run.id} is {run.state} and no dead letter. List them with", "dead-letters")
        )
    if not run.is_dismissed:
        turn.emit(Dismissed(actor))


# Folding.


def move_run(state: RunState, to: RunStateName) -> None:
    state.run.state = tables.moved(tables.RUN, "The run", state.run.state, to)


def begin(state: RunState) -> None:
    """Fold `RunStarted`: set the limits and, unless the run must queue, make its first steps ready."""
    started = state.run.started
    limits.set_limits(state, started.share)
    for key in started.signal_ids:
        state.signal_keys.put(key, "inherited")
    if started.ticket:
        state.run.is_queued = True
    else:
        _reach_roots(state)


def run_started(state: RunState, event: RunStarted, at: int) -> None:
    raise Corrupt("The run starts twice.")


def run_admitted(state: RunState, event: RunAdmitted, at: int) -> None:
    if not state.run.is_queued or state.run.is_stopping:
        raise Corrupt("The run is admitted, but it was not in a queue.")
    state.run.is_queued = False
    _reach_roots(state)


def run_blocked(state: RunState, event: RunBlocked, at: int) -> None:
    state.run.blocked = event


def run_unblocked(state: RunState, event: RunUnblocked, at: int) -> None:
    state.run.blocked = None


def cancel_asked(state: RunState, event: CancelAsked, at: int) -> None:
    move_run(state, "cancelling")
    state.run.keeps_work = not event.compensate
    graph.stop(state, None)


def run_stopping(state: RunState, event: RunStopping, at: int) -> None:
    graph.stop(state, event.error)


def run_ended(state: RunState, event: RunEnded, at: int) -> None:
    run = state.run
    if run.open_steps or run.is_stopping == (event.state == "completed"):
        raise Corrupt(f"The run cannot end as {event.state} here.")
    move_run(state, event.state)
    run.output, run.uncompensated, run.is_queued = event.output, event.uncompensated, False


def dismissed(state: RunState, event: Dismissed, at: int) -> None:
    state.run.is_dismissed = True


def redriven(state: RunState, event: Redriven, at: int) -> None:
    if not state.ended or state.run.redriven_as:
        raise Corrupt("The run is redriven before its end, or twice.")
    state.run.redriven_as = event.to


def _reach_roots(state: RunState) -> None:
    for node in state.program.roots:
        graph.reach(state, node, runs=True)
