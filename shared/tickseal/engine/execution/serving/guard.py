"""Keeps the calls of a shared process from changing what they have in common, and notes what each starts."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from tickseal.engine.execution.calling.process_state import read_settings
from tickseal.engine.execution.serving.shared_call import current

_STARTS_PROCESS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty"}
_CHANGES = {"os.chdir": "the folder", "os.putenv": "the environment", "os.unsetenv": "the environment"}
_WATCHED = frozenset({*_STARTS_PROCESS, *_CHANGES})
_STREAMS = ("stdin", "stdout", "stderr")


class MustGoAlone(BaseException):
    """Raised in a call that tries to change the folder, the environment or a standard stream."""


class Guard:
    """There is one for a process, and it cannot be removed."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._settings = _settings()
        self._has_refused_a_stranger = False  # a thread that belongs to no call that is known
        self._is_lifted = False
        guard, start_thread = self, threading.Thread.start

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _WATCHED:
                self._note(event, arguments)

        def start_noted_thread(self: threading.Thread) -> None:
            # A pool's thread outlives the call that happens to start it.
            is_pooled = (
                getattr(getattr(self, "_target", None), "__module__", "") == "concurrent.futures.thread"
            )
            if not is_pooled and (call := current.get()):
                call.own_threads.append(self)
            start_thread(self)

        class GuardedSys(ModuleType):
            """No audit event tells of `redirect_stdout`, which would capture what other calls print."""

            def __setattr__(self, name: str, value: Any) -> None:
                if name in _STREAMS and value is not getattr(self, name):
                    guard._refuse("a standard stream")
                super().__setattr__(name, value)

        sys.addaudithook(audit)
        threading.Thread.start = start_noted_thread  # type: ignore[method-assign]
        sys.__class__ = GuardedSys

    @property
    def is_breached(self) -> bool:
        """Whether some call, it is not known which, has changed a setting of the process or tried to."""
        return self._has_refused_a_stranger or _settings() != self._settings

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Lets the process itself make a change."""
        self._is_lifted = True
        yield
        self._is_lifted, self._settings = False, _settings()

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS_PROCESS:
            if call := current.get():
                call.has_started_process = True
        elif event == "os.chdir" or os.environb.get(arguments[0]) != (*arguments, None)[1]:
            self._refuse(_CHANGES[event])

    def _refuse(self, what: str) -> None:
        if self._is_lifted or os.getpid() != self._pid:  # a call's own child may do as it likes
            return
        if call := current.get():
            call.trespass = what
        else:
            self._has_refused_a_stranger = True
        raise MustGoAlone(f"A call in a shared process may not change {what}.")


def _settings() -> list[Any]:
    return [*read_settings(), list(sys.path)]
