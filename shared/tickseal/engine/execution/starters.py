"""The two ways to start a handler process, and how a spawned one comes by the handlers."""

import logging
import pickle
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from typing import NamedTuple, Protocol

from tickseal.catalog.registry import Registry
from tickseal.engine.execution import frames, processes
from tickseal.engine.execution.calling.failures import described
from tickseal.engine.execution.frames import Channel
from tickseal.engine.execution.processes import Child
from tickseal.engine.execution.serving import alone
from tickseal.engine.execution.serving.ends import Descriptors, Ends
from tickseal.errors import InvalidInput


class Starter(Protocol):
    def start(self, descriptors: Descriptors, channel: Channel, *, is_shared: bool) -> Child:
        """`descriptors` are the child's ends, and `channel` is the worker's."""


def must_spawn(start_method: str | None) -> bool:
    """The system libraries of macOS start threads of their own, and may crash in a forked child."""
    return sys.platform == "darwin" if start_method is None else start_method == "spawn"


class Forker:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def start(self, descriptors: Descriptors, channel: Channel, *, is_shared: bool) -> Child:
        serve = _server(is_shared)  # imported here, once for all children
        return processes.fork(lambda: serve(self._registry, Ends(descriptors)), descriptors)


class _Boot(NamedTuple):
    """What a spawned process is told first."""

    home: tuple[str, str] | None  # a module and its attribute, if the registry can be imported
    by_value: bytes | str  # the pickled handlers, or why there are none
    fingerprints: dict[str, str]
    log_level: int | None  # if the worker shows its handlers' logs


class Spawner:
    def __init__(self, registry: Registry, inherited: Collection[int]) -> None:
        self._registry = registry
        self._inherited = inherited

    def start(self, descriptors: Descriptors, channel: Channel, *, is_shared: bool) -> Child:
        child = processes.spawn(_boot, [is_shared, *descriptors], [*descriptors, *self._inherited])
        channel.send(frames.BOOT, data=self._boot)
        return child

    @cached_property
    def _boot(self) -> bytes:
        import cloudpickle  # type: ignore[import-untyped]

        try:
            # Copies, which have not cached their contracts, so that the child works those out from its code.
            by_value = cloudpickle.dumps([replace(handler) for handler in self._registry])
        except Exception as fault:
            by_value = described(fault)
        log = logging.getLogger("tickseal.handler")
        level = log.getEffectiveLevel() if log.hasHandlers() else None
        return pickle.dumps(_Boot(_home_of(self._registry), by_value, self._registry.fingerprints(), level))


def _server(is_shared: bool) -> Callable[[Registry, Ends], None]:
    if not is_shared:
        return alone.serve
    from tickseal.engine.execution.serving import shared  # asyncio is slow to import

    return shared.serve


def _home_of(registry: Registry) -> tuple[str, str] | None:
    for name, module in list(sys.modules.items()):
        for attribute, value in list(getattr(module, "__dict__", {}).items()):
            if value is registry and name not in ("__main__", "__mp_main__"):
                return name, attribute
    return None


def _boot(is_shared: bool, *numbers: int) -> None:
    ends = Ends(Descriptors(*numbers))
    ends.channel.stream.setblocking(True)
    boot: _Boot = pickle.loads(ends.channel.receive_one()[2])
    try:
        registry = _registry_of(boot)
    except _NoHandlers as fault:
        ends.channel.send(frames.UNFIT, data=str(fault).encode(errors="replace"))
        return
    if boot.log_level is not None:
        logging.basicConfig()
        logging.getLogger("tickseal.handler").setLevel(boot.log_level)
    _server(is_shared)(registry, ends)


class _NoHandlers(Exception):
    pass


def _registry_of(boot: _Boot) -> Registry:
    """The worker's handlers, with the very contracts that it checks the seals against."""
    causes = []
    for load in (_imported, _unpickled) if boot.home else (_unpickled,):
        try:
            registry = load(boot)
        except (Exception, SystemExit) as fault:
            causes.append(f"{described(fault).rstrip('.')}. Keep them in a module that can be imported.")
            continue
        if boot.fingerprints.items() <= registry.fingerprints().items():
            return registry
        causes.append("Their contracts have changed since the worker started. Restart it.")
    raise _NoHandlers(causes[0])


def _imported(boot: _Boot) -> Registry:
    assert boot.home is not None
    registry: Registry = getattr(import_module(boot.home[0]), boot.home[1])
    return registry


def _unpickled(boot: _Boot) -> Registry:
    if isinstance(boot.by_value, str):
        raise InvalidInput(f"They cannot be pickled: {boot.by_value}")
    registry = Registry()
    for handler in pickle.loads(boot.by_value):
        registry.add(handler)
    return registry
