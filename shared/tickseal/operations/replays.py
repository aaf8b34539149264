"""Keeps long runs folded between calls, so that paging or polling one reads only what is new.

Only `status`, `step` and `history` read through this. Ticks, writers and audits always go to the store.
All that is kept has been verified, so a record that is changed afterwards can go unreported here
for `KEEP_MS`, but is never believed.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice

from tickseal.errors import Corrupt
from tickseal.journal.blobs import read_blob
from tickseal.journal.journal import Journal, Ledger
from tickseal.journal.records import Link, body_of, hash_of, opened
from tickseal.store.port import Record, RunKey

KEEP_MS = 60_000
KEPT_RUNS_MAX = 8
KEPT_BYTES_MAX = 128 * 2**20  # of all their logs
LOG_BYTES_MIN = 128 * 1024  # a shorter log is read again in a few milliseconds


class Replay:
    """A whole journal, with the hash of each record that it has verified."""

    def __init__(self, ledger: Ledger, key: RunKey) -> None:
        self.journal = Journal(ledger, key, whole=True)
        self.began_at = ledger.clock.now_ms()
        self.log_bytes = 0
        self._store, self._key = ledger.store, key
        self._hashes: list[str] = []

    def refresh(self) -> Journal:
        for _ in self._new_records():
            pass
        return self.journal

    def links(self, first: int, count: int | None) -> list[Link]:
        """Up to `count` records from `first` on, each decoded anew to share nothing with the fold."""
        end = None if count is None else first + count
        known = len(self._hashes) if end is None else min(end, len(self._hashes))
        records = self._known_records(first, known)
        if known != end:
            for record in self._new_records():
                if record.seq >= first:
                    records.append(record)
                # The fold moves by whole pages, and the hashes must not fall behind it.
                if end is not None and end <= record.seq + 1 == self.journal.chain.next_seq:
                    break
        return [self._opened(record) for record in records[:count]]

    def still_stands(self) -> bool:
        """Whether this replay can still be used.

        It cannot if the run was removed, rolled back or put among the dead letters, perhaps for a fault in
        its log.
        """
        head, known = self._store.head(self._key), len(self._hashes)
        if head is None or head.review != self.journal.head.review:
            return False
        if head.tip_seq < known and head.tip_hash != self._hashes[head.tip_seq]:
            return False
        last = next(self._stored(known - 1), None)
        return last is not None and hash_of(last) == self._hashes[-1]

    def _new_records(self) -> Iterator[Record]:
        for link in self.journal.replay():
            self._hashes.append(link.hash)
            self.log_bytes += link.size_bytes
            yield link.record

    def _known_records(self, first: int, end: int) -> list[Record]:
        records = list(islice(self._stored(first), max(end - first, 0)))
        if list(map(hash_of, records)) != self._hashes[first:end]:
            self.journal.forget()
            self.journal.refresh()  # which names the fault, and sets the run aside
            raise Corrupt(f"The log of run {self._key.run_id} changed while it was being read.")
        return records

    def _stored(self, first: int) -> Iterator[Record]:
        return chain.from_iterable(self._store.read(self._key, first))

    def _opened(self, record: Record) -> Link:
        return opened(
            record,
            self._hashes[record.seq],
            body_of(record),
            partial(read_blob, self._store, self._key.tenant),
        )


class Replays:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = threading.Lock()
        self._kept: dict[RunKey, Replay] = {}  # the least recently used first

    @contextmanager
    def borrowed(self, key: RunKey) -> Iterator[Replay]:
        """Lend the run's kept replay, or a new one, and keep it afterwards if its log is long.

        A second thread that asks meanwhile gets a new one. If the caller raises, the replay is not kept.
        """
        now = self._ledger.clock.now_ms()
        with self._lock:
            self._kept = {run: kept for run, kept in self._kept.items() if 0 <= now - kept.began_at < KEEP_MS}
            replay = self._kept.pop(key, None)
        if replay is None or not replay.still_stands():
            replay = Replay(self._ledger, key)
        yield replay
        if LOG_BYTES_MIN <= replay.log_bytes <= KEPT_BYTES_MAX:
            replay.journal.values.drop_parsed()
            self._keep(key, replay)

    def _keep(self, key: RunKey, replay: Replay) -> None:
        with self._lock:
            kept = self._kept
            kept[key] = replay
            while len(kept) > KEPT_RUNS_MAX or sum(each.log_bytes for each in kept.values()) > KEPT_BYTES_MAX:
                del kept[next(iter(kept))]
