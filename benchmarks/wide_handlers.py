"""The handlers of `wide.py`, apart from it so that a command loads only what a project would."""

import asyncio

from pydantic import BaseModel

from tickseal import Context, Registry

registry = Registry()


class Number(BaseModel):
    n: int


class Depths(BaseModel):
    of: list[int]


class Text(BaseModel):
    text: str
    size: int


@registry.handler("bench.add", version=1, effect="pure")
def add(args: Number, ctx: Context) -> Number:
    return Number(n=args.n + 1)


@registry.handler("bench.depth", version=1, effect="pure")
def depth(args: Depths, ctx: Context) -> Number:
    return Number(n=max(args.of, default=0) + 1)


@registry.handler("bench.shift", version=1, effect="pure")
def shift(args: Text, ctx: Context) -> Text:
    """No two outputs of a chain are equal, so none is stored for free."""
    return Text(text=f"x{args.text}".ljust(args.size, ".")[: args.size], size=args.size)


@registry.handler("bench.wait", version=1, effect="external", tier="T1", idempotent=True)
async def wait(args: Number, ctx: Context) -> Number:
    await asyncio.sleep(0.05)
    return add(args, ctx)


@registry.handler("bench.flaky", version=1, effect="pure", retry={"attempts": 3, "backoff": "1ms"})
def flaky(args: Number, ctx: Context) -> Number:
    if ctx.attempt < 3:
        raise ConnectionError("Not yet.")
    return add(args, ctx)
