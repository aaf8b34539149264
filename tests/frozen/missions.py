"""Longer runs that release 0.1.0 left in mid-flight, and the handlers that they are pinned to.

Run under that release, this file writes them: `python missions.py FOLDER`. The contracts must never change.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel

from tickseal import Context, Engine, ManualClock, Permanent, Registry, Settings

FROZEN_AT = "2030-01-01T00:00:00Z"
SETTINGS = {"people": {"lead": {"local": "lead"}}, "approvals": {"T2": {"approvers": ["lead"]}}}


class Work(BaseModel):
    what: str
    trouble: str = ""  # until the deployment is mended: refuse, raise or garble
    padding: int = 0


class Done(BaseModel):
    what: str
    padding: str


def open_engine(folder, clock, *, is_mended):
    """Each call that acts, or may have, adds its `what` and its key to the folder's `calls.jsonl`."""
    registry = Registry()

    def act(args: Work, ctx: Context) -> Done:
        trouble = "" if is_mended else args.trouble
        if trouble == "refuse":
            raise Permanent("Refused.")
        with Path(folder, "calls.jsonl").open("a") as file:
            file.write(json.dumps([args.what, ctx.idempotency_key]) + "\n")
        ctx.charge(0.1)
        if trouble == "raise":
            raise OSError("No reply.")
        return {"what": 1} if trouble == "garble" else Done(what=args.what, padding="x" * args.padding)

    registry.handler("m.once", version=1, effect="external", tier="T1", idempotent=False)(act)
    registry.handler("m.keyed", version=1, effect="external", tier="T1", idempotent=True)(act)
    registry.handler("m.gated", version=1, effect="external", tier="T2", idempotent=True)(act)
    settings = Settings.model_validate(SETTINGS)
    return Engine.open(
        Path(folder, "state.db"), registry, actor="local:starter", settings=settings, clock=clock
    )


def work(what, *needs, uses="m.keyed@1", trouble="", padding=0, **keys):
    bindings = {"what": what, "trouble": trouble, "padding": padding}
    return {"uses": uses, "needs": list(needs), "with": bindings, **keys}


def once(what, *needs, **keys):
    return work(what, *needs, uses="m.once@1", **keys)


def wait(*needs):
    return {"uses": "core.wait@1", "needs": list(needs), "config": {"signal": "go"}}


def call(workflow, *needs, uses="core.call@1", bindings=None, **config):
    return {
        "uses": uses,
        "needs": list(needs),
        "with": bindings or {},
        "config": {"workflow": workflow, **config},
    }


def undo(what):
    return {"uses": "m.keyed@1", "with": {"what": what}}


def payouts(prefix, people):
    trouble = "${{ item == 'bad' ? 'refuse' : '' }}"
    return once(prefix + " ${{ item }}", trouble=trouble, for_each={"items": people})


def chain(length):
    steps = {"s0": work("long 0", padding=9000)}
    for number in range(1, length):
        steps[f"s{number}"] = work(f"long {number}", f"s{number - 1}")
    return steps | {
        "hold": wait(f"s{length - 1}"),
        "last": work("long ${{ size(steps.s0.output.padding) }}", "hold"),
    }


ROUND = {
    "input": {"type": "object", "properties": {"n": {"type": "integer"}}},
    "output": {"done": "${{ input.n == 3 }}", "next": {"n": "${{ input.n + 1 }}"}},
}
LOOP = {"uses": "core.loop@1", "bindings": {"n": 0}, "max_iterations": 9}
THIRD_FAILS = "${{ input.n == 2 ? 'refuse' : '' }}"

# Each is one workflow's steps and top-level keys. A child comes before its parent.
PROGRAMS = {
    "long": (chain(120), {}),
    "half": ({"pay": work("half ${{ item }}", uses="m.gated@1", for_each={"items": list("abcd")})}, {}),
    "retry": ({"a": work("retry", trouble="raise", retry={"backoff": "1h"})}, {}),
    "queue": ({"hold": wait(), "a": work("queue ${{ run.id }}", "hold")}, {"concurrency": {"max": 1}}),
    "round": (
        {"a": work("round ${{ input.n }}"), "nap": {"uses": "core.sleep@1", "with": {"for": 60}}},
        ROUND,
    ),
    "limited": ({"loop": call("round", **LOOP)}, {"limits": {"steps": 20, "cost": 1}}),
    "garbled": ({"pay": once("garbled", trouble="garble")}, {}),
    "dropped": ({"pay": payouts("dropped", ["ann", "bad", "cy"])}, {}),
    "pending": ({"pay": payouts("pending", ["ann", "bad", "cy"])}, {}),
    "page": (
        {"a": once("page ${{ input.n }}"), "b": work("page b ${{ input.n }}", "a", trouble=THIRD_FAILS)},
        ROUND,
    ),
    "paged": ({"loop": call("page", **LOOP)}, {}),
    "order": (
        {
            "mail": once("order mail"),
            "ship": work("order ship", "mail", trouble="refuse"),
            "hold": wait("ship"),
        },
        {},
    ),
    "halfway": (
        {
            "charge": work("halfway charge", compensate=undo("halfway refund")),
            "mail": once("halfway mail"),
            "order": call("order", "charge", "mail"),
            "hash": work("halfway hash", compensate=undo("halfway unhash")),
            "bytes": work("halfway bytes", compensate=undo("halfway unbytes")),
        },
        {},
    ),
    "kept": (
        {
            "ask": {"uses": "core.approval@1", "with": {"message": "Go?"}},
            "charge": work("kept charge", "ask", compensate=undo("kept refund")),
            "ship": work("kept ship", "charge", trouble="refuse"),
        },
        {"on_failure": "keep"},
    ),
}
CHILDREN = ("round", "page", "order")


def fill(folder):
    clock = ManualClock(FROZEN_AT)
    with open_engine(folder, clock, is_mended=False) as engine:
        lead = engine.acting(actor="local:lead")
        for name, (steps, top_level) in PROGRAMS.items():
            engine.publish({"name": name, "steps": steps, **top_level})
            if name not in CHILDREN:
                engine.start(name, id=name)
        engine.start("queue", id="queued")
        engine.run_workflow_tick()
        lead.approve_many("half", ["pay[0]", "pay[2]"])
        lead.approve("kept", "ask")
        clock.advance("1m")
        engine.run_workflow_tick()
        # These redrives get as far as they can: to a failure, or to an approval.
        for name in ("paged", "kept"):
            engine.redrive(name)
        engine.run_workflow_tick()
    with open_engine(folder, clock, is_mended=True) as engine:
        engine.redrive("halfway")  # which gets as far as its child's wait
        engine.run_workflow_tick()
        engine.publish({"name": "pending", "steps": {"pay": payouts("pending", ["cy", "ann"])}})
        engine.redrive("pending", 2)  # which no tick reaches


def freeze(folder, fill=fill):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        fill(scratch)
        with closing(sqlite3.connect(f"{scratch}/state.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        for name in ("state.db", "state.db.keys", "calls.jsonl"):
            shutil.copyfile(Path(scratch, name), folder / name)


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
