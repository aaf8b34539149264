"""What the stand-ins have in common: messages with buttons, and a click that becomes a callback."""

import hmac
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from tickseal.api.http import Request, Response
from tickseal.base.clock import Clock

Body = dict[str, Any]


class Button(NamedTuple):
    label: str
    data: Body  # what the service sends back when it is pressed


@dataclass
class Message:
    tool: str
    id: str
    channel: str
    text: str = ""
    buttons: list[Button] = field(default_factory=list)
    first_buttons: list[Button] = field(default_factory=list)  # as a screen that is out of date has them
    replies: list[str] = field(default_factory=list)  # each of which only the one who clicked would see

    def show(self, text: str, buttons: list[Button]) -> None:
        self.text, self.buttons = str(text), buttons
        self.first_buttons = self.first_buttons or buttons


class Callback(NamedTuple):
    headers: dict[str, str]
    body: bytes


class Refusal(Exception):
    """Carries the service's own answer to a call that it does not take."""

    def __init__(self, status: int, body: Body) -> None:
        self.response = json_response(body, status)


class Service(ABC):
    tool: ClassVar[str]
    stranger: ClassVar[str]  # an id of the right shape, for someone whom the settings do not name
    credentials: dict[str, str]  # by short name, as the deployment must hold them

    def __init__(self, messages: list[Message], clock: Clock) -> None:
        self._messages = messages  # of every service, oldest first
        self._clock = clock
        self._clicked: list[Message] = []

    @abstractmethod
    def call(self, request: Request) -> Response:
        """Answer a call to the API. The path starts after the API's base."""

    @abstractmethod
    def callback(self, message: Message, button: Button, user: str, base_url: str) -> Callback:
        """What the service sends when that user presses the button."""

    @abstractmethod
    def take(self, message: Message, answer: Body) -> None:
        """Act on the body of a 2xx answer to a callback."""

    def _add(self, id: str, channel: str, text: str, buttons: list[Button]) -> Message:
        message = Message(self.tool, str(id), str(channel))
        message.show(text, buttons)
        self._messages.append(message)
        return message

    def _find(self, channel: object, id: object) -> Message | None:
        wanted = (self.tool, str(channel), str(id))
        return next((each for each in self._messages if (each.tool, each.channel, each.id) == wanted), None)

    def _number_click(self, message: Message) -> int:
        self._clicked.append(message)
        return len(self._clicked) - 1

    def _now_s(self) -> str:
        return str(self._clock.now_ms() // 1000)


def json_response(body: Body, status: int = 200) -> Response:
    return Response(status, {"content-type": "application/json"}, json.dumps(body).encode())


def is_same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(), wanted.encode())
