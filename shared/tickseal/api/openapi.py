"""Describes operations as an OpenAPI 3.1 document, from the models that check their arguments."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter

from tickseal.api.replies import JSON, JSON_LINES, ErrorReply
from tickseal.api.table import PREFIX, Operation
from tickseal.api.transfers import ID_PATTERN, INLINE_BYTES_MAX, QUERY_NAME
from tickseal.base.values import Json

_SCHEMAS = "#/components/schemas/"
_IAM = {
    "type": "apiKey",
    "in": "header",
    "name": "Authorization",
    "description": "AWS Signature Version 4, for the service execute-api.",
    "x-amazon-apigateway-authtype": "awsSigv4",
}
_TENANT = {"name": "tenant", "in": "path", "required": True, "schema": {"type": "string"}}
_TRANSFER = {
    "name": QUERY_NAME,
    "in": "query",
    "description": "The id of an upload that stands for the body.",
    "schema": {"type": "string", "pattern": f"^{ID_PATTERN}$"},
}
_ELSEWHERE = {
    "description": f"It succeeded, and its result is over {INLINE_BYTES_MAX:,} bytes. GET it, unsigned.",
    "headers": {"Location": {"schema": {"type": "string"}}},
}


def document(operations: Sequence[Operation]) -> dict[str, Json]:
    types: dict[tuple[str, Any], Any] = {("error", "serialization"): ErrorReply}
    for operation in operations:
        types[operation.name, "validation"] = operation.arguments
        if not operation.gives_lines:
            types[operation.name, "serialization"] = operation.result
    found, shared = TypeAdapter.json_schemas(
        [(name, mode, TypeAdapter(kind)) for (name, mode), kind in types.items()],
        ref_template=_SCHEMAS + "{model}",
    )
    schemas = shared["$defs"]
    error = {"description": "It was refused, or failed.", **_content(found["error", "serialization"])}
    paths: dict[str, Json] = {}
    for operation in operations:
        arguments = schemas.pop(found[operation.name, "validation"]["$ref"].removeprefix(_SCHEMAS))
        result = (
            _content({"type": "string"}, JSON_LINES)
            if operation.gives_lines
            else _content(found[operation.name, "serialization"])
        )
        paths.setdefault(PREFIX + operation.path, {})[operation.method.lower()] = {
            "operationId": operation.name,
            "summary": operation.summary,
            **_request(operation, arguments),
            "responses": {
                "200": {"description": "Its result.", **result},
                "303": _ELSEWHERE,
                "default": error,
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "tickseal", "version": "1"},
        "security": [{"iam": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"iam": _IAM}},
    }


def _request(operation: Operation, arguments: Json) -> dict[str, Json]:
    rest, required = dict(arguments["properties"]), arguments.get("required", [])
    parameters: list[Json] = [_TENANT]
    parameters += (_parameter(name, "path", rest.pop(name), True) for name in operation.path_names)
    if operation.method == "GET":
        parameters += (_parameter(name, "query", schema, name in required) for name, schema in rest.items())
        return {"parameters": parameters}
    body = arguments | {"properties": rest, "required": [name for name in required if name in rest]}
    return {
        "parameters": [*parameters, _TRANSFER],
        "requestBody": {
            "description": "Needed for any required argument, unless uploaded.",
            **_content(body),
        },
    }


def _parameter(name: str, place: str, schema: Json, required: bool) -> Json:
    if schema.get("default", ...) is None:  # a URL cannot say null, only leave the argument out
        kinds = [kind for kind in schema.get("anyOf", [{}]) if kind != {"type": "null"}]
        schema = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
    return {"name": name, "in": place, "required": required, "schema": schema}


def _content(schema: Json, media_type: str = JSON) -> dict[str, Json]:
    return {"content": {media_type: {"schema": schema}}}
