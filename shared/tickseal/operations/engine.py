"""The Python API on a store. Each method only calls a function of this package, or the `Ticker`."""

import copy
import os
import pwd
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from os import PathLike
from typing import Concatenate, ParamSpec, Self, TypeVar

from tickseal.base.clock import Clock, SystemClock
from tickseal.base.values import Json
from tickseal.catalog.registry import Registry
from tickseal.engine.delivery.to_gateway import RemoteGateway, receiver_for
from tickseal.engine.execution.executor import Executor
from tickseal.engine.execution.pool import ProcessPool
from tickseal.engine.scheduling.options import Observer, Runtime, TickResult
from tickseal.engine.scheduling.rechecks import Rechecks
from tickseal.engine.scheduling.throttle import Throttle, Throttles
from tickseal.gateway.channel import Reply
from tickseal.journal.wakeups import Wake, Waker
from tickseal.operations import approvals as _approvals
from tickseal.operations import audit, definitions, deployment, hooks, reference, review
from tickseal.operations import runs as _runs
from tickseal.operations.hooks import HookReceipt
from tickseal.operations.models import TickReport
from tickseal.operations.protocol import Operations
from tickseal.operations.session import Session
from tickseal.operations.ticks import Ticker
from tickseal.run.fields import Role
from tickseal.settings import Settings, load_settings
from tickseal.store import open_store
from tickseal.store.port import Store, Vault

P = ParamSpec("P")
T = TypeVar("T")


def _local(service: Callable[Concatenate[Session, P], T]) -> Callable[Concatenate["Engine", P], T]:
    """The method that calls this function.

    mypy checks it against the one of the same name in `Operations`.
    """

    @wraps(getattr(Operations, service.__name__), updated=())
    def method(self: "Engine", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return service(self._session, *args, **kwargs)

    return method


class Engine(Operations):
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
        gateway: RemoteGateway | None = None,
        waker: Waker | None = None,
    ) -> None:
        """Most callers want `open`. `gateway` and `waker` reach a gateway and ticks in other processes."""
        session = self._session = Session(store, vault, registry, settings, clock, is_local=is_local)
        session.ledger.wakeups.waker = waker
        to_gateway = receiver_for(session.gateway.requests.receive, gateway)
        throttles = Throttles(
            (name, Throttle(name, each, store, clock, executor)) for name, each in settings.throttles.items()
        )
        runtime = Runtime(
            session.ledger, session.deployment, executor, to_gateway, throttles, Rechecks(executor, throttles)
        )
        self._ticker = Ticker(session, runtime)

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
        gateway: RemoteGateway | None = None,
        waker: Waker | None = None,
    ) -> Self:
        """Open a SQLite file or `dynamodb://TABLE`. Settings come from `tickseal.toml` unless given."""
        settings = load_settings() if settings is None else settings
        registry = Registry() if registry is None else registry
        store, vault = open_store(os.fspath(location))
        path = store.path
        pool = ProcessPool(registry, settings, path and path.with_name(f"{path.name}.workers"))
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

    @property
    def tenant(self) -> str:
        return self._session.tenant

    @property
    def actor(self) -> str:
        return self._session.actor

    @property
    def registry(self) -> Registry:
        return self._session.registry

    @property
    def settings(self) -> Settings:
        return self._session.settings

    @property
    def stack_tick_ms(self) -> int | None:
        """How long a tick lasts, if a stack's ticks run the steps."""
        return self._session.stack_tick_ms

    @stack_tick_ms.setter
    def stack_tick_ms(self, tick_ms: int | None) -> None:
        self._session.stack_tick_ms = tick_ms

    def acting(self, *, actor: str | None = None, tenant: str | None = None) -> Self:
        other = copy.copy(self)
        other._session = self._session.acting(actor, tenant)
        return other

    def close(self) -> None:
        self._ticker.runtime.executor.close()
        self._session.store.close()

    # Workflows.
    validate_text = _local(definitions.validate_text)
    check_text = _local(definitions.check_text)
    publish_text = _local(definitions.publish_text)
    workflows = _local(definitions.workflows)
    versions = _local(definitions.versions)
    draft = _local(definitions.draft)
    save_draft = _local(definitions.save_draft)
    layout = _local(definitions.layout)
    set_layout_text = _local(definitions.set_layout_text)
    catalog = _local(reference.catalog)
    schema = _local(reference.schema)
    program = _local(reference.program)
    program_text = _local(reference.program_text)
    diff = _local(reference.diff)
    diff_text = _local(reference.diff_text)

    # Runs.
    start = _local(_runs.start)
    status = _local(_runs.status)
    runs = _local(_runs.runs)
    history = _local(_runs.history)
    step = _local(_runs.step)
    attempts = _local(_runs.attempts)
    signal = _local(_runs.signal)
    cancel = _local(_runs.cancel)

    # Runs that need a person.
    dead_letters = _local(review.dead_letters)
    resolve = _local(review.resolve)
    dismiss = _local(review.dismiss)
    redrive = _local(review.redrive)
    plan_redrive = _local(review.plan_redrive)
    redrive_all = _local(review.redrive_all)
    cancel_all = _local(review.cancel_all)

    # Approvals.
    approvals = _local(_approvals.approvals)
    approve = _local(_approvals.approve)
    reject = _local(_approvals.reject)
    approve_many = _local(_approvals.approve_many)
    reject_many = _local(_approvals.reject_many)
    set_chat_credential = _local(_approvals.set_chat_credential)

    # Audits.
    audit_export = _local(audit.audit_export)
    audit_verify = _local(audit.audit_verify)
    audit_show = _local(audit.audit_show)

    # The deployment.
    disable = _local(deployment.disable)
    enable = _local(deployment.enable)
    check_deploy = _local(deployment.check_deploy)
    set_secret = _local(deployment.set_secret)
    public_keys = _local(deployment.public_keys)
    rotate_publisher_key = _local(deployment.rotate_publisher_key)
    rotate_operator_key = _local(deployment.rotate_operator_key)
    rotate_gateway_key = _local(deployment.rotate_gateway_key)

    # Ticks.

    def drive(
        self, run_id: str, observe: Observer | None = None, should_stop: Callable[[], bool] = bool
    ) -> None:
        self._ticker.drive(self._session.key(run_id), observe, should_stop)

    # From here on, each method needs the store itself, so a `Client` refuses it.

    def run_workflow_tick(
        self,
        max_steps: int = 1000,
        max_seconds: float = 840,
        observe: Observer | None = None,
        should_stop: Callable[[], bool] = bool,
    ) -> TickReport:
        """Advance the due runs of every tenant, within both bounds. Any number of ticks may overlap."""
        return self._ticker.tick_once(max_steps, max_seconds, observe, should_stop)

    def work(
        self,
        should_stop: Callable[[], bool],
        observe: Observer | None = None,
        report: Callable[[TickReport], object] = bool,
    ) -> None:
        """Tick until told to stop, and then let the attempts in flight finish."""
        self._ticker.work(should_stop, observe, report)

    def tick_for(
        self, wakes: Sequence[Wake], max_steps: int, max_ms: int, observe: Observer | None = None
    ) -> TickResult:
        """The tick that these wake-ups ask for. Blocked and leased runs wait until they are due."""
        return self._ticker.tick_for(wakes, max_steps, max_ms, observe)

    def send_coming_wakeups(self) -> None:
        """Ask for a tick for each run or document that falls due before the watchdog fires again."""
        self._ticker.send_coming_wakeups()

    def hook(self, name: str, headers: Mapping[str, str], body: bytes) -> HookReceipt:
        """Take a request that is signed as Standard Webhooks says. Header names are in lower case."""
        return hooks.take_hook(self._session, name, headers, body)

    def callback(self, tool: str, headers: Mapping[str, str], body: bytes) -> Reply:
        """Answer a chat tool's callback, given its raw bytes and its headers in lower case."""
        return _approvals.callback(self._session, tool, headers, body)

    def receive_for_gateway(self, run_id: str, messages: list[dict[str, Json]]) -> None:
        """Take a run's messages from a tick in another process. They decide nothing."""
        _approvals.receive_for_gateway(self._session, run_id, messages)

    def forget_policy(self) -> None:
        """Accept that a local store's policy is gone on purpose, for each tier that these settings lack."""
        _approvals.forget_policy(self._session)

    def create_keys(self) -> dict[str, str]:
        """Make the keys that are missing now, and not when each role first signs."""
        return deployment.create_keys(self._session)

    def rotate_key(self, role: Role) -> str:
        """Sign with a new key from now on, for every tenant. Old records still verify. Returns its name."""
        return deployment.rotate_key(self._session, role)


def local_identity() -> str:
    """The identity of whoever runs this process. It comes from the user id, as anyone can set $USER."""
    try:
        return f"local:{pwd.getpwuid(os.getuid()).pw_name}"
    except KeyError:
        return f"local:{os.getuid()}"
