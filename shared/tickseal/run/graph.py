"""How a step moves in the fold, and what its end means for the graph: edges, joins, and stopping."""

from collections.abc import Iterable
from typing import Any

from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run import tables
from tickseal.run.state import RunState
from tickseal.run.step import AT_ONCE, Step

# A ready step that comes to wait for one of these has not started, and may yet inherit a result.
_BEFORE_STARTING = ("checking", "changed", "outcome_unknown")


def amend(state: RunState, step: Step, **fields: Any) -> Step:
    step = Step(vars(step) | fields)
    state.put(step)
    return step


def move(state: RunState, step: Step, to: str, **fields: Any) -> Step:
    """Take a step through its table. Whatever it waited for is over, unless `fields` say otherwise."""
    run, old = state.run, step.state
    tables.moved(tables.STEP, step.name, old, to)
    run.ready_steps += (to == "ready") - (old == "ready")
    run.running_steps += (to == "running") - (old == "running")
    run.open_steps += (to in tables.STEP_OPEN) - (old in tables.STEP_OPEN)
    kept = vars(step).copy()
    if old != "ready":
        for passing in ("reason", "until", "answer", "worker", "hold"):
            kept.pop(passing, None)
        if step.reason == "event":
            state.listeners.drop(step.name)
        elif step.reason == "changed":
            state.in_doubt.drop(step.name)
    elif not step.is_counted and to != "cancelled" and fields.get("reason") not in _BEFORE_STARTING:
        kept["is_counted"] = True
        run.steps_used += 1
    kept.pop("due_at", None)
    kept.update(fields, state=to)
    step = Step(kept)
    state.put(step)
    return step


def create(state: RunState, **fields: Any) -> None:
    state.run.open_steps += 1
    move(state, Step(fields), "ready")


def reach(state: RunState, node: Node, *, runs: bool) -> None:
    """A node's edges have settled. Skipping is left to `decide`, so that the log shows it."""
    if runs:
        create(state, name=node.id, node=node.id)
    else:
        state.run.open_steps += 1
        state.put(Step({"name": node.id, "node": node.id, "due_at": AT_ONCE}))


def leave(state: RunState, node: Node, taken: str | None) -> None:
    """A node has ended: take the edges of one port, kill the others, and forget what nobody will read."""
    if not state.run.stopping:
        for dependent, ports in node.dependents.items():
            _join(state, dependent, taken in ports, bool(ports) and taken not in ports)
    for read in node.reads:
        state.reads.put(read, state.reads.get(read, 0) + 1)
        _forget(state, state.program.nodes[read])
    _forget(state, node)


def stop(state: RunState, error: Json) -> None:
    """Nothing new starts from here on. The first cause stands."""
    run = state.run
    if not run.stopping:
        run.stopping, run.error = True, error
        interrupt(state, state.steps.values())


def interrupt(state: RunState, steps: Iterable[Step]) -> None:
    for step in [step for step in steps if step.is_interruptible]:
        amend(state, step, due_at=AT_ONCE)


def _join(state: RunState, node: Node, taken: bool, dead: bool) -> None:
    ended, were_taken, were_dead = state.joins.get(node.id, (0, 0, 0))
    settled = ended + 1 == node.awaited
    if settled:
        state.joins.drop(node.id)
    else:
        state.joins.put(node.id, [ended + 1, were_taken + taken, were_dead + dead])
    if node.merges:
        if settled:
            reach(state, node, runs=bool(were_taken or taken))
    elif not were_dead and (dead or settled):
        reach(state, node, runs=not dead)


def _forget(state: RunState, node: Node) -> None:
    if node.read_at_end or state.reads.get(node.id, 0) < node.readers:
        return
    step = state.steps.get(node.id)
    if step is not None and step.state not in tables.STEP_OPEN:
        state.reads.drop(node.id)
        state.forget(step)
