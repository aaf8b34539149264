"""Answers one HTTP request with one operation, whatever carried it.

The server says who is calling. One that browsers can reach must also check the request's origin.
"""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple, get_args
from urllib.parse import parse_qsl, unquote

from tickseal.api.replies import FAILED, Response, error_reply, result_reply, wrong_method
from tickseal.api.routes import OWN_ROUTES, ROUTES, Api
from tickseal.api.table import BODY_BYTES_MAX, PREFIX, Function, Operation, page_size_max
from tickseal.api.transfers import QUERY_NAME, Shelf, Transfers
from tickseal.base import strict_json
from tickseal.base.values import Json, checked, parse_json, too_deep
from tickseal.errors import Forbidden, InvalidInput, NotFound, TicksealError
from tickseal.operations.protocol import Operations
from tickseal.program.problems import validated
from tickseal.program.source import Source

__all__ = ["Request", "Response", "handle", "perform"]

URL_VALUE_CHARS_MAX = 512  # above any name or cursor, and below what a store takes as a key
ARGUMENTS_MAX = 100

_WRITE_IT = 'Write it like {"name": "value"}.'
_REQUEST = "request"  # stands for a file's name in the problems of arguments

_log = logging.getLogger("tickseal.api")


class Request(NamedTuple):
    method: str
    path: str
    query: str = ""  # as it was sent, without the `?`
    body: bytes = b""
    actor: str | None = None  # the identity that the server has proven
    headers: Mapping[str, str] = MappingProxyType({})  # by name in lower case, repeats joined by commas


def handle(
    engine: Operations, function: Function | None, request: Request, shelf: Shelf | None = None
) -> Response:
    """Serve one function's operations or, with None, all. Large bodies go by the shelf. Never raises."""
    try:
        response = _answer(engine, function, request, shelf)
    except TicksealError as error:
        response = error_reply(error)
        if response.status >= 500:
            _log.error("%s %r failed: %s", request.method, request.path, error)
    except Exception:
        _log.exception("%s %r failed.", request.method, request.path)
        response = error_reply(TicksealError(FAILED))
    return response._replace(body=b"") if request.method == "HEAD" else response


def perform(engine: Operations | Api, operation: Operation, given: dict[str, Json]) -> object:
    """Call an operation with arguments that came from outside as JSON."""
    arguments = vars(validated(operation.arguments, Source(_REQUEST, given)))
    if "limit" in arguments:
        arguments["limit"] = min(arguments["limit"], page_size_max(arguments))
    return getattr(engine, operation.name)(**arguments)  # by name, as `Operations` only declares it


def _answer(engine: Operations, function: Function | None, request: Request, shelf: Shelf | None) -> Response:
    if not request.actor:
        raise Forbidden("The request carries no identity. Send it with your credentials.")
    routes: dict[str, tuple[Operation, dict[str, str]]] = {
        operation.method: (operation, named)
        for operation in ROUTES
        if function in (None, operation.function) and (named := _match(operation, request.path))
    }
    if not routes:
        raise NotFound(f"No operation has the path {request.path!r:.200}. Paths look like {PREFIX}runs.")
    if "GET" in routes:
        routes["HEAD"] = routes["GET"]
    if request.method not in routes:
        return wrong_method(routes)
    operation, named = routes[request.method]
    # The tenant is never decoded: no name needs it, and IAM grants a tenant by its spelling in the path.
    acting = engine.acting(actor=request.actor, tenant=named.pop("tenant"))
    transfers = Transfers(shelf, acting.tenant)
    given = _given(operation, named, request, transfers)
    response = result_reply(perform(Api(transfers) if operation in OWN_ROUTES else acting, operation, given))
    return response if request.method == "HEAD" else transfers.fitted(response)


def _match(operation: Operation, path: str) -> dict[str, str]:
    """The path's named segments, or nothing if it is another operation's."""
    wanted, found = (PREFIX + operation.path).split("/"), path.split("/")
    if len(wanted) != len(found):
        return {}
    named = {}
    for pattern, segment in zip(wanted, found, strict=True):
        if pattern.startswith("{") and segment:
            named[pattern[1:-1]] = segment
        elif pattern != segment:
            return {}
    return named


def _given(
    operation: Operation, named: dict[str, str], request: Request, transfers: Transfers
) -> dict[str, Json]:
    try:
        # API Gateway may have decoded the path already. No name holds `%`, so twice does no harm.
        in_path = [(name, unquote(segment, errors="strict")) for name, segment in named.items()]
        in_query = parse_qsl(request.query, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InvalidInput("The URL is not UTF-8. Percent-encode each value's UTF-8 bytes.") from None
    in_url = [(name, _from_url(operation, name, text)) for name, text in in_path + in_query]
    if operation.method == "GET":
        if request.body:
            raise InvalidInput("A GET takes no body. Put its arguments in the query.")
        return _once_each(in_url)
    if not in_query:
        return _once_each([*in_url, *_members(request.body).items()])
    if [name for name, _ in in_query] != [QUERY_NAME]:
        raise InvalidInput(
            f"A {operation.method} takes no query but one {QUERY_NAME}. Put its arguments in a JSON body."
        )
    if request.body:
        raise InvalidInput("The request has both a body and a transfer. Send one of them.")
    *in_url, (_, transfer) = in_url
    return _once_each([*in_url, *_members(transfers.uploaded(transfer)).items()])


def _members(body: bytes) -> dict[str, Json]:
    """The limits on a value hold for each member, so that the object around them costs the caller nothing."""
    what = "The request's body"
    if len(body) > BODY_BYTES_MAX:
        raise InvalidInput(f"{what} is over the limit of {BODY_BYTES_MAX // 2**20} MiB. Send less.")
    try:
        members = strict_json.read(body or b"{}")
    except strict_json.TooDeep:
        raise too_deep(what) from None
    except strict_json.RepeatedKey as repeated:
        raise _given_twice(repeated) from None
    except ValueError as fault:
        raise InvalidInput(f"{what} is not JSON: {fault}. {_WRITE_IT}") from None
    if not isinstance(members, dict):
        raise InvalidInput(f"{what} is not a JSON object. {_WRITE_IT}")
    if len(members) > ARGUMENTS_MAX:
        raise InvalidInput(f"{what} has over {ARGUMENTS_MAX} keys. Send only the operation's arguments.")
    checked(list(members), what)
    for name, value in members.items():
        checked(value, f"The argument {name!r:.70}")
    return members


def _from_url(operation: Operation, name: str, text: str) -> Json:
    """A URL holds only text, so the argument's type says whether `5` is a number."""
    if len(text) > URL_VALUE_CHARS_MAX:
        raise InvalidInput(
            f"The value of {name!r:.70} is over the limit of {URL_VALUE_CHARS_MAX} characters. Check it."
        )
    field = operation.arguments.model_fields.get(name)
    if field and any(kind in (int, float, bool) for kind in (field.annotation, *get_args(field.annotation))):
        with suppress(InvalidInput):  # left as text, it is refused along with any other bad argument
            return parse_json(text, name)
    return text


def _once_each(pairs: Iterable[tuple[str, Json]]) -> dict[str, Json]:
    try:
        return strict_json.map_of(list(pairs))
    except strict_json.RepeatedKey as repeated:
        raise _given_twice(repeated) from None


def _given_twice(repeated: strict_json.RepeatedKey) -> InvalidInput:
    return InvalidInput(f"The key {repeated.key!r:.70} is given twice. Remove the repeated one.")
