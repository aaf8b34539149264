"""Ctrl-C and SIGTERM: the first lets the attempts in flight finish, and the second kills them."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tickseal.cli.invocation import Invocation

# Wrappers such as `timeout` pass one signal on twice, to the process and to its group.
ECHO_S = 0.05

_NOTICE = b"\nStopping when the attempts in flight finish. Press Ctrl-C again to kill them.\n"
_REMOTE_NOTICE = b"\nNo longer following the run. It goes on in the stack.\n"


@contextmanager
def stoppable(call: Invocation, resume: str) -> Iterator[Callable[[], bool]]:
    """Gives the engine's `should_stop`. After a signal, `resume` tells the user how to go on."""
    asked_at_s: float | None = None

    def on_signal(*_: object) -> None:
        nonlocal asked_at_s
        if asked_at_s is None:
            asked_at_s = time.monotonic()
            with suppress(OSError):
                # Unbuffered, as the signal may have interrupted a write.
                os.write(2, _REMOTE_NOTICE if call.is_remote else _NOTICE)
        elif time.monotonic() - asked_at_s > ECHO_S:
            raise KeyboardInterrupt

    earlier = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: asked_at_s is not None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if asked_at_s is not None:
            call.err.lines([call.hint("Stopped. Every finished step is saved. " + resume)])
