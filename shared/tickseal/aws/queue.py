"""Wake-ups as SQS messages: both how they are written and how they are read."""

from pydantic import BaseModel, Field

from tickseal.errors import Unavailable
from tickseal.journal.wakeups import HELPERS_MAX, Wake, Waker
from tickseal.store.aws import Service
from tickseal.store.port import RunKey

_KEY_PART = r"^[^#/]{1,256}$"


class _Run(BaseModel):
    tenant: str = Field(pattern=_KEY_PART)
    run_id: str = Field(pattern=_KEY_PART)


class _Message(BaseModel):
    run: _Run | None
    due_at: int
    helpers: int = Field(ge=0, le=HELPERS_MAX)
    rechecks: bool = False


def sending_to(queue_url: str) -> Waker:
    service = Service("sqs", "the wake queue")

    def send(wakes: list[tuple[Wake, int]]) -> None:
        entries = [
            {"Id": str(number), "MessageBody": _body(wake), "DelaySeconds": delay_s}
            for number, (wake, delay_s) in enumerate(wakes)
        ]
        failed = service.call("send_message_batch", QueueUrl=queue_url, Entries=entries).get("Failed")
        if failed:
            raise Unavailable(f"The wake queue refused {len(failed)} messages: {failed[0]['Code']}.")

    return send


def wake_of(body: str) -> Wake:
    """Raises ValueError if it is no wake-up."""
    message = _Message.model_validate_json(body)
    key = RunKey(message.run.tenant, message.run.run_id) if message.run else None
    return Wake(key, message.due_at, message.helpers, message.rechecks)


def _body(wake: Wake) -> str:
    run = _Run(**wake.key._asdict()) if wake.key else None
    return _Message(
        run=run, due_at=wake.due_at, helpers=wake.helpers, rechecks=wake.rechecks
    ).model_dump_json(exclude_defaults=True)
