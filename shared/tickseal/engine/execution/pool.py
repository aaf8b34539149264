"""Calls handlers in reusable child processes, alone or many to a process, and ends a call at its deadline."""

import math
import select
import signal
import time
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from tickseal.catalog.registry import Registry
from tickseal.engine.execution import frames
from tickseal.engine.execution.executor import BEGUN, CALLS_IN_A_PROCESS_MAX, CANCELLED_MS, Terms, Vacancy
from tickseal.engine.execution.frames import Order
from tickseal.engine.execution.handler_process import Call, HandlerProcess
from tickseal.engine.execution.processes import Reaper
from tickseal.engine.execution.protocol import (
    BEGUN_TOO_LATE,
    TIMED_OUT,
    displaced,
    failure,
    not_begun,
)
from tickseal.engine.execution.serving.ends import STOP_S
from tickseal.engine.execution.starters import Forker, Spawner, Starter, must_spawn
from tickseal.engine.execution.worker_lock import WorkerLock
from tickseal.run.attempts import Group
from tickseal.settings import Settings

# Past this many processes, a call that goes alone first waits this long for one to come free. A fork takes
# longer than that, and megabytes, so quick handlers are better served by a few processes.
EAGER_PROCESSES = 2
START_AFTER_S = 0.002
BLOCKED_AFTER_S = 0.2  # a shared process that leaves a call waiting for this long is blocked
# A call that cannot begin within this, or a tenth of its timeout, is leased again, and so keeps its time.
BEGIN_WITHIN_S = 0.5
UNFIT_PAUSE_MS = 5_000


class ProcessPool:
    def __init__(self, registry: Registry, settings: Settings, locks: Path | None) -> None:
        self._registry = registry
        self._calls_max, self._processes_max = settings.calls, settings.processes
        self._spawns = must_spawn(settings.start_method)
        self._locks = locks
        self._held_lock: WorkerLock | None = None
        self._starter: Starter | None = None
        self._handlers = len(registry)
        self._reaper: Reaper | None = None
        self._numbers = count(1)
        self._calls: dict[Hashable, Call] = {}  # by token
        self._unplaced: deque[Call] = deque()  # those that have no process yet
        self._replies: list[tuple[Any, bytes]] = []  # received, and not yet collected
        self._processes: dict[int, HandlerProcess] = {}  # by socket
        self._relaying: dict[int, HandlerProcess] = {}  # by the relay's pipe, those that have had a secret
        self._poll = select.poll()
        self._check_at_s = math.inf  # no call is late before this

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

    def vacancy(self) -> Vacancy:
        free = self._processes_max
        places: dict[Group, int] = {}
        for process in self._processes.values():
            if process.calls or process.skips:
                free -= 1
                if process.group and process.takes_calls:
                    left = CALLS_IN_A_PROCESS_MAX - len(process.calls)
                    places[process.group] = places.get(process.group, 0) + left
        if self._unplaced:
            groups = [call.group for call in self._unplaced]
            free -= groups.count(None) + len(set(groups) - {None})
        # A process that is starting may have no call left, and will be free with no reply to say so.
        return Vacancy(self._calls_max - len(self._calls), max(free, not self._calls), places)

    def submit(self, token: Hashable, request: bytes, terms: Terms) -> None:
        if self._handlers != len(self._registry):  # a process has only the handlers that existed at its start
            self._handlers, self._starter = len(self._registry), None
            for process in list(self._processes.values()):
                self._retire(process)
        now_s, timeout_s, secrets = time.monotonic(), terms.timeout_ms / 1000, terms.secrets
        within_s = min(max(BEGIN_WITHIN_S, timeout_s / 10), timeout_s)
        if terms.permit_ms is not None:
            within_s = min(within_s, terms.permit_ms / 1000)
        order = Order(now_s + within_s, now_s + timeout_s, terms.permit_ms is not None, bool(secrets))
        call = self._calls[token] = Call(next(self._numbers), token, request, secrets, terms.group, order)
        self._check_at_s = min(self._check_at_s, order.kill_at_s, now_s + BLOCKED_AFTER_S)
        if self._unplaced or not self._place(call, may_wait=True):
            self._unplaced.append(call)

    def send(self) -> None:
        if self._unplaced:
            self._place_waiting()
        for process in self._processes.values():
            if process.channel.has_unsent:
                self._flush(process)

    def collect(self, wait_ms: int) -> list[tuple[Any, bytes]]:
        until_s = time.monotonic() + wait_ms / 1000
        while True:
            self.send()
            self._exchange(0 if self._replies else min(until_s, self._check_at_s) - time.monotonic())
            if (now_s := time.monotonic()) >= self._check_at_s:
                self._check(now_s)
            if self._replies or now_s >= until_s:
                self.send()
                replies, self._replies = self._replies, []
                return replies

    def cancel(self, token: Hashable, *, ends_it: bool) -> None:
        call = self._calls.get(token)
        if call is None:
            return
        call.is_cancelled = True
        if ends_it:
            call.order.kill_at_s = min(call.order.kill_at_s, time.monotonic() + CANCELLED_MS / 1000)
            self._check_at_s = min(self._check_at_s, call.order.kill_at_s)
        if call.process:
            call.process.channel.add(frames.CANCEL, call.number, call.order.encoded())
            self._flush(call.process)

    def make_room(self, group: Group | None) -> None:
        """A process with one call comes free by itself, but a shared one may be given new calls for ever."""
        processes = self._processes.values()
        if len(processes) == self._processes_max and all(
            each.group and (each.calls or each.skips) and not each.is_retired for each in processes
        ):
            others = [each for each in processes if each.group != group]
            if others:
                self._retire(min(others, key=lambda each: len(each.calls)))

    def abort(self) -> None:
        for process in list(self._processes.values()):
            if process.calls:
                self._end(process, thoroughly=True)
        self._calls.clear()
        self._unplaced.clear()
        self._replies.clear()

    def close(self) -> None:
        self.abort()
        for process in list(self._processes.values()):
            self._end(process, thoroughly=False)
        if self._reaper:
            self._reaper.end()
        if self._held_lock:
            self._held_lock.release()
        self._reaper = self._held_lock = self._starter = None

    # Giving calls to processes.

    def _place_waiting(self) -> None:
        lacking: set[Group | None] = set()
        for _ in range(len(self._unplaced)):
            call = self._unplaced.popleft()
            if call.group in lacking or not self._place(call):
                lacking.add(call.group)
                self._unplaced.append(call)

    def _place(self, call: Call, *, may_wait: bool = False) -> bool:
        """Send the call to a process. False if none can take it."""
        process = self._with_room(call.group)
        if process is None and may_wait and call.group is None:
            busy = sum(each.group is None for each in self._processes.values())
            until_s = time.monotonic() + START_AFTER_S
            while busy >= EAGER_PROCESSES and not process and (left_s := until_s - time.monotonic()) > 0:
                self._exchange(left_s)
                process = self._with_room(None)
        try:
            process = process or self._start(call.group)
        except OSError as fault:
            self._reply(call, not_begun(f"No process could be started: {fault.strerror}.", UNFIT_PAUSE_MS))
            return True
        if process is None:
            return False
        process.add(call)
        if call.secrets:
            process.relay.hide(call.secrets)
            self._relaying[process.relay.reader.fileno()] = process
            self._poll.register(process.relay.reader, select.POLLIN)
        if not process.group:
            self._flush(process)
        return True

    def _with_room(self, group: Group | None) -> HandlerProcess | None:
        """The process of this group that has the fewest calls, if it can take one more."""
        found, fewest = None, CALLS_IN_A_PROCESS_MAX if group else 1
        for process in self._processes.values():
            if process.group == group and len(process.calls) < fewest and process.takes_calls:
                found, fewest = process, len(process.calls)
        return found

    def _start(self, group: Group | None) -> HandlerProcess | None:
        if len(self._processes) >= self._processes_max:
            idle = next((each for each in self._processes.values() if not (each.calls or each.skips)), None)
            if idle is None:
                return None
            self._end(idle, thoroughly=False)
        self._reaper = self._reaper or Reaper(spawns=self._spawns)
        if self._starter is None:
            registry = self._registry
            self._starter = Spawner(registry, self._lock.descriptors) if self._spawns else Forker(registry)
        process = HandlerProcess(self._starter, group)
        self._processes[process.channel.stream.fileno()] = process
        self._poll.register(process.channel.stream, select.POLLIN)
        self._tell_reaper()
        self._flush(process)
        return process

    def _flush(self, process: HandlerProcess) -> None:
        process.flush()
        if process.channel.has_unsent:
            self._poll.modify(process.channel.stream, select.POLLIN | select.POLLOUT)

    # Hearing from them.

    def _exchange(self, wait_s: float) -> None:
        """Wait up to that long for any socket or pipe to be ready, and serve those that are."""
        for descriptor, events in self._poll.poll(max(0, math.ceil(wait_s * 1000))):
            if process := self._processes.get(descriptor):
                if events & select.POLLOUT:
                    process.moved_at_s = time.monotonic()
                    self._poll.modify(descriptor, select.POLLIN)
                    self._flush(process)
                if events != select.POLLOUT:
                    self._receive(process)
            elif descriptor in self._relaying and not self._relaying[descriptor].relay.pass_on():
                self._stop_relaying(descriptor)

    def _receive(self, process: HandlerProcess) -> None:
        try:
            received = process.channel.receive()
        except EOFError:
            self._lose(process)
            return
        process.relay.pass_on()
        process.replying_at_s = time.monotonic() if process.channel.is_in_mid_frame else 0
        for kind, number, data in received:
            if kind in (frames.REPLY, frames.LAST_REPLY):
                if call := process.answered(number):
                    self._reply(call, data)
                if kind == frames.LAST_REPLY:
                    process.is_retired = True
                    self._unplaced.extendleft(reversed(process.take_back()))
            elif kind == frames.BEGUN:
                self._replies.append((process.calls[number].token, BEGUN))
            elif kind == frames.SKIPPED:
                process.skips -= 1
            elif kind == frames.READY:
                process.is_ready, process.moved_at_s = True, time.monotonic()
            else:
                process.unfit = data.decode()
        if process.is_retired:
            self._retire(process)

    def _reply(self, call: Call, reply: bytes) -> None:
        del self._calls[call.token]
        self._replies.append((call.token, reply))

    # Deadlines.

    def _check(self, now_s: float) -> None:
        """Act on the calls that are late, and note when to look again."""
        for process in list(self._processes.values()):
            self._check_unbegun(process, now_s)
            grace_s = STOP_S if process.group else 0
            is_overdue = any(now_s >= call.order.kill_at_s + grace_s for call in process.calls.values())
            if is_overdue and now_s - process.replying_at_s >= STOP_S:
                self._lose(process, is_overdue=True)
            elif process.group and process.is_ready and process.skips and not process.calls:
                self._end(process, thoroughly=True)  # it is blocked by something that has no deadline
        for call in [
            call for call in self._unplaced if now_s >= min(call.order.begin_by_s, call.order.kill_at_s)
        ]:
            self._unplaced.remove(call)
            self._reply(call, BEGUN_TOO_LATE)
        self._check_at_s = min((_check_at_s(call, now_s) for call in self._calls.values()), default=math.inf)

    def _check_unbegun(self, process: HandlerProcess, now_s: float) -> None:
        """Take back the calls that a process is too slow to begin."""
        unbegun = process.unbegun()
        if not unbegun:
            return
        waited_s = now_s - max(unbegun[0].sent_at_s, process.moved_at_s)
        is_blocked = process.group is not None and process.is_ready and waited_s >= BLOCKED_AFTER_S
        if is_blocked or any(now_s >= call.order.kill_at_s for call in unbegun):
            self._unplaced.extendleft(reversed(process.take_back()))
        if is_blocked and len(self._processes) < self._processes_max // 2:
            with suppress(OSError):
                self._start(process.group)  # its group has more work than its processes keep up with

    # Ending processes.

    def _retire(self, process: HandlerProcess) -> None:
        process.is_retired = True
        if not process.calls:
            self._end(process, thoroughly=False)

    def _lose(self, process: HandlerProcess, *, is_overdue: bool = False) -> None:
        """End a process that has died or holds an overdue call, and answer for its calls."""
        unbegun = process.take_back()
        code = self._end(process, thoroughly=is_overdue or process.group is not None)
        is_overdue |= code == -signal.SIGALRM
        how = (
            f"was ended by signal {-code} ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with code {code}"
        )
        if process.group:
            why = "held a call that did not stop at its deadline" if is_overdue else how
            reply = displaced(f"The process that it shared {why}.")
        else:
            reply = TIMED_OUT if is_overdue else failure("crashed", "crash", f"The handler's process {how}.")
        for call in process.calls.values():
            self._reply(call, reply)
        if process.is_ready:  # its death is no fault of a call that had not begun
            self._unplaced.extendleft(reversed(unbegun))
            return
        cause = f"The handlers could not be loaded in a new process. {process.unfit or f'It {how}.'}"
        for call in unbegun:
            self._reply(call, not_begun(cause, UNFIT_PAUSE_MS))

    def _end(self, process: HandlerProcess, *, thoroughly: bool) -> int:
        code = process.child.end(thoroughly=thoroughly)
        process.relay.pass_on()
        self._stop_relaying(process.relay.reader.fileno())
        self._poll.unregister(process.channel.stream)
        del self._processes[process.channel.stream.fileno()]
        process.close()
        self._tell_reaper()
        return code

    def _stop_relaying(self, descriptor: int) -> None:
        if self._relaying.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def _tell_reaper(self) -> None:
        if self._reaper:
            self._reaper.watch([process.child.pid for process in self._processes.values()])


def _check_at_s(call: Call, now_s: float) -> float:
    if call.request:  # it may not have begun
        return min(call.order.kill_at_s, now_s + BLOCKED_AFTER_S / 4)
    return call.order.kill_at_s + (STOP_S if call.group else 0)
