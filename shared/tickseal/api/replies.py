"""How results and errors look over HTTP."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import NamedTuple

from pydantic_core import to_json

from tickseal import errors
from tickseal.base.advice import command_of, with_command
from tickseal.base.values import Json
from tickseal.operations.models import Model

JSON = "application/json"
JSON_LINES = "application/x-ndjson"
FAILED = "The server failed, and its log has the cause. A change may or may not have been made."

# Each error's status and kind. A subclass comes before its base.
ERRORS: dict[type[errors.TicksealError], tuple[int, str]] = {
    errors.InvalidFile: (400, "invalid_file"),
    errors.InvalidInput: (400, "invalid_input"),
    errors.Forbidden: (403, "forbidden"),
    errors.NotFound: (404, "not_found"),
    errors.Conflict: (409, "conflict"),
    errors.Corrupt: (500, "corrupt"),
    errors.Unavailable: (503, "unavailable"),
    errors.TicksealError: (500, "internal"),
}


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes  # UTF-8


class Error(Model):
    kind: str
    message: str
    command: str | None = None  # the one that the message ends with, after `tickseal`
    problems: list[errors.Problem] = []  # for the kind invalid_file


class ErrorReply(Model):
    error: Error


def result_reply(result: object) -> Response:
    if isinstance(result, Iterator):
        # Whole, so that a fault in the middle gives an error and not a short export.
        return Response(200, _headers(JSON_LINES), b"".join(result))
    return Response(200, _headers(JSON), to_json(result))


def error_reply(error: errors.TicksealError) -> Response:
    status, kind = next(row for error_class, row in ERRORS.items() if isinstance(error, error_class))
    if isinstance(error, errors.InvalidFile):
        return refusal(status, kind, str(error), problems=[asdict(problem) for problem in error.problems])
    command = command_of(error.message)
    return refusal(status, kind, str(error), **({"command": command} if command else {}))


def error_of(body: bytes) -> errors.TicksealError | None:
    """The error that a reply stands for, or None if tickseal did not write it."""
    try:
        error = ErrorReply.model_validate(json.loads(body)).error
    except (ValueError, RecursionError):
        return None
    if error.problems:
        return errors.InvalidFile(error.problems)
    classes = {
        kind: error_class
        for error_class, (_, kind) in ERRORS.items()
        if error_class is not errors.InvalidFile
    }
    return classes.get(error.kind, errors.TicksealError)(with_command(error.message, error.command))


def refusal(status: int, kind: str, message: str, **details: Json) -> Response:
    body = json.dumps({"error": {"kind": kind, "message": message, **details}})
    return Response(status, _headers(JSON), body.encode())


def wrong_method(methods: Iterable[str]) -> Response:
    allowed = ", ".join(sorted(methods))
    response = refusal(405, "method_not_allowed", f"This path takes only: {allowed}. Use one of those.")
    return response._replace(headers=response.headers | {"allow": allowed})


def _headers(content_type: str) -> dict[str, str]:
    # Replies hold users' data, which no cache may keep and no browser may take for a page.
    return {"content-type": content_type, "cache-control": "no-store", "x-content-type-options": "nosniff"}
