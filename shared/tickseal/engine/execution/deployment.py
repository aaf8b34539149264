"""What this deployment lets a sealed step do: the checks of pins, grants, secrets and connections."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from tickseal.base.advice import advice
from tickseal.base.clock import has_come
from tickseal.catalog.context import Connection
from tickseal.catalog.handler import ConnectionUse
from tickseal.catalog.registry import Registry
from tickseal.engine.execution.protocol import Access
from tickseal.engine.execution.requirements import connection_fault, grant_fault, timeout_fault
from tickseal.engine.execution.secrets import Secrets
from tickseal.engine.lifecycle.disabling import read_reasons, why_disabled
from tickseal.journal.journal import Ledger
from tickseal.program.compiled import Node
from tickseal.run.attempts import Need
from tickseal.run.builtins import BUILTINS
from tickseal.run.decide import Obstacle
from tickseal.run.state import RunState
from tickseal.settings import Settings

DISABLED_CACHE_MS = 1_000  # reading what is disabled for each step would double a step's requests


def pin_fault(uses: str, pinned: str, offered: str | None) -> str | None:
    """Why a handler with the offered fingerprint cannot run a step type as it was sealed."""
    if uses in BUILTINS:
        return None
    if offered is None:
        return (
            f"The handler {uses} is not in this deployment's registry. "
            "Add it, beside any newer version, or name the right registry."
        )
    if offered != pinned:
        return (
            f"The contract of {uses} differs from the one that was sealed. "
            "Restore it, and give the changed handler a new version."
        )
    return None


def _throttles_of(settings: Settings, uses: str, connection: str | None) -> tuple[str, ...]:
    return tuple(name for name, throttle in settings.throttles.items() if throttle.covers(uses, connection))


@dataclass(frozen=True)
class Offer:
    """What a deployment has, or is about to have, for its steps."""

    fingerprints: Mapping[str, str]
    connection_needs: Mapping[str, Sequence[str]]
    settings: Settings
    tick_ms: int | None

    def faults(self, node: Node) -> list[str]:
        """Whatever would block this step, but for an unset secret, which only a tick may read."""
        options = self.connection_needs.get(node.uses)
        found = [
            pin_fault(node.uses, node.fingerprint, self.fingerprints.get(node.uses)),
            *(grant_fault(self.settings, node, reference) for reference in node.secrets.values()),
            None if options is None else connection_fault(self.settings, node, options),
            timeout_fault(node, self.tick_ms),
        ]
        return [fault for fault in found if fault]


class Deployment:
    def __init__(self, ledger: Ledger, registry: Registry, settings: Settings, secrets: Secrets) -> None:
        self._ledger = ledger
        self._disabled: dict[tuple[str, str], tuple[dict[str, str], int]] = {}  # and until when they hold
        self._registry = registry
        self._settings = settings
        self._secrets = secrets
        self._throttles_of = cache(partial(_throttles_of, settings))

    def begin_tick(self) -> None:
        """Forget which workflows were disabled, so that this tick reads that anew."""
        self._disabled.clear()

    def obstacle(self, state: RunState, node: Node) -> Obstacle | None:
        tenant, handler = state.run.tenant, self._registry.get(node.uses)
        if why := self._why_disabled(state):
            return Obstacle("disabled", why)
        if why := pin_fault(node.uses, node.fingerprint, handler.contract.fingerprint if handler else None):
            return Obstacle("contract" if handler else "handler", why)
        for reference in node.secrets.values():
            if why := grant_fault(self._settings, node, reference) or self._why_unset(tenant, reference):
                return Obstacle("secret", why)
        why = self._connection_fault(tenant, node)
        return Obstacle("connection", why) if why else None

    def is_idempotent(self, node: Node) -> bool:
        """Whether the step is safe to repeat.

        It is if its sealed contract says so, or if its handler sends the idempotency key to a provider that
        deduplicates.
        """
        if node.is_idempotent:
            return True
        use = self._connection_use(node)
        if use is None or not use.sends_key:
            return False
        connection = self._settings.connections.get(node.config.get("connection"))
        return connection is not None and connection.deduplicates

    def code_digest(self, node: Node) -> str:
        handler = self._registry.get(node.uses)
        return handler.code_digest if handler else ""

    def need_of(self, tenant: str, node: Node) -> Need:
        handler, settings = self._registry.get(node.uses), self._settings
        assert handler is not None, "`obstacle` has checked the pin"
        connection = node.config["connection"] if handler.connection else None
        throttles = self._throttles_of(node.uses, connection)
        if not (handler.shared and self.is_idempotent(node)):
            return Need(None, throttles)
        if not (node.secrets or connection):
            return Need((tenant,), throttles)
        references = set(node.secrets.values())
        if connection and (credential := settings.connections[connection].secret):
            references.add(credential)
        return Need((tenant, *sorted(references)), throttles)

    def access_for(self, tenant: str, node: Node) -> Access:
        """The step's secrets and connection, as `obstacle` last read them.

        It does not read the vault again, so it cannot fail once the step is leased.
        """
        slots = {slot: self._secrets.last_read(tenant, reference) for slot, reference in node.secrets.items()}
        return Access(slots, self._connection(tenant, node), self._settings.fetch.private_hosts)

    def _connection_use(self, node: Node) -> ConnectionUse | None:
        handler = self._registry.get(node.uses)
        return handler.connection if handler else None

    def _connection(self, tenant: str, node: Node) -> Connection | None:
        if self._connection_use(node) is None:
            return None
        name = node.config["connection"]
        connection = self._settings.connections[name]
        return connection.opened(
            name, connection.secret and self._secrets.last_read(tenant, connection.secret)
        )

    def _connection_fault(self, tenant: str, node: Node) -> str | None:
        use = self._connection_use(node)
        if use is None:
            return None
        if fault := connection_fault(self._settings, node, use.needs):
            return fault
        secret = self._settings.connections[node.config["connection"]].secret
        return self._why_unset(tenant, secret) if secret else None

    def _why_unset(self, tenant: str, reference: str) -> str | None:
        if self._secrets.get(tenant, reference) is None:
            return advice(f"The secret {reference} is not set. Set it with", f"secrets set {reference}")
        return None

    def _why_disabled(self, state: RunState) -> str | None:
        key, now = (state.run.tenant, state.program.name), self._ledger.clock.now_ms()
        reasons, until = self._disabled.get(key, ({}, 0))
        if has_come(until, now, DISABLED_CACHE_MS):
            reasons = read_reasons(self._ledger.store, *key)
            self._disabled[key] = reasons, now + DISABLED_CACHE_MS
        return why_disabled(reasons, key[1], state.run.started.version) if reasons else None
