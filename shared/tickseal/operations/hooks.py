"""Inbound hooks: a signed webhook becomes the one signal or start that the settings map it to.

Here an **event** is one webhook, known by its `webhook-id`, and not an event of a run's log. Each counts
once, however often it is sent: a signal gets an id made from the event's, and a start has a fixed run id. The
run's own log thus notes the event in the write that acts on it, so no crash can come between the two.
"""

import logging
from collections.abc import Mapping
from typing import Literal

from tickseal.base.values import Json, parse_json, value_hash
from tickseal.catalog.names import STORED_RUN_ID
from tickseal.errors import Conflict, Forbidden, InvalidInput, NotFound, Unavailable
from tickseal.gateway.chat.standard_webhooks import verify
from tickseal.operations import runs
from tickseal.operations.models import Model
from tickseal.operations.session import Session
from tickseal.program.expressions import ExpressionError, compile_template
from tickseal.settings.hooks import Hook
from tickseal.store.port import DocumentKey, LostBody

_log = logging.getLogger("tickseal.hooks")


class HookReceipt(Model):
    """`accepted` now or earlier, `ignored` for good, or `deferred` until the sender tries again."""

    outcome: Literal["accepted", "ignored", "deferred"]
    run_id: str
    reason: str | None = None


def take_hook(session: Session, name: str, headers: Mapping[str, str], body: bytes) -> HookReceipt:
    hook = session.settings.hooks.get(name)
    if hook is None:
        raise Forbidden(f"There is no hook {name!r:.70}. Add it under [hooks] in tickseal.toml.")
    acting = session.acting(f"hook:{name}", hook.tenant)
    event_id = _verified(acting, hook, headers, body)
    event = f"{name}-{value_hash(event_id)[-32:]}"
    scope = {"body": parse_json(body, "The request's body")}
    key, template = ("input", hook.input) if hook.start else ("data", hook.data)
    value = scope["body"] if template is None else _evaluated(key, template, scope)
    run_id = event if hook.run is None else _bound(acting, event, _run_id(hook, hook.run, scope))
    receipt = _deliver(acting, hook, event, run_id, value)
    _log.log(
        logging.INFO if receipt.outcome == "accepted" else logging.WARNING,
        "Hook %s %s event %.200r for run %s.%s",
        *(name, receipt.outcome, event_id, run_id, f" {receipt.reason}" if receipt.reason else ""),
    )
    return receipt


def _verified(session: Session, hook: Hook, headers: Mapping[str, str], body: bytes) -> str:
    """Verify the request, and return its `webhook-id`.

    A secret that is unset or malformed raises Forbidden too, like a bad signature, as the caller may be
    anybody.
    """
    fix = f"Set it with: tickseal --tenant {session.tenant} secrets set {hook.secret}"
    secret = session.secrets.get(session.tenant, hook.secret)
    if secret is None:
        raise Forbidden(f"The hook's secret is not set. {fix}")
    try:
        return verify(secret, headers, body, session.clock.now_ms())
    except Unavailable as fault:
        raise Forbidden(f"The hook's secret is unusable. {fault} {fix}") from None


def _bound(session: Session, event: str, run_id: str) -> str:
    """The run that this event first named, as a retry may come with another body or other settings."""
    key = DocumentKey(session.tenant, "hook", event)
    revision = 0
    while not session.writable_store.put_document(key, run_id.encode(), revision):
        try:
            first = session.store.document(key)
        except LostBody as lost:
            revision = lost.revision
            continue
        if first and STORED_RUN_ID.fullmatch(named := first.body.decode(errors="replace")):
            return named
        revision = first.revision if first else 0  # it is damaged, so this request names the run anew
    return run_id


def _deliver(session: Session, hook: Hook, event: str, run_id: str, value: Json) -> HookReceipt:
    try:
        if hook.signal:
            runs.signal(session, run_id, hook.signal, value, id=f"hook:{event}")
        elif hook.start:
            runs.start(session, hook.start, value, id=run_id)
    except NotFound as fault:  # the run may yet be started, or the workflow published
        return HookReceipt(outcome="deferred", run_id=run_id, reason=str(fault))
    except Conflict as fault:
        head = session.store.head(session.key(run_id))
        if head is None or (hook.signal and head.live):  # disabled, or full of unread signals
            return HookReceipt(outcome="deferred", run_id=run_id, reason=str(fault))
        if hook.run is not None:  # otherwise the run is this event's own, sent again in other words
            return HookReceipt(outcome="ignored", run_id=run_id, reason=str(fault))
    return HookReceipt(outcome="accepted", run_id=run_id)


def _run_id(hook: Hook, template: str, scope: dict[str, Json]) -> str:
    value = _evaluated("run", template, scope)
    if type(value) not in (str, int):
        raise InvalidInput("The hook's `run` gave neither text nor a whole number. Check the body.")
    return hook.check_run(str(value))


def _evaluated(key: str, template: Json, scope: dict[str, Json]) -> Json:
    try:
        return compile_template(template)(scope)
    except ExpressionError as fault:
        raise InvalidInput(f"The hook's `{key}` does not fit this body. {fault}") from None
