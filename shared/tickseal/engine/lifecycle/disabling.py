"""Which workflows and versions are disabled, and why."""

from tickseal.base.advice import advice
from tickseal.base.values import canonical
from tickseal.errors import Conflict
from tickseal.run.fields import Pin
from tickseal.store.documents import Found, read_document
from tickseal.store.port import DocumentKey, Store

KIND = "disabled"
_EVERY_VERSION = "*"
_DAMAGED = "the record of which versions were disabled is damaged, so first disable again any that were"


def read_reasons(store: Store, tenant: str, workflow: str) -> dict[str, str]:
    return _reasons(read_document(store, DocumentKey(tenant, KIND, workflow), dict[str, str]))


def why_disabled(reasons: dict[str, str], workflow: str, number: int) -> str | None:
    for which, name in ((_EVERY_VERSION, workflow), (str(number), f"{workflow}@{number}")):
        if which in reasons:
            return advice(f"{name} is disabled ({reasons[which]}). To go on", f"enable {name}")
    return None


def require_enabled(store: Store, tenant: str, pin: Pin) -> None:
    if refusal := why_disabled(read_reasons(store, tenant, pin.workflow), pin.workflow, pin.version):
        raise Conflict(refusal)


def switch(
    store: Store, tenant: str, workflow: str, number: int | None, reason: str | None
) -> dict[str, str]:
    """Disable a version or the whole workflow or, with no reason, enable it. Returns what stays disabled."""
    key, which = DocumentKey(tenant, KIND, workflow), _EVERY_VERSION if number is None else str(number)
    while True:
        found = read_document(store, key, dict[str, str])
        reasons = _reasons(found)
        # Only what was named, so that enabling a workflow cannot revive a version that was withdrawn.
        reasons.pop(which, None)
        if reason is not None:
            reasons[which] = reason
        if store.put_document(key, canonical(reasons), found.revision):
            return reasons


def _reasons(found: Found[dict[str, str]]) -> dict[str, str]:
    """The reason for each disabled version.

    A damaged document may have disabled anything, so it disables the whole workflow until someone enables it.
    """
    return {_EVERY_VERSION: _DAMAGED} if found.is_damaged else found.value or {}
