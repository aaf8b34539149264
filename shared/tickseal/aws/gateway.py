"""The two ends of a run's messages to the gateway, which lives in the approval function.

The tick may invoke that function only by its alias, and by the alias it takes only these messages.
Otherwise the tick could send it an HTTP event that named any approver as the caller.
"""

import json
from functools import cache
from typing import Any

import boto3
from aws_lambda_powertools.utilities.typing import LambdaContext
from botocore.config import Config

from tickseal.aws.container import Handler, logged
from tickseal.aws.http_api import api_handler
from tickseal.base.values import Json, encoded
from tickseal.engine.delivery.to_gateway import RemoteGateway
from tickseal.errors import InvalidInput, Unavailable
from tickseal.operations.engine import Engine
from tickseal.store.aws import Service
from tickseal.store.port import RunKey

ALIAS = "outbox"

# The function waits for chat tools. A second try while it still ran could post a message twice, so the
# tick outwaits its timeout, and leaves any retry to the outbox.
_PATIENT = Config(retries={"mode": "standard", "total_max_attempts": 1}, connect_timeout=2, read_timeout=35)


def invoking(alias_arn: str) -> RemoteGateway:
    """The tick's end. It waits for the answer, as the run records the delivery afterwards."""
    service = Service("lambda", "the approval function")
    client = cache(lambda: boto3.client("lambda", config=_PATIENT))

    def deliver(key: RunKey, messages: list[dict[str, Json]]) -> None:
        payload = encoded({"tenant": key.tenant, "run_id": key.run_id, "messages": messages})
        with service.explaining():
            reply = client().invoke(FunctionName=alias_arn, Payload=payload)
            answer = reply["Payload"].read()
        # A function that fails still answers with status 200.
        if reply.get("FunctionError") or not _confirms(answer, len(messages)):
            raise Unavailable("The approval function did not take the messages. See its log.")

    return deliver


def approval_handler(engine: Engine) -> Handler:
    """The gateway's end, beside its HTTP routes."""

    def receive(event: dict[str, Any], context: LambdaContext) -> Json:
        if event.keys() != {"tenant", "run_id", "messages"}:
            raise InvalidInput(f"The alias {ALIAS} takes only a run's messages. Call through the API.")
        engine.acting(tenant=event["tenant"]).receive_for_gateway(event["run_id"], event["messages"])
        return {"received": len(event["messages"])}

    from_tick, from_api = logged(receive), api_handler(engine, "approval")

    def handler(event: dict[str, Any], context: LambdaContext) -> Json:
        # arn:aws:lambda:REGION:ACCOUNT:function:NAME:ALIAS
        is_from_tick = context.invoked_function_arn.split(":")[7:] == [ALIAS]
        return (from_tick if is_from_tick else from_api)(event, context)

    return handler


def _confirms(answer: bytes, count: int) -> bool:
    try:
        return bool(json.loads(answer) == {"received": count})
    except ValueError:
        return False
