"""Answers the console's requests: its page for anybody, and the API for whoever has the token.

Other users of this machine can reach loopback too, which is why checking the origin is not enough.
"""

import hmac
import secrets
from pathlib import Path

from tickseal.api.http import Request, Response, handle
from tickseal.api.replies import refusal, wrong_method
from tickseal.api.signed import handle_signed, is_signed
from tickseal.operations.engine import Engine
from tickseal.operations.protocol import Operations

STATIC = Path(__file__).with_name("static")

_CONTENT_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
_PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


class Console:
    def __init__(self, engine: Operations) -> None:
        """With a `Client` for an engine, each operation is forwarded under that client's credentials."""
        self._engine = engine
        self._token = secrets.token_urlsafe(32)

    def link(self, url: str) -> str:
        """A browser sends no fragment, so the token reaches no log and no referrer."""
        return f"{url}/#token={self._token}&tenant={self._engine.tenant}"

    def __call__(self, request: Request) -> Response:
        if isinstance(self._engine, Engine) and is_signed(request.path):  # a stack takes its own
            return handle_signed(self._engine, None, request)
        if not request.path.startswith("/v1/"):
            return _static(request)
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(token.encode(), self._token.encode()):
            message = "The token is missing or out of date. Open the link that `tickseal serve` printed."
            refused = refusal(401, "forbidden", message)
            return refused._replace(headers=refused.headers | {"www-authenticate": "Bearer"})
        return handle(self._engine, None, request._replace(actor=self._engine.actor))


def _static(request: Request) -> Response:
    # Looked up among the files, and never joined to a folder, so that no path can climb out.
    files = {f"/{file.relative_to(STATIC)}": file for file in STATIC.rglob("*") if file.is_file()}
    file = files.get("/index.html" if request.path == "/" else request.path)
    if file is None:
        return refusal(404, "not_found", "There is no such page. The console is at /.")
    if request.method not in ("GET", "HEAD"):
        return wrong_method(["GET", "HEAD"])
    content_type = _CONTENT_TYPES.get(file.suffix, "text/plain; charset=utf-8")
    return Response(200, _PAGE_HEADERS | {"content-type": content_type}, file.read_bytes())
