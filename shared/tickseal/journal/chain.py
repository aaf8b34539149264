"""A run's hash chain: making its next record, and verifying and folding those that are read."""

import os
from collections.abc import Sequence

from msgspec import Raw

from tickseal.errors import Corrupt
from tickseal.journal.keys import PublicKeys, Signer
from tickseal.journal.records import LOG_FORMAT, Body, Link, body_of, encoded_events, hash_of, opened
from tickseal.run import fold, snapshot
from tickseal.run.encoding import encode
from tickseal.run.events import Event, RunStarted, SnapshotTaken
from tickseal.run.refs import Blob
from tickseal.run.state import Programs, RunState
from tickseal.run.values import Values
from tickseal.store.port import Record, RunKey

EVENTS_INLINE_BYTES_MAX = 64 * 1024
TAIL_BYTES_MIN = 64 * 1024  # of log, between two snapshots


class Chain:
    """The records that have been verified so far, as their tip and their folded state."""

    def __init__(
        self, key: RunKey, keys: PublicKeys, programs: Programs, values: Values, *, archive: bool
    ) -> None:
        self.key = key
        self.values = values
        self.next_seq = 0
        self.tip = ""
        self._keys = keys
        self._programs = programs
        self._archive = archive
        self._state: RunState | None = None
        self._tail_bytes = 0
        self._snapshot_bytes = 0

    @property
    def state(self) -> RunState:
        assert self._state is not None, "a chain has a state once it has begun, or has read a record"
        return self._state

    @property
    def wants_snapshot(self) -> bool:
        """Whether the log has grown enough since the last snapshot for a new one.

        It must have grown by at least the size of that snapshot, so that all snapshots together stay linear
        in the size of the log.
        """
        return self._tail_bytes >= max(TAIL_BYTES_MIN, self._snapshot_bytes)

    def begin(self, started: RunStarted, at: int) -> None:
        self._state = fold.begin(*self.key, started, at, self._programs, archive=self._archive)

    def next_link(self, events: list[Event], at: int, signer: Signer) -> Link:
        """Sign these events as the next record. Nothing is stored yet."""
        body = Body(at, LOG_FORMAT, *self.key, self.next_seq, self.tip, os.urandom(8).hex(), signer.name)
        events_data = encoded_events(events, is_from_caller=body.role != "engine")
        stored = self.values.put_own(events_data) if len(events_data) > EVENTS_INLINE_BYTES_MAX else None
        if isinstance(stored, Blob):
            body.events_blob = stored
        else:
            body.events = Raw(events_data)
        data = encode(body)
        record = Record(self.next_seq, data, signer.sign(data))
        return Link(record, hash_of(record), body, events, events_data)

    def accept(self, link: Link) -> None:
        """Move on to this link, which is stored and whose events have been applied."""
        if link.record.seq == 0:
            self.state.run.first_hash = link.hash
        self.state.commit()
        self.next_seq, self.tip = link.record.seq + 1, link.hash
        if taken := link.snapshot:
            self._tail_bytes, self._snapshot_bytes = 0, taken.size_bytes if isinstance(taken, Blob) else 0
        else:
            self._tail_bytes += link.size_bytes

    def read(self, records: Sequence[Record], *, resuming: bool = False) -> list[Link]:
        """Verify and fold the next records. When `resuming`, the first holds the snapshot to start from.

        If that snapshot is of another format, nothing is read and the result is empty.

        The engine signs only on top of what it has verified, so its last signature here vouches for its
        earlier ones. To have every signature checked, pass one record at a time.
        """
        bodies: list[Body] = []
        hashes: list[str] = []
        links: list[Link] = []
        seq, tip = (records[0].seq, None) if resuming else (self.next_seq, self.tip)
        try:
            for record in records:
                bodies.append(self._body_in_place(record, seq, tip))
                seq, tip = seq + 1, hash_of(record)
                hashes.append(tip)
            vouching = next((body for body in reversed(bodies) if body.role == "engine"), None)
            for record, body in zip(records, bodies, strict=True):
                seq = record.seq
                if body is vouching or body.role != "engine":
                    self._keys.verify(body.signer, body.role, record.body, record.signature)
            for record, record_hash, body in zip(records, hashes, bodies, strict=True):
                seq, link = record.seq, opened(record, record_hash, body, self.values.blob_named)
                if links or not resuming:
                    self._fold(link)
                elif not self._restore(link):
                    return []
                self.accept(link)
                links.append(link)
        except Corrupt as fault:
            raise Corrupt(f"Record {seq} of run {self.key.run_id} is bad. {fault}") from None
        except (AssertionError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise Corrupt(f"Record {seq} of run {self.key.run_id} is bad. It is malformed.") from None
        return links

    def _body_in_place(self, record: Record, seq: int, tip: str | None) -> Body:
        """The record's body, if it belongs at this place of this chain."""
        body = body_of(record)
        if (body.tenant, body.run) != self.key:
            raise Corrupt("It belongs to another run.")
        if not body.seq == record.seq == seq:
            raise Corrupt(f"It is missing or out of order: record {body.seq} stands in its place.")
        if tip is not None and body.prev != tip:
            raise Corrupt("It does not follow from the record before it, so one of the two was changed.")
        return body

    def _fold(self, link: Link) -> None:
        role, at = link.body.role, link.body.at
        for event in link.events:
            if event.signer != role:
                raise Corrupt(f"The event {event.tag} is signed by the {role}, who has no such authority.")
            if self._state is None and isinstance(event, RunStarted):
                self.begin(event, at)
            else:
                fold.apply(self.state, event, at)
        fold.end_record(self.state)

    def _restore(self, link: Link) -> bool:
        """Take the state from the link's snapshot. False if that is of another format."""
        if not isinstance(link.events[-1], SnapshotTaken) or link.body.role != "engine":
            raise Corrupt("The run's head points to it for a snapshot, and it holds none.")
        if link.snapshot:
            self._state = snapshot.restored(self.values.data(link.snapshot), self._programs)
        return link.snapshot is not None
