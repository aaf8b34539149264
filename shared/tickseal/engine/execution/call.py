"""One call of a handler, in the process that runs it: from the bytes of a request to those of its reply."""

import json
import logging
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from tickseal.catalog.context import Context, Pending, Permanent, RetryAfter, Watch
from tickseal.catalog.registry import Registry
from tickseal.engine.execution.calling import arguments, memos, outputs
from tickseal.engine.execution.calling.failures import Failure, described, judged
from tickseal.engine.execution.calling.finder import SecretFinder
from tickseal.engine.execution.calling.logs import masked_logs
from tickseal.engine.execution.calling.masks import Masker
from tickseal.engine.execution.calling.process_state import isolated
from tickseal.engine.execution.protocol import Reply, Request, failure, parts_of
from tickseal.errors import InvalidInput

_log = logging.getLogger("tickseal.handler")


def call(
    registry: Registry,
    request: bytes,
    on_tasks_left: Callable[[], object] = bool,
    watch: Watch | None = None,
) -> bytes:
    """Make a call that has this process to itself, and return the encoded reply.

    `on_tasks_left` is called if the handler returned with async tasks or timers to cancel.
    """
    attempt = Attempt(registry, request, watch)
    if attempt.masker is None:
        return isolated(_reply_of, attempt, on_tasks_left)
    with masked_logs(attempt.masker):
        return isolated(_reply_of, attempt, on_tasks_left)


def _reply_of(attempt: "Attempt", on_tasks_left: Callable[[], object]) -> bytes:
    begun = attempt.begin()
    if isinstance(begun, bytes):
        return begun
    from tickseal.engine.execution.calling.event_loop import awaited  # asyncio is slow to import

    try:
        answer = awaited(begun, on_tasks_left)
    except BaseException as fault:
        return attempt.raised(fault)
    return attempt.returned(answer)


class Attempt:
    """Reads the input, calls the handler and encodes its output.

    An input or output that breaks the contract would do so on every attempt, so it is refused for good.
    Only the handler's own exceptions are retried.
    """

    def __init__(self, registry: Registry, request: bytes, watch: Watch | None) -> None:
        self._request, self._memo_data, self._input_data = parts_of(request)
        handler = registry.get(self._request.uses)
        assert handler is not None, "the lease checked the pin"
        self.handler = handler
        self.context = _context(self._request, watch)
        self._secrets = self._request.access.all_secrets()
        self.masker = Masker(self._request.access.masked_texts()) if self._secrets else None
        self.fault: BaseException | None = None  # what ended it, if anything did

    def begin(self) -> bytes | Awaitable[Any]:
        """The reply or, for an async handler, what to await before `returned` or `raised` gives the reply."""
        try:
            args = self._arguments()
        except (Permanent, RetryAfter) as fault:  # from a validator, before anything was done
            return self.raised(fault)
        except BaseException as fault:
            return self._refused("input", fault)
        try:
            if self._memo_data != b"null":
                self.context.memo = memos.restored(json.loads(self._memo_data), self._secrets)
            answer = self.handler.function(args, self.context)
        except BaseException as fault:
            return self.raised(fault)
        return answer if isinstance(answer, Awaitable) else self.returned(answer)

    def returned(self, answer: Any) -> bytes:
        try:
            return self._stored(answer)
        except BaseException as fault:  # even a serialiser's `Permanent`: the handler has done its work
            return self._refused("output", fault)

    def raised(self, fault: BaseException) -> bytes:
        self.fault = fault
        return self._failed(judged(fault))

    def _arguments(self) -> BaseModel:
        handler = self.handler
        if handler.config_model:
            config_data, what = bytes(self._request.config), f"The config of {handler.uses}"
            self.context.config = arguments.parsed(handler.config_model, config_data, what)
        data, self._input_data = self._input_data, b""  # which a call that waits need not hold
        return arguments.parsed(handler.input_model, data, f"The input of {handler.uses}")

    def _stored(self, answer: Any) -> bytes:
        finder, cost = SecretFinder(self._secrets) if self._secrets else None, self.context.cost
        if isinstance(answer, Pending):
            reply = Reply("polled", after_ms=_wait_ms(answer.after), cost=cost)
            data = memos.stored(answer.memo, finder, f"The memo of {self.handler.uses}")
        else:
            port, data, data_hash = outputs.stored(self.handler, answer, finder)
            reply = Reply("succeeded", port, cost=cost, output_hash=data_hash)
        return reply.encoded(data)

    def _refused(self, kind: str, fault: BaseException) -> bytes:
        self.fault, message = fault, described(fault)
        if not isinstance(fault, InvalidInput):
            message = f"The {kind} does not fit the contract of {self.handler.uses}. {message}"
        return self._failed(Failure("refused", kind, message))

    def _failed(self, why: Failure) -> bytes:
        message = self.masker.text(why.message) if self.masker else why.message
        return failure(
            why.outcome,
            why.kind,
            message,
            None if why.after_s is None else _wait_ms(why.after_s),
            self.context.cost,
        )


def _context(request: Request, watch: Watch | None) -> Context:
    return Context(
        idempotency_key=request.idempotency_key,
        attempt=request.attempt,
        run_id=request.run_id,
        step_id=request.step,
        tenant=request.tenant,
        actor=request.actor,
        config=None,
        secrets=dict(request.access.secrets),
        deadline=datetime.fromtimestamp(request.kill_at / 1000, UTC),
        memo=None,
        log=logging.LoggerAdapter(_log, {"run_id": request.run_id, "step_id": request.step}),
        timeout_s=request.timeout_ms / 1000,
        connection=request.access.connection,
        private_hosts=request.access.private_hosts,
        _watch=watch,
    )


def _wait_ms(seconds: float) -> int:
    """Any wait is cut to the step's deadline later, so this bound only keeps the number finite."""
    return round(min(seconds, 1e12) * 1000)
