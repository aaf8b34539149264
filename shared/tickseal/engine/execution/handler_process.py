"""The worker's end of one handler process.

Each call that is sent comes with a **ticket**: one byte in a pipe, which the process must take before it
begins the call. The worker can read that pipe too. So it can tell which calls have begun, and take the others
back, even from a process that is blocked or dead.
"""

import fcntl
import os
import socket
import sys
import termios
import time
from collections import deque
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from io import FileIO

from tickseal.engine.execution import frames
from tickseal.engine.execution.frames import Channel, Order
from tickseal.engine.execution.output_relay import Relay
from tickseal.engine.execution.processes import keep_from_children
from tickseal.engine.execution.serving.ends import Descriptors
from tickseal.engine.execution.starters import Starter
from tickseal.run.attempts import Group

# How long a process with no call left may stay blocked, or take to start, while its place is wanted.
BLOCKED_S_MAX, START_S_MAX = 5, 60


@dataclass(eq=False, slots=True)
class Call:
    number: int
    token: Hashable
    request: bytes  # until it is known to have begun
    secrets: list[str]
    group: Group | None
    order: Order
    kill_at_s: float  # at the latest, given what is known of when it began
    process: "HandlerProcess | None" = None
    sent_at_s: float = 0
    cost: float = 0  # that it has reported so far


class HandlerProcess:
    def __init__(self, starter: Starter, group: Group | None) -> None:
        self.group = group  # None if it makes one call at a time
        self.calls: dict[int, Call] = {}
        self.is_ready = False
        self.is_retired = False  # it gets no new call, and ends with its last
        self.skips = 0  # calls that were taken back, and that it has not yet come to
        self.unfit: str | None = None
        self.moved_at_s = time.monotonic()  # when it was last seen to take in what it is sent
        self.replying_at_s = 0.0  # when it was last seen in the middle of a long reply
        self.kept_until_s = 0.0  # for a call that it was too late for, and that will come again
        self._tickets_to_give = 0
        self._unbegun: deque[Call] = deque()  # as far as is known
        with ExitStack() as on_failure:
            self.relay = Relay()
            on_failure.enter_context(self.relay.reader)
            ours, theirs = socket.socketpair()
            self.channel = Channel(on_failure.enter_context(ours))
            self._taker, self._giver = (on_failure.enter_context(end) for end in _ticket_pipe())
            ours.setblocking(False)
            keep_from_children(ours, self._giver)
            with theirs, self.relay.writer:
                descriptors = Descriptors(theirs.fileno(), self._taker.fileno(), self.relay.writer.fileno())
                self.child = starter.start(descriptors, self.channel, is_shared=group is not None)
            keep_from_children(self._taker)
            self._ends = on_failure.pop_all()

    @property
    def takes_calls(self) -> bool:
        return not (self.skips or self.is_retired)

    def is_in_use(self, now_s: float) -> bool:
        """Whether it must not be ended to make room for another."""
        patience_s = BLOCKED_S_MAX if self.is_ready else START_S_MAX
        is_catching_up = self.skips > 0 and now_s - self.moved_at_s < patience_s
        return bool(self.calls) or is_catching_up or now_s < self.kept_until_s

    def add(self, call: Call) -> None:
        """The call is sent by the next `flush`."""
        call.process, call.sent_at_s = self, time.monotonic()
        self.calls[call.number] = call
        self._unbegun.append(call)
        self._tickets_to_give += 1
        self.channel.add(frames.CALL, call.number, call.order.encoded() + call.request)

    def flush(self) -> None:
        self._give_tickets()
        self.channel.flush()

    def answered(self, number: int) -> Call | None:
        call = self.calls.pop(number, None)
        while call and call.request:
            self._unbegun.popleft().request = b""
        return call

    def unbegun(self) -> deque[Call]:
        """The calls whose tickets are still in the pipe, in order."""
        self._give_tickets()
        if self._unbegun:
            self._note_begun(
                int.from_bytes(fcntl.ioctl(self._taker, termios.FIONREAD, bytes(4)), sys.byteorder)
            )
        return self._unbegun

    def take_back(self) -> list[Call]:
        """The calls that have not begun, and now never will in this process."""
        self._give_tickets()
        self._note_begun(len(self._taker.read(len(self._unbegun)) or b""))
        calls = [self.calls.pop(call.number) for call in self._unbegun]
        self._unbegun.clear()
        self.skips += len(calls)
        for call in calls:
            call.process = None
        return calls

    def close(self) -> None:
        self._ends.close()

    def _give_tickets(self) -> None:
        if self._tickets_to_give:
            self._giver.write(bytes(self._tickets_to_give))
            self._tickets_to_give = 0

    def _note_begun(self, tickets_left: int) -> None:
        while len(self._unbegun) > tickets_left:
            self._unbegun.popleft().request = b""


def _ticket_pipe() -> tuple[FileIO, FileIO]:
    taker, giver = os.pipe()
    os.set_blocking(taker, False)
    return FileIO(taker), FileIO(giver, "w")
