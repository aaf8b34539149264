"""Calls handlers in reusable child processes, and kills a call at its deadline."""

import select
import signal
import sys
import time
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from tickseal.catalog.registry import Registry
from tickseal.engine.execution.call import call
from tickseal.engine.execution.output_relay import Relay
from tickseal.engine.execution.processes import Child, Reaper, flush_output
from tickseal.engine.execution.protocol import TIMED_OUT, failure, parts_of
from tickseal.engine.execution.worker_lock import WorkerLock

# The parent kills at the deadline. If it is frozen or busy, the kernel does so this much later.
ALARM_SLACK_MS = 500
# Past this many children, a call first waits this long for one to come free. A fork takes longer than that,
# and megabytes, so quick handlers are better served by a few processes.
EAGER_CHILDREN = 2
SPAWN_AFTER_MS = 2


# The first byte of a child's message: whether the process may take another call.
_REUSABLE, _SPENT = b"+", b"-"


class _HandlerProcess(Child):
    def __init__(self, registry: Registry) -> None:
        self.relay = Relay()
        super().__init__(partial(_serve, registry, self.relay))
        self.relay.writer.close()


def _serve(registry: Registry, relay: Relay, pipe: Connection) -> None:
    # A process takes no further call after a change that cannot be undone. A connection or a limiter whose
    # task or timer was cancelled may never answer again, and modules from a changed `sys.path` stay imported.
    state, path = _REUSABLE, list(sys.path)

    def spend() -> None:
        nonlocal state
        state = _SPENT

    while True:
        timeout_ms, secret_count, request = pipe.recv_bytes().split(b" ", 2)
        if int(secret_count):
            relay.divert()
        signal.setitimer(signal.ITIMER_REAL, (int(timeout_ms) + ALARM_SLACK_MS) / 1000)
        reply = call(registry, request, spend)
        signal.setitimer(signal.ITIMER_REAL, 0)
        if not flush_output() or sys.path != path:
            spend()
        pipe.send_bytes(state + reply)


class _Call(NamedTuple):
    child: _HandlerProcess
    token: Any
    kill_at_s: float  # monotonic


class ProcessPool:
    def __init__(self, registry: Registry, capacity: int, locks: Path | None) -> None:
        self.capacity = capacity
        self._registry = registry
        self._locks = locks
        self._held_lock: WorkerLock | None = None
        self._handlers = len(registry)
        self._idle: list[_HandlerProcess] = []
        self._calls: dict[int, _Call] = {}  # by pipe
        self._relays: dict[int, Relay] = {}  # by pipe, those of the processes that have had a secret
        self._replies: list[tuple[Any, bytes]] = []  # received, and not yet collected
        self._poll = select.poll()
        self._reaper: Reaper | None = None

    @property
    def _lock(self) -> WorkerLock:
        """It is taken on first use, as most engines never tick."""
        self._held_lock = self._held_lock or WorkerLock(self._locks)
        return self._held_lock

    @property
    def worker(self) -> str:
        return self._lock.name

    def is_dead(self, worker: str) -> bool:
        return self._lock.is_dead(worker)

    def submit(self, token: Any, request: bytes, timeout_ms: int) -> None:
        if self._handlers != len(self._registry):  # a process has only the handlers that existed at its fork
            self._handlers = len(self._registry)
            self._end_idle()
        kill_at_s = time.monotonic() + timeout_ms / 1000
        if not self._idle and len(self._calls) >= EAGER_CHILDREN:
            self._receive_ready(SPAWN_AFTER_MS)
        secrets = parts_of(request)[0].masked_texts()
        while True:
            child = self._idle.pop() if self._idle else self._spawn()
            try:
                child.pipe.send_bytes(b"%d %d %b" % (timeout_ms, len(secrets), request))
                break
            except OSError:  # it died while idle, which is no fault of this step
                self._end(child, thoroughly=False)
        self._calls[child.pipe.fileno()] = _Call(child, token, kill_at_s)
        self._poll.register(child.pipe.fileno(), select.POLLIN)
        if secrets:
            child.relay.hide(secrets)
            self._relays[child.relay.reader.fileno()] = child.relay
            self._poll.register(child.relay.reader.fileno(), select.POLLIN)

    def collect(self, wait_ms: int) -> list[tuple[Any, bytes]]:
        next_kill_s = min(running.kill_at_s for running in self._calls.values()) if self._calls else 0
        wait_ms = max(0, min(wait_ms, int((next_kill_s - time.monotonic()) * 1000) + 1))
        self._receive_ready(0 if self._replies else wait_ms)
        replies, self._replies = self._replies, []
        now_s = time.monotonic()
        if now_s >= next_kill_s:
            for pipe in [pipe for pipe, running in self._calls.items() if now_s >= running.kill_at_s]:
                overdue = self._take(pipe)
                self._end(overdue.child, thoroughly=True)
                replies.append((overdue.token, TIMED_OUT))
        return replies

    def abort(self) -> None:
        self._replies.clear()
        for pipe in list(self._calls):
            self._end(self._take(pipe).child, thoroughly=True)

    def close(self) -> None:
        self.abort()
        self._end_idle()
        if self._reaper:
            self._reaper.end()
            self._reaper = None
        if self._held_lock:
            self._held_lock.release()
            self._held_lock = None

    def _receive_ready(self, wait_ms: int) -> None:
        """Wait up to that long for a reply, and pass on what the handlers write meanwhile."""
        until_s = time.monotonic() + wait_ms / 1000
        while ready := [pipe for pipe, _ in self._poll.poll(wait_ms)]:
            for pipe in ready:
                if pipe in self._relays and not self._relays[pipe].pass_on():
                    self._forget_relay(pipe)
            finished = [self._take(pipe) for pipe in ready if pipe in self._calls]
            self._replies += map(self._receive, finished)
            wait_ms = int((until_s - time.monotonic()) * 1000)
            if finished or wait_ms <= 0:
                return

    def _forget_relay(self, pipe: int) -> None:
        if self._relays.pop(pipe, None):
            self._poll.unregister(pipe)

    def _take(self, pipe: int) -> _Call:
        self._poll.unregister(pipe)
        return self._calls.pop(pipe)

    def _receive(self, finished: _Call) -> tuple[Any, bytes]:
        try:
            reply = finished.child.pipe.recv_bytes()
        except (EOFError, OSError):
            code = self._end(finished.child, thoroughly=False)
            if code == -signal.SIGALRM:
                return finished.token, TIMED_OUT
            how = (
                f"was ended by signal {-code} ({signal.strsignal(-code)})"
                if code < 0
                else f"exited with code {code}"
            )
            return finished.token, failure("crashed", "crash", f"The handler's process {how}.")
        finished.child.relay.pass_on()
        if reply.startswith(_SPENT):
            self._end(finished.child, thoroughly=False)
        else:
            self._idle.append(finished.child)
        return finished.token, reply[1:]

    def _spawn(self) -> _HandlerProcess:
        self._reaper = self._reaper or Reaper()
        child = _HandlerProcess(self._registry)
        self._watch(child)
        return child

    def _end(self, child: _HandlerProcess, *, thoroughly: bool) -> int:
        code = child.end(thoroughly=thoroughly)
        child.relay.pass_on()
        self._forget_relay(child.relay.reader.fileno())
        child.relay.reader.close()
        self._watch()
        return code

    def _end_idle(self) -> None:
        while self._idle:
            self._end(self._idle.pop(), thoroughly=False)

    def _watch(self, *new: Child) -> None:
        if self._reaper:
            children = [*new, *self._idle, *(running.child for running in self._calls.values())]
            self._reaper.watch([child.pid for child in children])
