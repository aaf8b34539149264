"""Commands for the runs that need a person."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, cast

import click

from tickseal.base.advice import advice
from tickseal.cli.bulk import dry_run_option, filter_options, require_run_or_filter, show_affected
from tickseal.cli.command import command, limit_option
from tickseal.cli.invocation import Exit, Invocation
from tickseal.cli.plans import plan_lines
from tickseal.cli.reading import json_option, json_value, listed
from tickseal.cli.terminal import Line
from tickseal.cli.views import MOVE_ON, listing, run_row

if TYPE_CHECKING:
    from tickseal.run.fields import Action


@command("dead-letters")
@limit_option
def dead_letters(call: Invocation, limit: int | None) -> None:
    """List the runs that need a person.

    They have failed, cannot be read, or have a step to resolve.
    """
    found = listed(call.engine().dead_letters, limit)

    def lines() -> Iterator[Line]:
        rows = [[*run_row(run), run.review or ""] for run in found]
        yield from listing("RUN WORKFLOW STATE STARTED WHY", rows, "No dead letters.")
        if found:
            yield call.hint(advice("For what to do about one", f"status {found[0].run_id}"))

    call.show(found, lines)


@command()
@click.argument("run", required=False)
@click.option(
    "--version", type=click.IntRange(1, 10**9), metavar="N", help="Go on with this version. Default: its own."
)
@filter_options
@dry_run_option
def redrive(
    call: Invocation,
    run: str | None,
    version: int | None,
    workflow: str | None,
    state: str | None,
    limit: int | None,
    dry_run: bool,
) -> Exit:
    """Take up a failed run, or each that the filters match.

    A new run inherits the finished work. The filters look among the dead letters.
    """
    require_run_or_filter(run, workflow, state, limit, dry_run and run is None, "--state failed")
    if state not in (None, "failed"):
        raise click.UsageError("Only a failed run can be redriven. Give --state failed.")
    if run is None:
        found = listed(partial(call.engine().redrive_all, workflow, version, dry_run), limit)
        return show_affected(call, found, "redriven", dry_run=dry_run)
    if dry_run:
        plan = call.engine().plan_redrive(run, version)
        call.show(plan, lambda: plan_lines(plan))
        return Exit.DONE
    new = call.engine().redrive(run, version)
    text = f"Run {run} is redriven as {new.run_id}, on {new.workflow}@{new.version}."
    then = call.moving_on(MOVE_ON) if new.state == "pending" else advice("See", f"status {new.run_id}")
    call.show(new, lambda: [call.hint(f"{text} " + then)])
    return Exit.DONE


@command()
@click.argument("run")
def dismiss(call: Invocation, run: str) -> None:
    """Take a run off the dead letters. Its log stays."""
    call.show(call.engine().dismiss(run), lambda: [f"Run {run} is dismissed."])


@command()
@click.argument("run")
@click.argument("step")
@json_option("--output", "It had its effect, and this is its output.")
@click.option("--port", metavar="PORT", help="With --output, the port that it left by. Default: success.")
@click.option("--retry", is_flag=True, help="Run it: it had no effect, or its earlier effect does not count.")
@click.option("--fail", is_flag=True, help="It had no effect. Count it as failed.")
@click.option("--keep", is_flag=True, help="For a changed step: take the earlier effect's result.")
@click.option(
    "--release", is_flag=True, help="For a changed step: run it, and release its handler's orphans."
)
@click.option("--effect", metavar="ID", help="With --keep or --output, which earlier effect it takes.")
@click.option(
    "--attempt", type=click.IntRange(0, 10**9), metavar="N", help="The attempt that `status` showed."
)
def resolve(
    call: Invocation,
    run: str,
    step: str,
    output: str | None,
    port: str | None,
    effect: str | None,
    attempt: int | None,
    **flags: bool,
) -> None:
    """Settle a step whose outcome is unknown, or that has changed."""
    actions = [name for name, is_given in {**flags, "output": output is not None}.items() if is_given]
    if len(actions) != 1:
        raise click.UsageError("Give one of --output JSON, --retry, --fail, --keep and --release.")
    if port is not None and output is None:
        raise click.UsageError("--port goes with --output.")
    value = json_value(output, "--output")
    summary = call.engine().resolve(run, step, cast("Action", actions[0]), value, port, attempt, effect)
    call.show(summary, lambda: [f"Step {step} of run {run} is resolved. {call.moving_on(MOVE_ON)}"])


COMMANDS = [dead_letters, redrive, dismiss, resolve]
