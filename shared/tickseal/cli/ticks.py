"""Commands that execute steps."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import click

from tickseal.base.advice import advice
from tickseal.base.values import Json, value_hash
from tickseal.catalog.names import NEW_RUN_ID
from tickseal.cli.command import command, complete_files
from tickseal.cli.definitions import sealing
from tickseal.cli.invocation import Exit, Invocation
from tickseal.cli.progress import progress
from tickseal.cli.reading import json_value
from tickseal.cli.runs import input_option
from tickseal.cli.stopping import stoppable
from tickseal.cli.views import counted, status_lines
from tickseal.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from tickseal.operations.models import TickReport, WorkflowRun, WorkflowVersion
    from tickseal.operations.protocol import Operations

NOTE_AGAIN_S = 600

_ENDS = {"completed": Exit.DONE, "failed": Exit.FAILED, "cancelled": Exit.FAILED}
_RESUME_RUN = "To resume the run, type the same command again."


@command()
@click.argument("file", shell_complete=complete_files)
@input_option
@click.option(
    "--id", metavar="ID", help="The run's id. Default: one that follows from the program and input."
)
def run(call: Invocation, file: str, input: str | None, id: str | None) -> Exit:
    """Publish a program, start it and drive it, with live progress.

    It stops when the run ends, or needs a person, a signal or a long timer. The same command again
    resumes the run. Once the run has ended, the same command without --id starts a new one.
    """
    from tickseal.operations.definitions import text_of

    program, value = text_of(file), json_value(input, "--input")
    engine = call.engine(handlers=True, creates=True)
    version = sealing(call, engine.publish_text, *program)
    run_id = _default_id(engine, version, value) if id is None else id
    with stoppable(call, _RESUME_RUN) as should_stop:
        try:
            call.err.lines([_begin(engine, version, value, run_id)])
        except InvalidInput:  # for the id or for the input
            if input is None and NEW_RUN_ID.fullmatch(run_id):
                call.likely_causes.append("Give the input with --input JSON or --input @FILE.")
            raise
        engine.drive(run_id, progress(call, run_id), should_stop)
        status = engine.status(run_id)
        call.show(status, lambda: status_lines(status, call))
        if status.state not in _ENDS and not should_stop():
            call.err.lines([_RESUME_RUN])
    return _ENDS.get(status.state, Exit.WAITS)


def _begin(engine: "Operations", version: "WorkflowVersion", value: Json, run_id: str) -> str:
    """Start the run or join it, and say which."""
    earlier, pinned = _find(engine, run_id), f"{version.workflow}@{version.version}"
    # No start can have a redrive's id, and a redrive has the input of its first run.
    joins_redrive = earlier and earlier.redrive_of and earlier.workflow == version.workflow and value is None
    if not joins_redrive:  # new or not, so that an id that has another workflow or input is refused
        engine.start(version.workflow if earlier else pinned, value, id=run_id)
    if earlier is None:
        return f"Started run {run_id} of {pinned}."
    if earlier.state in _ENDS:
        return f"Run {run_id} has already ended. For a new run, give another --id."
    if earlier.version != version.version:
        return (
            f"Resuming run {run_id}. It stays on version {earlier.version}, though the file is now {pinned}."
        )
    return f"Resuming run {run_id} of {pinned}."


def _default_id(engine: "Operations", version: "WorkflowVersion", value: Json) -> str:
    """The runs of one seal and input are numbered from 1. This is the last, or the next if that has ended."""
    stem = f"{version.workflow}-{value_hash([version.seal, {} if value is None else value])[-10:]}"

    def is_free(number: int) -> bool:
        return _find(engine, f"{stem}-{number}") is None

    bound = 1
    while not is_free(bound):
        bound *= 2
    taken = bisect_left(range(1, bound), True, lo=bound // 2, key=is_free)
    last = _find(engine, f"{stem}-{taken}")
    return last.run_id if last and last.state not in _ENDS else f"{stem}-{taken + 1}"


def _find(engine: "Operations", run_id: str) -> "WorkflowRun | None":
    try:
        return engine.status(run_id, limit=1)
    except NotFound:
        return None


@command()
@click.option("--max-steps", default=1000, metavar="N", show_default=True, help="Start at most N steps.")
@click.option("--max-seconds", default=840.0, metavar="S", show_default=True, help="Return within S seconds.")
def tick(call: Invocation, max_steps: int, max_seconds: float) -> Exit:
    """Advance every due run once, within bounds."""
    call.refuse_api("tick")
    engine = call.local_engine(handlers=True)
    with stoppable(call, advice("To go on", "tick")) as should_stop:
        report = engine.run_workflow_tick(max_steps, max_seconds, progress(call), should_stop)
        if "handler" in report.obstacles:
            call.suspect_missing_handlers()
        call.show(report, lambda: map(call.hint, _tick_lines(report)))
    return Exit.REFUSED if report.unwritten else Exit.DONE


def _tick_lines(report: "TickReport") -> Iterator[str]:
    if report.steps or not report.notes:
        yield f"Ran {counted(report.steps, 'step')}."
    yield from report.notes
    if report.more:
        yield advice("More is ready. To go on", "tick")
    elif report.next_due_at:
        yield advice(f"A run is next due at {report.next_due_at}. To keep runs moving", "worker")


@command()
def worker(call: Invocation) -> None:
    """Tick until stopped."""
    call.refuse_api("worker")
    engine = call.local_engine(handlers=True, creates=True)
    steps = 0

    @lru_cache(maxsize=1024)  # a blocked run gives the same note at every tick
    def note(text: str, _period: float) -> None:
        call.err.lines([call.hint(text)])

    def on_tick(report: "TickReport") -> None:
        nonlocal steps
        steps += report.steps
        for text in report.notes:
            note(text, time.monotonic() // NOTE_AGAIN_S)

    with stoppable(call, advice("To go on", "worker")) as should_stop:
        handlers = counted(len(engine.registry), "handler")
        call.err.lines([f"Working on {call.settings.store} with {handlers}. Press Ctrl-C to stop."])
        engine.work(should_stop, progress(call), on_tick)
        call.show({"steps": steps}, lambda: [f"Ran {counted(steps, 'step')}."])


COMMANDS = [run, tick, worker]
