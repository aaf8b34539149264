"""What a function sets up once for each container: its log and its engine."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.typing import LambdaContext

from tickseal.aws.queue import sending_to
from tickseal.aws.tick_time import LAMBDA_SECONDS, tick_ms
from tickseal.base.values import Json
from tickseal.engine.delivery.to_gateway import RemoteGateway
from tickseal.errors import InvalidInput
from tickseal.operations.engine import Engine
from tickseal.settings import SETTINGS_FILE, load_settings
from tickseal.settings.handlers import load_registry

CALLS_MAX = 900  # a call may take a thread, and Lambda allows 1,024 with the tick's own

Handler = Callable[[dict[str, Any], LambdaContext], Json]


def open_log() -> Logger:
    """Its name makes it the parent of the package's loggers, so their lines are JSON too."""
    return Logger(service="tickseal")


def logged(handler: Handler) -> Handler:
    """Name the invocation on each line. The event is never logged, as it can hold a secret."""
    wrapped: Handler = open_log().inject_lambda_context(handler, log_event=False, clear_state=True)
    return wrapped


def open_engine(*, with_handlers: bool, gateway: RemoteGateway | None = None) -> Engine:
    """A function that neither checks nor runs a step goes without the handlers, and starts sooner."""
    path = Path(variable("LAMBDA_TASK_ROOT"), SETTINGS_FILE)
    if not path.is_file():
        raise InvalidInput(f"{path} is not deployed. Run: sam build && sam deploy")
    settings = load_settings(path)
    settings.calls = min(settings.calls, CALLS_MAX)
    registry = load_registry(settings.handlers) if with_handlers else None
    queue_url = os.environ.get("TICKSEAL_WAKE_QUEUE")
    waker = sending_to(queue_url) if queue_url else None
    engine = Engine.open(
        variable("TICKSEAL_STORE"), registry, settings=settings, gateway=gateway, waker=waker
    )
    engine.stack_tick_ms = tick_ms(1000 * int(os.environ.get("TICKSEAL_TICK_SECONDS", LAMBDA_SECONDS)))
    return engine


def variable(name: str) -> str:
    if not os.environ.get(name):
        raise InvalidInput(f"The function's environment lacks {name}. Deploy it from template.yaml.")
    return os.environ[name]
