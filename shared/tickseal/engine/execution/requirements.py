"""What a sealed step needs of a deployment's settings and of its ticks.

A tick asks these before each step. Publishing and `check-deploy` ask them beforehand.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from tickseal.base.durations import format_duration
from tickseal.catalog.registry import Registry
from tickseal.program.compiled import ChildPin, Node, Program
from tickseal.settings import Settings


def grant_fault(settings: Settings, node: Node, reference: str) -> str | None:
    """Why the step's handler may not be given this secret."""
    handler = node.uses.partition("@")[0]
    if settings.may_read(handler, reference):
        return None
    return f"The secret {reference} is not granted to {handler}. See [grants] in tickseal.toml."


def connection_fault(settings: Settings, node: Node, options: Sequence[str]) -> str | None:
    """Why the step cannot use the connection that it names, of which its handler needs these options."""
    name, handler = node.config.get("connection"), node.uses.partition("@")[0]
    connection = settings.connections.get(name)
    table = f"[connections.{name}]"
    if connection is None:
        fix = f"Add {table} with its url to tickseal.toml."
        meant = connection_meant(settings, node)
        return f"There is no connection {name}. " + (
            f"Did you mean {meant!r}? If not: {fix}" if meant else fix
        )
    if missing := [option for option in options if option not in connection.all_options()]:
        return f"The connection {name} lacks what {handler} needs. Add {', '.join(missing)} to {table}."
    if not connection.is_granted(name, handler):
        return (
            f"The connection {name} is not granted to {handler}. "
            f"List it in `handlers` under {table} in tickseal.toml."
        )
    return None


def connection_meant(settings: Settings, node: Node) -> str | None:
    """The connection that the step's looks like a misspelling of."""
    from difflib import get_close_matches

    name = str(node.config.get("connection"))
    if name in settings.connections:
        return None
    by_lower_case = {known.lower(): known for known in settings.connections}
    return next((by_lower_case[one] for one in get_close_matches(name[:64].lower(), by_lower_case, 1)), None)


def timeout_fault(node: Node, tick_ms: int | None) -> str | None:
    """Why a tick of this length can never hold an attempt of the step. With None, ticks have no end."""
    if tick_ms is None or node.is_builtin or (node.timeout_ms or 0) < tick_ms:
        return None
    return (
        f"The timeout of {format_duration(node.timeout_ms or 0)} for {node.uses} can never fit in the "
        f"stack's tick. Publish the step with a timeout under {format_duration(tick_ms)}. "
        "Run longer work elsewhere, and poll it or wait for its signal."
    )


def connection_needs_of(registry: Registry) -> dict[str, list[str]]:
    """For each step type that uses a connection, the options that it needs."""
    return {handler.uses: list(handler.connection.needs) for handler in registry if handler.connection}


def nodes_within(nodes: Iterable[Node], program_of: Callable[[ChildPin], Program]) -> Iterator[Node]:
    """These steps, their compensations, and the steps of the versions that they call or start."""
    waiting, seals = list(nodes), set()
    for node in waiting:
        yield node
        waiting += [node.compensation] if node.compensation else []
        if node.child and node.child.seal not in seals:
            seals.add(node.child.seal)
            waiting += program_of(node.child).nodes.values()
