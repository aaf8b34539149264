"""tickseal runs long task chains as sealed programs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickseal.api.client import Client
    from tickseal.base.clock import ManualClock
    from tickseal.catalog.context import Context, Pending, Permanent, RetryAfter
    from tickseal.catalog.registry import Registry
    from tickseal.errors import TicksealError
    from tickseal.operations.audit import verify_export
    from tickseal.operations.engine import Engine
    from tickseal.settings import Settings

__all__ = [
    "Client",
    "Context",
    "Engine",
    "ManualClock",
    "Pending",
    "Permanent",
    "Registry",
    "RetryAfter",
    "Settings",
    "TicksealError",
    "verify_export",
]

# Each name is imported on first use, so that `tickseal --help` does not wait for the engine.
_HOMES = {
    "Client": "api.client",
    "Context": "catalog.context",
    "Engine": "operations.engine",
    "ManualClock": "base.clock",
    "Pending": "catalog.context",
    "Permanent": "catalog.context",
    "Registry": "catalog.registry",
    "RetryAfter": "catalog.context",
    "Settings": "settings",
    "TicksealError": "errors",
    "verify_export": "operations.audit",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tickseal' has no attribute {name!r}")
        return getattr(import_module(f"tickseal.{_HOMES[name]}"), name)
