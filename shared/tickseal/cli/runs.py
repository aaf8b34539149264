"""Commands that start runs, read them and tell them things."""

import shlex
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from tickseal.cli.bulk import dry_run_option, filter_options, require_run_or_filter, show_affected
from tickseal.cli.command import command, limit_option
from tickseal.cli.invocation import Exit, Invocation
from tickseal.cli.reading import PAGE_ITEMS_MAX, is_file, json_option, json_value, listed
from tickseal.cli.views import MOVE_ON, brief, listing, run_row, status_lines

if TYPE_CHECKING:
    from tickseal.operations.models import HistoryEntry

input_option = json_option("--input", "The run's input. Default: {}.")

# What only an auditor needs. `--json` has these too.
_EVIDENCE = {"binding", "code", "input_hash", "lease", "nonce", "request", "seal", "shown", "worker"}
_EVIDENCE |= {"check", "effect", "hold", "inheritance", "marks", "sealed", "signal_ids", "watched"}


@command()
@click.argument("workflow", metavar="NAME[@V]")
@input_option
@click.option("--id", metavar="ID", help="The run's id. The same id and input again give the same run.")
def start(call: Invocation, workflow: str, input: str | None, id: str | None) -> None:
    """Start a run and print its id.

    A tick or a worker then runs its steps.
    """
    value = json_value(input, "--input")
    if is_file(workflow):
        command = shlex.join(["tickseal", "run", workflow])
        call.likely_causes.append(f"{workflow} is a file. To publish and start it: {command}")
    run_id = call.engine().start(workflow, value, id=id)
    call.likely_causes.clear()
    call.show({"run_id": run_id}, lambda: [run_id])


@command()
@click.argument("run")
@click.option("--all", "every_step", is_flag=True, help="List every step of a long run too.")
def status(call: Invocation, run: str, every_step: bool) -> None:
    """Show a run, its steps, and why it waits."""
    engine = call.engine()
    # A stack reads the whole log for each page, so a glance takes only the first.
    is_glance = call.is_remote and not (every_step or call.wants_json)
    found = engine.status(run, limit=PAGE_ITEMS_MAX if is_glance else None)
    call.show(found, lambda: status_lines(found, call, every_step=every_step))


@command()
@filter_options
def runs(call: Invocation, workflow: str | None, state: Any, limit: int | None) -> None:
    """List runs, newest first."""
    found = listed(partial(call.engine().runs, workflow, state), limit)
    call.show(found, lambda: listing("RUN WORKFLOW STATE STARTED", list(map(run_row, found)), "No runs."))


@command()
@click.argument("run")
@limit_option
def history(call: Invocation, run: str, limit: int | None) -> None:
    """List a run's events, in order."""
    found = listed(partial(call.engine().history, run), limit)
    call.show(found, lambda: listing("RECORD TIME EVENT STEP DETAILS", list(map(_event_row, found)), ""))


def _event_row(entry: "HistoryEntry") -> list[str]:
    from tickseal.base.durations import format_instant

    details = []
    for key, value in entry.details.items():
        if key not in _EVIDENCE and value not in (None, ""):
            if key == "until":
                value = format_instant(value)
            elif isinstance(value, dict):  # an error, or a value that is held in the record or by its hash
                value = brief(value.get("message", value.get("value", value)))
            details.append(f"{key}={value}")
    return [str(entry.seq), entry.at, entry.type, entry.step or "", " ".join(details)]


@command()
@click.argument("run")
@click.argument("name")
@json_option("--data", "The signal's payload. Default: {}.")
@click.option("--id", metavar="ID", help="A signal that is sent again with the same id counts once.")
def signal(call: Invocation, run: str, name: str, data: str | None, id: str | None) -> None:
    """Send a signal to a run.

    If its wait has not begun, the signal is kept.
    """
    payload = json_value(data, "--data")
    summary = call.engine().signal(run, name, payload, id=id)
    call.show(summary, lambda: [f"Sent {name} to run {run}. {call.moving_on(MOVE_ON)}"])


@command()
@click.argument("run", required=False)
@click.option("--no-compensate", is_flag=True, help="Keep the finished work, and compensate nothing.")
@filter_options
@dry_run_option
def cancel(
    call: Invocation,
    run: str | None,
    no_compensate: bool,
    workflow: str | None,
    state: Any,
    limit: int | None,
    dry_run: bool,
) -> Exit:
    """Cancel a run, or each live run that the filters match.

    Nothing new starts. Once what is in flight has settled, the finished work is compensated.
    """
    require_run_or_filter(run, workflow, state, limit, dry_run, "--workflow NAME")
    if run is None:
        found = listed(partial(call.engine().cancel_all, workflow, state, not no_compensate, dry_run), limit)
        return show_affected(call, found, "stopping", dry_run=dry_run)
    summary = call.engine().cancel(run, not no_compensate)
    call.show(summary, lambda: [f"Run {run} is stopping. {call.moving_on(MOVE_ON)}"])
    return Exit.DONE


COMMANDS = [start, status, runs, history, signal, cancel]
