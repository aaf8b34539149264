"""Times the tick when each request to the store takes 5 ms more, as one to DynamoDB does.

    python benchmarks/dynamodb.py

moto's own work would swamp that, so SQLite holds the data. Requests go side by side on `DynamoStore.gather`.
What this shows is the round trips in series. It leaves out boto3's CPU time.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from shapes import chain, fan_out, registry

from tickseal import Engine, Registry, Settings
from tickseal.base.clock import SystemClock
from tickseal.engine.execution.pool import ProcessPool
from tickseal.store import open_store
from tickseal.store.dynamodb import DynamoStore

DELAY_S = 0.005


class Distant:
    poll_ms, write_ms = DynamoStore.poll_ms, DynamoStore.write_ms

    def __init__(self, store: Any) -> None:
        self._store = store
        self.gather = partial(DynamoStore.gather, None)
        self.requests: list[str] = []

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def request(*arguments: Any, **options: Any) -> Any:
            self.requests.append(name)
            time.sleep(DELAY_S)
            return getattr(self._store, name)(*arguments, **options)

        return request


@contextmanager
def distant_engine(path: str, handlers: Registry) -> Iterator[tuple[Engine, Distant]]:
    near, vault = open_store(path)
    store, settings = Distant(near), Settings()
    pool = ProcessPool(handlers, settings, None)
    with Engine(store, vault, handlers, settings, SystemClock(), pool, is_local=False) as engine:
        yield engine, store


def row(name: str, program: dict[str, Any], runs: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        with Engine.open(f"{folder}/db", registry, settings=Settings()) as starter:
            starter.publish(program)
            for _ in range(runs):
                starter.start(program["name"])
        with distant_engine(f"{folder}/db", registry) as (engine, store):
            began = time.perf_counter()
            steps = engine.run_workflow_tick(max_steps=10**6).steps
            seconds, requests = time.perf_counter() - began, len(store.requests)
            if (
                steps != runs * len(program["steps"])
                or len(engine.runs(state="completed", limit=None).items) != runs
            ):
                sys.exit("A run did not complete.")
    return (
        f"| {name} | {steps / seconds:,.0f} | {requests / steps:.2f} | {requests * DELAY_S / seconds:.1f} |"
    )


if __name__ == "__main__":
    print("| Work | Steps a second | Requests a step | Requests in flight |\n|---|---|---|---|")
    print(row("A chain of 1,000", chain(1000), 1))
    for count in (200, 2000):
        print(row(f"{count:,} runs of 5 steps", chain(5), count))
    for count in (500, 5000):
        print(row(f"A fan-out of {count:,}", fan_out(count), 1))
