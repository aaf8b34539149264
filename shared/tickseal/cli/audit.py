"""Commands that prove what happened."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tickseal.base.advice import advice
from tickseal.cli.command import Group, command, complete_files
from tickseal.cli.invocation import Exit, Invocation
from tickseal.cli.reading import is_file, json_file, opened
from tickseal.cli.terminal import Line, Span
from tickseal.cli.views import counted, pretty
from tickseal.errors import Corrupt, InvalidInput, NotFound

if TYPE_CHECKING:
    from tickseal.operations.approval_models import ApprovalEvidence
    from tickseal.operations.models import Verification

_keys_option = click.option(
    "--keys",
    metavar="FILE",
    shell_complete=complete_files,
    help="Trust these, from `keys --json`. Default: the store's.",
)


@command()
@click.argument("target", metavar="RUN|FILE", shell_complete=complete_files)
@_keys_option
def verify(call: Invocation, target: str, keys: str | None) -> Exit:
    """Check every hash, signature and transition of a run or an export, children included.

    A file wins over a run of the same name, and - is standard input. A file with --keys needs no store.
    """
    from tickseal import verify_export

    is_export = _is_export(target)
    if is_export:
        with opened(target) as lines:
            result = verify_export(lines, _trusted(call, keys))
    else:
        result = _verify_run(call, target, None if keys is None else _trusted(call, keys))
    call.show(result, lambda: _verdict(result, "The export" if is_export else "The stored log"))
    return Exit.DONE if result.ok else Exit.FAILED


def _is_export(target: str) -> bool:
    return target == "-" or "/" in target or is_file(target)


def _trusted(call: Invocation, path: str | None) -> dict[str, str]:
    keys: dict[str, str] = call.engine().public_keys() if path is None else json_file(path)
    if keys:
        return keys
    if path is None:
        raise InvalidInput("There are no keys to check the export against. Give --keys FILE.")
    raise InvalidInput(advice(f"{path} holds no keys. Write them beside the store with", "keys --json"))


def _verify_run(call: Invocation, run_id: str, keys: dict[str, str] | None) -> "Verification":
    try:
        return call.engine().audit_verify(run_id, keys)
    except NotFound:
        raise NotFound(
            advice(f"There is no run or file {run_id!r:.200}. List the runs with", "runs")
        ) from None


def _verdict(result: "Verification", subject: str) -> Iterator[Line]:
    records = counted(result.records, "record")
    if result.ok:
        size = f"{records}, {counted(result.events, 'event')}"
        yield [
            Span("Verified. ", "green"),
            Span(f"{subject} of run {result.run_id} ({result.state}): {size}."),
        ]
        yield f"Tip: {result.tip}"
    else:
        yield [Span("NOT verified. ", "red"), Span(f"{subject} has a fault after {records} that passed.")]
        yield str(result.fault)


@command()
@click.argument("run")
def export(call: Invocation, run: str) -> None:
    """Write the whole evidence of a run and its children to standard output, as JSON Lines."""
    for line in call.engine().audit_export(run):
        call.out.json_line(line)


@command()
@click.argument("target", metavar="RUN|FILE", shell_complete=complete_files)
@click.argument("step")
@_keys_option
def show(call: Invocation, target: str, step: str, keys: str | None) -> Exit:
    """Say who approved a step and what they saw, from a run or an export that verifies.

    A child's step follows the step that called it and a colon, as in regions[2]:deploy.
    """
    from tickseal.operations.audit import show_export

    try:
        if _is_export(target):
            with opened(target) as lines:
                found = show_export(lines, _trusted(call, keys), step)
        elif keys:
            found = show_export(call.engine().audit_export(target), _trusted(call, keys), step)
        else:
            found = call.engine().audit_show(target, step)
    except Corrupt as fault:
        cause = str(fault)
        call.show({"ok": False, "fault": cause}, lambda: [[Span("NOT verified. ", "red"), Span(cause)]])
        return Exit.FAILED
    call.show(found, lambda: [line for each in found for line in ("", *_evidence(each))][1:])
    return Exit.DONE


def _evidence(asked: "ApprovalEvidence") -> Iterator[Line]:
    yield [
        Span(f"{asked.run_id} {asked.step} {asked.outcome}", "bold"),
        Span(f"  {asked.uses}, {asked.tier}, in {asked.workflow}@{asked.version}, asked {asked.asked_at}"),
    ]
    yield f"  Request {asked.request}"
    yield f"  The input, {asked.input_hash}:"
    yield from (f"    {line}" for line in pretty(asked.input))
    for vote in asked.votes:
        comment = f": {vote.comment}" if vote.comment else ""
        yield f"  {vote.verdict.capitalize()} by {vote.approver} as {vote.identity} at {vote.at}{comment}"
        if "text" in vote.shown:
            yield f"    They saw, in {vote.shown['tool']}:"
            yield from (f"    | {line}" for line in vote.shown["text"].split("\n"))
        else:
            yield "    They voted by command or API, where `approvals` lists the input above."


COMMANDS = [Group("audit", [verify, export, show], help="Verify, export or read a run's signed log.")]
