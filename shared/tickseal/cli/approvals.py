"""Commands that show approval requests and decide them."""

import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from tickseal.base.advice import advice
from tickseal.cli.command import command, limit_option
from tickseal.cli.invocation import Invocation
from tickseal.cli.reading import listed
from tickseal.cli.terminal import Line, Span
from tickseal.cli.views import MOVE_ON, pretty

if TYPE_CHECKING:
    from tickseal.operations.approval_models import ApprovalRequest

_comment_option = click.option("--comment", default="", help="Kept with the vote in the run's log.")
_request_option = click.option(
    "--request",
    "requests",
    metavar="ID",
    multiple=True,
    help="The request that you saw, once for each step. Needed if a step has asked again.",
)
_steps_argument = click.argument("steps", metavar="STEP...", nargs=-1, required=True)


@command()
@click.argument("run", required=False)
@limit_option
def approvals(call: Invocation, run: str | None, limit: int | None) -> None:
    """List the open requests, each with its exact input."""
    found = listed(partial(call.engine().approvals, run), limit)
    call.show(
        found,
        lambda: [line for each in found for line in ("", *_request(call, each))][1:] or ["No open requests."],
    )


def _request(call: Invocation, request: "ApprovalRequest") -> Iterator[Line]:
    yield [
        Span(f"{request.run_id} {request.step}", "bold"),
        Span(f"  {request.uses}, {request.tier}, in {request.workflow}@{request.version}"),
    ]
    fields: dict[str, Sequence[str | None]] = {
        "message": [request.message],
        "input": pretty(request.input),
        "config": pretty(request.config) if request.config else [],
        "votes": [f"{vote.verdict} by {vote.approver}  {vote.comment}".strip() for vote in request.votes],
        "asked": [request.asked_at],
        "expires": [request.expires_at],
    }
    for label, lines in fields.items():
        for number, line in enumerate(filter(None, lines)):
            yield [Span(f"  {'' if number else label:9}", "dim"), Span(line)]
    for verb in ("approve", "reject"):
        yield call.hint(advice(f"  To {verb}", f"{verb} {_target([request])}"))


def _target(requests: "Sequence[ApprovalRequest]") -> str:
    """The arguments of a vote on exactly these requests of one run."""
    ids = [word for each in requests for word in ("--request", each.request)]
    return f"{requests[0].run_id} {shlex.join([*(each.step for each in requests), *ids])}"


@command()
@click.argument("run")
@_steps_argument
@_comment_option
@_request_option
def approve(
    call: Invocation, run: str, steps: tuple[str, ...], comment: str, requests: tuple[str, ...]
) -> None:
    """Vote for open requests.

    Each listed step gets its own vote. If any is refused, none counts.
    """
    _show_votes(call, steps, call.engine().approve_many(run, list(steps), comment, list(requests)))


@command()
@click.argument("run")
@_steps_argument
@_comment_option
@_request_option
def reject(
    call: Invocation, run: str, steps: tuple[str, ...], comment: str, requests: tuple[str, ...]
) -> None:
    """Vote against open requests. One rejection is final.

    Each listed step gets its own vote. If any is refused, none counts.
    """
    _show_votes(call, steps, call.engine().reject_many(run, list(steps), comment, list(requests)))


def _show_votes(call: Invocation, steps: Sequence[str], requests: "list[ApprovalRequest]") -> None:
    run = requests[0].run_id
    lines = [f"Step {each.step} of run {run} is {each.verdict}." for each in requests if each.verdict]
    if lines:
        lines[-1] += f" {call.moving_on(MOVE_ON)}"
    if still_open := [each for each in requests if not each.verdict]:
        target = _target(still_open)
        lines.append(advice("Your vote is in. Another approver must also type", f"approve {target}"))
    call.show(requests[0] if len(steps) == 1 else requests, lambda: map(call.hint, lines))


COMMANDS = [approvals, approve, reject]
