"""Measures a worker whose calls wait, with default settings, in real time and with real processes.

    python benchmarks/waiting.py [CASE ...]

Each case runs in a process of its own, and checks that every run completed. Linux only, for the memory.
"""

import asyncio
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel

from tickseal import Context, Engine, Registry, Settings
from tickseal.contrib import http

LAMBDA_DOLLARS_A_SECOND = 0.0000166667 * 1769 / 1024
STEPS_MAX = 10**6

registry = Registry()
registry.include(http.registry)


class Wait(BaseModel):
    seconds: float


@registry.handler("bench.wait", version=1, effect="external", tier="T1", idempotent=True)
async def wait(args: Wait, ctx: Context) -> None:
    await asyncio.sleep(args.seconds)


@registry.handler("bench.instant", version=1, effect="pure")
def instant(args: Wait, ctx: Context) -> None:
    pass


def opened(**settings: Any) -> Engine:
    return Engine.open("db", registry, settings=Settings.model_validate(settings))


def start(engine: Engine, step: dict[str, Any], runs: int, name: str = "load") -> None:
    engine.publish({"name": name, "steps": {"a": step}})
    for _ in range(runs):
        engine.start(name)


def waiting(seconds: float) -> dict[str, Any]:
    return {"uses": "bench.wait@1", "with": {"seconds": seconds}}


def is_done(engine: Engine) -> bool:
    return not any(engine.runs(state=state, limit=1).items for state in ("pending", "running", "waiting"))


def require_completed(engine: Engine, runs: int) -> None:
    if len(engine.runs(state="completed", limit=None).items) != runs:
        sys.exit("A run did not complete.")


@contextmanager
def workers(count: int, **settings: Any) -> Iterator[list[int]]:
    """Workers in processes of their own, by their ids."""
    context = multiprocessing.get_context("spawn")
    stop, is_up = context.Event(), context.Barrier(count + 1)
    processes = [context.Process(target=work, args=(settings, is_up, stop)) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        is_up.wait(60)
        yield [process.pid for process in processes]
    finally:
        stop.set()
        for process in processes:
            process.join()


def work(settings: dict[str, Any], is_up: Any, stop: Any) -> None:
    with opened(**settings) as engine:
        is_up.wait(60)
        engine.work(stop.is_set)


def until(condition: Callable[[], object], every_s: float) -> None:
    give_up_at = time.monotonic() + 300
    while not condition():
        if time.monotonic() > give_up_at:
            sys.exit("It did not finish.")
        time.sleep(every_s)


def memory_mb(pid: int) -> float:
    processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return sum(process.memory_full_info().pss for process in processes) / 1e6


class Provider(ThreadingHTTPServer):
    """Answers after `takes_s`, or past `rate` requests in a second with 429, half the time with a wait."""

    request_queue_size = 2048

    def __init__(self, takes_s: float = 0, rate: float = float("inf")) -> None:
        super().__init__(("127.0.0.1", 0), Answer)
        self.takes_s, self.rate = takes_s, rate
        self.accepted: list[float] = []
        self.refused = 0
        self.lock = threading.Lock()
        self.settings = {"connections": {"api": {"url": f"http://127.0.0.1:{self.server_port}/"}}}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Answer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Provider

    def do_GET(self) -> None:
        provider = self.server
        with provider.lock:
            now = time.monotonic()
            is_refused = len(provider.accepted) - bisect_left(provider.accepted, now - 1) >= provider.rate
            provider.accepted += [] if is_refused else [now]
            provider.refused += is_refused
        time.sleep(0 if is_refused else provider.takes_s)
        self.send_response_only(429 if is_refused else 204)
        if is_refused and provider.refused % 2:
            self.send_header("retry-after", "1")
        self.send_header("content-length", "0")
        self.end_headers()


GET = {"uses": "http.get@1", "config": {"connection": "api"}, "retry": {"attempts": 1}}


def peak_mb(step: dict[str, Any], **settings: Any) -> str:
    """1,000 runs, each with one call of 5 s."""
    with opened(**settings) as engine:
        start(engine, step, 1000)
        sizes, began = [], time.monotonic()
        with workers(1, **settings) as [pid]:
            until(lambda: sizes.append(memory_mb(pid)) or is_done(engine), 0.25)
        require_completed(engine, 1000)
    if time.monotonic() - began > 9.9:
        sys.exit("The calls were not all in flight at once.")
    return f"{max(sizes):.0f} MB"


def in_flight() -> str:
    return peak_mb(waiting(5))


def in_flight_http() -> str:
    provider = Provider(takes_s=5)
    return peak_mb(GET, **provider.settings)


def many_runs() -> str:
    with opened() as engine:
        began = time.monotonic()
        start(engine, waiting(2), 2000)
        started = time.monotonic()
        engine.run_workflow_tick(STEPS_MAX)
        ended = time.monotonic()
        require_completed(engine, 2000)
    return f"{ended - started:.1f} s, after {started - began:.1f} s to start them"


def latency() -> str:
    with opened() as engine:
        start(engine, waiting(12), 500)
        start(engine, {"uses": "bench.instant@1", "with": {"seconds": 0}}, 0, "quick")
        took_ms = []
        with workers(1):
            time.sleep(2)
            for number in range(100):
                time.sleep(number % 7 * 0.007)  # so that starts fall anywhere between two polls
                began = time.monotonic()
                run_id = engine.start("quick")
                until(lambda run_id=run_id: engine.status(run_id).state == "completed", 0.002)
                took_ms.append((time.monotonic() - began) * 1000)
            if len(engine.runs("load", "completed").items):
                sys.exit("The slow calls were not in flight throughout.")
        require_completed(engine, 600)
    return f"median {statistics.median(took_ms):.0f} ms and worst {max(took_ms):.0f} ms, of 100"


def distant_store() -> str:
    from dynamodb import distant_engine  # late, as boto3 would count in the memory of the other cases

    runs, seconds = 5000, 2
    with opened() as engine:
        start(engine, waiting(seconds), runs)
    with distant_engine("db", registry) as (engine, _):
        began = time.monotonic()
        engine.run_workflow_tick(STEPS_MAX)
        took_s = time.monotonic() - began
        require_completed(engine, runs)
    dollars = took_s / runs * 1e6 * LAMBDA_DOLLARS_A_SECOND
    return f"{runs * seconds / took_s:.0f} in flight on average, or ${dollars:.2f} of Lambda time a million"


def throttled() -> str:
    provider = Provider()
    settings = provider.settings | {"throttles": {"api": {"connections": ["api"], "rate": "50/s"}}}
    with opened(**settings) as engine:
        start(engine, GET, 1000)
        with workers(2, **settings):
            until(lambda: is_done(engine), 0.5)
        require_completed(engine, 1000)
    times = provider.accepted
    most = max(bisect_left(times, at + 1) - number for number, at in enumerate(times))
    rate = (len(times) - 50) / (times[-1] - times[49])  # the first 50 need no wait
    return f"at most {most} arrive in any second, and {rate:.1f} on average"


def refused() -> str:
    provider = Provider(rate=100)
    with opened(**provider.settings) as engine:
        start(engine, GET | {"for_each": {"items": list(range(1000)), "concurrency": 1000}}, 1)
        began = time.monotonic()
        with workers(1, **provider.settings):
            until(lambda: is_done(engine), 0.25)
        require_completed(engine, 1)
    return f"all succeed in {time.monotonic() - began:.0f} s, after {provider.refused:,} refusals"


CASES = {
    in_flight: "The worker and its children, with 1,000 async calls in flight",
    in_flight_http: "The same with 1,000 calls of `http.get`",
    many_runs: "2,000 runs that each wait on a call of 2 s",
    latency: "A one-step run, from start to end, beside 500 slow calls",
    distant_store: "5,000 runs of a 2 s call in one tick, with 5 ms to the store",
    throttled: "1,000 calls by two workers, under a throttle of 50 a second",
    refused: "1,000 calls of one attempt, to a provider that answers 429 past 100 a second",
}
BY_NAME = {case.__name__: case for case in CASES}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            print(BY_NAME[sys.argv[2]]())
    else:
        print("| Work | Result |\n|---|---|")
        for name in sys.argv[1:] or BY_NAME:
            result = subprocess.check_output([sys.executable, Path(__file__).resolve(), "--one", name])
            print(f"| {CASES[BY_NAME[name]]} | {result.decode().strip()} |", flush=True)
