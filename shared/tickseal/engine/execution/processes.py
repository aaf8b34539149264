"""Forked processes that can be killed with all that they started, and that die with their parent.

Forking lets a child share its parent's imports and registry. It needs only pipes, which work on Lambda.
"""

import gc
import io
import os
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from tickseal.engine.execution.descriptors import part_from_worker

_IMPORT_WAIT_S_MAX = 1

# A pipe reports that its other end is gone only if no later child has kept a copy of that end.
_private_ends: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def _close_private_ends() -> None:
    for end in list(_private_ends):
        end.close()


os.register_at_fork(after_in_child=_close_private_ends)


def keep_from_children(end: Connection) -> None:
    """Have every process that is forked from now on close its copy of this end of a pipe."""
    _private_ends.add(end)


class Child:
    def __init__(self, serve: Callable[[Connection], None]) -> None:
        self.pipe, theirs = Pipe()
        keep_from_children(self.pipe)
        flush_output()
        _wait_for_imports()
        self.pid = os.fork()
        if self.pid == 0:
            _become_child(serve, theirs)
        theirs.close()

    def end(self, *, thoroughly: bool) -> int:
        """Kill it, and return its exit code, which is negative for a signal."""
        kill_tree(self.pid, thoroughly=thoroughly)
        self.pipe.close()
        try:
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        except ChildProcessError:  # the host program ignores SIGCHLD
            return 0


class Reaper:
    """A child that waits for its parent to die, however that happens, and then kills the others."""

    def __init__(self) -> None:
        self._child = Child(_reap)

    def watch(self, pids: list[int]) -> None:
        with suppress(OSError):  # without it, a handler still ends at its own alarm
            self._child.pipe.send_bytes(" ".join(map(str, pids)).encode())

    def end(self) -> None:
        self._child.end(thoroughly=False)


def kill_tree(pid: int, *, thoroughly: bool) -> None:
    """Kill a child's process group and, if `thoroughly`, also descendants that have left the group."""
    victims = [-pid, pid]
    if thoroughly:
        import psutil

        _send(-pid, signal.SIGSTOP)  # so that nothing new starts while they are listed
        with suppress(psutil.Error):
            victims += [process.pid for process in psutil.Process(pid).children(recursive=True)]
    for victim in victims:
        _send(victim, signal.SIGKILL)


def flush_output() -> bool:
    """False if a standard stream is closed or broken."""
    is_usable = True
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except (AttributeError, OSError, ValueError):
            is_usable = False
    return is_usable


def _send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def _wait_for_imports() -> None:
    """Let other threads finish importing. A child would wait for ever for a module that is half imported."""
    give_up_at = time.monotonic() + _IMPORT_WAIT_S_MAX
    while threading.active_count() > 1 and time.monotonic() < give_up_at:
        others = (top for thread, top in sys._current_frames().items() if thread != threading.get_ident())
        files = (frame.f_code.co_filename for top in others for frame, _ in traceback.walk_stack(top))
        if "<frozen importlib._bootstrap>" not in files:
            return
        time.sleep(0.001)


def _unbuffered(number: int) -> io.TextIOWrapper:
    """A stream that keeps nothing back for a kill to lose, and whose lock no thread of the parent holds."""
    raw = io.FileIO(number, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


def _become_child(serve: Callable[[Connection], None], pipe: Connection) -> None:
    try:
        keep_from_children(pipe)
        os.setsid()
        signal.set_wakeup_fd(-1)  # or the parent's event loop would be told of the child's signals
        part_from_worker(pipe.fileno())
        gc.freeze()  # a collection would write to, and so copy, every page that is shared with the parent
        with suppress(AttributeError, OSError):  # Linux only: waking a child then does not preempt the tick
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # a handler's prints must not mix with a command's result
        sys.stdout, sys.stderr = _unbuffered(1), _unbuffered(2)
        serve(pipe)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)  # the parent's files and exit hooks are not ours to close or run


def _reap(pipe: Connection) -> None:
    pids = b""
    with suppress(EOFError, OSError):
        while True:
            pids = pipe.recv_bytes()
    for pid in pids.split():
        kill_tree(int(pid), thoroughly=True)
