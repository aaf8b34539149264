"""Makes a sealed program the next version of its workflow."""

import re
from functools import partial

from tickseal.base.values import Json, canonical, digest
from tickseal.engine.lifecycle import schedules
from tickseal.errors import Conflict
from tickseal.journal.journal import Ledger
from tickseal.journal.versions import Version
from tickseal.program.seal import Sealed
from tickseal.store.port import Document, DocumentKey, LostBody, Store

CONTRACT_KIND = "contract"
_FINGERPRINT = re.compile(rb"sha256:[0-9a-f]{64}")


def publish(ledger: Ledger, tenant: str, sealed: Sealed, text: str, actor: str) -> tuple[Version, bool]:
    """Store the program as a new version, unless it is the latest. Returns that, and whether it is new.

    `text` is kept beside it, as the start of the next draft.
    """
    published = _add_version(ledger, tenant, sealed, text, actor)
    # Also when nothing is new, so that publishing again makes good a crash between the two.
    schedules.follow(ledger, tenant, sealed.name, sealed.document["schedule"])
    return published


def _add_version(ledger: Ledger, tenant: str, sealed: Sealed, text: str, actor: str) -> tuple[Version, bool]:
    store, versions = ledger.store, ledger.versions
    is_stored = False
    while True:
        latest = versions.newest(tenant, sealed.name)
        if latest is not None and latest.seal == sealed.seal:
            return latest, False
        source = canonical(text)
        if not is_stored:
            _pin_contracts(ledger, tenant, sealed.document["contracts"])
            store.gather(
                [partial(store.put_blob, tenant, digest(data), data) for data in (sealed.data, source)]
            )
            is_stored = True
        number = 1 if latest is None else latest.number + 1
        fields = {"seal": sealed.seal, "source": digest(source), "at": ledger.clock.now_ms(), "actor": actor}
        if versions.add(tenant, sealed.name, number, fields | {"converts_integers": True}):
            return versions.get(tenant, sealed.name, number), True


def _pin_contracts(ledger: Ledger, tenant: str, contracts: Json) -> None:
    """Store each handler's fingerprint, and refuse one that differs from what is already stored.

    So the first publish that uses `name@N` fixes its contract for good.
    """
    store = ledger.store
    wanted = {
        DocumentKey(tenant, CONTRACT_KIND, uses): contract["fingerprint"].encode()
        for uses, contract in contracts.items()
        if not uses.startswith("core.")
    }
    while True:
        pins = store.gather([partial(_read_pin, store, key) for key in wanted])
        stale = [pin for pin in pins if pin.body != wanted[pin.key]]
        changed = [pin.key.name for pin in stale if _differs(ledger, pin, wanted[pin.key])]
        if changed:
            raise Conflict(
                f"The contract of {', '.join(changed)} differs from the one already published. "
                "Give the changed handler a new version, and keep the old one while runs still use it."
            )
        writes = [partial(store.put_document, pin.key, wanted[pin.key], pin.revision) for pin in stale]
        if all(store.gather(writes)):
            return


def _read_pin(store: Store, key: DocumentKey) -> Document:
    """The document with a handler's pinned fingerprint. One that is missing has the revision 0."""
    try:
        return store.document(key) or Document(key, 0, b"")
    except LostBody as lost:
        return Document(key, lost.revision, b"")


def _differs(ledger: Ledger, pin: Document, fingerprint: bytes) -> bool:
    """Whether another contract was published. If the pin is damaged, the sealed versions still know."""
    if not pin.revision:
        return False
    if _FINGERPRINT.fullmatch(pin.body):
        return True
    tenant, _, uses = pin.key
    for latest in ledger.versions.latest(tenant):
        for version in ledger.versions.newest_first(tenant, latest.workflow):
            if contract := ledger.versions.program_of(version).sealed["contracts"].get(uses):
                return bool(contract["fingerprint"].encode() != fingerprint)
    return False
