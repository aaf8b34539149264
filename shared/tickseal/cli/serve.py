"""The command that serves the console and, for a local store, chat callbacks and inbound hooks."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import suppress

import click

from tickseal.cli.command import command
from tickseal.cli.invocation import Invocation
from tickseal.errors import InvalidInput


@command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8600, metavar="P", help="Default: 8600. 0 is any."
)
def serve(call: Invocation, port: int) -> None:
    """Serve the console, chat callbacks and inbound hooks on this machine."""
    if not call.settings.api and "://" in call.settings.store:
        raise InvalidInput(
            "`serve` is for a store on this machine, or for a stack's API. Give --store PATH or --api URL."
        )
    from tickseal.api.server import serving
    from tickseal.api.signed import is_signed
    from tickseal.console.app import Console

    console = Console(call.engine(handlers=True, creates=True))
    call.resources.callback(
        signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
    )
    with (
        suppress(KeyboardInterrupt),
        serving(console, port, is_public=is_signed) as server,
    ):
        call.err.lines(_greeting(call, server.url))
        link = console.link(server.url)
        if call.wants_json:
            call.out.json_line(json.dumps({"url": server.url, "console": link}).encode() + b"\n")
        else:
            call.out.lines([link])
        while True:
            time.sleep(0.2)  # not for ever, as a signal that reaches another thread does not wake this one
    call.err.lines(["Stopped serving."])


def _greeting(call: Invocation, url: str) -> Iterator[str]:
    if not call.is_remote:
        yield f"Chat callbacks: POST {url}/callbacks/TOOL"
        yield from (f"Hook: POST {url}/hooks/{name}" for name in call.settings.hooks)
        yield "Senders need a tunnel or reverse proxy to this address."
        yield f"It runs no steps and posts no requests. {call.moving_on('Beside it, run', 'worker')}"
    yield "Open the console with this link. Whoever has it acts as you, until Ctrl-C stops the server."


COMMANDS = [serve]
