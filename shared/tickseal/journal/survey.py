"""Looks through a store for signs of the keys and the policy that it has had.

Nothing here is verified, so what it finds may be a reason to refuse, and never a reason to trust a record.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from tickseal.errors import Corrupt
from tickseal.journal.blobs import read_blob
from tickseal.journal.records import Body, body_of, hash_of, opened
from tickseal.run.events import Event
from tickseal.run.fields import Role
from tickseal.store.port import HeadFilter, Record, Store, T

_END_OF_TIME = 2**53
_MALFORMED = (Corrupt, LookupError, TypeError, ValueError)  # loading the item reports these


class Survey:
    def __init__(self, store: Store, *, is_local: bool) -> None:
        self._store = store
        self.is_local = is_local
        # A shared store cannot list its tenants, so the survey covers those that this process has met.
        self.met_tenants = {"default"}
        self.may_read_due = (
            False  # the index of due work names a tenant too. On a stack, only a tick may read it.
        )

    def publishers(self) -> Iterator[str]:
        """The signer of each version. A store with no version holds nothing signed."""
        for tenant in self._tenants():
            for document in _readable(self._store.documents(tenant, "version")):
                with suppress(*_MALFORMED):
                    yield str(json.loads(document.body)["signer"])

    def has_record_by(self, role: Role) -> bool:
        return any(self._records_by(role))

    def gateway_events(self) -> Iterator[Event]:
        for record, body in self._records_by("gateway"):
            with suppress(*_MALFORMED):
                yield from opened(
                    record, hash_of(record), body, partial(read_blob, self._store, body.tenant)
                ).events

    def _records_by(self, role: Role) -> Iterator[tuple[Record, Body]]:
        """This reads every log, so callers first rule out what they can."""
        for tenant in self._tenants():
            for head in _readable(self._store.heads(tenant, HeadFilter())):
                for record in (record for page in self._store.read(head.key, 0) for record in page):
                    with suppress(*_MALFORMED):
                        if (body := body_of(record)).role == role:
                            yield record, body

    def _tenants(self) -> Iterator[str]:
        listed = self._store.tenants()
        yield from sorted(self.met_tenants.copy() if listed is None else listed)
        if self.may_read_due:
            yield from (due.key.tenant for due in self._store.due(_END_OF_TIME, 1))


def _readable(items: Iterator[T]) -> Iterator[T]:
    """Those before the first that the store cannot decode."""
    with suppress(Corrupt):
        yield from items
