"""A run's hash chain: writing its next record, and verifying and folding those that are read.

A record's body is JSON. Its hash covers the body and the signature, and stands in the next body.
"""

import json
import os
from collections.abc import Sequence
from typing import NamedTuple

from tickseal.base.values import Json, digest, encoded
from tickseal.errors import Corrupt
from tickseal.journal.keys import PublicKeys, Signer
from tickseal.run import fold
from tickseal.run.events import Event, blobs_of, signer_of
from tickseal.run.refs import Ref, Values, blob_name
from tickseal.run.state import SNAPSHOT_FORMAT, Programs, RunState
from tickseal.store.port import Record, RunKey

LOG_FORMAT = 2  # of records and exports
EVENTS_INLINE_BYTES_MAX = 64 * 1024
TAIL_BYTES_MIN = 64 * 1024


def hash_of(record: Record) -> str:
    return digest(record.body + record.signature)


class Link(NamedTuple):
    """A record, opened."""

    record: Record
    hash: str
    body: Json
    events: list[Event]

    @property
    def role(self) -> str:
        return str(self.body["signer"]).partition("/")[0]

    @property
    def events_blob(self) -> str | None:
        """The blob that holds its events, if they were too large for the body."""
        return None if isinstance(self.body["events"], list) else blob_name(self.body["events"])

    @property
    def size_bytes(self) -> int:
        return len(self.record.body) + (int(self.body["events"]["bytes"]) if self.events_blob else 0)

    @property
    def snapshot(self) -> Ref | None:
        """The snapshot that it ends with. One of another format is passed over, as it is only a cache."""
        last = self.events[-1]
        is_usable = last["type"] == "snapshot_taken" and last.get("format") == SNAPSHOT_FORMAT
        return last["state"] if is_usable else None

    def blobs(self) -> list[str]:
        named = [name for event in self.events for name in blobs_of(event)]
        return [self.events_blob, *named] if self.events_blob else named


class Chain:
    def __init__(
        self, key: RunKey, keys: PublicKeys, programs: Programs, values: Values, *, archive: bool
    ) -> None:
        self.key = key
        self.values = values
        self._keys = keys
        self._programs = programs
        self._archive = archive
        self.state: RunState
        self.next_seq = 0
        self.tip = ""
        self._tail_bytes = 0
        self._snapshot_bytes = 0

    @property
    def wants_snapshot(self) -> bool:
        """Each snapshot waits for as many bytes of log as the last one took, so their total stays linear."""
        return self._tail_bytes >= max(TAIL_BYTES_MIN, self._snapshot_bytes)

    def begin(self, started: Event) -> None:
        program = self._programs(self.key.tenant, started["workflow"], started["version"], started["seal"])
        self.state = RunState(program, self._programs, *self.key, archive=self._archive)

    def next_link(self, events: list[Event], at: int, signer: Signer) -> Link:
        body = {
            "at": at,
            "format": LOG_FORMAT,
            "tenant": self.key.tenant,
            "run": self.key.run_id,
            "seq": self.next_seq,
            "prev": self.tip,
            "write": os.urandom(8).hex(),
            "signer": signer.name,
            "events": events,
        }
        data = encoded(body)
        if len(data) > EVENTS_INLINE_BYTES_MAX:
            body["events"] = self.values.put_encoded(encoded(events))
            data = encoded(body)
        record = Record(self.next_seq, data, signer.sign(data))
        return Link(record, hash_of(record), body, events)

    def accept(self, link: Link) -> None:
        """The link is stored and its events are applied."""
        if link.record.seq == 0:
            self.state.run.first_hash = link.hash
        self.state.commit()
        self.next_seq, self.tip = link.record.seq + 1, link.hash
        if snapshot := link.snapshot:
            self._tail_bytes, self._snapshot_bytes = 0, snapshot.get("bytes", 0)
        else:
            self._tail_bytes += link.size_bytes

    def read(self, records: Sequence[Record], *, resuming: bool = False) -> list[Link]:
        """Verify and fold the next records. When `resuming`, the first holds the snapshot to start from.

        If that snapshot is of another format, nothing is read and the result is empty.

        The engine signs only on top of what it has verified, so its last signature here vouches for its
        earlier ones. To have every signature checked, pass one record at a time.
        """
        links: list[Link] = []
        seq, tip = (records[0].seq, None) if resuming else (self.next_seq, self.tip)
        try:
            for record in records:
                links.append(self._open(record, seq, tip))
                seq, tip = seq + 1, links[-1].hash
            vouching = next((link for link in reversed(links) if link.role == "engine"), None)
            for link in links:
                seq = link.record.seq
                if link is vouching or link.role != "engine":
                    self._keys.verify(link.body["signer"], link.role, link.record.body, link.record.signature)
            for number, link in enumerate(links):
                seq = link.record.seq
                if link.events_blob:
                    link = links[number] = link._replace(events=self.values.get(link.body["events"]))
                if not resuming or number:
                    self._fold(link)
                elif not self._restore(link):
                    return []
                self.accept(link)
        except Corrupt as fault:
            raise Corrupt(f"Record {seq} of run {self.key.run_id} is bad. {fault}") from None
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise Corrupt(f"Record {seq} of run {self.key.run_id} is bad. It is malformed.") from None
        return links

    def _open(self, record: Record, seq: int, tip: str | None) -> Link:
        body = json.loads(record.body.decode())
        if body["format"] > LOG_FORMAT:
            raise Corrupt(f"It has the newer format {body['format']}. Upgrade tickseal.")
        if (body["tenant"], body["run"]) != self.key:
            raise Corrupt("It belongs to another run.")
        if not body["seq"] == record.seq == seq:
            raise Corrupt(f"It is missing or out of order: record {body['seq']} stands in its place.")
        if tip is not None and body["prev"] != tip:
            raise Corrupt("It does not follow from the record before it, so one of the two was changed.")
        return Link(record, hash_of(record), body, body["events"])

    def _fold(self, link: Link) -> None:
        if link.record.seq == 0:
            self.begin(link.events[0])
        role, at = link.role, link.body["at"]
        for event in link.events:
            if signer_of(event) != role:
                raise Corrupt(
                    f"The event {event['type']} is signed by the {role}, who has no such authority."
                )
            fold.apply(self.state, event, at)
        fold.settle(self.state)

    def _restore(self, link: Link) -> bool:
        if link.events[-1]["type"] != "snapshot_taken" or link.role != "engine":
            raise Corrupt("The run's head points to it for a snapshot, and it holds none.")
        snapshot = self.values.get(link.snapshot)
        if snapshot:
            self.begin(snapshot["run"]["started"])
            self.state.restore(snapshot)
        return bool(snapshot)
