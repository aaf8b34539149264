"""The command that serves an agent over the Model Context Protocol."""

import signal
from importlib.util import find_spec

from tickseal.base.advice import advice
from tickseal.cli.command import command
from tickseal.cli.invocation import Invocation
from tickseal.errors import InvalidInput


@command()
def mcp(call: Invocation) -> None:
    """Let an agent draft, start and follow workflows, over standard input and output.

    It cannot publish, approve or use secrets. You count as the starter of its runs. This server runs no
    steps: a worker or a stack does.
    """
    if not find_spec("mcp"):
        raise InvalidInput("The MCP SDK is not installed. Run: pip install 'tickseal[mcp]'")
    from tickseal.mcp.server import serve_stdio, server

    engine = call.engine(handlers=True, creates=True)
    mover = "The stack does." if call.is_remote else advice("Beside it, run", "worker")
    note = call.hint("This server runs no steps. " + mover)
    call.suspect_missing_handlers()
    call.err.lines([f"Serving MCP on standard input and output, as {engine.actor}.", note])
    call.err.lines(call.likely_causes)
    # A thread that waits for standard input cannot be interrupted, and every operation survives a kill.
    call.resources.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_DFL))
    serve_stdio(server(engine, " ".join([*call.likely_causes, note])))


COMMANDS = [mcp]
