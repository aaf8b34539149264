"""What the gateway needs from a chat tool. A tool proves who clicked, and never decides."""

import re
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, Protocol

from tickseal.base.values import Json
from tickseal.run.fields import Verdict

Tool = Literal["slack", "discord", "telegram", "webhook"]

REQUEST_ID = re.compile("[0-9a-f]{32}")

# Reads one of the tool's credentials by its short name, like `signing-secret`. Raises Unavailable if unset.
Credentials = Callable[[str], str]


class Notice(NamedTuple):
    """A request, with all that an approver must see."""

    request: str  # 32 hex digits, which the buttons carry
    tenant: str
    workflow: str
    version: int
    run_id: str
    step: str
    uses: str
    tier: str
    message: str | None  # the program's words, which may hold run data
    input: Json
    input_hash: str
    config: Json
    quorum: int
    expires_at: int | None


class Click(NamedTuple):
    """A decision that the tool has proven to come from this identity."""

    request: str
    verdict: Verdict
    identity: str  # slack:TEAM/USER, discord:USER, telegram:USER or webhook:NAME
    comment: str = ""
    context: Json = None  # whatever the tool needs in order to answer


class Reply(NamedTuple):
    status: int = 200
    body: Json = None  # sent as JSON; None is an empty body


class Channel(Protocol):
    """A failure to reach the tool raises `Unavailable`, with no credential in its message."""

    def render(self, notice: Notice) -> str:
        """Exactly the text that an approver sees, cut to fit this tool. Pure."""

    def post(self, target: str, notice: Notice, text: str) -> Json:
        """Post the text with its buttons, but no Approve if it is cut. Returns a small reference to it."""

    def close(self, target: str, reference: Json, text: str, outcome: str) -> None:
        """Take the buttons away and add the outcome. A message that is gone counts as closed."""

    def read(self, headers: Mapping[str, str], body: bytes) -> Click | Reply:
        """Verify a callback on its raw bytes; header names are in lower case.

        Raises `Forbidden` unless it is authentic and fresh. An authentic one that is no click gets a Reply.
        """

    def answer(self, click: Click, text: str, *, is_counted: bool) -> Reply:
        """Tell the one who clicked what came of it, within the tool's time limit. Never raises."""
