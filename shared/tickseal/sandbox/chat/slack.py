"""Slack's side: the Web API's chat methods, and signed block actions."""

import hmac
import json
import secrets
from html import unescape
from urllib.parse import urlencode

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

BLOCKS_MAX = 50
TEXT_CHARS_MAX = 3000  # a section's, to which rich text is held as well


class Slack(Service):
    tool = "slack"
    stranger = "T0SANDBOX/U0STRANGER"

    def __init__(self, messages: list[Message], clock: Clock) -> None:
        super().__init__(messages, clock)
        self.credentials = {
            "bot-token": f"xoxb-{secrets.token_hex(16)}",
            "signing-secret": secrets.token_hex(16),
        }
        self._response_path = f"/actions/{secrets.token_hex(12)}/"  # its only protection, as on Slack

    def call(self, request: Request) -> Response:
        body = json.loads(request.body)
        if request.path.startswith(self._response_path):
            message = self._clicked[int(request.path.removeprefix(self._response_path))]
            if body.get("replace_original", True):
                message.show(*_content(body))
            else:
                message.replies.append(_content(body)[0])
            return json_response({"ok": True})
        token = self.credentials["bot-token"]
        _need(is_same(request.headers.get("authorization", ""), f"Bearer {token}"), "invalid_auth")
        _need(bool(body.get("channel")), "channel_not_found")
        match request.path:
            case "/chat.postMessage":
                ts = f"{self._now_s()}.{len(self._messages):06}"
                message = self._add(ts, body["channel"], *_content(body))
            case "/chat.update":
                if not (found := self._find(body["channel"], body["ts"])):
                    raise _refusal("message_not_found")
                message, (text, buttons) = found, _content(body)
                message.show(text, buttons if "blocks" in body else message.buttons)
            case _:
                raise _refusal("unknown_method")
        return json_response({"ok": True, "channel": message.channel, "ts": message.id})

    def callback(self, message: Message, button: Button, user: str, base_url: str) -> Callback:
        team, _, member = user.partition("/")
        now, number = self._now_s(), self._number_click(message)
        payload = {
            "type": "block_actions",
            "api_app_id": "A0SANDBOX",
            "team": {"id": team},
            "user": {"id": member, "team_id": team},
            "channel": {"id": message.channel},
            "container": {"type": "message", "channel_id": message.channel, "message_ts": message.id},
            "response_url": f"{base_url}{self._response_path}{number}",
            "actions": [{"type": "button", "action_ts": f"{now}.{number:06}", **button.data}],
        }
        body = urlencode({"payload": json.dumps(payload)}).encode()
        mac = hmac.digest(self.credentials["signing-secret"].encode(), f"v0:{now}:".encode() + body, "sha256")
        headers = {
            "content-type": "application/x-www-form-urlencoded",
            "x-slack-request-timestamp": now,
            "x-slack-signature": f"v0={mac.hex()}",
        }
        return Callback(headers, body)

    def take(self, message: Message, answer: Body) -> None:
        """Slack ignores the body of the answer to a block action."""


def _content(body: Body) -> tuple[str, list[Button]]:
    blocks = body.get("blocks") or []
    _need(bool(blocks or body.get("text")), "no_text")
    _need(len(blocks) <= BLOCKS_MAX)
    texts, buttons = [], []
    for block in blocks:
        _need(len(block.get("block_id", "")) <= 255)
        if block["type"] == "actions":
            buttons += [_button(element) for element in block["elements"]]
        else:
            texts.append(_text(block))
    return "\n".join(texts) if blocks else unescape(body["text"]), buttons


def _text(block: Body) -> str:
    _need(block["type"] in ("section", "rich_text"))
    if block["type"] == "section":
        text: str = block["text"]["text"]
    else:
        text = "\n".join("".join(run["text"] for run in part["elements"]) for part in block["elements"])
    _need(0 < len(text) <= TEXT_CHARS_MAX)
    return unescape(text) if block["type"] == "section" else text


def _button(element: Body) -> Button:
    label, action_id, value = element["text"]["text"], element.get("action_id", ""), element.get("value", "")
    _need(0 < len(label) <= 75 and len(action_id) <= 255 and len(value) <= 2000)
    return Button(label, {"action_id": action_id, "value": value})


def _need(condition: bool, error: str = "invalid_blocks") -> None:
    if not condition:
        raise _refusal(error)


def _refusal(error: str) -> Refusal:
    return Refusal(200, {"ok": False, "error": error})
