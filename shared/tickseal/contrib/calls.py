"""JSON requests to a step's connection. The credential goes to URLs below its base URL and nowhere else."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from tickseal import Context, Permanent
from tickseal.base import strict_json
from tickseal.contrib import urls
from tickseal.net.client import Limits, NotPublic, NotTrusted, Reply, Sockets, exchange
from tickseal.net.urls import Url

REDIRECTS_MAX = 5
REPLY_BYTES_MAX = 5 * 2**20  # JSON spells a byte in at most six, so any reply fits in a step's output
_FLOAT_DIGITS = 17  # enough to tell any two floats apart
_DEPTH_MAX = 60  # leaves room for the output around it, within the engine's limit

# Headers that frame a request, say who sends it, or make some servers change its host, path or method.
_RESERVED = re.compile(
    r"host|authorization|cookie|connection|upgrade|expect|te|trailer|transfer-encoding|accept-encoding"
    r"|content-(length|encoding)|forwarded|destination|proxy.*|.*method-override"
    r"|x-(forwarded.*|original.*|rewrite-url|host|real-ip|http-.*|method|envoy-.*)"
)

_sockets = Sockets(may_repeat=True)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Connected(Strict):
    connection: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")


def base_url(ctx: Context) -> Url:
    assert ctx.connection
    return urls.parse(ctx.connection.url)


def call(
    ctx: Context,
    method: str,
    url: Url,
    headers: Mapping[str, str],
    body: bytes | None,
    timeout_s: float,
    *,
    is_idempotent: bool = True,
) -> Reply:
    """A request that is not idempotent has a new connection, as one that fails on an old one is in doubt."""
    connection = ctx.connection
    assert connection
    if not urls.is_within(base_url(ctx), url):
        raise Permanent(f"{connection.name} redirected off its base URL. Correct its `url`, or the path.")
    if not all(map(_is_header_value, connection.headers.values())):
        raise Permanent(f"The secret of {connection.name} is not one line of ASCII. Set it again.")
    headers = {"accept": "application/json", **headers, **connection.headers}
    return send_request(method, url, headers, body, timeout_s, _sockets if is_idempotent else None)


def send_request(
    method: str,
    url: Url,
    headers: Mapping[str, str],
    body: bytes | None,
    timeout_s: float,
    sockets: Sockets | None,
    may_reach: Callable[[str], bool] | None = None,
) -> Reply:
    """One request. A host that may not be reached, or cannot be trusted, fails the step for good."""
    try:
        return exchange(
            method,
            url,
            headers,
            body,
            Limits(timeout_s, REPLY_BYTES_MAX),
            may_reach=may_reach,
            sockets=sockets,
        )
    except NotPublic as fault:
        fix = "If it may be fetched, list it in `private_hosts` under [fetch] in tickseal.toml."
        raise Permanent(f"{fault} {fix}") from None
    except NotTrusted as fault:
        raise Permanent(str(fault)) from None


def own_headers(ctx: Context, given: Mapping[str, str]) -> dict[str, str]:
    """A step's headers in lower case, if they can neither reroute the request nor replace what we set."""
    assert ctx.connection
    taken = {name.lower().replace("_", "-") for name in (*ctx.connection.headers, ctx.connection.key_header)}
    for name, value in given.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or not _is_header_value(value):
            raise Permanent(f"The header {name!r:.70} is malformed. Give a plain name and one line of ASCII.")
        spelling = name.lower().replace("_", "-")
        if spelling in taken or _RESERVED.fullmatch(spelling):
            raise Permanent(
                f"A step may not set the header {name:.70}. Remove it, or set it on the connection."
            )
    headers = {name.lower(): value for name, value in given.items()}
    if len(headers) < len(given):
        raise Permanent("Two headers have one name but for its case. Give it once, with both values.")
    return headers


def following(url: Url, get: Callable[[Url], Reply]) -> tuple[Url, Reply]:
    """`get` is called for each hop, and so checks each."""
    for _ in range(REDIRECTS_MAX + 1):
        reply = get(url)
        if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
            return url, reply
        # http.client reads a header as Latin-1, and servers write a location as UTF-8.
        url = urls.parse(reply.headers["location"].encode("latin-1").decode(errors="replace"), url)
    raise Permanent(f"There were more than {REDIRECTS_MAX} redirects. Give the final URL.")


def parsed_json(text: str) -> Any:
    """Raises ValueError unless it is JSON that a step's output can hold."""
    value = strict_json.read(text, parse_float=_number, allows_equal_repeats=True)
    if not _fits(value, _DEPTH_MAX):
        raise ValueError("it is nested too deeply, or a number is not finite")
    to_json(value)  # refuses a lone surrogate
    return value


def _number(text: str) -> float | str:
    """A float, or the number's text if it has digits that no float has, which is how a Decimal travels."""
    number = float(text)
    mantissa, _, exponent = text.lower().partition("e")
    digits = len(mantissa.replace(".", "").strip("-0"))
    # Writers of floats differ in the 17th digit, and give a large float an exponent.
    is_short = digits <= _FLOAT_DIGITS and number != 0 and (exponent or abs(number) < 2**53)
    if is_short or not digits or math.isinf(number):
        return number
    with suppress(ArithmeticError):  # an exponent too large even for a Decimal
        if Decimal(text) in (Decimal(repr(number)), Decimal(f"{number:.{digits - 1}e}")):
            return number
    return text


def _fits(value: Any, depth: int) -> bool:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return depth > 0 and all(_fits(item, depth - 1) for item in items)
    return not isinstance(value, float) or math.isfinite(value)


def _is_header_value(text: str) -> bool:
    return text.isascii() and text.isprintable()
