"""Handlers that wait, and misbehave, in a module that a spawned process can import.

Each call is told what to do by `act`. Calls meet through files in `folder`, so no test depends on timing.
"""

import asyncio
import inspect
import locale
import os
import resource
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tickseal import Context, Registry

registry = Registry()


class Order(BaseModel):
    folder: str
    act: str = "return"
    padding: str = ""
    after: int = 0  # it first waits until so many calls have begun


class Seen(BaseModel):
    pid: int
    attempt: int
    value: Any = None


def begun(folder):
    """The process of each call so far, by its step."""
    calls = {}
    for path in sorted(Path(folder).glob("begun-*")):
        _, _, pid, step = path.name.split("-", 3)
        calls.setdefault(step, []).append(int(pid))
    return calls


def _note(order, ctx):
    """True if it is this step's first call."""
    is_first = ctx.step_id not in begun(order.folder)
    Path(order.folder, f"begun-{time.monotonic_ns():020}-{os.getpid()}-{ctx.step_id}").touch()
    return is_first


def _may_go_on(order):
    return len(begun(order.folder)) >= order.after


async def _until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def _stubborn():
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(600)


async def _beat(path):
    while True:
        with path.open("a") as file:
            file.write(".")
        await asyncio.sleep(0.001)


async def _capture():
    with redirect_stdout(StringIO()) as captured:
        print("own")
        await asyncio.sleep(0.05)
    return captured.getvalue()


async def _leave_a_task(order):
    _kept.append(asyncio.create_task(_beat(Path(order.folder, "beats"))))
    await asyncio.sleep(600)


async def _watch_beats(order):
    """Returns once the beats have begun and then stopped."""
    path, size = Path(order.folder, "beats"), -1
    await _until(path.exists)
    while size != (size := path.stat().st_size):
        await asyncio.sleep(0.1)


def _eat_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
    return bytearray(2**33)


def _tell_secret(ctx):
    for piece in (ctx.secrets["key"][:3], ctx.secrets["key"][3:], "\n"):
        sys.stdout.write(piece)
    ctx.log.error("logged %s", ctx.secrets["key"])
    os.write(2, f"raw {ctx.secrets['key']}\n".encode())


async def _leave_a_thread():
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.to_thread(time.sleep, 600), 0.01)


async def _use_the_reader(order):
    """The first call starts a task that serves them all, as a client's reader does."""
    _kept[:] = _kept or [asyncio.create_task(asyncio.sleep(600))]
    await _until(lambda: _kept[0].done() or len(begun(order.folder).get("b", ())) > 1)
    if _kept[0].done():
        raise ConnectionError("The reader is gone.")


async def _wait_in_time(order):
    async with asyncio.timeout(0.3):
        Path(order.folder, "waits").touch()
        await asyncio.sleep(0.1)
        await asyncio.sleep(0.01)


async def _block_for_a_while(order):
    await _until(Path(order.folder, "waits").exists)
    time.sleep(0.5)


async def _hang_after_a_subprocess():
    subprocess.run(["true"], check=True)
    await asyncio.get_running_loop().run_in_executor(_pool, int)
    await asyncio.sleep(600)


_kept, _pool = [], ThreadPoolExecutor()
_ACTS = {
    "return": lambda *_: None,
    "charge": lambda order, ctx: ctx.charge(int(ctx.step_id.strip("each[]")) + 1),
    "hang": lambda *_: asyncio.sleep(600),
    "hang with a task": lambda order, _: _leave_a_task(order),
    "hang in a thread": lambda *_: asyncio.to_thread(time.sleep, 600),
    "hang in a thread of its own": lambda *_: (
        threading.Thread(target=time.sleep, args=[600]).start() or asyncio.sleep(600)
    ),
    "hang in a subprocess": lambda *_: _kept.append(subprocess.Popen(["sleep", "600"])) or asyncio.sleep(600),
    "leave a thread": lambda *_: _leave_a_thread(),
    "hang after a subprocess": lambda *_: _hang_after_a_subprocess(),
    "use the reader": lambda order, _: _use_the_reader(order),
    "wait in time": lambda order, _: _wait_in_time(order),
    "block for a while": lambda order, _: _block_for_a_while(order),
    "chdir in a pool": lambda order, _: asyncio.get_running_loop().run_in_executor(
        _pool, os.chdir, order.folder
    ),
    "charge and exit": lambda _, ctx: ctx.charge(5) or os._exit(3),
    "watch beats": lambda order, _: _watch_beats(order),
    "block": lambda *_: time.sleep(600),
    "block until told": lambda order, _: _block_until(Path(order.folder, "go").exists),
    "tell": lambda order, _: Path(order.folder, "go").touch(),
    "ignore cancellation": lambda *_: _stubborn(),
    "exit": lambda *_: os._exit(3),
    "be killed": lambda *_: os.kill(os.getpid(), 9),
    "run out of memory": lambda *_: _eat_memory(),
    "cancel the others": lambda *_: (
        [task.cancel() for task in asyncio.all_tasks() - {asyncio.current_task()}] and None
    ),
    "chdir": lambda order, _: os.chdir(order.folder),
    "setenv": lambda *_: os.environ.__setitem__("CUSTOMER", "a"),
    "umask": lambda *_: os.umask(0o777) and None,
    "locale": lambda *_: locale.setlocale(locale.LC_ALL, "C.UTF-8"),
    "capture": lambda *_: _capture(),
    "look": lambda *_: [os.getcwd(), os.getenv("CUSTOMER")],  # noqa: PTH109
    "tell secret": lambda _, ctx: _tell_secret(ctx),
    "wait for cancel": lambda _, ctx: _until(lambda: ctx.cancelled),
}


def _block_until(condition):
    while not condition():
        time.sleep(0.01)


async def act(order: Order, ctx: Context) -> Seen:
    is_first = _note(order, ctx)
    await _until(lambda: _may_go_on(order))
    if order.act == "stand by":  # it is in flight for as long as its first process lasts
        value = ctx.cancelled
        await asyncio.sleep(600 * is_first)
    else:
        value = _ACTS[order.act](order, ctx)
        value = await value if inspect.isawaitable(value) else value
    return Seen(pid=os.getpid(), attempt=ctx.attempt, value=value)


def act_in_place(order: Order, ctx: Context) -> Seen:
    _note(order, ctx)
    _block_until(lambda: _may_go_on(order))
    if order.act == "wait for cancel":
        _block_until(lambda: ctx.cancelled)
    else:
        _ACTS[order.act](order, ctx)
    return Seen(pid=os.getpid(), attempt=ctx.attempt)


_READ = {"version": 1, "effect": "external", "tier": "T1", "retry": {"attempts": 1}}
registry.handler("w.task", **_READ, idempotent=True)(act)
registry.handler("w.secret", **_READ, idempotent=True, secrets=["key"])(act)
registry.handler("w.alone", **_READ, idempotent=True, shared=False)(act)
registry.handler("w.once", **_READ, idempotent=False)(act)
registry.handler("w.pure", version=1, effect="pure")(act)
registry.handler("w.thread", **_READ, idempotent=True, shared=True)(act_in_place)
registry.handler("w.plain", **_READ, idempotent=True)(act_in_place)
registry.handler("w.plain-pure", version=1, effect="pure")(act_in_place)
