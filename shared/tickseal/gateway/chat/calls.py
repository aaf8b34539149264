"""One request to a chat tool. Its URL can be a credential, as Telegram's always is, so no error quotes it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from tickseal.base.values import Json
from tickseal.errors import Unavailable
from tickseal.gateway.chat.callbacks import json_or_none
from tickseal.gateway.chat.text import line

TIMEOUT_S = 5.0
REPLY_BYTES_MAX = 4 * 2**20  # a proxy's error page may be long


class Response(NamedTuple):
    status: int
    fields: dict[str, Json]  # empty unless the body is a JSON object
    retry_after: str | None

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def refusal(self, tool: str, cause: Json = None, credential: str = "") -> Unavailable:
        """The error for a reply that refuses the message.

        `cause` is the tool's own text, which may echo the credential, so that is masked.
        """
        words = f"HTTP {self.status}" + (f", {cause}" if cause else "")
        if self.status == 429:
            words += ", rate limited" + (f" for {self.retry_after} s" if self.retry_after else "")
        if credential:
            words = words.replace(credential.rpartition(":")[2] or credential, "[secret]")
        return Unavailable(f"{tool} did not take the message: {line(words, 200)}.")


def call(tool: str, method: str, url: str, body: bytes, headers: Mapping[str, str]) -> Response:
    from tickseal.net import (  # late, as ssl is too slow to import for a callback that calls nobody
        client,
        urls,
    )

    address = None
    with suppress(urls.BadUrl):
        address = urls.parse(url)
    if address is None or not address.is_private_in_transit:
        raise Unavailable(
            f"The address for {tool} must be https (or http to loopback), with no user or password. "
            "Correct it in tickseal.toml."
        )
    if not all(text.isascii() and text.isprintable() for text in headers.values()) or " " in url:
        raise Unavailable(f"Cannot reach {tool}: its address or its credential is malformed.")
    headers = {"content-type": "application/json; charset=utf-8", **headers}
    try:
        reply = client.exchange(method, address, headers, body, client.Limits(TIMEOUT_S, REPLY_BYTES_MAX))
    except client.Failed as fault:
        raise Unavailable(f"Cannot reach {tool}: {fault.cause}.") from None
    fields = json_or_none(reply.data)
    return Response(
        reply.status, fields if isinstance(fields, dict) else {}, reply.headers.get("retry-after")
    )
