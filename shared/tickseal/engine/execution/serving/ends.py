"""A handler process's own ends of the socket and pipes that join it to its worker."""

import os
import signal
import socket
import time
from io import FileIO
from typing import NamedTuple

from tickseal.engine.execution import frames
from tickseal.engine.execution.frames import Channel, Order
from tickseal.engine.execution.processes import keep_from_children
from tickseal.engine.execution.protocol import BEGUN_TOO_LATE

STOP_S = 0.5  # how long a shared call has to stop, once it is cancelled at its deadline
# The worker kills a call that has run too long. If the worker is frozen or busy, the kernel does so this much
# later.
ALARM_SLACK_S = 0.5


class Descriptors(NamedTuple):
    channel: int
    tickets: int
    relay: int


class Ends:
    def __init__(self, descriptors: Descriptors) -> None:
        self.channel = Channel(socket.socket(fileno=descriptors.channel))
        self._tickets = FileIO(descriptors.tickets)
        self._relay = descriptors.relay
        self._is_diverted = False
        for number in descriptors:
            os.set_inheritable(number, False)
        keep_from_children(self.channel.stream, self._tickets)

    def may_begin(self, number: int, order: Order) -> bool:
        """Take the call's ticket, unless the worker has. If the call may not begin, answer for it."""
        if not self._tickets.read(1):
            self.channel.send(frames.SKIPPED, number)
            return False
        if time.monotonic() > order.begin_by_s:
            self.channel.send(frames.REPLY, number, BEGUN_TOO_LATE)
            return False
        if order.has_secrets and not self._is_diverted:
            self._is_diverted = True
            for stream in (1, 2):
                os.dup2(self._relay, stream)
        if order.reports_begun:
            self.channel.send(frames.BEGUN, number)
        return True


def set_alarm(kill_at_s: float | None) -> None:
    """Have the kernel end this process a little after that time, or with None at no time."""
    left_s = 0 if kill_at_s is None else max(kill_at_s - time.monotonic(), 0) + ALARM_SLACK_S
    signal.setitimer(signal.ITIMER_REAL, left_s)
