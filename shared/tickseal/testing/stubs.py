"""Stands in for handlers' functions behind their real contracts, and records every call."""

import math
from asyncio import CancelledError
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

from tickseal.base.clock import Clock
from tickseal.catalog.context import Context, Permanent
from tickseal.catalog.handler import Handler
from tickseal.catalog.registry import Registry
from tickseal.engine.execution.call import call
from tickseal.engine.execution.protocol import failure, parts_of
from tickseal.errors import InvalidInput, NotFound
from tickseal.testing.inline import Answer


class Ending(Enum):
    REAL = "the real handler answers"
    TIMEOUT = "the call times out, and the real handler is not called"
    CRASH = "the call's process dies, and the real handler is not called"
    LOST = "the real handler does its work, and then the call times out"


REAL, TIMEOUT, CRASH, LOST = Ending.REAL, Ending.TIMEOUT, Ending.CRASH, Ending.LOST


class Port(NamedTuple):
    """An output on one of a handler's several ports."""

    name: str
    output: dict[str, Any] = {}


@dataclass(frozen=True)
class Call:
    uses: str
    run_id: str
    step: str
    input: dict[str, Any]
    attempt: int
    idempotency_key: str
    at: datetime


class Stubs(Registry):
    """The registry that calls go through. The engine seals and pins against the real one."""

    def __init__(self, real: Registry, clock: Clock) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.connected: set[str] = set()  # the connections that no longer lead to the real service
        self._real = real
        self._clock = clock
        self._answers: dict[tuple[str, str | None], list[Any]] = {}  # by handler and step
        self._ending = REAL  # of the call in progress
        self._input_data = b""  # of the call in progress
        self._test_failure: BaseException | None = None

    def named(self, name: str) -> list[str]:
        """The step types that `NAME` or `NAME@VERSION` stands for."""
        found = [handler.uses for handler in self._real if name in (handler.name, handler.uses)]
        if not found:
            known = ", ".join(handler.uses for handler in self._real) or "none"
            raise NotFound(f"There is no handler {name!r:.70}. The registry has: {known}.")
        return found

    def add_stub(self, name: str, step: str | None, answers: tuple[Any, ...]) -> None:
        if not answers:
            raise InvalidInput(f"The stub of {name} has no answer. Give an output, or None if it has none.")
        for uses in self.named(name):
            self._answers[uses, step] = list(answers)

    def get(self, uses: str) -> Handler | None:
        handler = self._real.get(uses)
        return handler and replace(handler, function=partial(self._stand_in, handler))

    def fail(self, fault: BaseException) -> None:
        """Have the test fail with this, once the call in progress returns."""
        self._test_failure = self._test_failure or fault

    def answer(self, request: bytes) -> Answer:
        self._ending, self._test_failure = REAL, None
        self._input_data = parts_of(request)[2]
        reply = call(self, request)
        if self._test_failure:
            raise self._test_failure
        if self._ending is CRASH:
            return Answer(failure("crashed", "crash", "The handler's process crashed, as its stub asked."))
        return Answer(reply, 0 if self._ending is REAL else math.inf)

    def _stand_in(self, handler: Handler, args: Any, ctx: Context) -> Any:
        at = datetime.fromtimestamp(self._clock.now_ms() / 1000, UTC)
        # A copy is dumped, as dumping would use up an iterator in the handler's own arguments.
        given = handler.input_model.model_validate_json(self._input_data).model_dump(
            mode="json", by_alias=True
        )
        self.calls.append(
            Call(handler.uses, ctx.run_id, ctx.step_id, given, ctx.attempt, ctx.idempotency_key, at)
        )
        with self._watched():
            answer = self._play(handler, self._next(handler.uses, ctx.step_id), args, ctx)
        return self._awaited(answer) if isinstance(answer, Awaitable) else answer

    async def _awaited(self, answer: Awaitable[Any]) -> Any:
        with self._watched():
            return await answer

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """The engine would take a failed assertion or Ctrl-C for the step's failure, and retry it."""
        try:
            yield
        except BaseException as fault:
            is_ordinary = isinstance(fault, Exception | SystemExit | CancelledError)
            if isinstance(fault, AssertionError) or not is_ordinary:
                self.fail(fault)
            raise

    def _next(self, uses: str, step: str) -> Any:
        for key in (step, step.partition("[")[0] if step.endswith("]") else step, None):
            if answers := self._answers.get((uses, key)):
                return answers.pop(0) if len(answers) > 1 else answers[0]
        return REAL

    def _play(self, handler: Handler, answer: Any, args: Any, ctx: Context) -> Any:
        if callable(answer) and not isinstance(answer, type):
            answer = answer(args, ctx)
        if isinstance(answer, Ending):
            self._ending = answer
            return self._call_real(handler, args, ctx) if answer in (REAL, LOST) else None
        if isinstance(answer, BaseException) or (isinstance(answer, type) and issubclass(answer, Exception)):
            raise answer
        return _on_port(handler, answer) if isinstance(answer, Port) else answer

    def _call_real(self, handler: Handler, args: Any, ctx: Context) -> Any:
        if ctx.connection and ctx.connection.name not in self.connected:
            raise AssertionError(
                f"Step {ctx.step_id} would call the real service of the connection {ctx.connection.name}. "
                f"Give it another with connect(), or stub {handler.name}."
            )
        return handler.function(args, ctx)


def _on_port(handler: Handler, port: Port) -> Any:
    if port.name not in handler.ports:
        raise Permanent(f"{handler.uses} has no port {port.name!r}. It has: {', '.join(handler.ports)}.")
    try:
        return handler.ports[port.name].model_validate(port.output)
    except ValueError as fault:
        raise Permanent(f"The output does not fit the contract of {handler.uses}. {fault}") from None
