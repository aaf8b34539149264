"""Restate's SDK, served by hypercorn, and a client that sends the server all runs at once.

The client is aiohttp, because httpx spends more time on a request than Restate spends on a short run.

Ways: runs and children are each a `workflow`, or a call of a `service`, which is journaled just the same but
has no key or state of its own. The SDK's `gather` looks through all its futures whenever one ends, so it can
be faster to gather in `batches`, or to start all and await them one by one, `ungathered`. servers.py reads
one more word, `one-partition`.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import hypercorn.asyncio
import restate
from work import CALL_S, CHILD_STEPS, TURN_S, add_one_async, wait_and_add_async

Start = Callable[[int], restate.RestateDurableFuture[int]]  # starts a step or a child on a number
BATCH = 50
PINGS = 200  # enough to reach each of the server's 24 partitions, almost surely

flow_workflow = restate.Workflow("Flow")
child_workflow = restate.Workflow("Child")
service = restate.Service("Service")


@child_workflow.main("run")
async def keyed_child(ctx: restate.WorkflowContext, n: int) -> int:
    return await add_in_a_row(ctx, n, CHILD_STEPS)


@flow_workflow.main("run")
async def keyed_flow(ctx: restate.WorkflowContext, load: dict) -> Any:
    return await run_shape(ctx, lambda n: ctx.workflow_call(keyed_child, f"{ctx.key()}-{n}", n), **load)


@service.handler()
async def child(ctx: restate.Context, n: int) -> int:
    return await add_in_a_row(ctx, n, CHILD_STEPS)


@service.handler()
async def flow(ctx: restate.Context, load: dict) -> Any:
    return await run_shape(ctx, lambda n: ctx.service_call(child, n), **load)


async def run_shape(ctx: restate.Context, call_child: Start, shape: str, size: int, way: list[str]) -> Any:
    if shape == "chain":
        return await add_in_a_row(ctx, 0, size)
    if shape == "turns":
        n = 0
        for seconds in TURN_S * size:
            n = await wait(ctx, n, seconds)
        return n
    starts = {
        "calls": partial(wait, ctx, seconds=CALL_S),
        "children": call_child,
        "fan_out": partial(add, ctx),
    }
    return await side_by_side(starts[shape], size, way)


async def side_by_side(start: Start, size: int, way: list[str]) -> list[int]:
    outputs, width = [], BATCH if "batches" in way else size
    for first in range(0, size, width):
        futures = [start(n) for n in range(first, min(first + width, size))]
        if "ungathered" not in way:
            await restate.gather(*futures)
        outputs += [await future for future in futures]
    return outputs


async def add_in_a_row(ctx: restate.Context, n: int, steps: int) -> int:
    for _ in range(steps):
        n = await add(ctx, n)
    return n


# Without the hint, the SDK inspects the function's signature at every step.
GIVES_INT = restate.RunOptions(type_hint=int)


def add(ctx: restate.Context, n: int) -> restate.RestateDurableFuture[int]:
    return ctx.run_typed("add", add_one_async, GIVES_INT, n)


def wait(ctx: restate.Context, n: int, seconds: float) -> restate.RestateDurableFuture[int]:
    return ctx.run_typed("wait", wait_and_add_async, GIVES_INT, n, seconds)


class Contender:
    def __init__(self, folder: Path, way: set[str]) -> None:
        self._way = way
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._serve())
        # The server takes requests before all its partitions are ready, and these wait for the last of them.
        self.define("chain", 0)
        self.run([f"ping-{number}" for number in range(PINGS)])

    def define(self, shape: str, size: int) -> None:
        self._load = {"shape": shape, "size": size, "way": sorted(self._way)}

    def run(self, run_ids: list[str]) -> Iterable[Any]:
        return self._loop.run_until_complete(self._run_all(run_ids))

    def close(self) -> None:
        self._loop.run_until_complete(self._client.close())
        # The server keeps its connections open, and asyncio would print a traceback for each that is cut.
        self._loop.set_exception_handler(lambda loop, context: None)
        self._stop.set()
        self._loop.run_until_complete(self._serving)

    async def _serve(self) -> None:
        """Serve the handlers on a free port, and tell the server where they are."""
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = hypercorn.Config()
        config.bind = [f"fd://{listener.detach()}"]
        config.loglevel, config.graceful_timeout = "ERROR", 0
        # By default hypercorn takes 100 runs at once on a connection, and closes it after 1,000.
        config.h2_max_concurrent_streams = config.keep_alive_max_requests = 1_000_000
        app = restate.app([flow_workflow, child_workflow, service])
        self._stop = asyncio.Event()
        serving = hypercorn.asyncio.serve(app, config, shutdown_trigger=self._stop.wait)
        self._serving = asyncio.create_task(serving)
        self._client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)
        await self._post(f"{os.environ['BENCH_RESTATE_ADMIN']}/deployments", {"uri": address})

    async def _run_all(self, run_ids: list[str]) -> list[Any]:
        return await asyncio.gather(*map(self._run, run_ids))

    async def _run(self, run_id: str) -> Any:
        ingress = os.environ["BENCH_RESTATE_INGRESS"]
        if "service" in self._way:
            # The key is the run's id: as in the other engines, starting it twice gives one run.
            return await self._post(f"{ingress}/Service/flow", self._load, {"idempotency-key": run_id})
        return await self._post(f"{ingress}/Flow/{run_id}/run", self._load)

    async def _post(self, url: str, body: Any, headers: dict[str, str] | None = None) -> Any:
        async with self._client.post(url, json=body, headers=headers) as response:
            return await response.json()
