"""Carries the HTTP API over API Gateway's events, in payload format 2.0."""

import base64
import json
from typing import Any

from aws_lambda_powertools.utilities.data_classes import APIGatewayProxyEventV2
from aws_lambda_powertools.utilities.typing import LambdaContext

from tickseal.api.http import Request, Response, handle
from tickseal.api.replies import error_reply, refusal
from tickseal.api.signed import handle_signed, is_signed
from tickseal.api.table import Function
from tickseal.aws.container import Handler, logged, open_log, variable
from tickseal.aws.transfers import BucketShelf
from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.operations.engine import Engine

REPLY_BYTES_MAX = 6 * 2**20  # Lambda's own limit, past which the caller would learn nothing


def api_handler(engine: Engine, function: Function) -> Handler:
    log, shelf = open_log(), BucketShelf(variable("TICKSEAL_STORE"))

    def handler(event: dict[str, Any], context: LambdaContext) -> Json:
        try:
            request = _request(APIGatewayProxyEventV2(event))
        except (AttributeError, KeyError, TypeError, ValueError):
            return _reply(error_reply(InvalidInput("This is not an HTTP API event. Call through the API.")))
        if is_signed(request.path):
            reply = _reply(handle_signed(engine, function, request))
        else:
            reply = _reply(handle(engine, function, request, shelf))
        log.info(
            "Answered a request.",
            extra={
                "method": request.method,
                "path": request.path,
                "actor": request.actor,
                "status": reply["statusCode"],
            },
        )
        return reply

    return logged(handler)


def _request(event: APIGatewayProxyEventV2) -> Request:
    body = event.body or ""
    arn = event.request_context.authorizer.iam.user_arn
    return Request(
        event.http_method,
        event.path,
        event.raw_query_string,
        base64.b64decode(body, validate=True) if event.is_base64_encoded else body.encode(),
        f"aws:{arn}" if arn else None,
        {name.lower(): value for name, value in (event.get("headers") or {}).items()},
    )


def _reply(response: Response) -> Json:
    reply = {"statusCode": response.status, "headers": response.headers, "body": response.body.decode()}
    if len(json.dumps(reply)) <= REPLY_BYTES_MAX:
        return reply
    # Only a refusal can be this large, as a result goes by the shelf.
    message = (
        f"The request ended with status {response.status}, but its reply is over Lambda's limit of "
        f"{REPLY_BYTES_MAX // 2**20} MiB. For every fault of a program, validate it without --api."
    )
    return _reply(refusal(response.status, "reply_too_large", message))
