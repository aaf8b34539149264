"""Bodies too large to pass through API Gateway and Lambda, which travel by signed URLs instead."""

import os
import re
from typing import Protocol

from tickseal.api.replies import Response
from tickseal.errors import InvalidInput, NotFound
from tickseal.operations.models import Model

# Lambda carries 6 MiB, with the body as a JSON string, in which one byte can take six.
INLINE_BYTES_MAX = 1_000_000
URL_SECONDS = 900
QUERY_NAME = "transfer"
ID_PATTERN = "[0-9a-f]{32}"


class Shelf(Protocol):
    """Holds bodies for a short while, by name."""

    def upload_url(self, name: str, size_bytes: int) -> str: ...

    def read(self, name: str) -> bytes | None:
        """The body, or None if there is none. One that is too large is read only far enough to show that."""

    def offer(self, name: str, body: bytes, content_type: str) -> str:
        """Store a body, and give a URL that reads it."""


class Upload(Model):
    id: str
    url: str


class Transfers:
    """One tenant's part of a shelf. An id holds no tenant, so no caller can name another's."""

    def __init__(self, shelf: Shelf | None, tenant: str) -> None:
        self._shelf, self._tenant = shelf, tenant

    def begin(self, size_bytes: int) -> Upload:
        id = _new_id()
        return Upload(id=id, url=self._required().upload_url(self._name(id), size_bytes))

    def uploaded(self, id: str) -> bytes:
        if not re.fullmatch(ID_PATTERN, id):
            raise InvalidInput(f"{id!r:.70} is no transfer's id. Give the id that POST transfers returned.")
        body = self._required().read(self._name(id))
        if body is None:
            raise NotFound(f"Transfer {id} has no upload, or has expired. Begin again with POST transfers.")
        return body

    def fitted(self, response: Response) -> Response:
        """The response or, if it is large, a redirection to it."""
        if self._shelf is None or len(response.body) <= INLINE_BYTES_MAX:
            return response
        url = self._shelf.offer(self._name(_new_id()), response.body, response.headers["content-type"])
        return Response(303, {"location": url, "cache-control": "no-store"}, b"")

    def _name(self, id: str) -> str:
        return f"{self._tenant}/{id}"

    def _required(self) -> Shelf:
        if self._shelf is None:
            raise NotFound("This server needs no transfers. Send the body in the request itself.")
        return self._shelf


def _new_id() -> str:
    return os.urandom(16).hex()
