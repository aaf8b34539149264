"""What every operation has at hand: the store, and for whom it acts."""

import copy
import re
import sys
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Self, TypeVar

from tickseal.base.clock import Clock
from tickseal.base.values import checked
from tickseal.catalog.names import STORED_RUN_ID, check_tenant
from tickseal.catalog.registry import Registry
from tickseal.engine.execution.secrets import Secrets
from tickseal.errors import InvalidInput, NotFound
from tickseal.gateway.gateway import Gateway
from tickseal.gateway.policy_mark import PolicyMark
from tickseal.journal.journal import Journal, Ledger
from tickseal.journal.keys import Keyring
from tickseal.journal.survey import Survey
from tickseal.journal.versions import Versions
from tickseal.operations.models import Page
from tickseal.operations.replays import Replays
from tickseal.run.events import Role
from tickseal.settings import Settings
from tickseal.store.cached_vault import CachedVault
from tickseal.store.port import RunKey, Store, Vault

T = TypeVar("T")


class Base:
    stack_tick_ms: int | None = None  # how long a tick lasts, if a stack's ticks run the steps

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
        self.registry = registry
        self.settings = settings
        self.tenant = settings.tenant
        self.actor = "unknown"
        self._store = store
        self._clock = clock
        self._vault = vault
        self._survey = Survey(store, is_local=is_local)
        self._survey.met_tenants.add(self.tenant)
        keyring = Keyring(vault, self._survey)
        self._policy_mark = PolicyMark(vault, keyring, self._survey, settings, getattr(store, "path", None))
        self._policy_mark.record_early()
        keyring.before_first_use = self._policy_mark.require
        self._ledger = Ledger(store, keyring, Versions(store, keyring), clock)
        self._replays = Replays(self._ledger)
        cached = CachedVault(vault, clock, self._require_authority)
        self._secrets = Secrets(cached)
        self._gateway = Gateway(self._ledger, cached, settings, self._policy_mark, is_local=is_local)

    def acting(self, *, actor: str | None = None, tenant: str | None = None) -> Self:
        """The same engine for another caller or tenant. The actor is an identity, like `local:ada`."""
        other = copy.copy(self)
        other.actor = self.actor if actor is None else actor
        other.tenant = check_tenant(self.tenant if tenant is None else tenant)
        checked(other.actor, "The actor")
        self._survey.met_tenants.add(other.tenant)
        return other

    def _require_authority(self, role: Role | None = None) -> None:
        """Refuse a process that lacks the store's keys or its policy. Signing checks the same by itself."""
        if role:
            self._ledger.keyring.require_key(role)
        else:
            self._ledger.keyring.require_own_vault()
        self._policy_mark.require()

    @property
    def _writable_store(self) -> Store:
        """The store, for a change that nobody signs. Refuses a process that lacks the store's policy."""
        self._policy_mark.require()
        return self._store

    def _key(self, run_id: str) -> RunKey:
        if not STORED_RUN_ID.fullmatch(run_id):
            raise NotFound(f"There is no run {run_id!r:.200}. List the runs with: tickseal runs")
        return RunKey(self.tenant, run_id)

    def _journal(self, run_id: str) -> Journal:
        return Journal(self._ledger, self._key(run_id)).refresh()


def paged(items: Iterable[T], limit: int | None, cursor_of: Callable[[T], str]) -> Page[T]:
    if limit is None:
        return Page(items=list(items))
    check_limit(limit)
    taken = list(islice(items, min(limit + 1, sys.maxsize)))
    return Page(items=taken[:limit], cursor=cursor_of(taken[limit - 1]) if len(taken) > limit else None)


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise InvalidInput(f"A limit of {limit} leaves nothing to list. Give 1 or more.")


def cursor_number(cursor: str) -> int:
    return int(_cursor(cursor, "[0-9]{1,18}"))


def cursor_run(cursor: str) -> tuple[int, str]:
    """The start time and id of the last run on a page."""
    started_at, _, run_id = cursor.partition(",")
    return cursor_number(started_at), _cursor(run_id, STORED_RUN_ID)


def _cursor(text: str, pattern: str | re.Pattern[str]) -> str:
    if not re.fullmatch(pattern, text):
        raise InvalidInput("The cursor is not one that this list gave. Leave it out to start again.")
    return text
