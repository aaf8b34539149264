"""The Python API of a deployed stack: each operation as a request to its route."""

import copy
import inspect
import json
import os
from collections.abc import Callable
from functools import cache, wraps
from io import BytesIO
from typing import Any, Concatenate, NoReturn, ParamSpec, Self, TypeVar
from urllib.parse import quote, urlencode

from pydantic import TypeAdapter

from tickseal.api.follow import follow
from tickseal.api.routes import BEGIN_TRANSFER
from tickseal.api.table import OPERATIONS, PREFIX, Operation, page_size_max
from tickseal.api.transfers import INLINE_BYTES_MAX, QUERY_NAME
from tickseal.api.transport import Transport
from tickseal.base.clock import Clock, SystemClock
from tickseal.base.values import Json, canonical, checked
from tickseal.catalog.names import NAME_RULE, is_name, split_workflow
from tickseal.engine.scheduling.options import Observer
from tickseal.errors import InvalidInput, NotFound, Unavailable
from tickseal.operations.models import WorkflowRun
from tickseal.operations.paging import check_limit
from tickseal.operations.protocol import Operations

# Beside GETs and whatever has an `id`, the requests that do no harm when they land twice.
_REPEATABLE = {
    "audit_verify",
    "begin_transfer",
    "check_deploy",
    "check_text",
    "program_text",
    "redrive",
    "validate_text",
}
_SECRET = {"set_chat_credential", "set_secret"}
CHANGES_PER_PAGE_MAX = 25  # each takes several writes, and a request has 30 s

P = ParamSpec("P")
T = TypeVar("T")


def _remote(declared: Callable[Concatenate[Operations, P], T]) -> Callable[Concatenate["Client", P], T]:
    """The method that sends this operation to its route."""
    [operation] = (each for each in OPERATIONS if each.call is declared)

    @wraps(declared, updated=())
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        bound = inspect.signature(declared).bind(self, *args, **kwargs)
        bound.apply_defaults()
        _self, *arguments = bound.arguments.items()
        result: T = self._perform(operation, dict(arguments))
        return result

    return method


def _refused(name: str) -> Callable[..., NoReturn]:
    def method(*_: object, **__: object) -> NoReturn:
        raise InvalidInput(
            f"The API does not offer {name}. Do it on the store itself, with --store or Engine."
        )

    return method


class Client(Operations):
    """`Engine`'s methods, results and errors, over HTTP. Those that need the store itself are refused."""

    def __init__(
        self, url: str, *, tenant: str = "default", caller: str | None = None, clock: Clock | None = None
    ) -> None:
        """`caller` is the ARN to act as in a sandbox. A deployed stack goes by the signature."""
        self._tenant = _tenant(tenant)
        self._clock = clock or SystemClock()
        self._transport = Transport(url, caller, self._clock)

    @property
    def tenant(self) -> str:
        return self._tenant

    @property
    def actor(self) -> str:
        return "your credentials"

    validate_text = _remote(Operations.validate_text)
    check_text = _remote(Operations.check_text)
    publish_text = _remote(Operations.publish_text)
    workflows = _remote(Operations.workflows)
    versions = _remote(Operations.versions)
    draft = _remote(Operations.draft)
    save_draft = _remote(Operations.save_draft)
    layout = _remote(Operations.layout)
    set_layout_text = _remote(Operations.set_layout_text)
    catalog = _remote(Operations.catalog)
    schema = _remote(Operations.schema)
    program = _remote(Operations.program)
    program_text = _remote(Operations.program_text)
    diff = _remote(Operations.diff)
    diff_text = _remote(Operations.diff_text)
    start = _remote(Operations.start)
    status = _remote(Operations.status)
    runs = _remote(Operations.runs)
    history = _remote(Operations.history)
    step = _remote(Operations.step)
    attempts = _remote(Operations.attempts)
    signal = _remote(Operations.signal)
    cancel = _remote(Operations.cancel)
    dead_letters = _remote(Operations.dead_letters)
    resolve = _remote(Operations.resolve)
    dismiss = _remote(Operations.dismiss)
    redrive = _remote(Operations.redrive)
    plan_redrive = _remote(Operations.plan_redrive)
    redrive_all = _remote(Operations.redrive_all)
    cancel_all = _remote(Operations.cancel_all)
    approvals = _remote(Operations.approvals)
    approve = _remote(Operations.approve)
    reject = _remote(Operations.reject)
    approve_many = _remote(Operations.approve_many)
    reject_many = _remote(Operations.reject_many)
    set_chat_credential = _remote(Operations.set_chat_credential)
    audit_export = _remote(Operations.audit_export)
    audit_verify = _remote(Operations.audit_verify)
    audit_show = _remote(Operations.audit_show)
    disable = _remote(Operations.disable)
    enable = _remote(Operations.enable)
    check_deploy = _remote(Operations.check_deploy)
    set_secret = _remote(Operations.set_secret)
    public_keys = _remote(Operations.public_keys)
    rotate_publisher_key = _remote(Operations.rotate_publisher_key)
    rotate_operator_key = _remote(Operations.rotate_operator_key)
    rotate_gateway_key = _remote(Operations.rotate_gateway_key)

    run_workflow_tick = _refused("run_workflow_tick")
    work = _refused("work")
    tick_for = _refused("tick_for")
    send_coming_wakeups = _refused("send_coming_wakeups")
    hook = _refused("hook")
    callback = _refused("callback")
    receive_for_gateway = _refused("receive_for_gateway")
    forget_policy = _refused("forget_policy")
    create_keys = _refused("create_keys")
    rotate_key = _refused("rotate_key")

    def acting(self, *, actor: str | None = None, tenant: str | None = None) -> Self:
        """The same client for another tenant."""
        if actor not in (None, self.actor):
            raise InvalidInput("A stack takes the actor from your credentials. Use that person's instead.")
        other = copy.copy(self)
        other._tenant = self.tenant if tenant is None else _tenant(tenant)
        return other

    def drive(
        self, run_id: str, observe: Observer | None = None, should_stop: Callable[[], bool] = bool
    ) -> None:
        """Follow a run from its first event until it ends, or needs a person, a signal or a long timer."""
        follow(self, self._clock, run_id, observe, should_stop)

    def close(self) -> None:
        self._transport.close()

    def _perform(self, operation: Operation, arguments: dict[str, Json]) -> Any:
        if "limit" in arguments:
            return self._pages(operation, arguments)
        if operation.name != "start" or arguments["id"] is not None:
            return self._call(operation, arguments)
        # Chosen here, so that a retry finds the run that its first try started.
        run_id = f"{split_workflow(arguments['workflow'])[0]}-{os.urandom(8).hex()}"
        try:
            return self._call(operation, arguments | {"id": run_id})
        except Unavailable as fault:
            raise Unavailable(
                f"{fault} To be sure of one run, start it again with the id {run_id}."
            ) from None

    def _pages(self, operation: Operation, arguments: dict[str, Json]) -> Any:
        """Fetch as many pages as the limit takes, and join them. A status is as old as its first page."""
        left, whole = arguments["limit"], None
        check_limit(left)
        size_max = page_size_max(arguments) if operation.method == "GET" else CHANGES_PER_PAGE_MAX
        while True:
            size = min(left or size_max, size_max)
            page = self._call(operation, arguments | {"limit": size})
            if whole is None:
                whole = page
            elif isinstance(whole, WorkflowRun):
                whole.steps |= page.steps
            else:
                whole.items += page.items
            whole.cursor = arguments["cursor"] = page.cursor
            left = left and left - size
            if page.cursor is None or left == 0:
                return whole

    def _call(self, operation: Operation, arguments: dict[str, Json]) -> Any:
        encoded = {name: checked(value, f"The {name}") for name, value in arguments.items()}
        named = {name: _segment(name, arguments[name]) for name in operation.path_names}
        target = (PREFIX + operation.path).format(tenant=self.tenant, **named)
        rest = {name: value for name, value in arguments.items() if name not in named and value is not None}
        query, body = {}, None
        if operation.method == "GET":
            query = {name: value if isinstance(value, str) else encoded[name] for name, value in rest.items()}
        else:
            body = b"{%b}" % b",".join(b"%b:%b" % (canonical(name), encoded[name]) for name in rest)
            # A secret is never left in the bucket, whatever its size.
            is_large = len(body) > INLINE_BYTES_MAX and operation.name not in _SECRET
            if is_large and (transfer := self._upload(body)):
                query, body = {QUERY_NAME: transfer}, None
        data = self._transport.call(
            operation.method,
            f"{target}?{urlencode(query, quote_via=quote)}" if query else target,
            body,
            is_repeatable=operation.method == "GET" or operation.name in _REPEATABLE or "id" in rest,
        )
        try:
            return (
                BytesIO(data)
                if operation.gives_lines
                else _reader(operation).validate_python(json.loads(data))
            )
        except (ValueError, RecursionError):
            raise Unavailable(
                f"The reply of {self._transport.url} is no result of {operation.name}. "
                "Check the URL, and use the version of tickseal that the stack has."
            ) from None

    def _upload(self, body: bytes) -> str | None:
        """The transfer's id, or None for a server that takes any body directly."""
        try:
            upload = self._call(BEGIN_TRANSFER, {"size_bytes": len(body)})
        except NotFound:
            return None
        self._transport.presigned("PUT", upload.url, body)
        return str(upload.id)


def _tenant(name: str) -> str:
    if not is_name(name):
        raise InvalidInput(f"{name!r:.200} cannot be a tenant. Use {NAME_RULE}.")
    return name


def _segment(name: str, value: object) -> str:
    """API Gateway decodes a path and then cuts it at a `?`, so what is refused here could name another."""
    text = str(value)
    if name == "workflow":
        split_workflow(text)
    if text in ("", ".", "..") or any(char in text for char in "/%?#"):
        raise NotFound(f"There is no {name.removesuffix('_id')} {text!r:.200}. Check its spelling.")
    return quote(text, safe="")


@cache
def _reader(operation: Operation) -> TypeAdapter[Any]:
    return TypeAdapter(operation.result)
