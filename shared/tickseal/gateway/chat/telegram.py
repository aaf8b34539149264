"""Telegram: a bot posts messages with an inline keyboard, and clicks come back with a shared token.

Telegram signs and dates nothing, so only the request's state makes a replay harmless.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tickseal.base.clock import Clock
from tickseal.base.values import Json, canonical
from tickseal.errors import Unavailable
from tickseal.gateway.channel import Click, Credentials, Notice, Reply
from tickseal.gateway.chat import callbacks
from tickseal.gateway.chat.calls import call
from tickseal.gateway.chat.text import line, render, units, with_outcome

API = "https://api.telegram.org"
UNITS_MAX = 4096
ANSWER_UNITS_MAX = 200

_CLOSED = ("message to edit not found", "message is not modified", "chat not found")


@dataclass(frozen=True)
class Telegram:
    base: str | None
    credentials: Credentials
    clock: Clock

    def render(self, notice: Notice) -> str:
        return render(notice, UNITS_MAX)

    def post(self, target: str, notice: Notice, text: str) -> Json:
        buttons = [
            {"text": label, "callback_data": callbacks.button(verdict, notice.request)}
            for verdict, label in callbacks.offered(text).items()
        ]
        match self._call("sendMessage", _message(target, text, [buttons])):
            case {"message_id": int(message_id)}:
                return {"message_id": message_id}
        raise Unavailable("Telegram's reply does not name the message that it posted.")

    def close(self, target: str, reference: Json, text: str, outcome: str) -> None:
        message = _message(target, with_outcome(text, outcome), [])
        self._call("editMessageText", message | reference, harmless=_CLOSED)

    def read(self, headers: Mapping[str, str], body: bytes) -> Click | Reply:
        offered = callbacks.header(headers, "x-telegram-bot-api-secret-token")
        callbacks.require_match(self.credentials("secret-token"), [offered])
        match callbacks.json_or_none(body):
            case {"callback_query": {"id": str(query), "from": {"id": int(user)}, "data": str(value)}}:
                return callbacks.pressed(value, f"telegram:{user}", query) or Reply()
        return Reply()  # Telegram would send it again after any other status

    def answer(self, click: Click, text: str, *, is_counted: bool) -> Reply:
        answer = {
            "method": "answerCallbackQuery",
            "callback_query_id": click.context,
            "text": line(text, ANSWER_UNITS_MAX),
            "show_alert": not is_counted,
        }
        return Reply(200, answer)

    def _call(self, method: str, message: Json, harmless: tuple[str, ...] = ()) -> Json:
        token = self.credentials("bot-token")
        response = call("Telegram", "POST", f"{self.base or API}/bot{token}/{method}", canonical(message), {})
        cause = response.fields.get("description")
        if response.fields.get("ok") is True or any(words in str(cause) for words in harmless):
            return response.fields.get("result")
        raise response.refusal("Telegram", cause, token)


def _message(target: str, text: str, keyboard: Json) -> dict[str, Json]:
    """The body of a message, with all its text marked as `pre`.

    Anywhere else, Telegram finds links, mentions and commands even without a parse mode.
    """
    return {
        "chat_id": target,
        "text": text,
        "entities": [{"type": "pre", "offset": 0, "length": units(text)}],
        "link_preview_options": {"is_disabled": True},
        "reply_markup": {"inline_keyboard": keyboard},
    }
