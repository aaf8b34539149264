"""One record of a run's log: what its body holds, and how that is written and opened.

A record's hash covers its body and its signature, and stands in the next body as `prev`.
"""

import json
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from msgspec import Raw, Struct

from tickseal.base.values import Json, digest, encoded
from tickseal.errors import Corrupt, InvalidInput
from tickseal.journal import format_1
from tickseal.run import fold, snapshot
from tickseal.run.encoding import decode, encode
from tickseal.run.events import Event, SnapshotTaken
from tickseal.run.refs import Blob, Ref
from tickseal.store.port import Record

LOG_FORMAT = 2  # of records and exports

_EVENTS: Any = list[reduce(or_, fold.RULES)]  # type: ignore[misc]


class Body(Struct, omit_defaults=True):
    at: int
    format: int
    tenant: str
    run: str
    seq: int
    prev: str
    write: str  # random, so that a writer whose reply was lost can tell its own record from a rival's
    signer: str
    events: Raw = Raw()  # a list
    events_blob: Blob | None = None  # that list, if it is too large for the body

    @property
    def role(self) -> str:
        return self.signer.partition("/")[0]


class Link(Struct):
    """A record together with its hash, and its decoded body and events."""

    record: Record
    hash: str
    body: Body
    events: list[Event]
    events_data: bytes  # as they are stored

    @property
    def size_bytes(self) -> int:
        return len(self.record.body) + (len(self.events_data) if self.body.events_blob else 0)

    @property
    def snapshot(self) -> Ref | None:
        """The snapshot that it ends with. One of another format is passed over, as it is only a cache."""
        last = self.events[-1]
        return last.state if isinstance(last, SnapshotTaken) and last.format == snapshot.FORMAT else None

    def blob_names(self) -> list[str]:
        names = [blob.name for event in self.events for blob in event.blobs()]
        return [self.body.events_blob.name, *names] if self.body.events_blob else names

    def plain_events(self) -> list[dict[str, Json]]:
        """The events as users see them, in a history or an observer.

        A message's fields are beside its `to`.
        """
        events: list[dict[str, Json]] = json.loads(self.events_data.decode())
        for event in events:
            if event["type"] == "message_sent":
                event.update(event.pop("message", ()))
        return events


def hash_of(record: Record) -> str:
    return digest(record.body + record.signature)


def body_of(record: Record) -> Body:
    """Raises ValueError if it is malformed."""
    body = decode(record.body, Body)
    if body.format > LOG_FORMAT:
        raise Corrupt(f"It has the newer format {body.format}. Upgrade tickseal.")
    # Format 1 put a reference to the blob in `events` itself.
    if body.format == 1 and bytes(body.events).startswith(b"{"):
        body.events_blob = decode(encoded(format_1.upgraded_reference(json.loads(bytes(body.events)))), Blob)
    return body


def opened(record: Record, record_hash: str, body: Body, fetch: Callable[[str], bytes]) -> Link:
    """The record with its events. `fetch` reads a blob. Raises ValueError if they are malformed."""
    data = fetch(body.events_blob.name) if body.events_blob else bytes(body.events)
    events = decode(format_1.upgraded_events(data) if body.format == 1 else data, _EVENTS)
    return Link(record, record_hash, body, events, data)


def encoded_events(events: Sequence[Event], *, is_from_caller: bool) -> bytes:
    """Events with a caller's arguments are read back once, as an unreadable record would stop its run."""
    if not is_from_caller:
        return encode(events)
    try:
        data = encode(events)
        decode(data, _EVENTS)
    except (TypeError, ValueError) as fault:
        raise InvalidInput(f"An argument has the wrong type, so nothing was written. {fault}.") from None
    return data
