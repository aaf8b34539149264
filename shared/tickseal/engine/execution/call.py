"""One call of a handler, from request bytes to reply bytes.

A request is three lines of JSON: a `Request`, the memo and the input. A reply is a line with the outcome,
port, error, wait and cost, and then the output or the memo.
"""

import json
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

from tickseal.base.durations import format_duration
from tickseal.base.values import Json, encoded
from tickseal.catalog.context import Connection, Context, Pending, Permanent, RetryAfter
from tickseal.catalog.registry import Registry
from tickseal.engine.execution.calling import arguments, memos, outputs
from tickseal.engine.execution.calling.failures import Failure, described, judged
from tickseal.engine.execution.calling.finder import Finder
from tickseal.engine.execution.calling.logs import masked_logs
from tickseal.engine.execution.calling.masks import Masker
from tickseal.engine.execution.calling.process_state import isolated
from tickseal.engine.execution.secrets import SECRET_CHARS_MIN
from tickseal.errors import InvalidInput
from tickseal.run.attempts import Job, Result
from tickseal.run.events import error
from tickseal.run.state import Run

TIMED_OUT = encoded(["timed_out", "", None, 0, 0])

_log = logging.getLogger("tickseal.handler")


class Access(NamedTuple):
    """What the deployment hands to one attempt."""

    secrets: dict[str, str]
    connection: Connection | None
    private_hosts: list[str]


class Request(NamedTuple):
    uses: str
    idempotency_key: str
    attempt: int
    run_id: str
    step: str
    tenant: str
    actor: str
    config: Json
    kill_at: int
    timeout_ms: int
    secrets: dict[str, str]
    connection: dict[str, Json] | None  # the fields of a `Connection`
    private_hosts: list[str]

    def all_secrets(self) -> dict[str, str]:
        """The secrets by slot, and the connection's credential under a name that no slot can have."""
        credential = self.connection and self.connection["credential"]
        return self.secrets | {"connection.secret": credential} if credential else self.secrets

    def masked_texts(self) -> list[str]:
        """All secrets, and by itself the password of a credential for Basic authentication."""
        texts = list(self.all_secrets().values())
        if self.connection and self.connection["headers"].get("authorization", "").startswith("Basic "):
            password = (self.connection["credential"] or "").partition(":")[2]
            texts += [password] if len(password) >= SECRET_CHARS_MIN else []
        return texts


def request_for(run: Run, job: Job, access: Access) -> bytes:
    request = Request(
        uses=job.node.uses,
        idempotency_key=job.idempotency_key,
        attempt=job.attempt,
        run_id=run.id,
        step=job.step,
        tenant=run.tenant,
        actor=run.started["actor"],
        config=job.node.config,
        kill_at=job.kill_at,
        timeout_ms=job.node.timeout_ms or 0,
        secrets=access.secrets,
        connection=vars(access.connection) if access.connection else None,
        private_hosts=access.private_hosts,
    )
    return b"\n".join((encoded(request), encoded(job.memo), job.input_data))


def parts_of(request: bytes) -> tuple[Request, bytes, bytes]:
    """A request's first line, its encoded memo and its encoded input."""
    header, memo_data, input_data = request.split(b"\n", 2)
    return Request(*json.loads(header.decode())), memo_data, input_data


def result_of(job: Job, reply: bytes) -> Result:
    header, _, data = reply.partition(b"\n")
    outcome, port, why, after_ms, cost = json.loads(header.decode())
    if outcome == "timed_out":
        timeout = format_duration(job.node.timeout_ms or 0)
        why = error(
            "timeout", f"The attempt was killed at its timeout of {timeout}, or at the step's deadline."
        )
    return Result(job.step, job.lease, outcome, port, data, why, after_ms, cost)


def failure(outcome: str, kind: str, message: str, after_ms: int = 0, cost: float = 0) -> bytes:
    return encoded([outcome, "", error(kind, message), after_ms, cost])


def call(registry: Registry, request: bytes, on_tasks_left: Callable[[], object] = bool) -> bytes:
    """`on_tasks_left` is called if the handler returned with async tasks or timers to cancel."""
    return isolated(_Attempt(registry, request, on_tasks_left).reply)


class _Attempt:
    def __init__(self, registry: Registry, request: bytes, on_tasks_left: Callable[[], object]) -> None:
        self._request, self._memo_data, self._input_data = parts_of(request)
        handler = registry.get(self._request.uses)
        assert handler is not None, "the lease checked the pin"
        self._handler = handler
        self._on_tasks_left = on_tasks_left
        self._context = _context(self._request)
        self._secrets = self._request.all_secrets()
        self._masker = Masker(self._request.masked_texts()) if self._secrets else None

    def reply(self) -> bytes:
        if self._masker is None:
            return self._run()
        with masked_logs(self._masker):
            return self._run()

    def _run(self) -> bytes:
        """A broken contract is broken on every attempt, so only the handler's own exceptions are retried."""
        try:
            args = self._arguments()
        except (Permanent, RetryAfter) as fault:  # from a validator, before anything was done
            return self._failed(judged(fault))
        except BaseException as fault:
            return self._refused("input", fault)
        try:
            answer = self._answer(args)
        except BaseException as fault:
            return self._failed(judged(fault))
        try:
            return self._stored(answer)
        except BaseException as fault:  # even a serialiser's `Permanent`: the handler has done its work
            return self._refused("output", fault)

    def _arguments(self) -> BaseModel:
        handler = self._handler
        if handler.config_model:
            config_data, what = encoded(self._request.config), f"The config of {handler.uses}"
            self._context.config = arguments.parsed(handler.config_model, config_data, what)
        return arguments.parsed(handler.input_model, self._input_data, f"The input of {handler.uses}")

    def _answer(self, args: BaseModel) -> Any:
        if self._memo_data != b"null":
            self._context.memo = memos.restored(json.loads(self._memo_data), self._secrets)
        answer = self._handler.function(args, self._context)
        if isinstance(answer, BaseModel) or not isinstance(answer, Awaitable):
            return answer
        from tickseal.engine.execution.calling.event_loop import awaited  # asyncio is slow to import

        return awaited(answer, self._on_tasks_left)

    def _stored(self, answer: Any) -> bytes:
        finder, cost = Finder(self._secrets) if self._secrets else None, self._context.cost
        if isinstance(answer, Pending):
            header = ["polled", "", None, _wait_ms(answer.after), cost]
            data = memos.stored(answer.memo, finder, f"The memo of {self._handler.uses}")
        else:
            port, data = outputs.port_and_data(self._handler, answer, finder)
            header = ["succeeded", port, None, 0, cost]
        return encoded(header) + b"\n" + data

    def _refused(self, kind: str, fault: BaseException) -> bytes:
        message = described(fault)
        if not isinstance(fault, InvalidInput):
            message = f"The {kind} does not fit the contract of {self._handler.uses}. {message}"
        return self._failed(Failure("refused", kind, message))

    def _failed(self, why: Failure) -> bytes:
        message = self._masker.text(why.message) if self._masker else why.message
        return failure(why.outcome, why.kind, message, _wait_ms(why.after_s), self._context.cost)


def _context(request: Request) -> Context:
    return Context(
        idempotency_key=request.idempotency_key,
        attempt=request.attempt,
        run_id=request.run_id,
        step_id=request.step,
        tenant=request.tenant,
        actor=request.actor,
        config=None,
        secrets=dict(request.secrets),
        deadline=datetime.fromtimestamp(request.kill_at / 1000, UTC),
        memo=None,
        log=logging.LoggerAdapter(_log, {"run_id": request.run_id, "step_id": request.step}),
        timeout_s=request.timeout_ms / 1000,
        connection=Connection(**request.connection) if request.connection else None,
        private_hosts=request.private_hosts,
    )


def _wait_ms(seconds: float) -> int:
    """Any wait is cut to the step's deadline later, so this bound only keeps the number finite."""
    return round(min(seconds, 1e12) * 1000)
