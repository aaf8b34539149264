"""What a failed request proves: that nothing happened, that it never will, or nothing at all."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from tickseal import Context, Permanent, RetryAfter
from tickseal.net.client import NotSent, Reply, Unreadable

GATEWAY_TIMEOUTS = (504, 524)  # the service behind the gateway may have done, and billed, all its work

_EXCERPT_CHARS_MAX = 300
_TURNED_AWAY = (425, 429)
_MOVED = (301, 307, 308)  # unlike 302 and 303, which often follow a write that succeeded
_GAVE_UP = (408, 499)  # a proxy or a framework may say so while the work goes on


class Unsettled(Exception):
    """The engine retries this where the step is idempotent, and otherwise asks an operator."""


@contextmanager
def judged(*, writes: bool) -> Iterator[None]:
    try:
        yield
    except NotSent as fault:
        # A read uses an attempt. For a write, only `RetryAfter` can say that it is safe to try again.
        raise (RetryAfter(None, str(fault)) if writes else Unsettled(str(fault))) from None
    except Unreadable as fault:
        if writes:  # a provider that deduplicates may yet give a better reply under the same key
            raise
        raise Permanent(str(fault), may_have_acted=True) from None


def failure(reply: Reply, ctx: Context, *, writes: bool) -> Exception:
    """What to raise for a reply that is no success."""
    status, wait_s = reply.status, _retry_after_s(reply)
    source = ctx.connection.name if ctx.connection else "The server"
    message = f"{source} answered {status}. {_excerpt(reply, ctx)}".strip()
    deduplicated = writes and ctx.connection is not None and ctx.connection.deduplicates
    # A provider that deduplicates answers 409 while the first request with this key is still running.
    is_in_doubt = status < 200 or status >= 500 or status in _GAVE_UP or (status == 409 and deduplicated)
    if wait_s is not None and (status in _TURNED_AWAY or (status >= 400 and (deduplicated or not writes))):
        may_have_acted = is_in_doubt if writes else status in GATEWAY_TIMEOUTS
        return RetryAfter(wait_s, message, may_have_acted=may_have_acted)
    if status in _TURNED_AWAY:
        return RetryAfter(None, message)
    if is_in_doubt:
        return Unsettled(message)
    if writes and status < 400 and status not in _MOVED:
        return Unsettled(message)
    return Permanent(message)


def _retry_after_s(reply: Reply) -> float | None:
    text = str(reply.headers.get("retry-after", "")).strip()
    if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", text):
        return float(text)
    if (until := _moment(text)) is None:
        return None
    now = _moment(str(reply.headers.get("date", ""))) or datetime.now(UTC)  # its clock may not be ours
    return max(0, (until - now).total_seconds())


def _moment(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _excerpt(reply: Reply, ctx: Context) -> str:
    """A provider's reason. It is cut between words, as half a credential could escape the mask."""
    if ctx.connection is None:
        return ""
    text = reply.text or reply.data.decode(errors="backslashreplace")
    if ctx.connection.credential:
        text = text.replace(ctx.connection.credential, "[secret]")
    if len(text) > _EXCERPT_CHARS_MAX:
        text = re.sub(r'[^\s"]*\Z', "", text[:_EXCERPT_CHARS_MAX]) + "..."
    return "".join(char if char.isprintable() else " " for char in text)
