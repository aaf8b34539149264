"""One run's log in a store, and the one loop that appends to it.

A run's **head** is its row for listing and for finding work: its state, its **tip** (the number and hash of
its last record), and when it is next due. To **park** a run is to write its head.

Every append parks in the same transaction, so whatever gives a run work also makes it due. It then asks for a
tick at that time. The one exception is a tick that holds the run and will come back to it, which skips the
park to save a write.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct

from tickseal.base.advice import advice
from tickseal.base.cache import Cache
from tickseal.base.clock import Clock
from tickseal.errors import Corrupt, NotFound, Unavailable
from tickseal.journal.blobs import read_blob
from tickseal.journal.chain import Chain
from tickseal.journal.keys import Keyring
from tickseal.journal.reading import read_head, read_log
from tickseal.journal.records import Link
from tickseal.journal.versions import Versions
from tickseal.journal.wakeups import Wake, Wakeups
from tickseal.run import fold, outlook
from tickseal.run.events import RunStarted
from tickseal.run.fields import Role
from tickseal.run.outlook import RECHECK_MS
from tickseal.run.state import RunState
from tickseal.run.turn import Turn
from tickseal.run.values import CACHE_BYTES_MAX, Values
from tickseal.run.view import View
from tickseal.store.port import Head, Park, RunKey, Store

T = TypeVar("T")

TRIES_MAX = 1000
REVIEW_CHARS_MAX = 300


@dataclass(frozen=True)
class Ledger:
    """What every journal of one store shares."""

    store: Store
    keyring: Keyring
    versions: Versions
    clock: Clock
    wakeups: Wakeups = field(default_factory=Wakeups)
    parsed_blobs: Cache = field(default_factory=partial(Cache, CACHE_BYTES_MAX))

    def wake(self, *wakes: Wake) -> None:
        """Ask for ticks. Whatever writes a `due_at` calls this afterwards."""
        self.wakeups.send(self.clock, wakes)


class Parking(NamedTuple):
    due_at: int | None
    keeps_place: bool  # a run that is already due keeps its earlier `due_at`, and so its place in the queue


class Appended(Struct, Generic[T]):
    """What came of `Journal.update`."""

    outcome: T  # what the change returned
    link: Link | None  # None if it emitted nothing
    is_parked: bool
    has_woken: bool  # a tick has been asked for


class Journal:
    def __init__(self, ledger: Ledger, key: RunKey, *, whole: bool = False) -> None:
        """A journal for this run. Nothing is read until `refresh` or `replay`.

        A `whole` journal starts from the first record and not from a snapshot, and keeps every finished step.
        """
        self.key = key
        self.head_if_read: Head | None = None  # it may have been read although the log then could not be
        self._ledger = ledger
        self._whole = whole
        self.chain = self._new_chain()

    @property
    def head(self) -> Head:
        assert self.head_if_read is not None, "a journal is refreshed or created before it is used"
        return self.head_if_read

    @property
    def is_loaded(self) -> bool:
        return self.chain.next_seq > 0

    @property
    def state(self) -> RunState:
        return self.chain.state

    @property
    def values(self) -> Values:
        return self.chain.values

    @property
    def view(self) -> View:
        return View(self.state, self.values)

    def forget(self) -> None:
        """Drop what is in memory, which may be ahead of what the store kept."""
        self.chain = self._new_chain()

    def _new_chain(self) -> Chain:
        ledger, (tenant, run_id) = self._ledger, self.key
        # A reader of the whole run is there to see what is stored, so it takes nothing from the cache.
        cache = None if self._whole else ledger.parsed_blobs
        values = Values(run_id, partial(read_blob, ledger.store, tenant), cache)
        return Chain(self.key, ledger.keyring.public, ledger.versions.program, values, archive=self._whole)

    def refresh(self) -> "Journal":
        for _ in self.replay():
            pass
        return self

    def replay(self, *, every_signature: bool = False) -> Iterator[Link]:
        """Read and fold the records that are new.

        The head is read first, so the log can only be ahead of it.
        """
        head = read_head(self._ledger.store, self._ledger.clock, self.key)
        if head is None:
            raise NotFound(advice(f"There is no run {self.key.run_id!r}. List the runs with", "runs"))
        if self.chain.next_seq and head.snapshot_seq < self.head.snapshot_seq and not self._whole:
            self.forget()  # someone has found a fault before the snapshot that this journal began from
        self.head_if_read, chain = head, self.chain
        try:
            for link in self._new_links(every_signature):
                if link.record.seq == head.tip_seq and head.tip_hash not in (link.hash, ""):
                    raise Corrupt(f"Record {head.tip_seq} of run {self.key.run_id} is not the one last seen.")
                yield link
            if chain.next_seq <= head.tip_seq:
                raise Corrupt(f"The log of run {self.key.run_id} is cut off before record {head.tip_seq}.")
        except Corrupt as fault:
            self.set_aside(str(fault))
            raise

    def _new_links(self, every_signature: bool) -> Iterator[Link]:
        """Read, verify and fold the records that the chain lacks.

        A journal that has read nothing starts from the head's snapshot, if that is usable.
        """
        chain, read = self.chain, partial(read_log, self._ledger.store, self._ledger.clock, self.head)
        pages = None
        if not self._whole and chain.next_seq == 0 and self.head.snapshot_seq > 0:
            pages = read(self.head.snapshot_seq)
            first = next(pages, None)
            yield from chain.read(first, resuming=True) if first else ()
        for page in pages if pages and chain.next_seq else read(chain.next_seq):
            for records in [[record] for record in page] if every_signature else [page]:
                yield from chain.read(records)

    def create(self, started: RunStarted, then: Callable[[Turn], object]) -> bool:
        """Write the first record, with whatever `then` emits. False if there is such a run already."""
        now = self._ledger.clock.now_ms()
        self.chain.begin(started, now)
        turn = fold.new_turn(self.state, self.values, now)
        turn.events.append(started)
        then(turn)
        link = self._prepare(turn, started.signer)
        head = Head(self.key, started.workflow, started.version, now, "pending", 0, link.hash, now)
        if not self._ledger.store.create(head, link.record):
            self.forget()
            return False
        self.chain.accept(link)
        self.head_if_read = head
        self._ledger.wake(Wake(self.key, now))
        return True

    def update(
        self,
        role: Role,
        change: Callable[[Turn], T],
        parking_for: Callable[[Turn, T], Parking | None] | None = None,
    ) -> Appended[T]:
        """Append what `change` emits. If another writer is first, read what was missed and call it again."""
        for _ in range(TRIES_MAX):
            turn = fold.new_turn(self.state, self.values, self._ledger.clock.now_ms())
            try:
                outcome = change(turn)
                fold.end_record(turn.state)
                parking = parking_for(turn, outcome) if parking_for else _outside_parking(turn)
                if appended := self._write(turn, role, outcome, parking):
                    return appended
            except BaseException:
                turn.state.rollback()
                raise
            turn.state.rollback()
            self.refresh()
        raise Unavailable(f"Other writers kept getting to run {self.key.run_id} first. Try again.")

    def set_aside(self, cause: str) -> None:
        """Put a run that cannot be read or advanced among the dead letters, and delay its next tick."""
        head, now = self.head, self._ledger.clock.now_ms()
        review = cause[:REVIEW_CHARS_MAX]
        # The fault may lie behind the snapshot, where a tick that resumed from it would never look.
        snapshot_seq = 0 if self._whole else head.snapshot_seq
        is_due = head.due_at is not None and head.due_at <= now
        if is_due or (head.review, head.snapshot_seq) != (review, snapshot_seq):
            self._amend_head(review=review, due_at=now + RECHECK_MS, recheck=True, snapshot_seq=snapshot_seq)

    def abandon(self) -> None:
        """Take a run that cannot be read off the dead letters, and never make it due again."""
        self._amend_head(review=None, due_at=None, recheck=False, live=False)

    def _amend_head(self, **changes: Any) -> None:
        changes = {"state": self.head.state, "live": self.head.live, **changes}
        if self._ledger.store.write(self.key, None, changes, Park(self.head.tip_seq, None)):
            self.head_if_read = replace(self.head, **changes)

    def _write(self, turn: Turn, role: Role, outcome: T, parking: Parking | None) -> Appended[T] | None:
        """Store the turn's record and its head changes in one write. None if another writer was first."""
        changes: dict[str, Any] = {}
        link = None
        if turn.events:
            if role == "engine" and self.chain.wants_snapshot and not turn.state.ended:
                fold.take_snapshot(turn)
                changes["snapshot_seq"] = self.chain.next_seq
            link = self._prepare(turn, role)
        park = None
        if parking is not None and (parked := self._parked(turn, parking, link)):
            changes |= parked
            # Inserting a record is itself the proof that the log has not grown.
            park = Park(self.head.tip_seq, None if link else self.chain.next_seq)
        if (link or changes) and not self._ledger.store.write(
            self.key, link.record if link else None, changes or None, park
        ):
            return None
        if link:
            self.chain.accept(link)
        due_at = changes.get("due_at")
        # Ticks must not wake one another for ever. So one is asked for at once only if the log has grown.
        has_woken = due_at is not None and (due_at > turn.now or changes["tip_seq"] > self.head.tip_seq)
        if changes:
            self.head_if_read = replace(self.head, **changes)
        if has_woken:
            self._ledger.wake(Wake(self.key, changes["due_at"]))
        return Appended(outcome, link, parking is not None, has_woken)

    def _prepare(self, turn: Turn, role: Role) -> Link:
        """Sign the record and store its blobs, so that it never refers to one that is missing."""
        link = self.chain.next_link(turn.events, turn.now, self._ledger.keyring.signer(role))
        unsaved = self.values.unsaved
        if unsaved:
            store, names = self._ledger.store, unsaved.keys() & link.blob_names()
            store.gather(
                [partial(store.put_blob, self.key.tenant, name, unsaved[name]) for name in sorted(names)]
            )
            unsaved.clear()
        return link

    def _parked(self, turn: Turn, parking: Parking, link: Link | None) -> dict[str, Any]:
        """The fields to write to the head, or none if the stored ones are as good."""
        state, head, due_at = turn.state, self.head, parking.due_at
        review = outlook.why_in_review(state)
        fields: dict[str, Any] = {
            "state": state.run.state,
            "live": not state.ended,
            "review": review and review[:REVIEW_CHARS_MAX],
            "recheck": bool(state.run.blocked or state.run.running_steps or state.first_throttled()),
            "tip_seq": link.record.seq if link else self.chain.next_seq - 1,
            "tip_hash": link.hash if link else self.chain.tip,
        }
        unchanged = all(getattr(head, name) == value for name, value in fields.items())
        may_stay = unchanged or parking.keeps_place
        # An earlier time may stand, unless it would leave a run due that has nothing to do.
        if may_stay and due_at and head.due_at and (head.due_at > turn.now or due_at <= turn.now):
            due_at = min(due_at, head.due_at)
        return {} if unchanged and due_at == head.due_at else fields | {"due_at": due_at}


def _outside_parking(turn: Turn) -> Parking | None:
    if not turn.events:
        return None
    return Parking(
        turn.now if turn.state.outbox else outlook.due_at(turn.state, turn.now, turn.now), keeps_place=True
    )
