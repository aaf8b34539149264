"""DBOS on SQLite. It leaves the journal in rollback mode, so each connection is put in WAL mode here.

Ways, beside those of runner.py: an `async` workflow gathers its independent steps or children. A plain one
calls them in turn, unless they are `started` as workflows on DBOS's threads, or put on a `polled` queue. A
resumed run can go on that queue too. With `one-connection`, writers wait in the pool and not in SQLite's
sleeps.
"""

import asyncio
import os
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import work
from dbos import DBOS, SetWorkflowID
from runner import Runner
from work import CALL_S, CHILD_STEPS, TURN_S

POLL_S = 0.005

add = DBOS.step()(work.add_one)
add_async = DBOS.step()(work.add_one_async)
wait = DBOS.step()(work.wait_and_add)
wait_async = DBOS.step()(work.wait_and_add_async)


class Connection(sqlite3.Connection):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")


@DBOS.workflow()
def child(n: int) -> int:
    for _ in range(CHILD_STEPS):
        n = add(n)
    return n


@DBOS.workflow()
async def child_async(n: int) -> int:
    for _ in range(CHILD_STEPS):
        n = await add_async(n)
    return n


@DBOS.workflow()
def call(n: int) -> int:
    """One step as a workflow, which is how a plain workflow makes steps overlap."""
    return wait(n, CALL_S)


def run_each(workflow: Any, size: int, way: set[str]) -> list[int]:
    if "polled" in way:
        queue = DBOS.retrieve_queue("polled")
        handles = [queue.enqueue(workflow, n) for n in range(size)]
    elif "started" in way:
        handles = [DBOS.start_workflow(workflow, n) for n in range(size)]
    else:
        return [workflow(n) for n in range(size)]
    return [handle.get_result(polling_interval_sec=POLL_S) for handle in handles]


@DBOS.workflow()
def flow(shape: str, size: int, way: set[str]) -> Any:
    if shape in ("calls", "children"):
        return run_each(call if shape == "calls" else child, size, way)
    if shape == "fan_out":
        return [add(n) for n in range(size)]
    n = 0
    if shape == "turns":
        for seconds in TURN_S * size:
            n = wait(n, seconds)
    else:
        for _ in range(size):
            n = add(n)
    return n


@DBOS.workflow()
async def flow_async(shape: str, size: int) -> Any:
    if shape == "calls":
        return await asyncio.gather(*(wait_async(n, CALL_S) for n in range(size)))
    if shape in ("children", "fan_out"):
        return await asyncio.gather(*map(child_async if shape == "children" else add_async, range(size)))
    n = 0
    if shape == "turns":
        for seconds in TURN_S * size:
            n = await wait_async(n, seconds)
    else:
        for _ in range(size):
            n = await add_async(n)
    return n


class Contender:
    def __init__(self, folder: Path, way: set[str]) -> None:
        self._way = way
        self._runner = Runner(way)
        options: dict[str, Any] = {"connect_args": {"factory": Connection}, "pool_pre_ping": False}
        if "one-connection" in way:
            options |= {"pool_size": 1, "max_overflow": 0}
        DBOS(
            config={
                "name": "bench",
                "application_version": "1",
                "executor_id": str(os.getpid()) if "polled" in way else "local",
                "system_database_url": f"sqlite:///{folder / 'db'}",
                "db_engine_kwargs": options,
                "run_migrations": "restarted" not in way,
                "log_level": "ERROR",
            }
        )
        DBOS.launch()
        if "polled" in way and "restarted" not in way:
            DBOS.register_queue("polled", polling_interval_sec=POLL_S)

    def define(self, shape: str, size: int) -> None:
        self._arguments = shape, size

    def run(self, run_ids: list[str]) -> Iterable[Any]:
        return self._runner.run_all(run_ids, self._run, self._run_async)

    def stand_by(self) -> None:
        pass

    def resume(self, run_id: str) -> Any:
        if "polled" in self._way:
            DBOS.resume_workflow(run_id, queue_name="polled")
        elif "restarted" not in self._way:  # a launch recovers by itself
            DBOS.recover_workflows(["local"])
        return DBOS.retrieve_workflow(run_id).get_result(polling_interval_sec=0.2)

    def close(self) -> None:
        DBOS.destroy()

    def _run(self, run_id: str) -> Any:
        with SetWorkflowID(run_id):
            return flow(*self._arguments, self._way)

    async def _run_async(self, run_id: str) -> Any:
        with SetWorkflowID(run_id):
            return await flow_async(*self._arguments)
