"""One call in a shared process: its time, and the tasks, threads and processes that it has started."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any

from tickseal.engine.execution.calling.event_loop import Loop
from tickseal.engine.execution.executor import CALLS_IN_A_PROCESS_MAX
from tickseal.engine.execution.frames import Order


class SharedCall:
    """It is its handler's `Watch` too."""

    def __init__(self, number: int, order: Order, on_charge: Callable[[int, float], object]) -> None:
        self.number = number
        self.order = order
        self.cost = 0.0
        self._on_charge = on_charge
        self.began_at_s = 0.0
        self.kill_at_s = order.end_by_s
        self.timer: asyncio.TimerHandle | None = None  # for its deadline, once it has begun
        self.handler_task: asyncio.Task[Any] | None = None  # until its handler has ended
        self.is_overdue = False
        self.trespass: str | None = None  # what it tried to change

        # What it has started, and may not have ended.
        self.tasks: set[asyncio.Task[Any]] = set()
        self.lent_threads: set[Future[Any]] = set()  # by the process, as for `to_thread`
        self.pool_jobs: set[Future[Any]] = set()  # on an executor of its own
        self.own_threads: list[threading.Thread] = []
        self.has_started_process = False

    def is_cancelled(self) -> bool:
        return self.order.is_cancelled or self.is_overdue

    def left_s(self) -> float:
        return max(self.kill_at_s - time.monotonic(), 0)

    def charged(self, cost: float) -> None:
        self.cost = cost
        self._on_charge(self.number, cost)

    @property
    def has_stopped(self) -> bool:
        """Whether all that it started is known to have ended."""
        if (
            self.tasks
            or self.lent_threads
            or self.pool_jobs
            or any(each.is_alive() for each in self.own_threads)
        ):
            return False
        return not (self.has_started_process and _has_live_children())


current: ContextVar[SharedCall | None] = ContextVar("shared call", default=None)


class SharedLoop(Loop):
    """Notes which call each task and each job on a thread is for, so that its deadline can end them all."""

    def __init__(self) -> None:
        super().__init__()
        self._threads = ThreadPoolExecutor(2 * CALLS_IN_A_PROCESS_MAX)

    def create_task(self, coroutine: Any, **options: Any) -> Any:  # type: ignore[override]
        task = super().create_task(coroutine, **options)
        if call := current.get():
            call.tasks.add(task)
            task.add_done_callback(call.tasks.discard)
        return task

    def run_in_executor(self, executor: Executor | None, function: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        if executor:
            future = executor.submit(function, *args)
        else:
            future = self._threads.submit(copy_context().run, function, *args)
        if call := current.get():
            jobs = call.pool_jobs if executor else call.lent_threads
            jobs.add(future)
            future.add_done_callback(jobs.discard)
        return asyncio.wrap_future(future, loop=self)


def _has_live_children() -> bool:
    """Nothing says which call a child process is for, so any counts."""
    import psutil

    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.status() != psutil.STATUS_ZOMBIE:
                return True
    return False
