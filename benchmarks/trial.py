"""One engine's turn at one piece of work, in a process of its own, on a store in the current folder.

python trial.py ENGINE WAY TASK

It prints its figures as JSON, or fails if a result is wrong or the store was not durable.
"""

import gc
import json
import os
import sqlite3
import sys
import time
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from work import CRASH_AT, LOADS, RESUMED_RUN, Contender, Load, Resumer

CRASHED_STEPS = CRASH_AT + 2
SETTLE_S = 0.3  # for a killed process's children to end


def require(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        sys.exit(f"{what}: expected {expected!r:.100}, found {found!r:.100}.")


def run_checked(contender: Contender, load: Load, prefix: str) -> float:
    """Run the load, check its outputs, and give the seconds that it took."""
    contender.define(load.shape, load.size)
    run_ids = [f"{prefix}-{number}" for number in range(load.runs)]
    gc.collect()
    began = time.perf_counter()
    outputs = contender.run(run_ids)
    seconds = time.perf_counter() - began
    require("The outputs", list(outputs), [load.output] * load.runs)
    require("The runs took longer than their waits", seconds > load.floor_s, True)
    return seconds


def warm_up(contender: Contender, shape: str) -> None:
    run_checked(contender, Load(shape, size=5, runs=10), "warm-up")


def time_load(contender: Contender, task: str) -> dict[str, float]:
    warm_up(contender, LOADS[task].shape)
    seconds = run_checked(contender, LOADS[task], "timed")
    return {task: seconds} | ({"memory": memory_mb()} if task == "runs" else {})


def memory_mb() -> float:
    import psutil

    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    if server := os.environ.get("BENCH_SERVER"):
        processes.append(psutil.Process(int(server)))
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def crash(engine: str, way: str) -> None:
    """Leave a chain whose process was killed in the step that follows 2,000 recorded ones."""
    import subprocess

    ended = subprocess.run([sys.executable, __file__, engine, way, "crash"], check=False)
    require("The exit status of the process to kill", ended.returncode, -9)
    time.sleep(SETTLE_S)


def next_step_ms(contender: Resumer, since_s: float) -> float:
    """To the step after the interrupted one, which some engines retry before they have read the run."""
    require("The output", contender.resume(RESUMED_RUN), CRASHED_STEPS)
    require("The calls of the last recorded step", len(Path("last-recorded").read_text()), 1)
    require("The next step began after the clock started", began_s(CRASH_AT) > since_s, True)
    return (began_s(CRASH_AT + 1) - since_s) * 1000


def began_s(n: int) -> float:
    return float(Path(f"began-{n}").read_text())


def check_durable(engine: str) -> None:
    """Ask the engine's own connections, since `synchronous` is not kept in the file."""
    if engine == "restate":  # it has no SQLite, and servers.py checks its settings
        return
    if engine == "temporal":  # its connections are in the server
        with closing(sqlite3.connect("db")) as connection:
            require("The journal", connection.execute("PRAGMA journal_mode").fetchone(), ("wal",))
        return
    pragmas = set()
    for connection in gc.get_objects():
        if issubclass(type(connection), sqlite3.Connection):
            with suppress(sqlite3.ProgrammingError):  # closed
                pragmas |= set(connection.execute("SELECT * FROM pragma_journal_mode, pragma_synchronous"))
    require("The journal and sync of every connection", pragmas, {("wal", 2)})


def main(engine: str, way: str, task: str) -> None:
    if task == "crash":
        os.environ["BENCH_VICTIM"] = str(os.getpid())
    words = set(way.split("+")) | ({"restarted"} if task == "restart" else set())
    contender = import_module(f"on_{engine}").Contender(Path.cwd(), words)
    if task in LOADS:
        figures = time_load(contender, task)
    elif task == "resume":
        warm_up(contender, "chain")
        contender.define("chain", CRASHED_STEPS)
        contender.stand_by()
        crash(engine, way)
        gc.collect()
        figures = {task: next_step_ms(contender, time.monotonic())}
    elif task == "restart":
        contender.define("chain", CRASHED_STEPS)
        figures = {task: next_step_ms(contender, float(os.environ["BENCH_SPAWNED_S"]))}
    else:
        contender.define("chain", CRASHED_STEPS)
        contender.run([RESUMED_RUN])
        sys.exit("The process was not killed.")
    check_durable(engine)
    contender.close()
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
