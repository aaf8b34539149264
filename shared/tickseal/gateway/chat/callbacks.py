"""What reading a callback takes, whichever tool sent it."""

import hmac
import re
from collections.abc import Mapping

from tickseal.base.values import Json, parse_json
from tickseal.errors import Forbidden, InvalidInput
from tickseal.gateway.channel import REQUEST_ID, Click
from tickseal.gateway.chat.text import is_cut
from tickseal.run.fields import Verdict

WINDOW_S = 300
LABELS: dict[Verdict, str] = {"approved": "Approve", "rejected": "Reject"}


def header(headers: Mapping[str, str], name: str) -> str:
    value = headers.get(name, "")
    if not (value and value.isascii()):
        raise Forbidden(f"The header {name} is missing or is not ASCII.")
    return value


def fresh_timestamp(headers: Mapping[str, str], name: str, now_ms: int) -> str:
    """The timestamp in this header. Raises Forbidden unless it is within `WINDOW_S` of now.

    It is returned as it was sent, since that text is what was signed.
    """
    timestamp = header(headers, name)
    if not re.fullmatch("[0-9]{1,12}", timestamp):
        raise Forbidden(f"The header {name} must be whole seconds since 1970.")
    if abs(int(timestamp) - now_ms // 1000) > WINDOW_S:
        raise Forbidden(f"The header {name} is over {WINDOW_S} s from now. Check the clocks, and sign again.")
    return timestamp


def require_match(expected: str, given: list[str]) -> None:
    if not any(hmac.compare_digest(expected.encode(), one.encode()) for one in given):
        raise Forbidden("The signature is wrong. Check that both sides have the same secret.")


def json_or_none(text: str | bytes) -> Json:
    try:
        return parse_json(text, "The body")
    except InvalidInput:
        return None


def offered(text: str) -> dict[Verdict, str]:
    """The verdicts that a message has buttons for, with their labels. One that is cut cannot approve."""
    return {"rejected": LABELS["rejected"]} if is_cut(text) else LABELS


def button(verdict: Verdict, request: str) -> str:
    """What a button carries: 41 bytes, of the 64 that Telegram allows."""
    return f"{verdict}:{request}"


def pressed(value: str, identity: str, context: Json = None) -> Click | None:
    """The click, if the value is that of one of our buttons."""
    word, _, request = value.partition(":")
    for verdict in LABELS:
        if word == verdict and REQUEST_ID.fullmatch(request):
            return Click(request, verdict, identity, context=context)
    return None
