"""The handlers of the project that the command-line tests work in. Each call adds a line to calls.txt."""

import os
import time
from pathlib import Path

from pydantic import BaseModel

from tickseal import Context, Permanent, Registry
from tickseal.cli import stopping

print("loading the handlers")

registry = Registry()

if os.environ.get("TEST_NO_ECHO_WINDOW"):  # so that a second signal counts, however soon it comes
    stopping.ECHO_S = -1


class Text(BaseModel):
    text: str = ""


def echo(args: Text, ctx: Context) -> Text:
    with Path("calls.txt").open("a") as file:
        file.write(f"{ctx.step_id}\n")
    ctx.log.info("saw %s", args.text)
    if args.text == "refuse":
        raise Permanent("no such order")
    if args.text == "raise":
        raise RuntimeError("the line dropped")
    while args.text == "hold" and not Path("go").exists():
        time.sleep(0.01)
    return args


registry.handler("t.echo", version=1, effect="pure", retry={"backoff": "10ms"})(echo)
registry.handler("t.pay", version=1, effect="external", tier="T2", idempotent=True)(echo)
registry.handler("t.once", version=1, effect="external", tier="T1", idempotent=False)(echo)


@registry.handler("t.spell", version=1, effect="external", tier="T1", idempotent=True, secrets=["key"])
def spell(args: Text, ctx: Context) -> Text:
    ctx.log.info("using %s", ctx.secrets["key"])
    return Text(text=ctx.secrets["key"].encode().hex())
