"""Commands for workflows and their layouts."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import click

from tickseal.cli.command import Group, command, complete_files, limit_option
from tickseal.cli.invocation import Invocation
from tickseal.cli.views import counted, listing, pretty
from tickseal.errors import InvalidFile, InvalidInput, Problem

if TYPE_CHECKING:
    from tickseal.operations.reference import Diff, FieldChange

T = TypeVar("T")

_NAMES_A_CHILD = re.compile(r"core\.(call|loop|start)@")


def sealing(call: Invocation, operation: Callable[[str, str], T], text: str, file: str) -> T:
    """Call an operation that checks a program against the handlers."""
    try:
        return operation(text, file)
    except InvalidFile as fault:
        if not call.likely_causes and any(problem.unknown_type for problem in fault.problems):
            call.suspect_missing_handlers()
        raise


@command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, shell_complete=complete_files)
def validate(call: Invocation, files: tuple[str, ...]) -> None:
    """Check programs, and store nothing.

    A workflow that one calls is looked for among the other files, and then in the store.
    """
    from tickseal.operations.definitions import text_of
    from tickseal.program.source import cause_and_fix

    programs, valid, problems = [], [], []
    for file in files:
        try:
            programs.append(text_of(file))
        except InvalidFile as fault:
            problems += fault.problems
        except InvalidInput as fault:
            problems.append(Problem(file, None, *cause_and_fix(str(fault))))
    parents = {file for text, file in programs if _NAMES_A_CHILD.search(text)}
    engine = call.engine(handlers=True, stores=bool(parents))
    call.likely_causes.clear()  # files that call only each other need no store
    for text, file in programs:
        beside = [other for other, name in programs if name != file] if file in parents else None
        try:
            checked = sealing(call, partial(engine.validate_text, beside=beside), text, file)
            valid.append({"file": file, **dict(checked)})
        except InvalidFile as fault:
            problems += fault.problems
        except InvalidInput as fault:
            problems.append(Problem(file, None, *cause_and_fix(str(fault))))
    if problems:
        raise InvalidFile(sorted(problems, key=lambda problem: files.index(problem.file)))
    call.show(valid, lambda: (f"{each['file']}: valid, {counted(each['steps'], 'step')}" for each in valid))


@command()
@click.argument("file", shell_complete=complete_files)
def publish(call: Invocation, file: str) -> None:
    """Seal a program as its workflow's next version.

    If it is the latest version already, nothing changes.
    """
    from tickseal.operations.definitions import text_of

    program = text_of(file)
    version = sealing(call, call.engine(handlers=True, creates=True).publish_text, *program)
    call.show(version, lambda: [f"{version.workflow}@{version.version}  {version.seal}"])


@command()
@click.argument("name")
@limit_option
def versions(call: Invocation, name: str, limit: int | None) -> None:
    """List a workflow's versions, oldest first.

    With --limit, the latest N.
    """
    found = call.engine().versions(name)[-(limit or 0) :]
    rows = [[str(each.version), each.published_at, each.actor, each.seal] for each in found]
    call.show(found, lambda: listing("VERSION PUBLISHED BY SEAL", rows, "No versions."))


@command()
@click.argument("first", metavar="FILE|NAME@A", shell_complete=complete_files)
@click.argument("second", metavar="[NAME@B]", required=False)
def diff(call: Invocation, first: str, second: str | None) -> None:
    """Compare a program with the latest version, or two versions."""
    from tickseal.operations.definitions import text_of

    if second is None:
        program = text_of(first)
        found = sealing(call, call.engine(handlers=True).diff_text, *program)
    else:
        found = call.engine().diff(first, second)
    call.show(found, lambda: _diff_lines(found))


def _diff_lines(found: "Diff") -> Iterator[str]:
    before = f"{found.workflow}@{found.before.version}" if found.before else "nothing"
    after = f"{found.workflow}@{found.after.version}" if found.after.version else "the file"
    yield f"From {before} to {after}:"
    if found.before and found.before.seal == found.after.seal:
        yield "No changes."
    yield from (_change_line([], change) for change in found.top_level)
    yield from (f"+ steps.{step}: {uses}" for step, uses in found.added.items())
    yield from (f"- steps.{step}: {uses}" for step, uses in found.removed.items())
    for step, changes in found.changed.items():
        yield from (_change_line(["steps", step], change) for change in changes)
    for version, count in found.live_runs.items():
        yield f"Staying on {found.workflow}@{version}: {counted(count, 'live run')}."


def _change_line(within: list[str], change: "FieldChange") -> str:
    from tickseal.base.values import dotted

    place = dotted([*within, *change.path])
    # Whole values, as the difference may lie at the very end.
    before, after = (json.dumps(value, ensure_ascii=False) for value in (change.before, change.after))
    if change.kind == "changed":
        return f"~ {place}: {before} -> {after}"
    return f"+ {place}: {after}" if change.kind == "added" else f"- {place}: {before}"


@command()
def catalog(call: Invocation) -> None:
    """List the step types. With --json, their schemas too."""
    found = call.engine(handlers=True, stores=False).catalog()
    rows = [
        [each.uses, each.tier, ", ".join(each.ports), each.description.partition("\n")[0]] for each in found
    ]
    call.show(found, lambda: listing("TYPE TIER PORTS DESCRIPTION", rows, "No step types."))


@command()
def schema(call: Invocation) -> None:
    """Print a JSON Schema of programs, for editors."""
    found = call.engine(handlers=True, stores=False).schema()
    call.show(found, lambda: pretty(found))


@command("get")
@click.argument("workflow", metavar="NAME[@V]")
def get_layout(call: Invocation, workflow: str) -> None:
    """Print the canvas of the draft, or of one version."""
    layout = call.engine().layout(workflow)
    call.show(layout, lambda: pretty(layout.model_dump()))


@command("set")
@click.argument("workflow", metavar="NAME[@V]")
@click.argument("file", shell_complete=complete_files)
def set_layout(call: Invocation, workflow: str, file: str) -> None:
    """Replace a canvas. No seal or run changes."""
    layout = call.engine().set_layout(workflow, file)
    call.show(layout, lambda: [f"Saved the layout of {workflow}: {counted(len(layout.nodes), 'node')}."])


COMMANDS = [
    validate,
    publish,
    versions,
    diff,
    catalog,
    schema,
    Group("layout", [get_layout, set_layout], help="Get or set where a workflow's steps are drawn."),
]
