"""A process that makes many calls at once: `async def` handlers as tasks, and `def` handlers on threads."""

import asyncio
import decimal
import inspect
import resource
import threading
import time
from contextlib import ExitStack, suppress
from contextvars import copy_context

from tickseal.catalog.registry import Registry
from tickseal.engine.execution import frames
from tickseal.engine.execution.call import Attempt
from tickseal.engine.execution.calling.event_loop import TURNS_TO_SETTLE
from tickseal.engine.execution.calling.logs import masked_logs
from tickseal.engine.execution.calling.masks import Masker
from tickseal.engine.execution.executor import CALLS_IN_A_PROCESS_MAX
from tickseal.engine.execution.frames import order_and_request
from tickseal.engine.execution.processes import flush_output
from tickseal.engine.execution.protocol import Reply, displaced
from tickseal.engine.execution.serving.blame import BLOCKED_S, Troubles, cause_to_displace
from tickseal.engine.execution.serving.ends import STOP_S, Ends, set_alarm
from tickseal.engine.execution.serving.guard import Guard
from tickseal.engine.execution.serving.shared_call import SharedCall, SharedLoop, current

BEAT_S = 0.05  # how often the process looks at its settings, and at how late its loop is
LOOK_S = 0.005  # how often a call looks at whether its threads have ended
DESCRIPTORS_WANTED = 8 * CALLS_IN_A_PROCESS_MAX


def serve(registry: Registry, ends: Ends) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        wanted = DESCRIPTORS_WANTED if hard == resource.RLIM_INFINITY else min(DESCRIPTORS_WANTED, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    _Server(registry, ends).serve()


class _Server:
    def __init__(self, registry: Registry, ends: Ends) -> None:
        self._registry = registry
        self._ends, self._channel = ends, ends.channel
        self._loop, self._thread = SharedLoop(), threading.get_ident()
        self._guard, self._troubles = Guard(), Troubles()
        self._calls: dict[int, SharedCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself holds them only weakly
        self._is_spent = False
        self._is_writing = False
        self._masks = ExitStack()
        self._masked: frozenset[str] = frozenset()
        self._beat: asyncio.TimerHandle | None = None
        self._alarm_at_s: float | None = None
        self._no_call = copy_context()

    def serve(self) -> None:
        self._channel.stream.setblocking(False)
        self._loop.add_reader(self._channel.stream, self._receive)
        self._send(frames.READY)
        self._loop.run_forever()

    # Talking to the worker.

    def _receive(self) -> None:
        try:
            received = self._channel.receive()
        except EOFError:
            self._loop.stop()
            return
        for kind, number, data in received:
            order, request = order_and_request(data)
            if kind == frames.CALL:
                call = self._calls[number] = SharedCall(number, order, self._tell_cost)
                self._tasks.add(asyncio.Task(self._serve(call, request), loop=self._loop))
            elif cancelled := self._calls.get(number):
                cancelled.order = order
                if cancelled.timer and not cancelled.is_overdue:
                    self._time(cancelled)

    def _send(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        self._channel.add(kind, number, data)
        self._write()

    def _write(self) -> None:
        self._channel.flush()
        if bool(self._channel.unsent_bytes) != self._is_writing:
            self._is_writing = not self._is_writing
            if self._is_writing:
                self._loop.add_writer(self._channel.stream, self._write)
            else:
                self._loop.remove_writer(self._channel.stream)

    def _tell_cost(self, number: int, cost: float) -> None:
        if threading.get_ident() == self._thread:
            self._send(frames.CHARGED, number, repr(cost).encode())
        else:
            self._loop.call_soon_threadsafe(self._tell_cost, number, cost)

    # One call.

    async def _serve(self, call: SharedCall, request: bytes) -> None:
        task = asyncio.current_task()
        try:
            if not self._is_spent and self._ends.may_begin(call.number, call.order):
                call.handler_task = task
                attempt = Attempt(self._registry, request, call)
                del request
                await self._answer(call, await self._reply_to(call, attempt))
        except BaseException:
            self._loop.stop()  # so that the worker need not wait for a reply that will never come
            raise
        finally:
            del self._calls[call.number]
            self._tasks.discard(task)
            self._write()

    async def _reply_to(self, call: SharedCall, attempt: Attempt) -> bytes:
        self._mask(attempt.masker)
        call.began_at_s, late_s = time.monotonic(), self._troubles.late_s
        self._time(call)
        token = current.set(call)
        with decimal.localcontext():
            reply = await self._run_handler(attempt)
        current.reset(token)
        call.handler_task = None
        while call.lent_threads:  # as a thread cannot be cancelled, the call lasts until those have ended
            await asyncio.sleep(LOOK_S)
        assert call.timer is not None
        call.timer.cancel()
        cause = cause_to_displace(call, attempt.fault, self._troubles, self._troubles.late_s - late_s)
        if call.is_overdue:
            await self._stop_all_of(call)
            reply = Reply("timed_out", cost=call.cost).encoded()
        return displaced(cause, call.cost) if cause else reply

    async def _run_handler(self, attempt: Attempt) -> bytes:
        try:
            if inspect.iscoroutinefunction(attempt.handler.function):
                begun = attempt.begin()
            else:
                begun = await self._loop.run_in_executor(None, attempt.begin)
            return begun if isinstance(begun, bytes) else attempt.returned(await begun)
        except BaseException as fault:
            return attempt.raised(fault)

    async def _stop_all_of(self, call: SharedCall) -> None:
        """End what an overdue call has left running. If that takes too long, the worker ends this process."""
        if call.tasks:
            await asyncio.sleep(LOOK_S)  # those that its handler has cancelled need a moment
        if call.tasks:
            # One may serve other calls too, as a connection's reader does.
            self._troubles.cut_at_s, self._is_spent = time.monotonic(), True
            for task in call.tasks:
                task.cancel()
        while not call.has_stopped:
            await asyncio.sleep(LOOK_S)

    async def _answer(self, call: SharedCall, reply: bytes) -> None:
        if self._guard.is_breached or not flush_output():
            self._give_up()
            return
        # What calls have left on the loop may serve the others. So it ends with the last of them.
        for _ in range(TURNS_TO_SETTLE):
            if not self._is_last_with_leftovers():
                break
            await asyncio.sleep(0)
        else:
            self._is_spent = True
        self._send(frames.LAST_REPLY if self._is_spent else frames.REPLY, call.number, reply)
        if len(self._calls) == 1 and self._beat:
            self._beat.cancel()
            self._beat = None
            self._set_alarm(None)

    def _is_last_with_leftovers(self) -> bool:
        if len(self._calls) > 1:
            return False
        return len(asyncio.all_tasks(self._loop)) > 1 or self._loop.has_timers(but=self._beat)

    def _give_up(self) -> None:
        """Displace every call, as any may have changed the process and any may have been affected."""
        self._is_spent = True
        for call in self._calls.values():
            if call.timer:
                cause = "A call changed a setting of the process that it shared, or tried to."
                self._channel.add(frames.LAST_REPLY, call.number, displaced(cause, call.cost))
        self._write()

    def _mask(self, masker: Masker | None) -> None:
        """All calls here have the same secrets, so this acts only at first and when a secret has changed."""
        if masker and not masker.secrets <= self._masked:
            self._masked |= masker.secrets
            with self._guard.lifted():
                self._masks.close()
                self._masks.enter_context(masked_logs(Masker(self._masked)))

    # Deadlines.

    def _time(self, call: SharedCall) -> None:
        if call.timer:
            call.timer.cancel()
        call.kill_at_s = call.order.kill_at_s(call.began_at_s)
        call.timer = self._loop.call_at(call.kill_at_s, self._expire, call, context=self._no_call)
        if self._alarm_at_s is None or call.kill_at_s < self._alarm_at_s:
            self._set_alarm(call.kill_at_s)
        if self._beat is None:
            self._plan_beat()

    def _expire(self, call: SharedCall) -> None:
        call.is_overdue = True
        if call.handler_task:
            call.handler_task.cancel()

    def _plan_beat(self) -> None:
        self._beat = self._loop.call_later(BEAT_S, self._on_beat, context=self._no_call)

    def _on_beat(self) -> None:
        assert self._beat is not None
        now_s = time.monotonic()
        if (late_s := now_s - self._beat.when()) > BEAT_S / 2:
            self._troubles.late_s += late_s
        if late_s > BLOCKED_S:
            self._troubles.blocked_at_s = now_s
        if self._guard.is_breached:
            self._give_up()
        self._set_alarm(min((call.kill_at_s for call in self._calls.values()), default=None))
        self._plan_beat()

    def _set_alarm(self, kill_at_s: float | None) -> None:
        self._alarm_at_s = kill_at_s
        set_alarm(kill_at_s and kill_at_s + STOP_S)
