"""One HTTP request, with a deadline and a limit on its reply, and with no proxy or redirect.

Connecting is kept apart from sending, because only a failure to connect proves that nothing was sent.
A path or a header can be a credential, so neither reaches an error or a log. That is why this is built on
`http.client`, and not on urllib3, which logs the URLs that it requests.
"""

import gzip
import math
import select
import socket
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from email.message import Message
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from io import BufferedReader, BytesIO, RawIOBase
from typing import Any, NamedTuple

from tickseal.net.urls import Url

CONNECT_S_MAX = 10
IDLE_SOCKETS_MAX = 256
IDLE_S_MAX = 4  # many servers close a connection after 5 s, and a request that crosses that gets no answer
CROSSING_S_MAX = 1  # a server that hangs up later than this has had the request

_SEND_BYTES = 2**16

_HEADERS = {"user-agent": "tickseal", "accept-encoding": "gzip"}


class Failed(Exception):
    def __init__(self, message: str, cause: str) -> None:
        super().__init__(message)
        self.cause = cause  # a few words, for a caller that writes its own message


class NotSent(Failed):
    """No byte of the request left this machine."""


class NoSuchHost(NotSent):
    pass


class NotPublic(NotSent):
    """The host has an address that `may_reach` refused."""


class NotTrusted(NotSent):
    """The host's certificate does not verify."""


class NoAnswer(Failed):
    """The request may have taken effect."""


class Unreadable(NoAnswer):
    """The reply is too large or strangely encoded, and would be so again."""


class _HungUp(NoAnswer):
    """The server closed the connection before it began to answer."""


class Limits(NamedTuple):
    total_s: float
    reply_bytes: int
    silence_s: float | None = None  # how long the server may send nothing, if that is less than the total


class _Request(NamedTuple):
    method: str
    url: Url
    headers: dict[str, str]
    body: bytes | None
    limits: Limits
    ends_at: float


class Sockets:
    """Keeps connections open between requests. Threads may share one."""

    def __init__(self, *, may_repeat: bool = False) -> None:
        """`may_repeat` says that all its requests are safe to send twice."""
        self.may_repeat = may_repeat
        self._idle: dict[socket.socket, tuple[tuple[str, str], float]] = {}  # to where and until when
        self._lock = threading.Lock()

    def take(self, url: Url) -> socket.socket | None:
        with self._lock:
            self._close_old()
            for stream in [
                each for each, (to, _) in reversed(self._idle.items()) if to == (url.scheme, url.authority)
            ]:
                del self._idle[stream]
                waiting = select.poll()
                waiting.register(stream, select.POLLIN)
                if not waiting.poll(0):  # an idle one is readable only if the server has closed it
                    return stream
                stream.close()
        return None

    def keep(self, url: Url, stream: socket.socket) -> None:
        with self._lock:
            self._idle[stream] = (url.scheme, url.authority), time.monotonic() + IDLE_S_MAX
            self._close_old()

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.popitem()[0].close()

    def _close_old(self) -> None:
        while self._idle:
            stream, (_, until) = next(iter(self._idle.items()))
            if len(self._idle) <= IDLE_SOCKETS_MAX and time.monotonic() < until:
                return
            del self._idle[stream]
            stream.close()


class _Timed(RawIOBase):
    """A socket, as `http.client` uses one, on which nothing waits past a deadline.

    A socket's own timeout starts again with each byte, so it alone would let a server drip for ever.
    """

    def __init__(self, stream: socket.socket, ends_at: float, silence_s: float | None) -> None:
        self._stream = stream
        self._ends_at = ends_at
        self._silence_s = silence_s or math.inf

    def makefile(self, mode: str) -> BufferedReader:
        return BufferedReader(_Timed(self._stream, self._ends_at, self._silence_s))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._in_time().recv_into(buffer)

    def sendall(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            left = left[self._in_time().send(left[:_SEND_BYTES]) :]

    def _in_time(self) -> socket.socket:
        left_s = self._ends_at - time.monotonic()
        if left_s <= 0:
            raise TimeoutError
        self._stream.settimeout(min(left_s, self._silence_s))
        return self._stream


class Reply(NamedTuple):
    status: int
    headers: Message
    data: bytes

    @property
    def claims_text(self) -> bool:
        kind = self.headers.get_content_type()
        return kind.startswith("text/") or kind.endswith(("json", "xml", "yaml", "javascript"))

    @property
    def text(self) -> str | None:
        """The body in the charset that it claims, or None if it is not valid text in that."""
        # Some servers add a charset to every type, and Latin-1 would turn any file into nonsense.
        charset = self.headers.get_content_charset("utf-8") if self.claims_text else "utf-8"
        try:
            text = self.data.decode(charset)
            text.encode()  # some codecs yield lone surrogates, which no store can hold
        except (LookupError, ValueError):
            return None
        return text.removeprefix("\ufeff") if self.claims_text else text


def exchange(
    method: str,
    url: Url,
    headers: Mapping[str, str],
    body: bytes | None,
    limits: Limits,
    *,
    may_reach: Callable[[str], bool] | None = None,
    sockets: Sockets | None = None,
) -> Reply:
    """Send the request and read its whole reply. With no `sockets`, it has a connection to itself."""
    ends_at = time.monotonic() + limits.total_s
    own = {name.lower(): value for name, value in headers.items()}
    own = {**_HEADERS, **({} if sockets else {"connection": "close"}), **own, "host": url.authority}
    request = _Request(method, url, own, body, limits, ends_at)
    if sockets and (stream := sockets.take(url)):
        crossed_by = time.monotonic() + CROSSING_S_MAX
        try:
            return _exchange_on(stream, request, sockets)
        except _HungUp:  # the server may have closed it just as the request left
            if not (sockets.may_repeat and time.monotonic() < crossed_by):
                raise
    return _exchange_on(_open(url, may_reach, min(CONNECT_S_MAX, limits.total_s / 2)), request, sockets)


def _exchange_on(stream: socket.socket, request: _Request, sockets: Sockets | None) -> Reply:
    method, url, headers, body, limits, ends_at = request
    response = None
    connection = HTTPConnection(url.authority)
    connection.sock = _Timed(stream, ends_at, limits.silence_s)
    with ExitStack() as closing:
        closing.enter_context(stream)
        try:
            # A server may refuse before it has read the whole request.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, url.target, body, headers)
            with connection.getresponse() as response:
                reply = Reply(response.status, response.headers, _content(response, limits.reply_bytes))
        except (OSError, HTTPException, ValueError) as fault:
            if time.monotonic() < ends_at:
                message = f"{url.authority} gave no whole answer: {type(fault).__name__}."
            else:
                message = f"{url.authority} gave no whole answer within {limits.total_s:.3g} s."
            has_hung_up = response is None and isinstance(fault, ConnectionError | ssl.SSLEOFError)
            raise (_HungUp if has_hung_up else NoAnswer)(message, _in_words(fault)) from None
        if sockets and not response.will_close:
            closing.pop_all()
            sockets.keep(url, stream)
    return reply


def _open(url: Url, may_reach: Callable[[str], bool] | None, timeout_s: float) -> socket.socket:
    """Connect. The name is resolved once, so that the address that is checked is the one that is reached."""
    host = url.host.strip("[]")
    try:
        found = socket.getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
    except OSError as fault:
        kind = NoSuchHost if fault.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else NotSent
        raise kind(f"Cannot find {host}: {fault.strerror}.", str(fault.strerror)) from None
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    if may_reach and not all(map(may_reach, addresses)):
        raise NotPublic(f"{url.authority} is not a public address.", "it is not a public address")
    last = OSError()
    for address in addresses:
        try:
            stream = socket.create_connection((address, url.port), timeout_s / min(len(addresses), 4))
            # Otherwise a body would wait until its headers are acknowledged.
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return _tls().wrap_socket(stream, server_hostname=host) if url.scheme == "https" else stream
        except ssl.SSLCertVerificationError as fault:
            why = fault.verify_message
            raise NotTrusted(f"The certificate of {host} is not trusted: {why}.", why) from None
        except OSError as fault:
            last = fault
    raise NotSent(f"Cannot connect to {url.authority}: {last}.", _in_words(last))


def _in_words(fault: Exception) -> str:
    """The fault's own text is not used, as it may quote the request."""
    if isinstance(fault, TimeoutError):
        return "it timed out"
    if isinstance(fault, OSError) and fault.strerror:
        return fault.strerror
    if isinstance(fault, ConnectionError | IncompleteRead):
        return "it closed the connection before its reply was whole"
    return "its reply is malformed"


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _content(response: HTTPResponse, bytes_max: int) -> bytes:
    data = _read(response, bytes_max)
    if response.length:  # less came than it announced
        raise ConnectionResetError
    encoding = response.headers.get("content-encoding", "").strip().lower()
    if not data or encoding in ("", "identity"):
        return data
    try:
        return _read(gzip.GzipFile(fileobj=BytesIO(data)), bytes_max)
    except (OSError, EOFError, zlib.error):
        raise Unreadable(
            "The reply is compressed, but not with valid gzip.", "its reply is malformed"
        ) from None


def _read(source: HTTPResponse | gzip.GzipFile, bytes_max: int) -> bytes:
    """Read to the end, in pieces, as asking for the limit at once would set aside that much memory."""
    data = bytearray()
    while piece := source.read(2**20):
        data += piece
        if len(data) > bytes_max:
            message = f"The reply is over the limit of {bytes_max / 2**20:g} MiB. Ask for less."
            raise Unreadable(message, "its reply is too large")
    return bytes(data)
