"""Makes calls that may hang on threads of their own, so that the tick's thread never waits inside one.

Each call has a **lane**, such as the run that it is for, and a lane has one call at a time. This object
belongs to an engine and outlives its ticks. So a call that still hangs when its tick ends keeps its lane,
and no later tick overtakes it. Nothing depends on its outcome, or waits for it at exit.
"""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from tickseal.engine.execution import fork_safety

T = TypeVar("T")

PATIENCE_MS = 45_000  # how long a tick waits for a call: longer than the approval function may take
STALL_MS = 2_000  # and how long if it has reason to hurry


class Background:
    def __init__(self) -> None:
        self._started_at: dict[Hashable, int] = {}  # by lane, for the calls that are under way
        self._has_ended = threading.Event()

    def now_ms(self) -> int:
        """Real time, in which a service hangs even when the engine has a manual clock."""
        return time.monotonic_ns() // 1_000_000

    def lanes(self) -> dict[Hashable, int]:
        """The lanes that are busy, and since when."""
        return self._started_at.copy()

    def start(self, lane: Hashable, call: Callable[[], T]) -> Future[T]:
        """Make the call on a new thread.

        The lane must be free, and is free again by the time that the future is done.
        """
        future: Future[T] = Future()

        def work() -> None:
            try:
                settle = partial(future.set_result, call())
            except BaseException as fault:
                settle = partial(future.set_exception, fault)
            del self._started_at[lane]
            settle()
            self._has_ended.set()

        self._started_at[lane] = self.now_ms()
        try:
            self._spawn(work)
        except RuntimeError:  # the system allows no more threads, and a late result is better than none
            work()
        return future

    def wait(self, wait_ms: int) -> bool:
        """Wait up to that long. True if a call has ended since the last wait."""
        has_ended = self._has_ended.wait(wait_ms / 1000)
        if has_ended:
            self._has_ended.clear()
        return has_ended

    def _spawn(self, work: Callable[[], None]) -> None:
        thread = threading.Thread(target=work, name="tickseal-background", daemon=True)
        thread.start()
        fork_safety.watch(thread)
