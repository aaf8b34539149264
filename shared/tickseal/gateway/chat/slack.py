"""Slack: a bot posts Block Kit messages, and clicks come back under the app's signing secret."""

import hmac
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from threading import Thread
from urllib.parse import parse_qs

from tickseal.base.clock import Clock
from tickseal.base.values import Json, canonical
from tickseal.errors import Unavailable
from tickseal.gateway.channel import Click, Credentials, Notice, Reply
from tickseal.gateway.chat import callbacks
from tickseal.gateway.chat.calls import call
from tickseal.gateway.chat.text import OUTCOME_UNITS_MAX, line, render, with_outcome

API = "https://slack.com/api"
RESPONSE_HOST = "https://hooks.slack.com"
UNITS_MAX = 3000
ANSWER_WAIT_S = 1.0  # of the 3 s that Slack allows for the whole callback

_STYLES = {"approved": "primary", "rejected": "danger"}
_GONE = ("message_not_found", "channel_not_found")


@dataclass(frozen=True)
class Slack:
    base: str | None
    credentials: Credentials
    clock: Clock

    def render(self, notice: Notice) -> str:
        return render(notice, UNITS_MAX)

    def post(self, target: str, notice: Notice, text: str) -> Json:
        buttons = [
            {
                "type": "button",
                "text": {"type": "plain_text", "text": label},
                "style": _STYLES[verdict],
                "action_id": verdict,
                "value": callbacks.button(verdict, notice.request),
            }
            for verdict, label in callbacks.offered(text).items()
        ]
        message = _message("A step needs approval.", text, {"type": "actions", "elements": buttons})
        message |= {"channel": target, "unfurl_links": False, "unfurl_media": False}
        match self._call("chat.postMessage", message):
            case {"channel": str(channel), "ts": str(ts)}:
                return {"channel": channel, "ts": ts}
        raise Unavailable("Slack's reply does not name the message that it posted.")

    def close(self, target: str, reference: Json, text: str, outcome: str) -> None:
        message = _message("This request is closed.", with_outcome(text, outcome))
        self._call("chat.update", message | reference, harmless=_GONE)

    def read(self, headers: Mapping[str, str], body: bytes) -> Click | Reply:
        timestamp = callbacks.fresh_timestamp(headers, "x-slack-request-timestamp", self.clock.now_ms())
        signature = callbacks.header(headers, "x-slack-signature")
        key = self.credentials("signing-secret").encode()
        mac = hmac.digest(key, f"v0:{timestamp}:".encode() + body, "sha256")
        callbacks.require_match("v0=" + mac.hex(), [signature])
        form = parse_qs(body.decode(errors="replace"))
        match payload := callbacks.json_or_none(form.get("payload", [""])[0]):
            # The user's own team, not the message's: a shared channel has members from other workspaces.
            case {
                "type": "block_actions",
                "user": {"id": str(user), "team_id": str(team)},
                "actions": [{"value": str(value)}],
            }:
                return (
                    callbacks.pressed(value, f"slack:{team}/{user}", payload.get("response_url")) or Reply()
                )
        return Reply()

    def answer(self, click: Click, text: str, *, is_counted: bool) -> Reply:
        """Slack ignores the body of our reply to a click, so the words go to its `response_url`."""
        message = _message("tickseal answered your click.", line(text, OUTCOME_UNITS_MAX))
        message |= {"response_type": "ephemeral", "replace_original": False}

        def send() -> None:
            with suppress(Unavailable):  # the vote stands either way
                call("Slack", "POST", click.context, canonical(message), {})

        if self._is_response_url(click.context):
            # A socket's timeout bounds neither the name lookup nor the sum of its waits.
            sender = Thread(target=send, daemon=True)
            sender.start()
            sender.join(ANSWER_WAIT_S)
        return Reply()

    def _is_response_url(self, url: Json) -> bool:
        if not isinstance(url, str) or re.search(r"\.\.|%2e|\\", url, re.IGNORECASE):
            return False
        return url.startswith((f"{RESPONSE_HOST}/", f"{self.base or API}/"))

    def _call(self, method: str, message: Json, harmless: tuple[str, ...] = ()) -> Json:
        token = self.credentials("bot-token")
        url, headers = f"{self.base or API}/{method}", {"Authorization": f"Bearer {token}"}
        response = call("Slack", "POST", url, canonical(message), headers)
        error = response.fields.get("error")
        if response.is_success and (response.fields.get("ok") is True or error in harmless):
            return response.fields
        raise response.refusal("Slack", error, token)


def _message(notification: str, text: str, *blocks: Json) -> dict[str, Json]:
    """The body of a message, with `text` in a rich text element, which Slack takes literally.

    Slack does parse `notification`, the top-level text, so that must hold no run data.
    """
    literal = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text}]}
    return {"text": notification, "blocks": [{"type": "rich_text", "elements": [literal]}, *blocks]}
