"""The page that shows the stand-in's messages, and lets its reader press their buttons as anybody."""

import secrets
from collections.abc import Iterator, Mapping
from html import escape
from urllib.parse import parse_qsl

from tickseal.api.http import Request, Response
from tickseal.api.replies import refusal
from tickseal.sandbox.chat.service import Message, is_same
from tickseal.sandbox.chat.stand_in import ChatStandIn, Deliver
from tickseal.settings.approvals import Person

PATH = "/chat"

_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    "content-security-policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}
_START = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sandbox chat</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 1rem/1.5 system-ui, sans-serif; max-width: 48rem; margin: 2rem auto; padding: 0 1rem }}
article {{ border: 1px solid gray; border-radius: .5rem; padding: 0 1rem 1rem; margin: 1rem 0 }}
h2 {{ font-size: 1rem }}
pre, li {{ white-space: pre-wrap; overflow-wrap: anywhere }}
button, select {{ font: inherit; margin-right: .5rem }}
</style>
<h1>Sandbox chat</h1>
<p>What the chat services would show, newest first. <a href="{PATH}">Reload</a> to see changes.</p>
"""
_EMPTY = "<p>No messages yet. Give a tier a <code>channel</code> in tickseal.toml, and start a run.</p>"


class ChatPage:
    """Serves the page at PATH, and the stand-in's APIs below it."""

    def __init__(self, chat: ChatStandIn, people: Mapping[str, Person], deliver: Deliver) -> None:
        self._chat = chat
        self._people = people
        self._deliver = deliver
        self._token = secrets.token_urlsafe()  # which a page from another site cannot read

    def __call__(self, request: Request) -> Response:
        path = request.path.removeprefix(PATH)
        if path not in ("", "/"):
            return self._chat(request._replace(path=path))
        if request.method == "POST":
            return self._click(dict(parse_qsl(request.body.decode(errors="replace"))))
        articles = [self._article(*each) for each in enumerate(self._chat.messages)]
        page = _START + ("\n".join(reversed(articles)) or _EMPTY)
        return Response(200, _HEADERS, page.encode(errors="replace"))

    def _click(self, form: dict[str, str]) -> Response:
        if not is_same(form.get("token", ""), self._token):
            return refusal(403, "forbidden", f"This click is not from the current page. Open {PATH} again.")
        try:
            number = int(form["message"])
            message = self._chat.messages[number]
            button = message.first_buttons[int(form["button"])]
            _, user = list(self._users(message.tool))[int(form["user"])]
            callback = self._chat.callback(message, button, user)
        except (LookupError, ValueError):
            return refusal(400, "invalid_input", f"No such message, button or person. Open {PATH} again.")
        self._chat.send(message, callback, self._deliver)
        return Response(303, {"location": f"{PATH}#m{number}"}, b"")  # so that reloading is no second click

    def _users(self, tool: str) -> Iterator[tuple[str, str]]:
        for name, person in self._people.items():
            yield from ((name, user) for user in getattr(person, tool))
        yield "a stranger", self._chat.services[tool].stranger

    def _article(self, number: int, message: Message) -> str:
        replies = "".join(f"<li>{escape(reply)}</li>" for reply in message.replies)
        return (
            f'<article id="m{number}"><h2>{message.tool} {escape(message.channel)}</h2>'
            f"<pre>{escape(message.text)}</pre>{self._form(number, message) if message.buttons else ''}"
            + (f"<p>Replies to those who clicked:</p><ol>{replies}</ol>" if replies else "")
            + "</article>"
        )

    def _form(self, number: int, message: Message) -> str:
        options = "".join(
            f'<option value="{place}">{escape(name)} ({escape(user)})</option>'
            for place, (name, user) in enumerate(self._users(message.tool))
        )
        buttons = "".join(
            f'<button name="button" value="{place}">{escape(button.label)}</button>'
            for place, button in enumerate(message.first_buttons)
        )
        return (
            f'<form method="post" action="{PATH}"><input type="hidden" name="token" value="{self._token}">'
            f'<input type="hidden" name="message" value="{number}">'
            f'<label>Click as <select name="user">{options}</select></label>{buttons}</form>'
        )
