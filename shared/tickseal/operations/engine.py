"""The Python API: every operation, wired to one store."""

import os
import pwd
import threading
from os import PathLike
from pathlib import Path
from typing import Self

from tickseal.base.clock import Clock, SystemClock
from tickseal.catalog.registry import Registry
from tickseal.engine.delivery.outbox import Receiver
from tickseal.engine.execution.deployment import Deployment
from tickseal.engine.execution.executor import Executor
from tickseal.engine.execution.pool import ProcessPool
from tickseal.engine.scheduling.options import Machinery, Orders, Outcome
from tickseal.errors import Conflict
from tickseal.journal.keys import KeysLost
from tickseal.journal.wakeups import Waker
from tickseal.operations.approvals import Approvals
from tickseal.operations.audit import Audit
from tickseal.operations.deployment import Upkeep
from tickseal.operations.hooks import Hooks
from tickseal.operations.models import WorkflowVersion
from tickseal.operations.reference import Reference
from tickseal.operations.review import Review
from tickseal.operations.ticks import Ticks
from tickseal.settings import Settings, load_settings
from tickseal.store import open_store
from tickseal.store.port import Store, Vault


class Engine(Reference, Hooks, Review, Approvals, Audit, Upkeep, Ticks):
    def __init__(
        self,
        store: Store,
        vault: Vault,
        registry: Registry,
        settings: Settings,
        clock: Clock,
        executor: Executor,
        *,
        is_local: bool,
        gateway: Receiver | None = None,
        waker: Waker | None = None,
    ) -> None:
        """Most callers want `open`. `gateway` and `waker` reach a gateway and ticks in other processes."""
        super().__init__(store, vault, registry, settings, clock, is_local=is_local)
        self._ledger.wakeups.waker = waker
        deployment = Deployment(self._ledger, registry, settings, self._secrets)
        gateway = gateway or self._gateway.requests.receive
        self._machinery = Machinery(self._ledger, deployment, executor, gateway)
        self._ticking = threading.Lock()

    @classmethod
    def open(
        cls,
        location: str | PathLike[str],
        registry: Registry | None = None,
        *,
        tenant: str | None = None,
        actor: str | None = None,
        settings: Settings | None = None,
        clock: Clock | None = None,
        gateway: Receiver | None = None,
        waker: Waker | None = None,
    ) -> Self:
        """Open a SQLite file or `dynamodb://TABLE`. Settings come from `tickseal.toml` unless given."""
        settings = load_settings() if settings is None else settings
        registry = Registry() if registry is None else registry
        store, vault = open_store(os.fspath(location))
        path: Path | None = getattr(store, "path", None)
        pool = ProcessPool(registry, settings.processes, path and path.with_name(f"{path.name}.workers"))
        engine = cls(
            store,
            vault,
            registry,
            settings,
            clock or SystemClock(),
            pool,
            is_local=path is not None,
            gateway=gateway,
            waker=waker,
        )
        return engine.acting(actor=actor or local_identity(), tenant=tenant)

    def publish_text(self, text: str, file: str = "<program>") -> WorkflowVersion:
        self._require_authority("publisher")  # first, as contracts are pinned before the version is signed
        return super().publish_text(text, file)

    def _tick(self, orders: Orders) -> Outcome:
        """On a local store, stop before any run is touched if this process lacks the keys or the policy.

        On a shared store an idle tick must stay cheap, so lost keys show when it reads its first run.
        """
        if self._survey.is_local:
            try:
                self._require_authority("engine")
            except KeysLost as fault:
                raise Conflict(str(fault)) from None  # which ends a worker, unlike an outage
        else:
            self._survey.met_tenants.update(key.tenant for key in orders.only or ())
            self._survey.may_read_due = True
        return super()._tick(orders)

    def close(self) -> None:
        """End the handler processes, and close the store."""
        self._machinery.executor.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def local_identity() -> str:
    """From the user id, as anyone can set $USER."""
    try:
        return f"local:{pwd.getpwuid(os.getuid()).pw_name}"
    except KeyError:
        return f"local:{os.getuid()}"
