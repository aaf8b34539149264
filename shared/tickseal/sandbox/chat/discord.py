"""Discord's side: a bot's messages, and interactions signed with Ed25519."""

import json
import re
import secrets

from nacl.signing import SigningKey

from tickseal.api.http import Request, Response
from tickseal.base.clock import Clock
from tickseal.sandbox.chat.service import (
    Body,
    Button,
    Callback,
    Message,
    Refusal,
    Service,
    is_same,
    json_response,
)

CONTENT_CHARS_MAX = 2000
_FIRST_ID = 10**18
_COMPONENT_CLICK = 3
_REPLY, _EDIT = 4, 7


class Discord(Service):
    tool = "discord"
    stranger = "999999999999999999"

    def __init__(self, messages: list[Message], clock: Clock) -> None:
        super().__init__(messages, clock)
        self._key = SigningKey.generate()
        self.credentials = {
            "bot-token": secrets.token_urlsafe(32),
            "public-key": bytes(self._key.verify_key).hex(),
        }

    def call(self, request: Request) -> Response:
        if not is_same(request.headers.get("authorization", ""), f"Bot {self.credentials['bot-token']}"):
            raise Refusal(401, {"code": 0, "message": "401: Unauthorized"})
        if not request.headers.get("user-agent", "").startswith("DiscordBot ("):
            raise Refusal(403, {"code": 40333, "message": "internal network error"})
        route = re.fullmatch(r"/channels/([0-9]+)/messages(?:/([0-9]+))?", request.path)
        if not route or request.method != ("PATCH" if route[2] else "POST"):
            raise Refusal(404, {"code": 0, "message": "404: Not Found"})
        body = json.loads(request.body)
        if not route[2]:
            message = self._add(str(_FIRST_ID + len(self._messages)), route[1], _text(body), _buttons(body))
        elif found := self._find(route[1], route[2]):
            _edit(message := found, body)
        else:
            raise Refusal(404, {"code": 10008, "message": "Unknown Message"})
        return json_response({"id": message.id, "channel_id": message.channel, "content": message.text})

    def callback(self, message: Message, button: Button, user: str, base_url: str) -> Callback:
        interaction = {
            "type": _COMPONENT_CLICK,
            "version": 1,
            "id": str(_FIRST_ID + self._number_click(message)),
            "application_id": str(_FIRST_ID),
            "guild_id": str(_FIRST_ID),
            "channel_id": message.channel,
            "token": secrets.token_urlsafe(32),
            "member": {"user": {"id": user}},
            "message": {"id": message.id, "channel_id": message.channel, "content": message.text},
            "data": {"component_type": 2, **button.data},
        }
        now, body = self._now_s(), json.dumps(interaction).encode()
        headers = {
            "content-type": "application/json",
            "x-signature-timestamp": now,
            "x-signature-ed25519": self._key.sign(now.encode() + body).signature.hex(),
        }
        return Callback(headers, body)

    def take(self, message: Message, answer: Body) -> None:
        if answer["type"] == _REPLY:
            message.replies.append(_text(answer["data"]))
        elif answer["type"] == _EDIT:
            _edit(message, answer["data"])


def _edit(message: Message, body: Body) -> None:
    """What an edit leaves out stays as it was."""
    text = _text(body) if "content" in body else message.text
    message.show(text, _buttons(body) if "components" in body else message.buttons)


def _text(body: Body) -> str:
    text: str = body["content"]
    _need(0 < len(text) <= CONTENT_CHARS_MAX)
    return text


def _buttons(body: Body) -> list[Button]:
    rows = [row["components"] for row in body.get("components", [])]
    found = [button for row in rows for button in row]
    _need(len(rows) <= 5 and all(0 < len(row) <= 5 for row in rows))
    _need(all(len(button["label"]) <= 80 and 0 < len(button["custom_id"]) <= 100 for button in found))
    _need(len({button["custom_id"] for button in found}) == len(found))
    return [Button(button["label"], {"custom_id": button["custom_id"]}) for button in found]


def _need(condition: bool) -> None:
    if not condition:
        raise Refusal(400, {"code": 50035, "message": "Invalid Form Body"})
