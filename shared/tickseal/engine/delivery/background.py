"""Makes calls that may hang on threads of their own, so that the tick's thread never waits inside one.

A courier belongs to an engine and outlives its ticks. A tick may end while a call hangs. That call keeps its
lane, so no later tick overtakes it, and nothing depends on its outcome or waits for it at exit.
"""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

from tickseal.engine.execution import fork_safety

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
        """Those that are busy, and since when."""
        return self._started_at.copy()

    def start(self, lane: Hashable, call: Callable[[], Any]) -> Future[Any]:
        """The lane must be free. It is free again by the time that the future is done."""
        future: Future[Any] = Future()

        def carry() -> None:
            settle: Callable[[Any], None]
            try:
                outcome, settle = call(), future.set_result
            except BaseException as fault:
                outcome, settle = fault, future.set_exception
            del self._started_at[lane]
            settle(outcome)
            self._has_ended.set()

        self._started_at[lane] = self.now_ms()
        try:
            self._spawn(carry)
        except RuntimeError:  # the system allows no more threads, and a late result is better than none
            carry()
        return future

    def wait(self, wait_ms: int) -> bool:
        """Wait up to that long. True if a call has ended since the last wait."""
        has_ended = self._has_ended.wait(wait_ms / 1000)
        if has_ended:
            self._has_ended.clear()
        return has_ended

    def _spawn(self, carry: Callable[[], None]) -> None:
        thread = threading.Thread(target=carry, name="tickseal-courier", daemon=True)
        thread.start()
        fork_safety.watch(thread)
