"""The handlers `http.get`, `http.send` and `http.fetch`."""

from base64 import b64encode
from contextlib import suppress
from email.message import Message
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from pydantic import BaseModel, Field
from pydantic_core import to_json

from tickseal import Context, Permanent, Registry
from tickseal.contrib import urls
from tickseal.contrib.addresses import is_public
from tickseal.contrib.calls import (
    Connected,
    Strict,
    base_url,
    call,
    following,
    own_headers,
    parsed_json,
    send_request,
)
from tickseal.contrib.outcomes import failure, judged
from tickseal.net.client import NoSuchHost, Reply, Sockets
from tickseal.net.urls import Url

registry = Registry()

Scalar = str | bool | int | float
Fields = dict[str, Scalar | list[Scalar] | None]

# The attempt's deadline should come first, so that a slow server takes the step to its `timeout` port. The
# request must end soon after, or its shared process would be ended.
_PAST_THE_DEADLINE_S = 0.1

# Its own, as a connection's socket may lead to an address that it may not reach.
_fetch_sockets = Sockets(may_repeat=True)


class GetConfig(Connected):
    accept: list[Annotated[int, Field(ge=300, le=599)]] = []


class SendConfig(GetConfig):
    method: Literal["POST", "PUT", "PATCH", "DELETE"] = "POST"


class Get(Strict):
    path: str | list[str | int] = ""
    query: Fields = {}
    headers: dict[str, str] = {}


class Send(Get):
    body: Any = None
    form: Fields | None = None


class Response(BaseModel):
    status: int
    headers: dict[str, str]
    body: Any


class Fetch(Strict):
    url: str


class Page(BaseModel):
    url: str
    status: int
    content_type: str
    text: str


@registry.handler(
    "http.get",
    version=1,
    effect="external",
    tier="T1",
    idempotent=True,
    config=GetConfig,
    connection=True,
    shared=True,
)
def get(args: Get, ctx: Context) -> Response:
    """Read from a path below a connection's base URL."""
    url, headers = _request(args, ctx)
    with judged(writes=False):
        _, reply = following(url, lambda hop: call(ctx, "GET", hop, headers, None, _timeout_s(ctx)))
    return _response(reply, ctx, writes=False)


@registry.handler(
    "http.send",
    version=1,
    effect="external",
    tier="T2",
    idempotent=False,
    config=SendConfig,
    connection=True,
    sends_key=True,
    shared=True,
)
def send(args: Send, ctx: Context) -> Response:
    """Write to a path below a connection's base URL. It follows no redirect."""
    assert ctx.connection
    url, headers = _request(args, ctx)
    body = None
    if args.form is not None and args.body is not None:
        raise Permanent("A request has one body. Give either `body` or `form`.")
    if args.form is not None:
        body = _encoded(args.form).encode()
        headers.setdefault("content-type", "application/x-www-form-urlencoded")
    elif args.body is not None:
        body = _request_body(args.body, headers.setdefault("content-type", "application/json"))
    with judged(writes=True):
        reply = call(
            ctx,
            ctx.config.method,
            url,
            headers,
            body,
            _timeout_s(ctx),
            is_idempotent=ctx.connection.deduplicates,
        )
    return _response(reply, ctx, writes=True)


@registry.handler(
    "http.fetch", version=1, effect="external", tier="T1", idempotent=True, timeout="30s", shared=True
)
def fetch(args: Fetch, ctx: Context) -> Page:
    """Read a page of text from any public URL, with no credential."""

    def get_page(url: Url) -> Reply:
        is_listed = url.host in ctx.private_hosts or f"{url.host}:{url.port}" in ctx.private_hosts
        may_reach = None if is_listed else is_public
        try:
            return send_request(
                "GET", url, {"accept": "*/*"}, None, _timeout_s(ctx), _fetch_sockets, may_reach
            )
        except NoSuchHost as fault:
            raise Permanent(str(fault)) from None

    with judged(writes=False):
        url, reply = following(urls.parse(args.url), get_page)
    if reply.status // 100 != 2:
        raise failure(reply, ctx, writes=False)
    kind = reply.headers.get_content_type()
    if not reply.claims_text:
        raise Permanent(f"The page is {kind!r:.70}, which is not text. Read it with a handler of your own.")
    if (text := reply.text) is None:
        charset = reply.headers.get_content_charset("utf-8")
        raise Permanent(
            f"The page is not valid text in {charset!r:.70}, so `text` would be garbled. "
            "Read it with a handler of your own."
        )
    return Page(url=str(url), status=reply.status, content_type=kind, text=text)


def _timeout_s(ctx: Context) -> float:
    return ctx.left_s + _PAST_THE_DEADLINE_S


def _request(args: Get, ctx: Context) -> tuple[Url, dict[str, str]]:
    assert ctx.connection
    headers = own_headers(ctx, args.headers) | {ctx.connection.key_header.lower(): ctx.idempotency_key}
    return urls.below(base_url(ctx), args.path, _encoded(args.query)), headers


def _request_body(body: Any, content_type: str) -> bytes:
    """The body in the charset that its type names."""
    header = Message()
    header["content-type"] = content_type
    charset = header.get_content_charset("utf-8")
    text = body if isinstance(body, str) and "json" not in content_type.lower() else to_json(body).decode()
    try:
        return text.encode(charset)
    except (LookupError, ValueError):
        raise Permanent(f"`body` cannot be written in {charset!r:.70}. Name the charset utf-8.") from None


def _encoded(fields: Fields) -> str:
    if "_method" in fields:
        raise Permanent("Some servers take `_method` for the method. Remove it, and set `method` in config.")
    return urlencode(
        [
            (name, str(value).lower() if isinstance(value, bool) else value)
            for name, values in fields.items()
            for value in (values if isinstance(values, list) else [values])
            if value is not None
        ]
    )


def _response(reply: Reply, ctx: Context, *, writes: bool) -> Response:
    if reply.status // 100 != 2 and reply.status not in ctx.config.accept:
        raise failure(reply, ctx, writes=writes)
    names = dict.fromkeys(name.lower() for name in reply.headers)
    names.pop("set-cookie", None)  # a cookie is a credential
    headers = {name: ", ".join(reply.headers.get_all(name, [])) for name in names}
    return Response(status=reply.status, headers=headers, body=_reply_body(reply))


def _reply_body(reply: Reply) -> Any:
    """Never fails and loses nothing, as the request has succeeded whatever its reply holds."""
    if not reply.data:
        return None
    if (text := reply.text) is None:
        return {"base64": b64encode(reply.data).decode()}
    if reply.headers.get_content_type().endswith("json"):
        with suppress(ValueError):
            return parsed_json(text)
    return text or None
