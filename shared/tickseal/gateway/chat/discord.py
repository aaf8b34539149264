"""Discord: a bot posts messages with buttons, and clicks come back under the application's Ed25519 key."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote

from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from tickseal.base.clock import Clock
from tickseal.base.values import Json, canonical
from tickseal.errors import Forbidden, Unavailable
from tickseal.gateway.channel import Click, Credentials, Notice, Reply
from tickseal.gateway.chat import callbacks
from tickseal.gateway.chat.calls import call
from tickseal.gateway.chat.text import OUTCOME_UNITS_MAX, line, render, with_outcome

API = "https://discord.com/api/v10"
UNITS_MAX = 2000

_FENCE = "```\n{}\n```"  # nothing in it is markup, and rendered text has no backtick to end it
_ROW, _BUTTON = 1, 2
_STYLES = {"approved": 3, "rejected": 4}  # green and red
_PONG, _MESSAGE = 1, 4
_NO_EMBEDS, _PRIVATE = 4, 64
_GONE = (10003, 10008)  # unknown channel, unknown message
_NO_CLICK = Reply(400, {"error": "This is not a press of one of tickseal's buttons."})


@dataclass(frozen=True)
class Discord:
    base: str | None
    credentials: Credentials
    clock: Clock

    def render(self, notice: Notice) -> str:
        return render(notice, UNITS_MAX - len(_FENCE.format("")))

    def post(self, target: str, notice: Notice, text: str) -> Json:
        buttons = [
            {
                "type": _BUTTON,
                "style": _STYLES[verdict],
                "label": label,
                "custom_id": callbacks.button(verdict, notice.request),
            }
            for verdict, label in callbacks.offered(text).items()
        ]
        message: Json = _message(text) | {
            "components": [{"type": _ROW, "components": buttons}],
            # For a few minutes, a repeat after a lost reply gets the first message back.
            "nonce": hashlib.sha256(f"{target}/{notice.request}".encode()).hexdigest()[:25],
            "enforce_nonce": True,
        }
        match self._call("POST", [target, "messages"], message):
            case {"id": str(message_id)}:
                return {"id": message_id}
        raise Unavailable("Discord's reply does not name the message that it posted.")

    def close(self, target: str, reference: Json, text: str, outcome: str) -> None:
        message: Json = _message(with_outcome(text, outcome)) | {"components": []}
        self._call("PATCH", [target, "messages", reference["id"]], message, harmless=_GONE)

    def read(self, headers: Mapping[str, str], body: bytes) -> Click | Reply:
        timestamp = callbacks.fresh_timestamp(headers, "x-signature-timestamp", self.clock.now_ms())
        signature = callbacks.header(headers, "x-signature-ed25519")
        try:
            self._key().verify(timestamp.encode() + body, bytes.fromhex(signature))
        except (BadSignatureError, ValueError):
            raise Forbidden("The signature is wrong. Check the application's public key.") from None
        match callbacks.json_or_none(body):
            case {"type": 1}:  # a ping
                return Reply(200, {"type": _PONG})
            case {"type": 3, "data": {"custom_id": str(value)}} as click:
                match click.get("member", click):  # a direct message has no member
                    case {"user": {"id": str(user)}}:
                        return callbacks.pressed(value, f"discord:{user}") or _NO_CLICK
        return _NO_CLICK

    def answer(self, click: Click, text: str, *, is_counted: bool) -> Reply:
        message = _message(line(text, OUTCOME_UNITS_MAX)) | {"flags": _NO_EMBEDS | _PRIVATE}
        return Reply(200, {"type": _MESSAGE, "data": message})

    def _key(self) -> VerifyKey:
        key = self.credentials("public-key")
        if not re.fullmatch("[0-9a-fA-F]{64}", key):
            raise Unavailable("The secret chat/discord/public-key is not 64 hex digits. Store it again.")
        return VerifyKey(bytes.fromhex(key))

    def _call(self, method: str, path: list[str], message: Json, harmless: tuple[int, ...] = ()) -> Json:
        token = self.credentials("bot-token")
        url = "/".join([self.base or API, "channels", *(quote(part, safe="") for part in path)])
        headers = {"Authorization": f"Bot {token}", "User-Agent": "DiscordBot (tickseal, 1)"}
        response = call("Discord", method, url, canonical(message), headers)
        if response.is_success or response.fields.get("code") in harmless:
            return response.fields
        raise response.refusal("Discord", response.fields.get("message"), token)


def _message(text: str) -> dict[str, Json]:
    """The body of a message that mentions nobody. An edit does not inherit `allowed_mentions`."""
    return {"content": _FENCE.format(text), "allowed_mentions": {"parse": []}, "flags": _NO_EMBEDS}
