"""Writes a frozen store of each kind into a new folder."""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from frozen.deployment import FROZEN_AT, open_engine
from frozen.dump import dump
from support.aws import FakeAws
from support.missions import call, each, undone_by
from support.paging import eager_paging
from support.world import sleep, step, wait
from tickseal import ManualClock
from tickseal.journal import chain
from tickseal.sandbox.environment import without_real_aws

FIRST = "${{ steps.first.output.n }}"


def around(middle, **top_level):
    """A step that is done before the freeze, the one that matters, and one that reads the first."""
    steps = {
        "first": step("f.add@1", n=1),
        "middle": middle | {"needs": ["first"]},
        "last": step("f.add@1", ["middle"], n=FIRST),
    }
    output = {
        "n": "${{ steps.last.output.n }}",
        "middle": "${{ steps.middle.output }}",
        "input": "${{ input }}",
    }
    return {"steps": steps, "output": output, **top_level}


PROGRAMS = {
    "finished": around(step("f.add@1", n=FIRST)),
    "failed": around(step("f.flaky@1", n=FIRST)),
    "timer": around(sleep("1h")),
    "signal": around(wait("go")),
    "approval": around(step("f.pay@1", n=2**63 + 1)),
    "parent": around(call("timer")),
    "items": around(step("f.pay@1", keys=each([10, 20, 30], 2), n="${{ item }}")),
    "unknown": around(step("f.once@1", n=FIRST)),
    "holder": around(wait("go"), concurrency={"key": "one", "max": 1}),
    "snapshot": around(wait("go")),
}
# It has stored pages of every kind, and a joined output. Format 1 has no such run.
PAGED = {
    "name": "paged",
    "steps": {
        "large": step("core.value@1", keys=each([0, 1]), value="${{ input.text }}"),
        "middle": wait("go", ["large"], **each([0, 1, 2, 3], 1, **undone_by("f.add@1", n="${{ item }}"))),
        "last": step("core.fail@1", ["middle"], message="${{ string(size(steps.large.output[1].value)) }}"),
    },
}


def fill(location):
    with open_engine(location, ManualClock(FROZEN_AT), is_mended=False) as engine:
        for name, program in PROGRAMS.items():
            engine.publish({"name": name, **program})
        engine.publish({"name": "nightly", **PROGRAMS["finished"], "schedule": {"cron": "0 2 * * *"}})
        for name in [name for name in PROGRAMS if name != "snapshot"]:
            engine.start(name, id=name)
        engine.start("signal", {"text": "x" * 9000}, id="blob")
        engine.start("signal", id="cancelled")
        engine.run_workflow_tick()
        engine.start("holder", id="queued")
        engine.cancel("cancelled")
        engine.acting(actor="local:lead").approve("items", "middle[0]")
        engine.run_workflow_tick()
        with patch.object(chain, "TAIL_BYTES_MIN", 0):  # a snapshot without 64 KB of log before it
            engine.start("snapshot", id="snapshot")
            engine.run_workflow_tick()
        with eager_paging():
            engine.publish(PAGED)
            engine.start("paged", {"text": "x" * 9000}, id="paged")
            for number in range(3):
                engine.signal("paged", "go", number, id=str(number))
                engine.run_workflow_tick()


def freeze(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        fill(f"{scratch}/state.db")
        with closing(sqlite3.connect(f"{scratch}/state.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for name in ("state.db", "state.db.keys"):
            shutil.copyfile(Path(scratch, name), folder / name)
    with without_real_aws("http://127.0.0.1:1"), FakeAws() as aws:  # answered in this process
        fill(f"dynamodb://{aws.table}")
        (folder / "dynamodb.json").write_text(json.dumps(dump(aws), indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
