"""What a redrive inherits from the run before it, and how a step takes that up."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node, Program, id_of
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn
from tickseal.values import Json, canonical, digest

_RESULT = ("port", "output", "error")
_PROGRESS = ("expires_at", "child", "iteration", "carried")
_WIRING = ("needs", "join", "with", "for_each", "optional")


class Legacy(NamedTuple):
    steps: dict[str, Json]  # by name: its `match`, and its `result` or how far it got
    generations: dict[str, int]  # by step id or item name; an item's adds to its step's


def legacy_of(old: Turn, program: Program) -> Legacy:
    """`old` is a whole run that has ended, and `program` what its redrive will run."""
    state = old.state
    everything = [step for step in state.every_step().values() if step.phase == "do"]
    undone = [step for step in everything if step.state == "compensated"]
    renewed = {step.name for step in undone} | _below(state.program, {step.node for step in undone})
    generations = dict(state.run.started.get("generations", {}))
    for name in renewed:
        # An item of a step that is itself renewed has its new generation from that step.
        if "[" not in name or id_of(name) not in renewed:
            generations[name] = generations.get(name, 0) + 1

    # What the old run inherited and never came to is passed on.
    entries = dict(old.values.get(state.run.started.get("legacy")) or {})
    suspects = _suspects(state)
    for step in everything:
        if step.is_counted and step.items is None:
            entries[step.name] = _entry(old, step, is_final=_is_final(state, step, suspects))
    entries = {name: entry for name, entry in entries.items() if entry and not {name, id_of(name)} & renewed}
    asked_again = _approvals_to_ask(state, program, everything, entries)
    return Legacy(
        {name: entry for name, entry in entries.items() if id_of(name) not in asked_again}, generations
    )


def inherited(turn: Turn, step: Step, node: Node, input_data: bytes) -> Json:
    """The entry for this step, if its contract, config and input are what they were."""
    legacy = turn.values.get(turn.state.run.started.get("legacy"))
    entry = legacy.get(step.name) if legacy else None
    return entry if entry and entry["match"] == _match(node, input_data) else {}


def result_for(turn: Turn, step: Step, node: Node) -> Json:
    """The result that a ready step takes over in place of running, if there is one."""
    if step.is_counted or step.name not in turn.values.get(turn.state.run.started["legacy"]):
        return None
    try:
        return inherited(turn, step, node, _input_of(turn, step, node)).get("result")
    except InvalidInput:
        return None


def take_over(turn: Turn, step: Step, result: Json) -> None:
    fields = {key: value for key, value in result.items() if value is not None}
    turn.emit(
        "step_failed" if "error" in fields else "step_succeeded", step=step.name, inherited=True, **fields
    )


def _entry(old: Turn, step: Step, *, is_final: bool) -> Json:
    node = old.state.node(step)
    try:
        entry: Json = {"match": _match(node, _input_of(old, step, node))}
    except InvalidInput:
        return None
    if is_final:
        return entry | {"result": {key: getattr(step, key) for key in _RESULT}}
    # A wait that ran out, or led to the failure, gets its whole time again.
    progress = [key for key in _PROGRESS if key != "expires_at" or step.state == "cancelled"]
    return entry | {key: getattr(step, key) for key in progress if getattr(step, key) is not None}


def _is_final(state: RunState, step: Step, suspects: set[str]) -> bool:
    """A failure that the program went on from stands, as what followed it has run."""
    if step.state != "failed":
        return step.state == "succeeded"
    node = state.node(step)
    went_on = node.route_for(step.port or "") is not None or (step.index >= 0 and node.optional)
    return went_on and not step.is_cut_short and step.node not in suspects


def _suspects(state: RunState) -> set[str]:
    """The steps whose results, if they stood, could make the redrive fail in just the same way."""
    error, nodes = state.run.error, state.program.nodes
    if not error or error["kind"] not in ("fail", "input", "output"):
        return set()
    if error["step"] is None:
        return set(nodes)
    return _reached([id_of(error["step"])], lambda step_id: (parent for parent, _ in nodes[step_id].needs))


def _approvals_to_ask(state: RunState, program: Program, everything: list[Step], entries: Json) -> set[str]:
    """A `core.approval` stands only if nothing after it can run. Whatever might, counts as running."""
    old = state.program.nodes
    ended = {step.name for step in everything if step.state != "cancelled" and step.index < 0}
    for step in everything:
        if step.state != "skipped" and step.items is None and "result" not in entries.get(step.name, {}):
            ended.discard(step.node)
    changing = {
        node.id for node in program.nodes.values() if node.id not in ended or _differs(node, old[node.id])
    }
    approvals = {node.id for node in program.nodes.values() if node.uses == "core.approval@1"}
    while True:
        changing |= _below(program, changing)
        above = _reached(changing, lambda step_id: (parent for parent, _ in program.nodes[step_id].needs))
        if approvals & above <= changing:
            return approvals & changing
        changing |= approvals & above


def _differs(node: Node, old: Node) -> bool:
    return _match(node, b"") != _match(old, b"") or any(
        node.sealed[key] != old.sealed[key] for key in _WIRING
    )


def _below(program: Program, step_ids: Iterable[str]) -> set[str]:
    return _reached(step_ids, lambda step_id: (node.id for node in program.nodes[step_id].dependents))


def _reached(starts: Iterable[str], neighbours: Callable[[str], Iterator[str]]) -> set[str]:
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        new = set(neighbours(waiting.pop())) - found
        found |= new
        waiting += new
    return found


def _input_of(turn: Turn, step: Step, node: Node) -> bytes:
    return canonical(node.bindings(turn.scope_of(step, node)))


def _match(node: Node, input_data: bytes) -> str:
    return digest(canonical([node.uses, node.contract["fingerprint"], node.config]) + input_data)
