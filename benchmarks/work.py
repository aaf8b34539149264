"""What every engine is given to do: the shapes, their steps, and the interface that a trial drives.

Every step adds one to a number, so a run's output shows whether each step ran and in what order.

| Shape      | One run of size N                                             |
|------------|---------------------------------------------------------------|
| `calls`    | N independent steps, each of which waits                      |
| `turns`    | N turns in a row, each a long wait and then a short one       |
| `children` | N independent child workflows, each a chain of instant steps  |
| `chain`    | N instant steps in a row                                      |
| `fan_out`  | N independent instant steps                                   |
"""

import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

CALL_S = 0.5
TURN_S = (0.2, 0.05)  # as when an agent asks a model and then uses a tool
CHILD_STEPS = 2
CRASH_AT = 2000  # the input of the step that follows 2,000 recorded ones
RESUMED_RUN = "resumed"


class Load(NamedTuple):
    """A number of runs of one shape, which are timed together."""

    shape: str
    size: int
    runs: int

    @property
    def output(self) -> Any:
        """What each run must give."""
        if self.shape == "chain":
            return self.size
        if self.shape == "turns":
            return self.size * len(TURN_S)
        added = CHILD_STEPS if self.shape == "children" else 1
        return [n + added for n in range(self.size)]

    @property
    def floor_s(self) -> float:
        """The time that the waits alone take, which no engine can beat."""
        return {"calls": CALL_S, "turns": self.size * sum(TURN_S)}.get(self.shape, 0)


LOADS = {
    "calls": Load("calls", size=500, runs=1),
    "turns": Load("turns", size=5, runs=100),
    "children": Load("children", size=500, runs=1),
    "runs": Load("chain", size=5, runs=200),
    "chain": Load("chain", size=1000, runs=1),
    "fan_out": Load("fan_out", size=500, runs=1),
}


class Contender(Protocol):
    """An engine on the store in a folder. The `way` is a set of words that its own module reads."""

    def __init__(self, folder: Path, way: set[str]) -> None: ...

    def define(self, shape: str, size: int) -> None:
        """Publish or compile a workflow of this shape, which the calls below then run."""

    def run(self, run_ids: list[str]) -> Iterable[Any]:
        """Start these runs, and return when all have durably ended. Outputs may be read lazily."""

    def close(self) -> None: ...


class Resumer(Contender, Protocol):
    """An engine that is also timed after a crash."""

    def stand_by(self) -> None:
        """Get ready to take over a run of the defined chain, without reading that run."""

    def resume(self, run_id: str) -> Any:
        """Finish a run whose process was killed, and give its output."""


def add_one(n: int) -> int:
    """The instant step. Only the chain that is crashed counts high enough to reach the two branches."""
    if n >= CRASH_AT:
        if victim := os.environ.get("BENCH_VICTIM"):
            os.kill(int(victim), signal.SIGKILL)
            os._exit(1)
        # The monotonic clock is the same in every process.
        Path(f"began-{n}").write_text(str(time.monotonic()))
    elif n == CRASH_AT - 1:
        with Path("last-recorded").open("a") as calls:  # shows an engine that repeats recorded steps
            calls.write("x")
    return n + 1


async def add_one_async(n: int) -> int:
    return add_one(n)


def wait_and_add(n: int, seconds: float) -> int:
    time.sleep(seconds)
    return n + 1


async def wait_and_add_async(n: int, seconds: float) -> int:
    import asyncio  # here, so that it does not slow the timed start of an engine that does not use it

    await asyncio.sleep(seconds)
    return n + 1
