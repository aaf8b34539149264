"""Telegram's side: the Bot API's messages, and updates that carry the secret token."""

import json
import secrets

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

TEXT_CHARS_MAX = 4096
ANSWER_CHARS_MAX = 200


class Telegram(Service):
    tool = "telegram"
    stranger = "999999999"

    def __init__(self, messages: list[Message], clock: Clock) -> None:
        super().__init__(messages, clock)
        self.credentials = {
            "bot-token": f"123456:{secrets.token_urlsafe(26)}",
            "secret-token": secrets.token_urlsafe(32),
        }

    def call(self, request: Request) -> Response:
        bot, _, method = request.path.rpartition("/")
        if not is_same(bot, f"/bot{self.credentials['bot-token']}"):
            raise _refusal(401, "Unauthorized")
        return json_response({"ok": True, "result": self._perform(method, json.loads(request.body))})

    def callback(self, message: Message, button: Button, user: str, base_url: str) -> Callback:
        number = self._number_click(message)
        query = {
            "id": str(number),
            "from": {"id": int(user), "is_bot": False, "first_name": "Sandbox"},
            "chat_instance": "1",
            "message": self._described(message),
            **button.data,
        }
        headers = {
            "content-type": "application/json",
            "x-telegram-bot-api-secret-token": self.credentials["secret-token"],
        }
        return Callback(headers, json.dumps({"update_id": number + 1, "callback_query": query}).encode())

    def take(self, message: Message, answer: Body) -> None:
        if "method" in answer:
            self._perform(answer["method"], answer)

    def _perform(self, method: str, body: Body) -> Body | bool:
        match method:
            case "sendMessage":
                message = self._add(str(len(self._messages) + 1), str(body["chat_id"]), *_content(body))
            case "editMessageText":
                if not (found := self._find(body["chat_id"], body["message_id"])):
                    raise _refusal(400, "Bad Request: message to edit not found")
                message, content = found, _content(body)
                _need(content != (message.text, message.buttons), "message is not modified")
                message.show(*content)
            case "answerCallbackQuery":
                _need(_length(body.get("text", "")) <= ANSWER_CHARS_MAX, "MESSAGE_TOO_LONG")
                self._clicked[int(body["callback_query_id"])].replies.append(body.get("text", ""))
                return True
            case _:
                raise _refusal(404, "Not Found")
        return self._described(message)

    def _described(self, message: Message) -> Body:
        is_number = message.channel.removeprefix("-").isdecimal()
        chat = {"id": int(message.channel) if is_number else message.channel, "type": "supergroup"}
        return {"message_id": int(message.id), "date": int(self._now_s()), "chat": chat, "text": message.text}


def _content(body: Body) -> tuple[str, list[Button]]:
    _need(bool(body["text"].strip()), "message text is empty")
    _need(_length(body["text"]) <= TEXT_CHARS_MAX, "message is too long")
    keys = [key for row in body.get("reply_markup", {}).get("inline_keyboard", []) for key in row]
    _need(all(0 < len(key["callback_data"].encode()) <= 64 for key in keys), "BUTTON_DATA_INVALID")
    return body["text"], [Button(key["text"], {"data": key["callback_data"]}) for key in keys]


def _length(text: str) -> int:
    """In UTF-16 units, as Telegram measures entities. It is the stricter reading of "characters"."""
    return len(text.encode("utf-16-le")) // 2


def _need(condition: bool, cause: str) -> None:
    if not condition:
        raise _refusal(400, f"Bad Request: {cause}")


def _refusal(status: int, description: str) -> Refusal:
    return Refusal(status, {"ok": False, "error_code": status, "description": description})
