"""The `tickseal` command: its table of commands, and the one place where a fault becomes an exit code."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import takewhile

import click

from tickseal.base.advice import with_command
from tickseal.cli import (
    agents,
    approvals,
    audit,
    definitions,
    deployment,
    graph,
    init,
    review,
    runs,
    sandbox,
    serve,
    ticks,
    vault,
)
from tickseal.cli.command import Group
from tickseal.cli.invocation import Exit, Invocation
from tickseal.cli.terminal import Span
from tickseal.errors import InvalidFile, Problem, TicksealError

OBJECTS_PER_COLLECTION = 100_000

SECTIONS = {
    "Projects": [*init.COMMANDS, *sandbox.COMMANDS],
    "Workflows": [*definitions.COMMANDS, *graph.COMMANDS],
    "Running": [*ticks.COMMANDS, *serve.COMMANDS, *agents.COMMANDS],
    "Runs": runs.COMMANDS,
    "Approvals": approvals.COMMANDS,
    "Review": review.COMMANDS,
    "Changing a deployment": deployment.COMMANDS,
    "Audit, secrets and keys": [*audit.COMMANDS, *vault.COMMANDS],
}


class _Root(Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:12}", each.get_short_help_str(80)) for each in commands])


@click.group(
    cls=_Root,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 done, 1 the run or the audit failed, 2 refused, 3 the run waits.\n\n"
    '\b\nCompletion: eval "$(_TICKSEAL_COMPLETE=bash_source tickseal)", or zsh_source.',
)
@click.version_option(package_name="tickseal")
def root() -> None:
    """Run long task chains as sealed programs.

    These options work before or after a command's name, and win over the environment and tickseal.toml.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours
        arguments = sys.argv[1:]
        _collect_seldom()
    call = Invocation()
    try:
        with call.resources:
            return int(root.main(arguments, "tickseal", standalone_mode=False, obj=call) or Exit.DONE)
    except click.exceptions.NoArgsIsHelpError as fault:
        call.err.lines(fault.format_message().splitlines())
    except click.UsageError as fault:
        # The parser may have stopped before it came to the flag.
        call.wants_json = "--json" in takewhile("--".__ne__, arguments)
        command = fault.ctx.command_path if fault.ctx else "tickseal"
        _complain(call, f"{fault.format_message()}\nFor its usage: {command} --help")
    except (click.Abort, KeyboardInterrupt):
        _complain(call, "Interrupted.")
        return Exit.INTERRUPTED
    except TicksealError as fault:
        _complain(call, fault.message, fault.problems if isinstance(fault, InvalidFile) else ())
    except OSError as fault:
        _complain(call, f"Cannot use {fault.filename or 'a file or stream'}: {fault.strerror}.")
    return Exit.REFUSED


def _collect_seldom() -> None:
    """Modules, programs and folds are many objects that stay alive. Looking for cycles among them at
    Python's usual rate, and once more at exit, would take a third of a command's time."""
    os.register_at_fork(after_in_child=partial(gc.set_threshold, *gc.get_threshold()))  # for handlers
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


def _complain(call: Invocation, message: str, problems: Sequence[Problem] = ()) -> None:
    if problems:  # each starts with FILE:LINE, where an editor looks for it
        call.err.lines(call.hint(with_command(str(problem), problem.command)) for problem in problems)
    else:
        first, *rest = call.hint(message).split("\n")
        call.err.lines([[Span("Error: ", "red"), Span(first)], *rest])
    call.err.lines(map(call.hint, call.likely_causes))
    if call.wants_json:
        details = {"problems": [asdict(problem) for problem in problems]} if problems else {}
        with suppress(OSError):  # standard output may be the very thing that failed
            call.out.json({"error": {"message": "\n".join([message, *call.likely_causes]), **details}})
