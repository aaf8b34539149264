"""What the workers run. Each call gives a token of its own, so a reader shows which call was committed."""

import asyncio
import fcntl
import os
import time
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from crashes.ledger import Ledger
from tickseal import Context, Permanent, Registry


class Work(BaseModel):
    job: str  # the id of the run at the top
    after: list[str] = []  # the tokens of the parents
    takes_ms: int = 0
    fails: bool = False
    padding: str = ""


class Done(BaseModel):
    token: str
    padding: str = ""


def new_registry(folder):
    registry, ledger, worker = Registry(), Ledger(folder), os.getpid()

    @contextmanager
    def noted(args, ctx):
        call = {"job": args.job, "step": ctx.step_id, "token": os.urandom(6).hex(), "worker": worker}
        with Path(folder, "running", f"{args.job}.{ctx.step_id}").open("a") as running:
            try:
                fcntl.flock(running, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                ledger.note("overlapped", **call)
            ledger.note("began", **call, key=ctx.idempotency_key, after=args.after)
            yield Done(token=call["token"], padding=args.padding)
            ledger.note("ended", **call)
        if args.fails:
            raise Permanent("This step always fails.")

    def work(args: Work, ctx: Context) -> Done:
        with noted(args, ctx) as done:
            time.sleep(args.takes_ms / 1000)
        return done

    async def wait(args: Work, ctx: Context) -> Done:
        with noted(args, ctx) as done:
            await asyncio.sleep(args.takes_ms / 1000)
        return done

    # One runs as a task of a shared process, one alone, and one on a thread of a shared process.
    registry.handler("k.safe", version=1, effect="external", tier="T1", idempotent=True)(wait)
    registry.handler("k.once", version=1, effect="external", tier="T1", idempotent=False)(work)
    registry.handler("k.gated", version=1, effect="external", tier="T2", idempotent=True, shared=True)(work)
    return registry
