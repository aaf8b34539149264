"""A process that makes one call at a time."""

import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tickseal.catalog.registry import Registry
from tickseal.engine.execution import frames
from tickseal.engine.execution.call import call
from tickseal.engine.execution.frames import Frame, Order, order_and_request
from tickseal.engine.execution.processes import flush_output
from tickseal.engine.execution.serving.ends import Ends, set_alarm


def serve(registry: Registry, ends: Ends) -> None:
    _Server(registry, ends).serve()


class _Watch(NamedTuple):
    is_cancelled: Callable[[], bool]
    kill_at_s: float

    def left_s(self) -> float:
        return max(self.kill_at_s - time.monotonic(), 0)

    def charged(self, cost: float) -> None:
        """Its reply says so."""


class _Server:
    def __init__(self, registry: Registry, ends: Ends) -> None:
        self._registry = registry
        self._ends = ends
        self._frames: deque[Frame] = deque()  # received, and not yet acted on
        self._is_spent = False
        self._number: int | None = None  # of the call under way
        self._reading = threading.Lock()  # any thread of a handler may ask whether it is cancelled

    def serve(self) -> None:
        """It takes no further call after a change that cannot be undone.

        A connection or a limiter whose task or timer was cancelled may never answer again, and modules from
        a changed `sys.path` stay imported.
        """
        channel, path = self._ends.channel, list(sys.path)
        channel.stream.setblocking(True)
        channel.send(frames.READY)
        while True:
            while not self._frames:
                self._frames += channel.receive()
            kind, number, data = self._frames.popleft()
            order, request = order_and_request(data)
            if kind != frames.CALL or self._is_spent or not self._ends.may_begin(number, order):
                continue
            self._number = number
            kill_at_s = order.kill_at_s(time.monotonic())
            watch = _Watch(partial(self._is_cancelled, number, order), kill_at_s)
            set_alarm(kill_at_s)
            reply = call(
                self._registry,
                request,
                self._spend,
                watch,
            )
            set_alarm(None)
            with self._reading:
                self._number = None
            if not flush_output() or sys.path != path:
                self._spend()
            channel.send(frames.LAST_REPLY if self._is_spent else frames.REPLY, number, reply)

    def _spend(self) -> None:
        self._is_spent = True

    def _is_cancelled(self, number: int, order: Order) -> bool:
        with self._reading:
            if order.is_cancelled or number != self._number:  # the latter for a thread that outlives its call
                return True
            self._frames += self._ends.channel.receive(socket.MSG_DONTWAIT)
            return any(frame[:2] == (frames.CANCEL, number) for frame in self._frames)
