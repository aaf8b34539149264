"""One event loop for the life of a process, so that a connection opened in one call works in the next.

Whatever else a call started on the loop ends with that call: its tasks, its timers and its `to_thread`s.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakValueDictionary

_CANCEL_WAIT_S = 1
# Closing a connection or an async generator takes the loop a few turns, which it is given before cancelling.
_TURNS_TO_SETTLE = 5


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self.timers: WeakValueDictionary[int, asyncio.TimerHandle] = WeakValueDictionary()

    def call_at(self, *args: Any, **options: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        timer = super().call_at(*args, **options)
        self.timers[id(timer)] = timer
        return timer


# By process and thread. A forked child keeps its parent's entry untouched: closing that loop would
# unregister the parent's sockets, as the two share the kernel's list of them.
_loops: dict[tuple[int, int], _Loop] = {}


def awaited(answer: Awaitable[Any], on_tasks_left: Callable[[], object]) -> Any:
    async def wait() -> Any:
        return await answer

    key = os.getpid(), threading.get_ident()
    loop = _loops.get(key) or _loops.setdefault(key, _Loop())
    with ThreadPoolExecutor(thread_name_prefix="asyncio") as threads:
        loop.set_default_executor(threads)
        try:
            return loop.run_until_complete(wait())
        finally:
            _clear(loop, on_tasks_left)
            if asyncio.all_tasks(loop):  # they would not stop, so they must never run again
                _loops.pop(key).close()


def _clear(loop: _Loop, on_tasks_left: Callable[[], object]) -> None:
    """End what the call left on the loop."""
    for _ in range(_TURNS_TO_SETTLE):
        _turn(loop)
    if tasks := asyncio.all_tasks(loop):
        on_tasks_left()
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=_CANCEL_WAIT_S))
    for timer in list(loop.timers.values()):
        timer.cancel()


def _turn(loop: _Loop) -> None:
    loop.stop()  # before it runs, so that it makes one pass
    loop.run_forever()


@atexit.register
def _close_own() -> None:
    for (pid, _), loop in _loops.items():
        if pid == os.getpid() and not loop.is_running():
            loop.close()
