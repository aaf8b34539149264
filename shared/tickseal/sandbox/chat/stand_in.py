"""The four chat services behind one address: each one's API at /TOOL, and clicks that call back."""

import json
import threading
from collections.abc import Callable

from tickseal.api.http import Request, Response
from tickseal.base.clock import Clock
from tickseal.sandbox.chat.discord import Discord
from tickseal.sandbox.chat.service import Button, Callback, Message, Refusal, json_response
from tickseal.sandbox.chat.slack import Slack
from tickseal.sandbox.chat.telegram import Telegram
from tickseal.sandbox.chat.webhook import Webhook

Deliver = Callable[[str, Callback], Response]  # sends a tool's callback to the deployment

_MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


class ChatStandIn:
    def __init__(self, clock: Clock) -> None:
        self.url = ""  # whoever serves it says where
        self.messages: list[Message] = []
        self.services = {
            kind.tool: kind(self.messages, clock) for kind in (Slack, Discord, Telegram, Webhook)
        }
        self._lock = threading.Lock()

    @property
    def credentials(self) -> dict[str, str]:
        """By their names in the vault. Each stand-in makes its own."""
        return {
            f"chat/{tool}/{name}": value
            for tool, service in self.services.items()
            for name, value in service.credentials.items()
        }

    def __call__(self, request: Request) -> Response:
        tool = request.path.removeprefix("/").partition("/")[0]
        if tool not in self.services or request.method not in ("POST", "PATCH"):
            return json_response({"error": "No such call."}, 404)
        if not request.headers.get("content-type", "").startswith("application/json"):
            return json_response({"error": "Send application/json."}, 415)
        try:
            with self._lock:
                return self.services[tool].call(request._replace(path=request.path.removeprefix(f"/{tool}")))
        except Refusal as refusal:
            return refusal.response
        except _MALFORMED:
            return json_response({"error": "The body is not what this call takes."}, 400)

    def callback(self, message: Message, button: Button, user: str) -> Callback:
        """`user` is an id as `[people]` has it for the message's tool."""
        with self._lock:
            return self.services[message.tool].callback(message, button, user, f"{self.url}/{message.tool}")

    def send(self, message: Message, callback: Callback, deliver: Deliver) -> None:
        """Deliver a click, and add what came of it to the message's replies."""
        response = deliver(message.tool, callback)  # without the lock, as the deployment calls back
        with self._lock:
            if not 200 <= response.status < 300:
                cause = response.body.decode(errors="replace")
                message.replies.append(f"The callback got status {response.status}: {cause}")
                return
            try:
                self.services[message.tool].take(message, json.loads(response.body or b"{}"))
            except (Refusal, *_MALFORMED):
                message.replies.append(f"The callback's answer is not one that {message.tool} takes.")
