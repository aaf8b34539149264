"""Decisions for a `for_each` step: expanding it, and gathering its items."""

from tickseal.base.values import Json, encoded
from tickseal.program.compiled import Node
from tickseal.run.events import error
from tickseal.run.items import items_of
from tickseal.run.rules import items
from tickseal.run.step import Step
from tickseal.run.turn import Turn

# The limit on one value holds for each item. Their list may be larger, but must fit in memory.
LIST_BYTES_MAX = 256 * 2**20


def expand(turn: Turn, group: Step, node: Node) -> None:
    values = items_of(node, turn.scope(node.reads))
    turn.emit(
        "step_expanded",
        step=group.name,
        items=turn.values.put_encoded(encoded(values)),
        count=len(values),
    )


def gather(turn: Turn, group: Step, node: Node) -> None:
    """Its last open item has ended."""
    if not items.are_done(group):
        spoiler = turn.state.steps.get(group.spoiled_by or "")
        if spoiler is None or spoiler.error is None or spoiler.port is None:
            turn.emit("step_cancelled", step=group.name)
        else:
            why = error(spoiler.error["kind"], f"{spoiler.name}: {spoiler.error['message']}")
            turn.fail(group, why, spoiler.port)
        return
    parts, size = [], 0
    for item in turn.state.items(group):
        parts.append(encoded(_result(turn, item, node)))
        size += len(parts[-1])
        if size > LIST_BYTES_MAX:
            limit = f"{LIST_BYTES_MAX // 2**20} MiB"
            turn.fail(group, error("output", f"The items' outputs are over the limit of {limit} in all."))
            return
    output = turn.values.put_encoded(b"[%b]" % b",".join(parts))
    turn.emit("step_succeeded", step=group.name, port="success", output=output)


def _result(turn: Turn, item: Step, node: Node) -> Json:
    output = turn.values.get(item.output)
    return {"port": item.port, "output": output, "error": item.error} if node.optional else output
