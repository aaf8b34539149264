"""A process that makes many calls at once: `async def` handlers as tasks, and `def` handlers on threads.

Whatever a call suffers that may be another call's fault, it is **displaced**: it gets its attempt back, and
goes again in a process of its own.
"""

import asyncio
import decimal
import errno
import inspect
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import copy_context
from typing import Any

from tickseal.catalog.registry import Registry
from tickseal.engine.execution import frames
from tickseal.engine.execution.call import Attempt
from tickseal.engine.execution.calling.event_loop import TURNS_TO_SETTLE, Loop
from tickseal.engine.execution.calling.logs import masked_logs
from tickseal.engine.execution.calling.masks import Masker
from tickseal.engine.execution.calling.process_state import read_settings
from tickseal.engine.execution.executor import CALLS_IN_A_PROCESS_MAX
from tickseal.engine.execution.frames import order_and_request
from tickseal.engine.execution.processes import flush_output
from tickseal.engine.execution.protocol import Reply, displaced
from tickseal.engine.execution.serving.ends import STOP_S, Ends, set_alarm
from tickseal.engine.execution.serving.shared_call import THREAD_NAME, SharedCall, current, guard_process

BEAT_S = 0.05  # how often the process looks at how late its loop is
LATE_S = 0.1  # a loop that is later than this was blocked
LOST_SHARE_MAX = 0.1  # of its timeout. A call that lost more to a blocked loop does not pay for timing out.
DESCRIPTORS_WANTED = 8 * CALLS_IN_A_PROCESS_MAX


class _SharedLoop(Loop):
    """Notes which call each task and each lent thread is for, so that its deadline can end them all."""

    threads: ThreadPoolExecutor

    def create_task(self, coroutine: Any, **options: Any) -> Any:  # type: ignore[override]
        task = super().create_task(coroutine, **options)
        if call := current.get():
            call.tasks.add(task)
            task.add_done_callback(call.tasks.discard)
        return task

    def run_in_executor(self, executor: Executor | None, function: Callable[..., Any], *args: Any) -> Any:  # type: ignore[override]
        future = (
            executor.submit(function, *args)
            if executor
            else self.threads.submit(copy_context().run, function, *args)
        )
        if call := current.get():
            call.lent_threads.add(future)
            future.add_done_callback(call.lent_threads.discard)
        return asyncio.wrap_future(future, loop=self)


def serve(registry: Registry, ends: Ends) -> None:
    _Server(registry, ends).serve()


class _Server:
    def __init__(self, registry: Registry, ends: Ends) -> None:
        self._registry = registry
        self._ends, self._channel = ends, ends.channel
        self._loop = _SharedLoop()
        self._loop.threads = ThreadPoolExecutor(2 * CALLS_IN_A_PROCESS_MAX, THREAD_NAME)
        self._calls: dict[int, tuple[SharedCall, asyncio.Task[None]]] = {}
        self._is_spent = False
        self._is_writing = False
        self._masks = ExitStack()
        self._masked: frozenset[str] = frozenset()
        self._settings = _settings()
        self._beat: asyncio.TimerHandle | None = None
        self._blocked_s = 0.0  # in all, so far
        self._alarm_at_s: float | None = None
        self._no_call = copy_context()

    def serve(self) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(OSError, ValueError):
            wanted = DESCRIPTORS_WANTED if hard == resource.RLIM_INFINITY else min(DESCRIPTORS_WANTED, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        guard_process()
        self._channel.stream.setblocking(False)
        self._loop.add_reader(self._channel.stream, self._receive)
        self._channel.send(frames.READY)
        self._loop.run_forever()

    def _receive(self) -> None:
        try:
            received = self._channel.receive()
        except EOFError:
            self._loop.stop()
            return
        for kind, number, data in received:
            order, request = order_and_request(data)
            if kind == frames.CALL:
                call = SharedCall(number, order)
                self._calls[number] = call, asyncio.Task(self._serve(call, request), loop=self._loop)
            elif number in self._calls:
                call = self._calls[number][0]
                call.is_stopping, call.order = True, order
                if call.timer and not call.is_overdue:
                    self._time(call)

    async def _serve(self, call: SharedCall, request: bytes) -> None:
        try:
            if self._is_spent or not self._ends.may_begin(call.number, call.order):
                return
            attempt = Attempt(self._registry, request, call)
            del request
            self._mask(attempt.masker)
            self._time(call)
            began_at_s, blocked_s = time.monotonic(), self._blocked_s
            token = current.set(call)
            with decimal.localcontext():
                reply = await self._reply_of(attempt)
            current.reset(token)
            assert call.timer is not None
            call.timer.cancel()
            if call.is_overdue:
                while not call.has_stopped:  # if that takes too long, the worker ends this process
                    await asyncio.sleep(0.005)
                lost_share = (self._blocked_s - blocked_s) / max(call.order.kill_at_s - began_at_s, BEAT_S)
                reply = _overdue(attempt, is_fair=lost_share <= LOST_SHARE_MAX and not call.was_kept_waiting)
            await self._answer(call, _displacement(call, attempt) or reply)
        except BaseException:
            self._loop.stop()  # so that the worker need not wait for a reply that will never come
            raise
        finally:
            del self._calls[call.number]
            self._watch_writes()

    async def _reply_of(self, attempt: Attempt) -> bytes:
        try:
            if inspect.iscoroutinefunction(attempt.handler.function):
                begun = attempt.begin()
            else:
                begun = await self._loop.run_in_executor(None, attempt.begin)
            return begun if isinstance(begun, bytes) else attempt.returned(await begun)
        except BaseException as fault:
            return attempt.raised(fault)

    async def _answer(self, call: SharedCall, reply: bytes) -> None:
        if _settings() != self._settings or not flush_output():
            self._give_up()  # any call may have made the change, and any may have been affected by it
            return
        # What calls have left on the loop may serve the others, such as a connection's reader. So it ends
        # with the last of them.
        for _ in range(TURNS_TO_SETTLE):
            if not self._is_last_with_leftovers():
                break
            await asyncio.sleep(0)
        self._is_spent = self._is_last_with_leftovers()
        self._channel.send(frames.LAST_REPLY if self._is_spent else frames.REPLY, call.number, reply)
        if len(self._calls) == 1 and self._beat:
            self._beat.cancel()
            self._beat = self._alarm_at_s = None
            set_alarm(None)

    def _is_last_with_leftovers(self) -> bool:
        if len(self._calls) > 1:
            return False
        return len(asyncio.all_tasks(self._loop)) > 1 or self._loop.has_timers(but=self._beat)

    def _give_up(self) -> None:
        self._is_spent = True
        for number, (call, _) in self._calls.items():
            if call.timer:
                reply = displaced(
                    "A call changed a setting of the process that it shared, such as its locale."
                )
                self._channel.add(frames.LAST_REPLY, number, reply)
        self._channel.flush()

    def _mask(self, masker: Masker | None) -> None:
        """All calls here have the same secrets, so this acts only at first and when a secret has changed."""
        if masker and not masker.secrets <= self._masked:
            self._masked |= masker.secrets
            self._masks.close()
            self._masks.enter_context(masked_logs(Masker(self._masked)))
            self._settings = _settings()

    def _watch_writes(self) -> None:
        if self._channel.has_unsent != self._is_writing:
            self._is_writing = not self._is_writing
            if self._is_writing:
                self._loop.add_writer(self._channel.stream, self._write)
            else:
                self._loop.remove_writer(self._channel.stream)

    def _write(self) -> None:
        self._channel.flush()
        self._watch_writes()

    # Deadlines.

    def _time(self, call: SharedCall) -> None:
        if call.timer:
            call.timer.cancel()
        call.timer = self._loop.call_at(call.order.kill_at_s, self._expire, call, context=self._no_call)
        if self._alarm_at_s is None or call.order.kill_at_s < self._alarm_at_s:
            self._set_alarm(call.order.kill_at_s)
        if self._beat is None:
            self._plan_beat()

    def _expire(self, call: SharedCall) -> None:
        call.is_overdue = True
        call.was_kept_waiting = time.monotonic() - call.order.kill_at_s > LATE_S
        for task in (self._calls[call.number][1], *call.tasks):
            task.cancel()

    def _plan_beat(self) -> None:
        self._beat = self._loop.call_later(BEAT_S, self._on_beat, context=self._no_call)

    def _on_beat(self) -> None:
        assert self._beat is not None
        if (late_s := time.monotonic() - self._beat.when()) > BEAT_S / 2:
            self._blocked_s += late_s
        self._set_alarm(min((call.order.kill_at_s for call, _ in self._calls.values()), default=None))
        self._plan_beat()
        self._watch_writes()

    def _set_alarm(self, kill_at_s: float | None) -> None:
        self._alarm_at_s = kill_at_s
        set_alarm(kill_at_s and kill_at_s + STOP_S)


def _settings() -> list[Any]:
    return [*read_settings(), list(sys.path)]


def _overdue(attempt: Attempt, *, is_fair: bool) -> bytes:
    cost = attempt.context.cost
    if is_fair:
        return Reply("timed_out", cost=cost).encoded()
    return displaced("Its time ran out while the process that it shared was blocked.", cost)


def _displacement(call: SharedCall, attempt: Attempt) -> bytes | None:
    fault, cost = attempt.fault, attempt.context.cost
    if call.trespass:
        return displaced(f"It tried to change {call.trespass} of a shared process.", cost)
    if isinstance(fault, asyncio.CancelledError) and not call.is_overdue:
        return displaced("It was cancelled by something in the process that it shared.", cost)
    if _is_shortage(fault):
        return displaced("The process that it shared ran out of memory, descriptors or threads.", cost)
    return None


def _is_shortage(fault: BaseException | None) -> bool:
    """Libraries wrap such an error in their own, so this looks at its causes too."""
    waiting = [fault] if fault else []
    for each in waiting:
        if isinstance(each, MemoryError) or (
            isinstance(each, OSError) and each.errno in (errno.ENOMEM, errno.EMFILE)
        ):
            return True
        if isinstance(each, RuntimeError) and each.args == ("can't start new thread",):
            return True
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        waiting += [
            cause
            for cause in (each.__cause__, each.__context__, *members)
            if cause and not any(cause is seen for seen in waiting)
        ]
    return False
