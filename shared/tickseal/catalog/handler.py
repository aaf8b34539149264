"""One registered function, with the contract that it promises."""

import hashlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from pydantic import BaseModel, PydanticUserError

from tickseal.catalog.contract import Contract, Effect, Tier
from tickseal.catalog.schemas import schema_of
from tickseal.errors import InvalidInput


class Empty(BaseModel):
    """The output of a handler that returns None, and the config of one that takes none."""


@dataclass(frozen=True)
class ConnectionUse:
    needs: tuple[str, ...]  # the options without which a connection is of no use to the handler
    sends_key: bool  # so a provider that deduplicates makes the handler idempotent


@dataclass(frozen=True, eq=False)
class Handler:
    name: str
    version: int
    function: Callable[..., Any]
    input_model: type[BaseModel]
    config_model: type[BaseModel] | None
    ports: dict[str, type[BaseModel]]
    secrets: list[str]
    effect: Effect
    tier: Tier
    idempotent: bool
    # The handler's own defaults for a step. They are sealed into programs, and are no part of the contract.
    timeout_ms: int | None
    deadline_ms: int | None
    retry: dict[str, int]  # any of attempts, backoff_ms and max_backoff_ms
    connection: ConnectionUse | None = None
    shared: bool = False  # its idempotent calls may be in one process together

    @property
    def uses(self) -> str:
        return f"{self.name}@{self.version}"

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @cached_property
    def contract(self) -> Contract:
        try:
            return Contract(
                input=schema_of(self.input_model, "validation"),
                config=schema_of(self.config_model or Empty, "validation"),
                ports={port: schema_of(model, "serialization") for port, model in self.ports.items()},
                secrets=sorted(self.secrets),
                tier=self.tier,
                effect=self.effect,
                idempotent=self.idempotent,
                waits=False,
                retries=True,
            )
        except PydanticUserError as error:
            raise InvalidInput(
                f"The handler {self.uses} has a model with no JSON Schema: {error.message.rstrip('.')}. "
                "Give its fields types that JSON can hold."
            ) from None

    @cached_property
    def code_digest(self) -> str:
        """Names the function's own code on this version of Python, but not the code that it calls."""
        code = inspect.unwrap(self.function).__code__
        return hashlib.sha256(_described(code).encode()).hexdigest()[:16]


def _described(value: object) -> str:
    """Text for a code object or a constant, free of addresses, paths, line numbers and hash order."""
    if isinstance(value, CodeType):
        value = (value.co_code, value.co_exceptiontable, value.co_names, value.co_consts)
    if isinstance(value, tuple):
        return f"({','.join(map(_described, value))})"
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_described, value)))}}}"
    return ascii(value)
