"""A deployment's allow-list: the only functions that a program can run."""

import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, TypeGuard, TypeVar

from pydantic import BaseModel

from tickseal.base.durations import duration_ms
from tickseal.catalog.context import Pending
from tickseal.catalog.contract import Effect, Tier
from tickseal.catalog.handler import ConnectionUse, Empty, Handler
from tickseal.catalog.names import FAILURE_PORTS, IDENTIFIER_RULE, PORT_RULE, is_identifier, is_name, is_port
from tickseal.errors import InvalidInput

Function = TypeVar("Function", bound=Callable[..., Any])

_SIGNATURE = "Write it like `def handler(args: Input, ctx: Context) -> Output`, with pydantic models."


class Registry:
    def __init__(self) -> None:
        self._handlers: dict[str, Handler] = {}

    def handler(
        self,
        name: str,
        *,
        version: int | None = None,
        effect: Effect | None = None,
        tier: Tier | None = None,
        idempotent: bool | None = None,
        config: type[BaseModel] | None = None,
        secrets: Sequence[str] = (),
        ports: Mapping[str, type[BaseModel]] | None = None,
        timeout: str | float | None = None,
        retry: Mapping[str, str | float] | None = None,
        deadline: str | float | None = None,
        connection: bool = False,
        connection_needs: Sequence[str] = (),
        sends_key: bool = False,
        shared: bool | None = None,
    ) -> Callable[[Function], Function]:
        """Register the decorated function as the step type `name@version`. `effect` is required too."""
        _check_name(name)

        def register(function: Function) -> Function:
            try:
                hints = _hints(function)
                handler = Handler(
                    name,
                    _version(version),
                    function,
                    _input_model(function, hints),
                    _config_model(config),
                    {"success": _output_model(hints)} if ports is None else _ports(ports),
                    _slots(secrets),
                    *_authority(effect, tier, idempotent),
                    timeout_ms=_limit_ms(timeout),
                    deadline_ms=_limit_ms(deadline),
                    retry=_retry(retry),
                    connection=_connection_use(connection, config, connection_needs, sends_key),
                    shared=_shared(shared, function, effect == "pure" or bool(idempotent or sends_key)),
                )
            except InvalidInput as error:
                raise InvalidInput(f"Cannot register the handler {name}. {error}") from None
            self.add(handler)
            return function

        return register

    def get(self, uses: str) -> Handler | None:
        return self._handlers.get(uses)

    def include(self, other: "Registry") -> None:
        """Allow the handlers that `other` has now. One that arrives by two routes is no repeat."""
        _require(isinstance(other, Registry), f"Cannot include {other!r:.60}. Give a Registry.")
        for handler in other:
            if self.get(handler.uses) is not handler:
                self.add(handler)

    def fingerprints(self) -> dict[str, str]:
        return {handler.uses: handler.contract.fingerprint for handler in self}

    def __iter__(self) -> Iterator[Handler]:
        return iter(sorted(self._handlers.values(), key=lambda handler: (handler.name, handler.version)))

    def __len__(self) -> int:
        return len(self._handlers)

    def add(self, handler: Handler) -> None:
        if earlier := self.get(handler.uses):
            raise InvalidInput(
                f"The handler {handler.uses} is already registered, as {earlier.function.__module__}."
                f"{earlier.function.__qualname__}. Give this one another name or version."
            )
        self._handlers[handler.uses] = handler


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidInput(message)


def _is_model(value: object) -> TypeGuard[type[BaseModel]]:
    return isinstance(value, type) and BaseModel in value.__mro__[1:]


def _check_name(name: str) -> None:
    _require(
        is_name(name),
        f"{name!r:.70} is not a handler name. Use at most 64 letters, digits, dots, hyphens and underscores, "
        'as in @registry.handler("shop.refund", version=1, effect="pure").',
    )
    _require(
        name.partition(".")[0] != "core",
        f"The handler name {name} is reserved: core.* are the built-in steps. Use a prefix of your own.",
    )


def _version(version: int | None) -> int:
    if type(version) is not int or version < 1:
        raise InvalidInput(f"Its version is {version!r}. Give a whole number from 1, such as version=1.")
    return version


def _authority(
    effect: Effect | None, tier: Tier | None, idempotent: bool | None
) -> tuple[Effect, Tier, bool]:
    if effect == "pure":
        _require(
            tier in (None, "T0") and idempotent in (None, True),
            'A pure handler is T0 and idempotent. Drop tier and idempotent, or say effect="external".',
        )
        return effect, "T0", True
    if effect != "external":
        raise InvalidInput(
            f'Its effect is {effect!r}. Say effect="pure" if it only computes, or effect="external".'
        )
    if tier is None or tier not in ("T1", "T2", "T3"):
        raise InvalidInput(
            f'It is external and its tier is {tier!r}. Say tier="T1" for a read or a harmless write, '
            '"T2" for a consequential one, or "T3" for an irreversible one.'
        )
    if not isinstance(idempotent, bool):
        raise InvalidInput(
            "It is external and does not say whether it is idempotent. Say idempotent=True if a second call "
            "with the same ctx.idempotency_key does no harm, and idempotent=False otherwise."
        )
    return effect, tier, idempotent


def _shared(shared: bool | None, function: Callable[..., Any], may_be_idempotent: bool) -> bool:
    if shared is None:
        return may_be_idempotent and inspect.iscoroutinefunction(function)
    _require(isinstance(shared, bool), f"Its shared is {shared!r:.60}. Say True or False.")
    _require(
        may_be_idempotent or not shared,
        "It is not idempotent, so another call's crash would leave its outcome unknown. Drop shared=True.",
    )
    return shared


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    inner = inspect.unwrap(function)
    _require(inspect.isfunction(inner) or inspect.ismethod(inner), f"It is not a function. {_SIGNATURE}")
    _require(
        not inspect.isgeneratorfunction(function) and not inspect.isasyncgenfunction(function),
        "It is a generator. Return its output instead of yielding it.",
    )
    try:
        return typing.get_type_hints(function)
    except NameError as error:
        raise InvalidInput(
            f"Its annotations cannot be read: {error}. Define that name in the module, above the handler."
        ) from None


def _input_model(function: Callable[..., Any], hints: dict[str, Any]) -> type[BaseModel]:
    signature = inspect.signature(function)
    try:
        signature.bind("args", "ctx")
    except TypeError:
        raise InvalidInput(f"It cannot be called with two arguments. {_SIGNATURE}") from None
    model = hints.get(next(iter(signature.parameters)))
    if not _is_model(model):
        raise InvalidInput(f"Its first parameter is not annotated with a model. {_SIGNATURE}")
    return model


def _config_model(config: type[BaseModel] | None) -> type[BaseModel] | None:
    _require(
        config is None or _is_model(config), f"Its config is {config!r:.60}. Give a pydantic model class."
    )
    return config


def _output_model(hints: dict[str, Any]) -> type[BaseModel]:
    _require("return" in hints, f"It has no return annotation. {_SIGNATURE}")
    returned = hints["return"]
    is_union = typing.get_origin(returned) in (typing.Union, types.UnionType)
    outcomes = [one for one in (typing.get_args(returned) if is_union else [returned]) if one is not Pending]
    _require(
        len(outcomes) < 2,
        'It returns several types. Give each a port, as in ports={"found": Found, "missing": Missing}.',
    )
    model = outcomes[0] if outcomes else None
    if model is types.NoneType:
        return Empty
    if not _is_model(model):
        raise InvalidInput(f"Its return annotation is neither a model nor None. {_SIGNATURE}")
    return model


def _ports(ports: Mapping[str, type[BaseModel]]) -> dict[str, type[BaseModel]]:
    _require(
        isinstance(ports, Mapping) and ports and all(map(_is_model, ports.values())),
        'Its ports do not map names to pydantic models. Write ports={"found": Found, "missing": Missing}.',
    )
    for port in ports:
        _require(is_port(port), f"{port!r:.70} is not a port name. Use {PORT_RULE}.")
        _require(port not in FAILURE_PORTS, f"The port {port} is reserved for failures. Name it otherwise.")
    for (port, model), (other_port, other) in permutations(ports.items(), 2):
        _require(
            not issubclass(model, other),
            f"A result of type {model.__name__} would fit both the ports {port} and {other_port}. "
            "Give each port a model of its own that does not inherit from another port's.",
        )
    return dict(ports)


def _slots(secrets: Sequence[str]) -> list[str]:
    _require(
        isinstance(secrets, list | tuple | set | frozenset) and all(map(is_identifier, secrets)),
        f'Its secrets are not a list of slot names, such as ["api_key"]. A slot has {IDENTIFIER_RULE}.',
    )
    return sorted(set(secrets))


def _connection_use(
    connection: bool, config: type[BaseModel] | None, needs: Sequence[str], sends_key: bool
) -> ConnectionUse | None:
    if not connection:
        _require(not needs and not sends_key, "It says how it uses a connection. Add connection=True.")
        return None
    field = config.model_fields.get("connection") if config else None
    _require(
        field and field.annotation is str and field.alias in (None, "connection"),
        "Its config cannot name a connection. Give it a config model with the field `connection: str`.",
    )
    _require(
        isinstance(needs, list | tuple) and all(map(is_identifier, needs)),
        'Its connection_needs are not a list of options. Write them like ["region"].',
    )
    return ConnectionUse(tuple(needs), sends_key)


def _limit_ms(duration: str | float | None) -> int | None:
    limit_ms = None if duration is None else duration_ms(duration)
    _require(limit_ms != 0, "A timeout or deadline of zero leaves it no time to run. Give a longer one.")
    return limit_ms


def _retry(retry: Mapping[str, Any] | None) -> dict[str, int]:
    retry = {} if retry is None else retry
    _require(
        isinstance(retry, Mapping) and retry.keys() <= {"attempts", "backoff", "max_backoff"},
        f'Its retry is {retry!r:.80}. Give any of {{"attempts": 5, "backoff": "2s", "max_backoff": "5m"}}.',
    )
    attempts = retry.get("attempts", 1)
    _require(
        type(attempts) is int and attempts > 0, f"It has {attempts!r} attempts. Give a whole number from 1."
    )
    return {
        key if key == "attempts" else f"{key}_ms": value if key == "attempts" else duration_ms(value)
        for key, value in retry.items()
    }
