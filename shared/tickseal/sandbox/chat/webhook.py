"""A service of the user's own, which takes and sends Standard Webhooks."""

import hmac
import json
import secrets
from base64 import b64decode, b64encode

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

TOLERANCE_S = 300
_LABELS = {"approved": "Approve", "rejected": "Reject"}


class Webhook(Service):
    tool = "webhook"
    stranger = "stranger"

    def __init__(self, messages: list[Message], clock: Clock) -> None:
        super().__init__(messages, clock)
        self.credentials = {
            name: f"whsec_{b64encode(secrets.token_bytes(32)).decode()}"
            for name in ("secret", "callback-secret")
        }
        self._seen: set[str] = set()

    def call(self, request: Request) -> Response:
        id, sent, given = (
            request.headers.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature")
        )
        wanted = self._signature("secret", id, sent, request.body)
        if not any(is_same(each, wanted) for each in given.split(" ")):
            raise Refusal(401, {"error": "The signature is wrong."})
        if abs(int(sent) - int(self._now_s())) > TOLERANCE_S:
            raise Refusal(401, {"error": "The timestamp is stale."})
        if id not in self._seen:
            event = json.loads(request.body)
            self._show(event["type"], event["data"])
            self._seen.add(id)
        return json_response({})

    def callback(self, message: Message, button: Button, user: str, base_url: str) -> Callback:
        id, now = f"msg_{self._number_click(message)}", self._now_s()
        body = json.dumps({**button.data, "approver": user}).encode()
        headers = {
            "content-type": "application/json",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": self._signature("callback-secret", id, now, body),
        }
        return Callback(headers, body)

    def take(self, message: Message, answer: Body) -> None:
        message.replies.append(str(answer["message"]))

    def _show(self, kind: str, data: Body) -> None:
        request = data["request"]
        if kind == "approval.requested":
            buttons = [
                Button(_LABELS[each], {"request": request, "verdict": each}) for each in data["verdicts"]
            ]
            self._add(request, "", data["text"], buttons)
        elif kind == "approval.closed" and (message := self._find("", request)):
            message.show(data["text"], [])

    def _signature(self, secret: str, id: str, timestamp: str, body: bytes) -> str:
        key = b64decode(self.credentials[secret].removeprefix("whsec_"))
        return "v1," + b64encode(hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")).decode()
