"""Commands for changing a deployment safely."""

import re
from typing import TYPE_CHECKING

import click

from tickseal.base.advice import advice
from tickseal.cli.command import command
from tickseal.cli.invocation import Exit, Invocation

if TYPE_CHECKING:
    from tickseal.operations.models import Switches


@command()
@click.argument("workflow", metavar="NAME[@V]")
@click.option("--reason", required=True, metavar="TEXT", help="Shown to whoever is refused or blocked.")
def disable(call: Invocation, workflow: str, reason: str) -> None:
    """Refuse starts and block live runs, until enabled."""
    _show_switches(call, call.engine().disable(workflow, reason))


@command()
@click.argument("workflow", metavar="NAME[@V]")
def enable(call: Invocation, workflow: str) -> None:
    """Undo a disable. Blocked runs go on by themselves."""
    _show_switches(call, call.engine().enable(workflow))


def _show_switches(call: Invocation, switches: "Switches") -> None:
    names = {
        switches.workflow + ("" if which == "*" else f"@{which}"): why
        for which, why in switches.disabled.items()
    }
    lines = [
        advice(f"{name} is disabled ({why}). To undo it", f"enable {name}") for name, why in names.items()
    ]
    call.show(switches, lambda: list(map(call.hint, lines)) or [f"{switches.workflow} is enabled."])


@command("check-deploy")
def check_deploy(call: Invocation) -> int:
    """List the live runs and latest versions that these handlers would strand.

    It judges the handlers and the tickseal.toml that are here, and not those that are deployed.
    """
    from tickseal import Engine
    from tickseal.aws.tick_time import LAMBDA_SECONDS, tick_ms
    from tickseal.engine.execution.requirements import connection_needs_of
    from tickseal.settings.handlers import load_registry

    registry, engine = load_registry(call.settings.handlers), call.engine()
    # Only a stack's table can be named without its bucket.
    if re.fullmatch(r"dynamodb://[^?]+", call.settings.store) and isinstance(engine, Engine):
        engine.stack_tick_ms = tick_ms(1000 * LAMBDA_SECONDS)
    settings = call.settings.model_dump(
        include={"grants", "connections"},
        exclude={"connections": {"__all__": {"headers"}}},
        exclude_defaults=True,
    )
    stranded = engine.check_deploy(registry.fingerprints(), connection_needs_of(registry), settings)
    if stranded:
        call.suspect_missing_handlers()
    lines = [
        f"{each.workflow}@{each.version}, {f'run {each.run_id}' if each.run_id else 'new runs'}: {cause}"
        for each in stranded
        for cause in each.causes
    ]
    call.show(stranded, lambda: lines or ["These handlers can finish every live run and latest version."])
    return Exit.FAILED if stranded else Exit.DONE


COMMANDS = [disable, enable, check_deploy]
