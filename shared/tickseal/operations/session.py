"""What every operation is given: an open store, and for whom it acts."""

import copy
from collections.abc import Iterator
from typing import Self

from tickseal.base.advice import advice
from tickseal.base.clock import Clock
from tickseal.base.values import checked
from tickseal.catalog.names import STORED_RUN_ID, check_tenant
from tickseal.catalog.registry import Registry
from tickseal.engine.execution.deployment import Deployment
from tickseal.engine.execution.secrets import Secrets
from tickseal.errors import NotFound
from tickseal.gateway.gateway import Gateway
from tickseal.gateway.policy_mark import PolicyMark
from tickseal.journal.journal import Journal, Ledger
from tickseal.journal.keys import Keyring
from tickseal.journal.survey import Survey
from tickseal.journal.versions import Versions
from tickseal.operations.replays import Replays
from tickseal.run.fields import Role
from tickseal.settings import Settings
from tickseal.store.cached_vault import CachedVault
from tickseal.store.port import RunKey, Store, Vault


class Session:
    def __init__(
        self,
        store: Store,
        vault: Vault,
        registry: Registry,
        settings: Settings,
        clock: Clock,
        *,
        is_local: bool,
    ) -> None:
        self.tenant = settings.tenant
        self.actor = "unknown"
        self.stack_tick_ms: int | None = None  # how long a tick lasts, if a stack's ticks run the steps
        self.registry = registry
        self.settings = settings
        self.store = store
        self.vault = vault
        self.clock = clock
        self.survey = Survey(store, is_local=is_local)
        self.survey.met_tenants.add(self.tenant)
        keyring = Keyring(vault, self.survey)
        self.policy_mark = PolicyMark(vault, keyring, self.survey, settings, store.path)
        self.policy_mark.record_early()
        keyring.before_first_use = self.policy_mark.require
        self.ledger = Ledger(store, keyring, Versions(store, keyring), clock)
        self.replays = Replays(self.ledger)
        cached = CachedVault(vault, clock, self.require_authority)
        self.secrets = Secrets(cached)
        self.gateway = Gateway(self.ledger, cached, settings, self.policy_mark, is_local=is_local)
        self.deployment = Deployment(self.ledger, registry, settings, self.secrets)

    def acting(self, actor: str | None, tenant: str | None) -> Self:
        """A session on the same store, for another caller or tenant."""
        other = copy.copy(self)
        other.actor = self.actor if actor is None else actor
        other.tenant = check_tenant(self.tenant if tenant is None else tenant)
        checked(other.actor, "The actor")
        self.survey.met_tenants.add(other.tenant)
        return other

    def require_authority(self, role: Role | None = None) -> None:
        """Refuse a process that lacks the store's keys or its policy. Signing checks the same by itself."""
        if role:
            self.ledger.keyring.require_key(role)
        else:
            self.ledger.keyring.require_own_vault()
        self.policy_mark.require()

    @property
    def writable_store(self) -> Store:
        """The store, for a change that nobody signs. Refuses a process that lacks the store's policy."""
        self.policy_mark.require()
        return self.store

    def step_types(self) -> Iterator[str]:
        for handler in self.registry:
            yield handler.uses

    def key(self, run_id: str) -> RunKey:
        if not STORED_RUN_ID.fullmatch(run_id):
            raise NotFound(advice(f"There is no run {run_id!r:.200}. List the runs with", "runs"))
        return RunKey(self.tenant, run_id)

    def journal(self, run_id: str) -> Journal:
        """The run as it stands now."""
        return Journal(self.ledger, self.key(run_id)).refresh()
