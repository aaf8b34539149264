"""One call in a shared process: what it has started, and what it may not do beside other calls."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from tickseal.engine.execution.frames import Order

THREAD_NAME = "tickseal-shared"  # of the threads that the process lends to its calls

_STARTS_PROCESS = {"subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork", "os.forkpty"}
_CHANGES = {"os.chdir": "the folder", "os.putenv": "the environment", "os.unsetenv": "the environment"}
_WATCHED = frozenset({*_STARTS_PROCESS, *_CHANGES})


class MustGoAlone(BaseException):
    """Raised in a call that tries to change what all the calls of its process have in common."""


class SharedCall:
    def __init__(self, number: int, order: Order) -> None:
        self.number = number
        self.order = order
        self.timer: asyncio.TimerHandle | None = None  # for its deadline, once it has begun
        self.is_stopping = False  # its run or its list is
        self.is_overdue = False
        self.was_kept_waiting = (
            False  # the loop was blocked at its deadline, so its answer may have been there
        )
        self.trespass: str | None = None  # what it tried to change
        self.tasks: set[asyncio.Task[Any]] = set()
        self.lent_threads: set[Future[Any]] = set()
        self.own_threads: list[threading.Thread] = []
        self._has_started_process = False  # whose own children cannot be followed

    def is_cancelled(self) -> bool:
        return self.is_stopping or self.is_overdue

    def left_s(self) -> float:
        return self.order.left_s()

    @property
    def has_stopped(self) -> bool:
        """Whether all that it started is known to have ended."""
        is_running = self.tasks or self.lent_threads or any(each.is_alive() for each in self.own_threads)
        return not (is_running or self._has_started_process)

    def refuse_change(self, what: str) -> None:
        self.trespass = what
        raise MustGoAlone(f"A call in a shared process may not change {what}.")

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Take note of an audit event that this call raised, or refuse it."""
        if event in _CHANGES:
            if not _changes_nothing(event, arguments):
                self.refuse_change(_CHANGES[event])
        else:
            self._has_started_process = True


current: ContextVar[SharedCall | None] = ContextVar("shared call", default=None)


def guard_process() -> None:
    """Watch what each call starts, and refuse its changes to the folder, environment and streams."""
    pid, start_thread = os.getpid(), threading.Thread.start

    def own_call() -> SharedCall | None:
        return current.get() if os.getpid() == pid else None  # a call's own child may do as it likes

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _WATCHED and (call := own_call()):
            call.note(event, arguments)

    def start_noted_thread(self: threading.Thread) -> None:
        if not self.name.startswith(THREAD_NAME) and (call := own_call()):
            call.own_threads.append(self)
        start_thread(self)

    class GuardedSys(ModuleType):
        """No audit event tells of `redirect_stdout`, which would capture what other calls print."""

        def __setattr__(self, name: str, value: Any) -> None:
            if (
                name in ("stdin", "stdout", "stderr")
                and value is not getattr(self, name)
                and (call := own_call())
            ):
                call.refuse_change("a standard stream")
            super().__setattr__(name, value)

    sys.addaudithook(audit)
    threading.Thread.start = start_noted_thread  # type: ignore[method-assign]
    sys.__class__ = GuardedSys


def _changes_nothing(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "os.chdir":
        return False
    name, value, *_ = *arguments, None
    return bool(os.environb.get(name) == value)
