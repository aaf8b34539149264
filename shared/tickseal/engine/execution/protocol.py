"""What a worker and a handler's process send each other.

A request is three lines of JSON: a `Request`, the memo and the input. A reply is a line with a `Reply`, and
then the output or the memo. Users' values are passed on as bytes, so the worker need not parse them.
"""

from msgspec import Raw, Struct

from tickseal.base.durations import format_duration
from tickseal.catalog.context import Connection
from tickseal.engine.execution.secrets import SECRET_CHARS_MIN
from tickseal.run.attempts import Job, Result
from tickseal.run.encoding import decode, encode
from tickseal.run.fields import DISPLACED, Error, Number, error
from tickseal.run.state import Run
from tickseal.run.tables import Outcome


class Access(Struct):
    """What the deployment hands to one attempt."""

    secrets: dict[str, str]
    connection: Connection | None
    private_hosts: list[str]

    def all_secrets(self) -> dict[str, str]:
        """The secrets by slot, and the connection's credential under a name that no slot can have."""
        credential = self.connection and self.connection.credential
        return self.secrets | {"connection.secret": credential} if credential else self.secrets

    def masked_texts(self) -> list[str]:
        """All secrets, and by itself the password of a credential for Basic authentication."""
        texts = list(self.all_secrets().values())
        if self.connection and self.connection.headers.get("authorization", "").startswith("Basic "):
            password = (self.connection.credential or "").partition(":")[2]
            texts += [password] if len(password) >= SECRET_CHARS_MIN else []
        return texts


class Request(Struct):
    uses: str
    idempotency_key: str
    attempt: int
    run_id: str
    step: str
    tenant: str
    actor: str
    config: Raw
    kill_at: int
    timeout_ms: int
    access: Access


class Reply(Struct, omit_defaults=True):
    outcome: Outcome
    port: str = ""
    error: Error | None = None
    after_ms: int | None = None
    cost: Number = 0
    output_hash: str | None = None

    def encoded(self, data: bytes = b"") -> bytes:
        return b"%b\n%b" % (encode(self), data)


TIMED_OUT = Reply("timed_out").encoded()


def failure(
    outcome: Outcome, kind: str, message: str, after_ms: int | None = None, cost: Number = 0
) -> bytes:
    return Reply(outcome, "", error(kind, message), after_ms, cost).encoded()


def displaced(cause: str, cost: Number = 0) -> bytes:
    return failure("displaced", DISPLACED, f"{cause} It goes again in a process of its own.", cost=cost)


def not_begun(cause: str, after_ms: int = 0) -> bytes:
    return failure("deferred", "not_begun", cause, after_ms)


BEGUN_TOO_LATE = not_begun("No process was ready to call its handler in time.")


def request_for(run: Run, job: Job, access: Access) -> bytes:
    request = Request(
        uses=job.node.uses,
        idempotency_key=job.idempotency_key,
        attempt=job.attempt,
        run_id=run.id,
        step=job.step,
        tenant=run.tenant,
        actor=run.started.actor,
        config=Raw(job.node.config_data),
        kill_at=job.kill_at,
        timeout_ms=job.node.timeout_ms or 0,
        access=access,
    )
    return b"\n".join((encode(request), job.memo_data, job.input_data))


def parts_of(request: bytes) -> tuple[Request, bytes, bytes]:
    """A request's first line, its encoded memo and its encoded input."""
    header, memo_data, input_data = request.split(b"\n", 2)
    return decode(header, Request), memo_data, input_data


def result_of(job: Job, data: bytes) -> Result:
    header, _, value_data = data.partition(b"\n")
    reply = decode(header, Reply)
    why = reply.error
    if reply.outcome == "timed_out":
        timeout = format_duration(job.node.timeout_ms or 0)
        why = error(
            "timeout", f"The attempt was killed at its timeout of {timeout}, or at the step's deadline."
        )
    return Result(
        job.step,
        job.lease,
        reply.outcome,
        reply.port,
        value_data,
        why,
        reply.after_ms,
        reply.cost,
        reply.output_hash,
    )
