"""The one address that stands for AWS. Lambda's Invoke is answered here, and all else goes to moto.

moto gets one request at a time: under threads its conditional writes can have two winners, and a
transaction's rollback can drop another request's write.
"""

import json
import re
import threading
from collections.abc import Iterable
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import unquote, urlsplit

from tickseal.api.http import Request, Response
from tickseal.api.server import App
from tickseal.errors import InvalidInput, NotFound
from tickseal.sandbox.functions import PAYLOAD_BYTES_MAX, Functions

BODY_BYTES_MAX = 256 * 2**20
MOTO_SECONDS_MAX = 30

_INVOKE = re.compile(r"/2015-03-31/functions/([^/]+)/invocations")
_HOP_HEADERS = {"connection", "content-length", "expect", "keep-alive", "transfer-encoding"}


class AwsEndpoint:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    def connect(self, moto: App, functions: Functions) -> None:
        """Set where requests go. This comes after `__init__`, as the functions need this address first."""
        self._moto, self._functions = moto, functions

    def __call__(self, request: Request) -> Response:
        if match := _INVOKE.fullmatch(request.path):
            return self._invoke(unquote(match[1]), request)
        with self._lock:
            return self._moto(request)

    def _invoke(self, target: str, request: Request) -> Response:
        if len(request.body) > PAYLOAD_BYTES_MAX:
            return _aws_error(413, "RequestTooLargeException", "The payload is over 6 MiB")
        if request.query or request.headers.get("x-amz-invocation-type") not in (None, "RequestResponse"):
            message = "The sandbox invokes only synchronously, with any alias in the function's name"
            return _aws_error(400, "InvalidParameterValueException", message)
        try:
            outcome = self._functions.invoke(target, request.body or b"{}")
        except NotFound as fault:
            return _aws_error(404, "ResourceNotFoundException", str(fault))
        return Response(
            200, {"x-amz-function-error": "Unhandled"} if outcome.has_failed else {}, outcome.payload
        )


def own_moto() -> App:
    """A moto that runs in this process and on no port, so that no request can bypass the lock."""
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from werkzeug.test import Client

    client = Client(DomainDispatcherApplication(create_backend_app), use_cookies=False)

    def answer(request: Request) -> Response:
        with client.open(
            request.path,
            base_url=f"http://{request.headers['host']}",
            query_string=request.query,
            method=request.method,
            headers=_end_to_end(request.headers.items()),
            data=request.body,
        ) as reply:
            return _response(request, reply.status_code, reply.headers.items(), reply.get_data())

    return answer


def users_moto(url: str) -> App:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    if not host or parts.scheme != "http" or parts.path.strip("/") or not re.fullmatch(r"[!-~]+", host):
        raise InvalidInput(f"{url!r} is not a moto server's address. Give one like http://127.0.0.1:5000.")

    def answer(request: Request) -> Response:
        target = f"{request.path}?{request.query}" if request.query else request.path
        try:
            with closing(HTTPConnection(host, port or 80, timeout=MOTO_SECONDS_MAX)) as connection:
                connection.request(request.method, target, request.body, _end_to_end(request.headers.items()))
                reply = connection.getresponse()
                return _response(request, reply.status, reply.getheaders(), reply.read())
        except (OSError, HTTPException) as fault:
            return _aws_error(502, "BadGateway", f"No moto server answers at {url}: {fault}")

    return answer


def _end_to_end(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name: value for name, value in headers if name.lower() not in _HOP_HEADERS}


def _response(request: Request, status: int, headers: Iterable[tuple[str, str]], body: bytes) -> Response:
    named = {name.lower(): value for name, value in headers}
    if request.method == "HEAD":  # the server states the body's length, and does not send it
        body = bytes(int(named.get("content-length", 0)))
    return Response(status, _end_to_end(named.items()), body)


def _aws_error(status: int, code: str, message: str) -> Response:
    return Response(
        status, {"x-amzn-errortype": code}, json.dumps({"__type": code, "message": message}).encode()
    )
