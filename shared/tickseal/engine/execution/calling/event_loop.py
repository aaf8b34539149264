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

_CANCEL_WAIT_S = 1
# Closing a connection or an async generator takes the loop a few turns, which it is given before cancelling.
TURNS_TO_SETTLE = 5
# The timers of these packages only close idle connections, so nothing waits for one that is cancelled.
_HARMLESS_TIMERS = ("aiohttp.", "asyncpg.")


class Loop(asyncio.SelectorEventLoop):
    _scheduled: list[Any]  # asyncio's own list of timers

    def lend(self, threads: ThreadPoolExecutor) -> None:
        """Use these threads, even if an earlier call shut its own down."""
        self.set_default_executor(threads)
        self._executor_shutdown_called = self._asyncgens_shutdown_called = False

    def has_timers(self, but: asyncio.TimerHandle | None = None) -> bool:
        """Whether something, like a rate limiter, may be waiting for a timer."""
        timers = (timer for timer in self._scheduled if not timer.cancelled() and timer is not but)
        modules = (getattr(timer._callback, "__module__", None) or "" for timer in timers)
        return not all(module.startswith(_HARMLESS_TIMERS) for module in modules)

    def cancel_timers(self) -> None:
        for timer in self._scheduled:
            timer.cancel()


# By process and thread. A forked child keeps its parent's entry untouched: closing that loop would
# unregister the parent's sockets, as the two share the kernel's list of them.
_loops: dict[tuple[int, int], Loop] = {}


def awaited(answer: Awaitable[Any], on_tasks_left: Callable[[], object]) -> Any:
    async def wait() -> Any:
        return await answer

    key = os.getpid(), threading.get_ident()
    loop = _loops.get(key) or _loops.setdefault(key, Loop())
    with ThreadPoolExecutor(thread_name_prefix="asyncio") as threads:
        loop.lend(threads)
        try:
            return loop.run_until_complete(wait())
        finally:
            _clear(loop, on_tasks_left)
            if asyncio.all_tasks(loop):  # they would not stop, so they must never run again
                _loops.pop(key).close()


def _clear(loop: Loop, on_tasks_left: Callable[[], object]) -> None:
    """End what the call left on the loop."""
    for _ in range(TURNS_TO_SETTLE):
        _turn(loop)
    if tasks := asyncio.all_tasks(loop):
        on_tasks_left()
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=_CANCEL_WAIT_S))
    if loop.has_timers():
        on_tasks_left()
    loop.cancel_timers()


def _turn(loop: Loop) -> None:
    loop.stop()  # before it runs, so that it makes one pass
    loop.run_forever()


@atexit.register
def _close_own() -> None:
    for (pid, _), loop in _loops.items():
        if pid == os.getpid() and not loop.is_running():
            loop.close()
