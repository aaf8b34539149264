"""Measures the cost of waking a list's items one at a time, in a short list and one ten times as long.

    python benchmarks/waiting_lists.py [ITEMS]

Each list comes in the run's input, with 200 bytes an item, and its step has a `compensate`. The tick and the
engine that wakes an item are opened anew every 50 items, so neither can keep the run in memory for long.
It ends with the peak memory of a list of 200 outputs of 1 MB.
"""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from pydantic import BaseModel

from tickseal import Context, Engine, ManualClock, Registry, Settings
from tickseal.store.sqlite import SqliteStore

REOPEN_EVERY = 50

registry = Registry()
bytes_read = 0


class Text(BaseModel):
    text: str


@registry.handler("bench.echo", version=1, effect="pure")
def echo(args: Text, ctx: Context) -> Text:
    return args


@registry.handler("bench.large", version=1, effect="pure")
def large(args: Text, ctx: Context) -> Text:
    return Text(text=args.text.ljust(10**6, "x"))


ECHO = {"uses": "bench.echo@1", "with": {"text": "${{ item.id }}"}}
CHILD = {"name": "child", "steps": {"hold": {"uses": "core.sleep@1", "with": {"for": "1s"}}}}
# Each kind's step, and what wakes its item number n.
KINDS: dict[str, tuple[dict[str, object], Callable[[Engine, int], object]]] = {
    "sleep": ({"uses": "core.sleep@1", "with": {"for": "1s"}}, lambda engine, n: None),
    "signal": (
        {"uses": "core.wait@1", "config": {"signal": "go"}},
        lambda engine, n: engine.signal("r", "go"),
    ),
    "signal with id": (
        {"uses": "core.wait@1", "config": {"signal": "go"}},
        lambda engine, n: engine.signal("r", "go", id=f"event-{n:024}"),
    ),
    "approval": (ECHO | {"approval": {}}, lambda engine, n: engine.approve("r", f"each[{n}]")),
    "child": ({"uses": "core.call@1", "config": {"workflow": "child"}}, lambda engine, n: None),
}


def count_reads() -> None:
    read, blob = SqliteStore.read, SqliteStore.blob

    def counted_read(*given):
        global bytes_read
        for page in read(*given):
            bytes_read += sum(len(record.body) for record in page)
            yield page

    def counted_blob(*given):
        global bytes_read
        data = blob(*given)
        bytes_read += len(data or b"")
        return data

    SqliteStore.read, SqliteStore.blob = counted_read, counted_blob


def measured(kind: str, count: int) -> tuple[float, float]:
    """The seconds of CPU, and the megabytes read from the store."""
    step, wake = KINDS[kind]
    each = step | {"for_each": {"items": "${{ input.rows }}", "concurrency": 1}, "compensate": ECHO}
    clock = ManualClock()
    with tempfile.TemporaryDirectory() as folder:

        def opened() -> Engine:
            return Engine.open(f"{folder}/state.db", registry, settings=Settings(), clock=clock)

        with opened() as engine:
            engine.publish(CHILD)
            engine.publish({"name": "list", "steps": {"each": each}})
            engine.start("list", {"rows": [{"id": str(n), "note": "x" * 180} for n in range(count)]}, id="r")
            engine.run_workflow_tick()
        began_s, began_bytes = time.process_time(), bytes_read
        for first in range(0, count, REOPEN_EVERY):
            with opened() as engine:
                for n in range(first, min(first + REOPEN_EVERY, count)):
                    wake(engine, n)
                    clock.advance("1s")
                    engine.run_workflow_tick()
        used = time.process_time() - began_s, (bytes_read - began_bytes) / 1e6
        with opened() as engine:
            if engine.status("r", brief=True).state != "completed":
                sys.exit(f"The list of {count:,} did not complete.")
    return used


def large_outputs() -> None:
    def peak(after: str) -> None:
        peak_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"200 outputs of 1 MB, {after}: {peak_kb / 1024:.0f} MB")

    each = {
        "uses": "bench.large@1",
        "with": {"text": "${{ string(item) }}"},
        "for_each": {"items": [*range(200)]},
    }
    for name, output in (("unread", None), ("read", "${{ steps.each.output.map(one, size(one.text)) }}")):
        with (
            tempfile.TemporaryDirectory() as folder,
            Engine.open(f"{folder}/state.db", registry, settings=Settings()) as engine,
        ):
            engine.publish({"name": name, "steps": {"each": each}, "output": output})
            engine.drive(run_id := engine.start(name))
            if engine.status(run_id, brief=True).output != (output and [10**6] * 200):
                sys.exit("The run gave the wrong output.")
            peak("all read by one expression" if output else "at the run's end")


if __name__ == "__main__":
    if sys.argv[1:] == ["memory"]:
        large_outputs()
        sys.exit()
    short = int(sys.argv[1]) if sys.argv[1:] else 500
    count_reads()
    for kind in KINDS:
        (short_s, short_mb), (long_s, long_mb) = measured(kind, short), measured(kind, 10 * short)
        print(
            f"{kind}: {short:,} items {short_s:.1f} s and {short_mb:.0f} MB read, {10 * short:,} items "
            f"{long_s:.1f} s and {long_mb:.0f} MB: {long_s / short_s:.1f} and {long_mb / short_mb:.1f} times",
            flush=True,
        )
    subprocess.run([sys.executable, __file__, "memory"], check=True)
