"""Calls handlers in reusable child processes, alone or many to a process, and ends a call at its deadline."""

import math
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
from tickseal.engine.execution.crew import Crew
from tickseal.engine.execution.executor import BEGUN, CALLS_IN_A_PROCESS_MAX, CANCELLED_MS, Terms, Vacancy
from tickseal.engine.execution.frames import Order
from tickseal.engine.execution.handler_process import Call, HandlerProcess
from tickseal.engine.execution.protocol import BEGUN_TOO_LATE, TIMED_OUT, displaced, failure, not_begun
from tickseal.engine.execution.serving.ends import STOP_S
from tickseal.engine.execution.starters import must_spawn
from tickseal.run.attempts import Group
from tickseal.settings import Settings

# Past this many processes, a call that goes alone first waits this long for one to come free. A fork takes
# longer than that, and megabytes, so quick handlers are better served by a few processes.
EAGER_PROCESSES = 2
START_AFTER_S = 0.002
LOOK_S = 0.05  # how often to look at whether the calls that were sent have begun
BLOCKED_AFTER_S = 0.2  # a shared process that leaves a call waiting for this long is blocked
KEEP_S = 2  # how long a process that was too late for a call is kept for that call's next lease
UNSENT_BYTES_MAX = 4 * 2**20  # past this, no more calls are taken until the processes have caught up
UNFIT_PAUSE_MS = 5_000


class ProcessPool:
    def __init__(self, registry: Registry, settings: Settings, locks: Path | None) -> None:
        self._calls_max, self._processes_max = settings.calls, settings.processes
        self._crew = Crew(registry, locks, spawns=must_spawn(settings.start_method))
        self._processes = self._crew.processes
        self._numbers = count(1)
        self._calls: dict[Hashable, Call] = {}  # by token
        self._unplaced: deque[Call] = deque()  # those that have no process yet
        self._replies: list[tuple[Any, bytes]] = []  # received, and not yet collected
        self._check_at_s = math.inf  # no call is late before this

    @property
    def worker(self) -> str:
        return self._crew.lock.name

    def is_dead(self, worker: str) -> bool:
        return self._crew.lock.is_dead(worker)

    def vacancy(self) -> Vacancy:
        free, idle_alone, now_s = self._processes_max, 0, time.monotonic()
        places: dict[Group, int] = {}
        for process in self._processes:
            if not process.is_in_use(now_s):
                continue
            free -= 1
            if process.group and process.takes_calls:
                left = CALLS_IN_A_PROCESS_MAX - len(process.calls)
                places[process.group] = places.get(process.group, 0) + left
            elif process.takes_calls and not process.calls:
                idle_alone += 1
        if self._unplaced:
            groups = [call.group for call in self._unplaced]
            free -= groups.count(None) + len(set(groups) - {None})
        calls = 0 if self._is_congested else self._calls_max - len(self._calls)
        # With no call in flight, no reply would say when a process is free. So one call may wait for it.
        return Vacancy(calls, max(free, idle_alone, not self._calls), places)

    def submit(self, token: Hashable, request: bytes, terms: Terms) -> None:
        for process in self._crew.outdated():
            self._retire(process)
        now_s = time.monotonic()
        order = _order_for(terms, now_s)
        call = Call(
            next(self._numbers),
            token,
            request,
            terms.secrets,
            terms.group,
            order,
            order.kill_at_s(now_s + LOOK_S),
        )
        self._calls[token] = call
        self._check_at_s = min(self._check_at_s, call.kill_at_s, now_s + LOOK_S)
        if self._unplaced or not self._place(call, may_wait=True):
            self._unplaced.append(call)

    def send(self) -> None:
        lacking: set[Group | None] = set()
        for _ in range(len(self._unplaced)):
            call = self._unplaced.popleft()
            if call.group in lacking or not self._place(call):
                lacking.add(call.group)
                self._unplaced.append(call)
        for process in self._processes:
            if process.channel.unsent_bytes:
                self._crew.flush(process)

    def collect(self, wait_ms: int) -> list[tuple[Any, bytes]]:
        until_s, was_congested = time.monotonic() + wait_ms / 1000, wait_ms > 0 and self._is_congested
        while True:
            self.send()
            self._receive(0 if self._replies else min(until_s, self._check_at_s) - time.monotonic())
            if (now_s := time.monotonic()) >= self._check_at_s:
                self._check(now_s)
            if self._replies or now_s >= until_s or (was_congested and not self._is_congested):
                replies, self._replies = self._replies, []
                return replies

    def cancel(self, token: Hashable, *, ends_it: bool) -> None:
        call = self._calls.get(token)
        if call is None:
            return
        call.order.is_cancelled = True
        if ends_it:
            call.kill_at_s = call.order.end_by_s = min(call.kill_at_s, time.monotonic() + CANCELLED_MS / 1000)
            self._check_at_s = min(self._check_at_s, call.kill_at_s)
        if call.process:
            call.process.channel.add(frames.CANCEL, call.number, call.order.encoded())
            self._crew.flush(call.process)

    def make_room(self, group: Group | None) -> None:
        """A process with one call comes free by itself, but a shared one may be given new calls for ever."""
        is_full = len(self._processes) == self._processes_max
        if is_full and all(each.group and each.calls and not each.is_retired for each in self._processes):
            others = [each for each in self._processes if each.group != group]
            if others:
                self._retire(min(others, key=lambda each: len(each.calls)))

    def abort(self) -> None:
        for process in list(self._processes):
            if process.calls:
                self._crew.end(process, thoroughly=True)
        self._calls.clear()
        self._unplaced.clear()
        self._replies.clear()

    def close(self) -> None:
        self.abort()
        self._crew.close()

    # Giving calls to processes.

    @property
    def _is_congested(self) -> bool:
        unsent = (each.channel.unsent_bytes for each in self._processes if each.calls)
        return sum(unsent) + sum(len(call.request) for call in self._unplaced) > UNSENT_BYTES_MAX

    def _place(self, call: Call, *, may_wait: bool = False) -> bool:
        """Give the call to a process. False if none can take it."""
        process = self._with_room(call.group)
        if process is None and may_wait and call.group is None:
            alone = sum(each.group is None for each in self._processes)
            until_s = time.monotonic() + START_AFTER_S
            while alone >= EAGER_PROCESSES and not process and (left_s := until_s - time.monotonic()) > 0:
                self._receive(left_s)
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
            self._crew.hide(process, call.secrets)
        if not process.group:
            self._crew.flush(process)
        return True

    def _with_room(self, group: Group | None) -> HandlerProcess | None:
        """The process of this group that has the fewest calls, if it can take one more."""
        found, fewest = None, CALLS_IN_A_PROCESS_MAX if group else 1
        for process in self._processes:
            if process.group == group and len(process.calls) < fewest and process.takes_calls:
                found, fewest = process, len(process.calls)
        return found

    def _start(self, group: Group | None) -> HandlerProcess | None:
        if len(self._processes) >= self._processes_max:
            idle = next((each for each in self._processes if not each.is_in_use(time.monotonic())), None)
            if idle is None:
                return None
            self._crew.end(idle, thoroughly=bool(idle.skips))
        return self._crew.start(group)

    # Hearing from them.

    def _receive(self, wait_s: float) -> None:
        for process in self._crew.readable(wait_s):
            try:
                received = process.channel.receive()
            except EOFError:
                self._lose(process)
                continue
            process.relay.pass_on()
            process.replying_at_s = time.monotonic() if process.channel.is_in_mid_frame else 0
            for frame in received:
                self._take(process, *frame)
            if process.is_retired:
                self._retire(process)

    def _take(self, process: HandlerProcess, kind: int, number: int, data: bytes) -> None:
        if kind in (frames.REPLY, frames.LAST_REPLY):
            if call := process.answered(number):
                self._reply(call, data)
            process.kept_until_s = time.monotonic() + KEEP_S if data == BEGUN_TOO_LATE else 0
            if kind == frames.LAST_REPLY:
                process.is_retired = True
                self._unplaced.extendleft(reversed(process.take_back()))
        elif kind == frames.BEGUN:
            self._replies.append((process.calls[number].token, BEGUN))
        elif kind == frames.CHARGED and number in process.calls:
            process.calls[number].cost = float(data)
        elif kind == frames.SKIPPED:
            process.skips -= 1
        elif kind == frames.READY:
            process.is_ready, process.moved_at_s = True, time.monotonic()
            process.kept_until_s = process.moved_at_s + KEEP_S if process.skips else 0
        elif kind == frames.UNFIT:
            process.unfit = data.decode()

    def _reply(self, call: Call, reply: bytes) -> None:
        del self._calls[call.token]
        self._replies.append((call.token, reply))

    # Deadlines.

    def _check(self, now_s: float) -> None:
        """Act on the calls that are late, and note when to look again."""
        for process in list(self._processes):
            self._check_unbegun(process, now_s)
            grace_s = STOP_S if process.group else 0
            is_overdue = any(now_s >= call.kill_at_s + grace_s for call in process.calls.values())
            if is_overdue and now_s - process.replying_at_s >= STOP_S:
                self._lose(process, is_overdue=True)
        waiting, self._unplaced = self._unplaced, deque()
        for call in waiting:
            call.kill_at_s = call.order.kill_at_s(now_s + LOOK_S)
            if now_s >= min(call.order.begin_by_s, call.order.end_by_s):
                self._reply(call, BEGUN_TOO_LATE)
            else:
                self._unplaced.append(call)
        self._check_at_s = min((_check_at_s(call, now_s) for call in self._calls.values()), default=math.inf)

    def _check_unbegun(self, process: HandlerProcess, now_s: float) -> None:
        """Put off the deadlines of the calls that have not begun, or take them back if they wait too long."""
        unbegun = process.unbegun()
        if not unbegun:
            return
        for call in unbegun:
            call.kill_at_s = call.order.kill_at_s(now_s + LOOK_S)
        waited_s = now_s - max(unbegun[0].sent_at_s, process.moved_at_s)
        is_blocked = process.group is not None and process.is_ready and waited_s >= BLOCKED_AFTER_S
        if is_blocked or any(now_s >= call.kill_at_s for call in unbegun):
            self._unplaced.extendleft(reversed(process.take_back()))
        if is_blocked and len(self._processes) < self._processes_max // 2:
            with suppress(OSError):
                self._start(process.group)  # its group has more work than its processes keep up with

    # Ending processes.

    def _retire(self, process: HandlerProcess) -> None:
        process.is_retired = True
        if not process.calls:
            self._crew.end(process, thoroughly=False)

    def _lose(self, process: HandlerProcess, *, is_overdue: bool = False) -> None:
        """End a process that has died or holds an overdue call, and answer for its calls."""
        unbegun = process.take_back()
        code = self._crew.end(process, thoroughly=is_overdue or process.group is not None)
        is_overdue |= code == -signal.SIGALRM
        how = (
            f"exited with code {code}"
            if code >= 0
            else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        )
        for call in process.calls.values():
            if process.group:
                why = "held a call that did not stop at its deadline" if is_overdue else how
                reply = displaced(f"The process that it shared {why}.", call.cost)
            else:
                reply = (
                    TIMED_OUT if is_overdue else failure("crashed", "crash", f"The handler's process {how}.")
                )
            self._reply(call, reply)
        if process.is_ready:  # its death is no fault of a call that had not begun
            self._unplaced.extendleft(reversed(unbegun))
            return
        cause = f"The handlers could not be loaded in a new process. {process.unfit or f'It {how}.'}"
        for call in unbegun:
            self._reply(call, not_begun(cause, UNFIT_PAUSE_MS))


def _order_for(terms: Terms, now_s: float) -> Order:
    """A call that would lose over a tenth of its timeout to a late start is leased again instead."""
    timeout_s, delay_s = terms.timeout_ms / 1000, terms.delay_ms / 1000
    within_s = max(delay_s + timeout_s / 10, min(BLOCKED_AFTER_S, timeout_s / 2))
    if terms.permit_ms is not None:
        within_s = min(within_s, terms.permit_ms / 1000)
    flags = terms.permit_ms is not None, bool(terms.secrets), terms.is_cancelled
    return Order(now_s + within_s, timeout_s, now_s + delay_s + timeout_s, *flags)


def _check_at_s(call: Call, now_s: float) -> float:
    if call.request:  # it may not have begun
        return min(call.kill_at_s, now_s + LOOK_S)
    return call.kill_at_s + (STOP_S if call.group else 0)
