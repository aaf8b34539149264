"""The messages between a worker and one of its handler processes, and the socket that carries them."""

import socket
import struct

from msgspec import Struct
from msgspec.structs import astuple

# From the worker.
BOOT = 0  # for a spawned process: how to find the handlers
CALL = 1  # an `Order` and a request
CANCEL = 2  # the `Order` as it now stands
# From the process.
READY = 3
BEGUN = 4
REPLY = 5
LAST_REPLY = 6  # and the process must take no further call
SKIPPED = 7  # the call had no ticket
UNFIT = 8  # why a spawned process could not load the handlers
CHARGED = 9  # all that a shared call has charged so far, in case its process is ended

_HEADER = struct.Struct("=BQI")  # the kind, the call's number and the length of the rest
_ORDER = struct.Struct("=ddd???")
_READ_BYTES = 2**18

Frame = tuple[int, int, bytes]  # the kind, the call's number and the rest


class Order(Struct):
    """The terms of one call. Times are those of `time.monotonic`, which is the same in every process."""

    begin_by_s: float
    timeout_s: float  # from when it begins
    end_by_s: float  # however late that is
    reports_begun: bool
    has_secrets: bool
    is_cancelled: bool

    def kill_at_s(self, begins_at_s: float) -> float:
        return min(begins_at_s + self.timeout_s, self.end_by_s)

    def encoded(self) -> bytes:
        return _ORDER.pack(*astuple(self))


def order_and_request(data: bytes) -> tuple[Order, bytes]:
    return Order(*_ORDER.unpack_from(data)), data[_ORDER.size :]


class Channel:
    """Whether it waits depends on its socket. If that does not block, call `flush` while bytes are unsent."""

    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream
        self._unsent = bytearray()
        self._unread = bytearray()

    @property
    def unsent_bytes(self) -> int:
        return len(self._unsent)

    @property
    def is_in_mid_frame(self) -> bool:
        return bool(self._unread)

    def add(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        self._unsent += _HEADER.pack(kind, number, len(data))
        self._unsent += data

    def send(self, kind: int, number: int = 0, data: bytes = b"") -> None:
        self.add(kind, number, data)
        self.flush()

    def flush(self) -> None:
        try:
            while self._unsent:
                del self._unsent[: self.stream.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # `receive` reports that the other end is gone
            self._unsent.clear()

    def receive_one(self) -> Frame:
        """Wait for the first frame, and read nothing beyond it."""
        kind, number, size = _HEADER.unpack(self.stream.recv(_HEADER.size, socket.MSG_WAITALL))
        return kind, number, self.stream.recv(size, socket.MSG_WAITALL)

    def receive(self, flags: int = 0) -> list[Frame]:
        """The whole frames that one read completes. Raises EOFError once the other end is gone."""
        try:
            data = self.stream.recv(_READ_BYTES, flags)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        unread, frames, at = self._unread, [], 0
        unread += data
        while len(unread) - at >= _HEADER.size:
            kind, number, size = _HEADER.unpack_from(unread, at)
            end = at + _HEADER.size + size
            if end > len(unread):
                break
            frames.append((kind, number, bytes(unread[end - size : end])))
            at = end
        del unread[:at]
        return frames
