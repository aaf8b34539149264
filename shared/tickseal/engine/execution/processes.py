"""Child processes that can be killed with all that they started, and that die with their parent.

A forked child shares its parent's imports and registry, and starts in milliseconds. A spawned one is a new
interpreter, for systems where forking is not safe. Both need only pipes and sockets, which work on Lambda.
"""

import gc
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn, Protocol

from tickseal.engine.execution.descriptors import part_from_worker

_IMPORT_WAIT_S_MAX = 1
_SPAWNED = """import json, sys
sys.path[:], sys.argv[:], module, function, arguments = json.loads(sys.argv[1])
from importlib import import_module
from tickseal.engine.execution.processes import become_child
become_child(lambda: getattr(import_module(module), function)(*arguments))"""


class End(Protocol):
    def close(self) -> None: ...


# A pipe reports that its other end is gone only if no later child has kept a copy of that end.
_private_ends: "weakref.WeakSet[End]" = weakref.WeakSet()


def _close_private_ends() -> None:
    for end in list(_private_ends):
        end.close()


os.register_at_fork(after_in_child=_close_private_ends)


def keep_from_children(*ends: End) -> None:
    """Have every process that is forked from now on close its copy of these ends of pipes."""
    _private_ends.update(ends)


class Child(NamedTuple):
    pid: int
    wait: Callable[[], int]

    def end(self, *, thoroughly: bool) -> int:
        """Kill it, and return its exit code, which is negative for a signal."""
        kill_tree(self.pid, thoroughly=thoroughly)
        return self.wait()


def fork(serve: Callable[[], object], descriptors: Collection[int]) -> Child:
    """A child that calls `serve`, and can go on using these sockets and pipes."""
    flush_output()
    _wait_for_imports()
    pid = os.fork()
    if pid == 0:
        become_child(serve, partial(_leave_parent, descriptors))
    return Child(pid, partial(_exit_code, pid))


def spawn(function: Callable[..., object], arguments: Sequence[int], descriptors: Collection[int]) -> Child:
    """The same in a new interpreter, which imports the function by its name."""
    job = json.dumps([list(map(str, sys.path)), sys.argv, function.__module__, function.__name__, arguments])
    command = [sys.executable, "-P", "-c", _SPAWNED, job]
    process = subprocess.Popen(command, stdout=2, pass_fds=descriptors, start_new_session=True)
    return Child(process.pid, process.wait)


class Reaper:
    """A child that waits for its parent to die, however that happens, and then kills the others."""

    def __init__(self, *, spawns: bool) -> None:
        self._stream, theirs = socket.socketpair()
        keep_from_children(self._stream)
        with theirs:
            number = theirs.fileno()
            self._child = (
                spawn(_reap, [number], [number]) if spawns else fork(partial(_reap, number), [number])
            )

    def watch(self, pids: list[int]) -> None:
        with suppress(OSError):  # without it, a handler still ends at its own alarm
            self._stream.sendall(" ".join(map(str, pids)).encode() + b"\n")

    def end(self) -> None:
        self._child.end(thoroughly=False)
        self._stream.close()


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


def _exit_code(pid: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except ChildProcessError:  # the host program ignores SIGCHLD
        return 0


def _leave_parent(descriptors: Collection[int]) -> None:
    os.setsid()
    signal.set_wakeup_fd(-1)  # or the parent's event loop would be told of the child's signals
    part_from_worker(descriptors)
    gc.freeze()  # a collection would write to, and so copy, every page that is shared with the parent


def become_child(serve: Callable[[], object], prepare: Callable[[], object] = bool) -> NoReturn:
    try:
        prepare()
        with suppress(AttributeError, OSError):  # Linux only: waking a child then does not preempt the tick
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)  # a handler's prints must not mix with a command's result
        sys.stdout, sys.stderr = _unbuffered(1), _unbuffered(2)
        serve()
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)  # the parent's files and exit hooks are not ours to close or run


def _reap(descriptor: int) -> None:
    os.set_blocking(descriptor, True)
    pids = b""
    with suppress(OSError), open(descriptor, "rb") as lines:
        for line in lines:
            pids = line if line.endswith(b"\n") else pids
    for pid in pids.split():
        kill_tree(int(pid), thoroughly=True)
