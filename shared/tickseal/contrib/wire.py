"""One HTTP request on a socket of its own, with no proxy, redirect, retry or reuse.

Connecting is kept apart from sending, because only a failure to connect proves that nothing was sent.
"""

import gzip
import socket
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from email.message import Message
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse
from io import BytesIO
from typing import NamedTuple

from tickseal import Permanent
from tickseal.contrib.urls import Url

# JSON spells a byte in at most six, so any reply fits the limit on a step's output.
REPLY_BYTES_MAX = 5 * 2**20
CONNECT_S_MAX = 10

_HEADERS = {"user-agent": "tickseal", "accept-encoding": "gzip", "connection": "close"}


class NotSent(Exception):
    """No byte of the request left this machine."""


class NoSuchHost(NotSent):
    pass


class NoAnswer(Exception):
    """The request may have taken effect."""


class Unreadable(NoAnswer):
    """The reply is too large or strangely encoded, and would be so again."""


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
    body: bytes | None = None,
    *,
    timeout_s: float,
    may_reach: Callable[[str], bool] | None = None,
) -> Reply:
    ends_at = time.monotonic() + timeout_s
    stream = _open(url, may_reach, min(CONNECT_S_MAX, timeout_s / 2))
    # A socket's own timeout starts again with each byte, so it would let a server drip for ever.
    stream.settimeout(None)
    watchdog = threading.Timer(ends_at - time.monotonic(), _cut, [stream])
    with closing(HTTPConnection(url.authority)) as connection:
        connection.sock = stream
        watchdog.start()
        try:
            connection.request(method, url.target, body, {**_HEADERS, **headers, "host": url.authority})
            with connection.getresponse() as response:
                reply = Reply(response.status, response.headers, _content(response))
        except (OSError, HTTPException) as fault:
            if time.monotonic() < ends_at:
                raise NoAnswer(f"{url.authority} gave no whole answer: {type(fault).__name__}.") from None
        finally:
            watchdog.cancel()
    if time.monotonic() >= ends_at:  # a reply with no stated length looks whole when it is cut
        raise NoAnswer(f"{url.authority} gave no whole answer within {timeout_s:g} s.")
    return reply


def _open(url: Url, may_reach: Callable[[str], bool] | None, timeout_s: float) -> socket.socket:
    """Resolves the name once, so that the address that is checked is the one that is reached."""
    host = url.host.strip("[]")
    try:
        found = socket.getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
    except OSError as fault:
        kind = NoSuchHost if fault.errno in (socket.EAI_NONAME, socket.EAI_NODATA) else NotSent
        raise kind(f"Cannot find {host}: {fault.strerror}.") from None
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    if may_reach and not all(map(may_reach, addresses)):
        raise Permanent(
            f"{url.authority} is not a public address. "
            "If it may be fetched, list it in `private_hosts` under [fetch] in tickseal.toml."
        )
    cause = None
    for address in addresses:
        try:
            stream = socket.create_connection((address, url.port), timeout_s / min(len(addresses), 4))
            return _tls().wrap_socket(stream, server_hostname=host) if url.scheme == "https" else stream
        except ssl.SSLCertVerificationError as fault:
            raise Permanent(f"The certificate of {host} is not trusted: {fault.verify_message}.") from None
        except OSError as fault:
            cause = fault
    raise NotSent(f"Cannot connect to {url.authority}: {cause}.")


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _cut(stream: socket.socket) -> None:
    with suppress(OSError):
        socket.socket.shutdown(stream, socket.SHUT_RDWR)  # beneath TLS, whose state the reader is using


def _content(response: HTTPResponse) -> bytes:
    data = _bounded(response.read(REPLY_BYTES_MAX + 1))
    if response.length:
        raise ConnectionResetError
    encoding = response.headers.get("content-encoding", "").strip().lower()
    if not data or encoding in ("", "identity"):
        return data
    try:
        return _bounded(gzip.GzipFile(fileobj=BytesIO(data)).read(REPLY_BYTES_MAX + 1))
    except (OSError, EOFError, zlib.error):
        raise Unreadable("The reply is compressed, but not with valid gzip.") from None


def _bounded(data: bytes) -> bytes:
    if len(data) > REPLY_BYTES_MAX:
        raise Unreadable(f"The reply is over the limit of {REPLY_BYTES_MAX // 2**20} MiB. Ask for less.")
    return data
