"""tickseal, with default settings, through its public API.

Ways: instant steps have a `plain` handler or an `async` one. Steps that wait always have an `async` one.
The turns are a `loop`, which runs a child workflow for each turn, or are `unrolled` into one chain.
"""

import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import shapes
from shapes import Number, read
from work import CALL_S, CHILD_STEPS, TURN_S, add_one, wait_and_add_async

from tickseal import Context, Engine, Registry, Settings

Program = dict[str, Any]
STEPS_PER_TICK = 100_000  # more than any load has, so that no tick stops early


class Wait(Number):
    seconds: float


def add(args: Number, ctx: Context) -> Number:
    return Number(n=add_one(args.n))


async def add_async(args: Number, ctx: Context) -> Number:
    return Number(n=add_one(args.n))


async def wait(args: Wait, ctx: Context) -> Number:
    return Number(n=await wait_and_add_async(args.n, args.seconds))


def programs(shape: str, size: int, way: set[str]) -> list[Program]:
    """The programs to publish, in order. The last is the one to start, and is named `shape`."""
    if shape == "calls":
        return [for_each({"uses": "bench.wait@1", "with": {"n": "${{ item }}", "seconds": CALL_S}}, size)]
    if shape == "children":
        call = {"uses": "core.call@1", "config": {"workflow": "child"}, "with": {"n": "${{ item }}"}}
        child = in_a_row("child", [{"uses": "bench.add@1"}] * CHILD_STEPS)
        return [child | {"output": {"n": child["output"]}}, for_each(call, size)]
    if shape == "turns":
        turn = [{"uses": "bench.wait@1", "with": {"seconds": seconds}} for seconds in TURN_S]
        return [in_a_row("shape", turn * size)] if "unrolled" in way else loop(turn, size)
    return [shapes.chain(size) if shape == "chain" else shapes.fan_out(size)]


def for_each(step: Program, size: int) -> Program:
    """A program that runs the step for all of its input's `items` at once."""
    steps = {"each": step | {"for_each": {"items": "${{ input.items }}", "concurrency": size}}}
    return {"name": "shape", "steps": steps, "output": "${{ steps.each.output.map(one, one.n) }}"}


def in_a_row(name: str, row: list[Program]) -> Program:
    """A program that passes its input's `n` through these steps, each after the one before."""
    steps, n, needs = {}, "${{ input.n }}", []
    for number, step in enumerate(row):
        steps[f"s{number}"] = step | {"needs": needs, "with": step.get("with", {}) | {"n": n}}
        n, needs = read(f"s{number}"), [f"s{number}"]
    return {"name": name, "steps": steps, "output": n}


def loop(turn: list[Program], turns: int) -> list[Program]:
    """A child that takes one turn, and a program that calls it until it has taken them all."""
    child = in_a_row("child", turn)
    done = f"${{{{ steps.s{len(turn) - 1}.output.n == {turns * len(turn)} }}}}"
    config = {"workflow": "child", "max_iterations": turns}
    steps = {"turns": {"uses": "core.loop@1", "config": config, "with": {"n": "${{ input.n }}"}}}
    return [
        child | {"output": {"done": done, "next": {"n": child["output"]}}},
        {"name": "shape", "steps": steps, "output": "${{ steps.turns.output.last.next.n }}"},
    ]


class Contender:
    def __init__(self, folder: Path, way: set[str]) -> None:
        registry = Registry()
        registry.handler("bench.add", version=1, effect="pure")(add_async if "async" in way else add)
        registry.handler("bench.wait", version=1, effect="pure")(wait)
        self._engine = Engine.open(folder / "db", registry, settings=Settings())
        self._way = way

    def define(self, shape: str, size: int) -> None:
        items = {"items": list(range(size))}
        self._input = {"calls": items, "children": items, "turns": {"n": 0}}.get(shape)
        if "restarted" not in self._way:  # a version is in the store, so a restarted worker publishes nothing
            for program in programs(shape, size, self._way):
                self._engine.publish(program)

    def run(self, run_ids: list[str]) -> Iterable[Any]:
        for run_id in run_ids:
            self._engine.start("shape", self._input, id=run_id)
        self._drain()
        return (self._engine.status(run_id).output for run_id in run_ids)

    def stand_by(self) -> None:
        self._engine.cancel(self._engine.start("shape"))  # a start compiles the version
        self._drain()

    def resume(self, run_id: str) -> Any:
        while due_at := self._engine.run_workflow_tick().next_due_at:
            time.sleep(max(0, datetime.fromisoformat(due_at).timestamp() - time.time()))
        return self._engine.status(run_id).output

    def close(self) -> None:
        self._engine.close()

    def _drain(self) -> None:
        while self._engine.run_workflow_tick(max_steps=STEPS_PER_TICK).more:
            pass
