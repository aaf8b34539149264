"""One HTTP request to a chat tool: brief, bounded, never redirected and never retried.

A URL can be a credential (Telegram's always is), so none reaches an error or a log. That is why this is
`http.client` and not urllib3, which logs the URLs that it requests.
"""

import time
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

from tickseal.base.values import Json
from tickseal.errors import Unavailable
from tickseal.gateway.chat.callbacks import json_or_none
from tickseal.gateway.chat.text import line

TIMEOUT_S = 5.0
REPLY_BYTES_MAX = 256 * 1024

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Response(NamedTuple):
    status: int
    fields: dict[str, Json]  # empty unless the body is a JSON object within the limit
    retry_after: str | None

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def refusal(self, tool: str, cause: Json = None, credential: str = "") -> Unavailable:
        """The cause is the tool's own text, which may echo the credential."""
        words = f"HTTP {self.status}" + (f", {cause}" if cause else "")
        if self.status == 429:
            words += ", rate limited" + (f" for {self.retry_after} s" if self.retry_after else "")
        if credential:
            words = words.replace(credential.rpartition(":")[2] or credential, "[secret]")
        return Unavailable(f"{tool} did not take the message: {line(words, 200)}.")


def call(tool: str, method: str, url: str, body: bytes, headers: Mapping[str, str]) -> Response:
    from http.client import HTTPException  # with ssl, too slow for a callback that calls nobody

    try:
        return _exchange(tool, method, url, body, headers)
    except OSError as fault:
        cause = fault.strerror or type(fault).__name__
    except (HTTPException, ValueError) as fault:  # their text may quote the URL or a header
        cause = f"its address or its reply is malformed ({type(fault).__name__})"
    raise Unavailable(f"Cannot reach {tool}: {cause}.")


def _exchange(tool: str, method: str, url: str, body: bytes, headers: Mapping[str, str]) -> Response:
    from http.client import HTTPConnection, HTTPSConnection

    parts = urlsplit(url)
    is_local = parts.scheme == "http" and parts.hostname in _LOOPBACK
    if not (parts.scheme == "https" or is_local) or not parts.hostname or "@" in parts.netloc:
        raise Unavailable(
            f"The address for {tool} must be https (or http to loopback), with no user or password. "
            "Correct it in tickseal.toml."
        )
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    deadline = time.monotonic() + TIMEOUT_S
    kind = HTTPConnection if is_local else HTTPSConnection
    with closing(kind(parts.netloc, timeout=TIMEOUT_S)) as connection:
        common = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "tickseal"}
        connection.request(method, path, body, {**common, **headers})
        with connection.getresponse() as reply:
            data = bytearray()
            while len(data) <= REPLY_BYTES_MAX and (chunk := reply.read1(2**16)):
                if time.monotonic() > deadline:
                    raise TimeoutError
                data += chunk
    fields = json_or_none(bytes(data)) if len(data) <= REPLY_BYTES_MAX else None
    return Response(reply.status, fields if isinstance(fields, dict) else {}, reply.getheader("retry-after"))
