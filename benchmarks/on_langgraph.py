"""LangGraph with its SQLite saver and `durability="sync"`, so each checkpoint precedes the next step.

A child is a subgraph, which has checkpoints of its own and inherits the saver and the durability.

Ways, beside those of runner.py: `static`, a node for each step in place of a loop or `Send`; independent
steps as `tasks` of the functional API; `narrow`, two of them at a time; `wide`, a thread for each of them.
Tasks are no way to run steps in a row, as one starts before the result of the last is saved.
"""

import asyncio
import operator
import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypedDict

import work
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from runner import Runner
from work import CALL_S, CHILD_STEPS, TURN_S

Step = Callable[[int], Any]  # gives a number, or in the async way an awaitable of one


class Count(TypedDict):
    out: int


class Gathered(TypedDict):
    out: Annotated[list[int], operator.add]


class Graphs:
    """Builds the graph of each shape in one way."""

    def __init__(self, saver: Any, way: set[str]) -> None:
        self._saver, self._way, self._is_async = saver, way, "async" in way
        self._add = work.add_one_async if self._is_async else work.add_one

    def build(self, shape: str, size: int) -> Any:
        if shape == "chain":
            return self._repeat([self._add], size)
        if shape == "turns":
            return self._repeat([self._wait(seconds) for seconds in TURN_S], size)
        step = {"calls": self._wait(CALL_S), "fan_out": self._add}.get(shape) or self._child()
        return self._tasks(step, size) if "tasks" in self._way else self._side_by_side(step, size)

    def _wait(self, seconds: float) -> Step:
        wait = work.wait_and_add_async if self._is_async else work.wait_and_add
        return lambda n: wait(n, seconds)

    def _child(self) -> Step:
        child = self._in_a_row([self._add] * CHILD_STEPS).compile()

        async def call_async(n: int) -> int:
            return (await child.ainvoke({"out": n}))["out"]

        return call_async if self._is_async else lambda n: child.invoke({"out": n})["out"]

    def _in_a_row(self, steps: list[Step]) -> StateGraph:
        nodes = [self._node(step, read=lambda state: state["out"], write=lambda n: n) for step in steps]
        graph = StateGraph(Count).add_sequence([(f"s{n}", node) for n, node in enumerate(nodes)])
        return graph.add_edge(START, "s0")

    def _repeat(self, steps: list[Step], times: int) -> Any:
        if "static" in self._way:
            return self._in_a_row(steps * times).compile(self._saver)

        def again(state: Count) -> str:
            return "s0" if state["out"] < len(steps) * times else END

        async def again_async(state: Count) -> str:
            return again(state)

        graph = self._in_a_row(steps)
        graph.add_conditional_edges(f"s{len(steps) - 1}", again_async if self._is_async else again)
        return graph.compile(self._saver)

    def _side_by_side(self, step: Step, size: int) -> Any:
        graph = StateGraph(Gathered)
        if "static" in self._way:
            for n in range(size):
                graph.add_node(f"s{n:04}", self._node(step, read=lambda _, n=n: n, write=lambda out: [out]))
                graph.add_edge(START, f"s{n:04}")
        else:
            graph.add_node("step", self._node(step, read=lambda n: n, write=lambda out: [out]))
            graph.add_conditional_edges(START, lambda _: [Send("step", n) for n in range(size)])
        return graph.compile(self._saver)

    def _tasks(self, step: Step, size: int) -> Any:
        from langgraph.func import entrypoint, task

        async def step_async(n: int) -> int:
            return await step(n)

        start = task(step_async if self._is_async else step)

        def gather(_: Any) -> Gathered:
            return {"out": [future.result() for future in [start(n) for n in range(size)]]}

        async def gather_async(_: Any) -> Gathered:
            return {"out": await asyncio.gather(*map(start, range(size)))}

        return entrypoint(self._saver)(gather_async if self._is_async else gather)

    def _node(self, step: Step, read: Callable[[Any], int], write: Callable[[int], Any]) -> Any:
        """Make a step into a node. An async graph gets an async one, as it sends a plain one to a thread."""

        async def node_async(state: Any) -> Any:
            return {"out": write(await step(read(state)))}

        return node_async if self._is_async else lambda state: {"out": write(step(read(state)))}


class Contender:
    def __init__(self, folder: Path, way: set[str]) -> None:
        self._way = way
        self._runner = Runner(way)
        if "async" in way:
            self._runner.loop.run_until_complete(self._connect(folder))
        else:
            from langgraph.checkpoint.sqlite import SqliteSaver

            self._saver: Any = SqliteSaver(sqlite3.connect(folder / "db", check_same_thread=False))
            self._saver.conn.execute("PRAGMA synchronous = FULL")

    def define(self, shape: str, size: int) -> None:
        self._graph = Graphs(self._saver, self._way).build(shape, size)
        self._input = {"out": 0 if shape in ("chain", "turns") else []}
        self._limits = {"recursion_limit": 10_000}
        if self._way & {"narrow", "wide"}:
            # One more than the steps, because checkpoints are saved on the same threads.
            self._limits["max_concurrency"] = 2 if "narrow" in self._way else size + 1

    def run(self, run_ids: list[str]) -> Iterable[Any]:
        return self._runner.run_all(run_ids, self._run, self._run_async)

    def stand_by(self) -> None:
        pass

    def resume(self, run_id: str) -> Any:
        return self._graph.invoke(None, self._config(run_id), durability="sync")["out"]

    def close(self) -> None:
        if "async" in self._way:
            self._runner.loop.run_until_complete(self._saver.conn.close())

    def _config(self, run_id: str) -> Any:
        return {"configurable": {"thread_id": run_id}, **self._limits}

    def _run(self, run_id: str) -> Any:
        return self._graph.invoke(self._input, self._config(run_id), durability="sync")["out"]

    async def _run_async(self, run_id: str) -> Any:
        return (await self._graph.ainvoke(self._input, self._config(run_id), durability="sync"))["out"]

    async def _connect(self, folder: Path) -> None:
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        self._saver = AsyncSqliteSaver(await aiosqlite.connect(folder / "db", check_same_thread=False))
        await self._saver.conn.execute("PRAGMA synchronous = FULL")
