"""Delivers a run's messages to the gateway, which is in this process or, on a stack, in another function."""

import json
from collections.abc import Callable, Sequence

from tickseal.base.values import Json
from tickseal.engine.delivery.outbox import Delivery, Receiver
from tickseal.run.encoding import encode
from tickseal.run.messages import Envelope, ToGateway
from tickseal.store.port import RunKey

LocalGateway = Callable[[RunKey, Sequence[ToGateway]], None]
RemoteGateway = Callable[[RunKey, list[dict[str, Json]]], object]  # takes the messages as JSON objects


def receiver_for(local: LocalGateway, remote: RemoteGateway | None) -> Receiver:
    def receive(sender: RunKey, envelopes: list[Envelope]) -> Delivery:
        messages = [each.message for each in envelopes if isinstance(each.message, ToGateway)]
        if remote:
            remote(sender, json.loads(encode(messages)))
        else:
            local(sender, messages)
        return Delivery()

    return receive
