"""What the commands share that act on one run, or on each that the filters of `runs` match."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, get_args

import click

from tickseal.base.advice import with_command
from tickseal.cli.command import limit_option
from tickseal.cli.invocation import Exit, Invocation
from tickseal.cli.plans import NAMED_MAX, summary_of
from tickseal.cli.terminal import Line, Span, table
from tickseal.cli.views import counted

if TYPE_CHECKING:
    from tickseal.operations.models import Affected

dry_run_option = click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")


def _states(_: click.Context, __: click.Parameter, typed: str) -> list[str]:
    from tickseal.run.tables import RunStateName

    return [name for name in get_args(RunStateName) if name.startswith(typed)]


def filter_options(function: Callable[..., Any]) -> Callable[..., Any]:
    workflow = click.option("--workflow", metavar="NAME[@V]", help="Only the runs of this workflow.")
    state = click.option(
        "--state",
        metavar="STATE",
        shell_complete=_states,
        help="Only the runs in this state, such as failed.",
    )
    return workflow(state(limit_option(function)))


def require_run_or_filter(
    run: str | None, workflow: str | None, state: str | None, limit: int | None, dry_run: bool, example: str
) -> None:
    # An unset shell variable must not widen the filter.
    if "" in (workflow, state):
        raise click.UsageError("A filter is empty. Give it a value, or leave it out.")
    if run is None and not (workflow or state):
        raise click.UsageError(f"Give a run, or a filter such as {example}.")
    if run is not None and (workflow or state or limit):
        raise click.UsageError("--workflow, --state and --limit go in place of a run.")
    if run is not None and dry_run:
        raise click.UsageError("--dry-run goes with filters, in place of a run.")


def show_affected(call: Invocation, found: "Sequence[Affected]", verb: str, *, dry_run: bool) -> Exit:
    refused = sum(each.refusal is not None for each in found)
    outcome = f"would be {verb}" if dry_run else verb

    def row(each: "Affected") -> list[str | Span]:
        if each.refusal is not None:
            return [each.run_id, Span("refused", "red"), call.hint(with_command(each.refusal, each.command))]
        plan = f": {summary_of(each.plan)}" if each.plan else ""
        return [each.run_id, outcome, f"as {each.new_run_id}{plan}" if each.new_run_id else ""]

    def lines() -> Iterator[Line]:
        yield from table(list(map(row, found)))
        for each in found:
            if each.plan and each.plan.held:
                names = ", ".join(wait.step for wait in each.plan.held[:NAMED_MAX])
                yield f"The redrive of {each.run_id} {'would hold' if dry_run else 'will hold'}: {names}"
        total = f"{counted(len(found) - refused, 'run')} {outcome}, {refused:,} refused."
        if dry_run:
            yield f"{total} Nothing was changed."
        elif len(found) > refused:
            yield f"{total} {call.moving_on('To move them on')}"
        else:
            yield total

    call.show(found, lines)
    return Exit.FAILED if refused else Exit.DONE
