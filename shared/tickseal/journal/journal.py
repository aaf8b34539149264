"""One run's log in a store, and the one loop that appends to it.

Every append parks the head in the same transaction, so whatever makes work due also says so. The one
exception is a tick that is driving the run, which passes its own `parking`. A park also sends a wake-up
for the time that it wrote.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tickseal.base.clock import Clock
from tickseal.base.values import encoded
from tickseal.errors import Corrupt, NotFound, Unavailable
from tickseal.journal.blobs import read_blob
from tickseal.journal.chain import Chain, Link
from tickseal.journal.keys import Keyring
from tickseal.journal.reading import read_head, read_log
from tickseal.journal.versions import Versions
from tickseal.journal.wakeups import Wake, Wakeups
from tickseal.run import fold
from tickseal.run.events import Event, Role, signer_of
from tickseal.run.refs import Values
from tickseal.run.state import RECHECK_MS, SNAPSHOT_FORMAT, RunState
from tickseal.run.turn import Turn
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

    def wake(self, *wakes: Wake) -> None:
        """Whatever writes a `due_at` calls this afterwards. For a document, the wake-up names no run."""
        self.wakeups.send(self.clock, wakes)


class Parking(NamedTuple):
    due_at: int | None
    keeps_place: bool  # a run that is already due stays where it is in the line


class Journal:
    def __init__(self, ledger: Ledger, key: RunKey, *, whole: bool = False) -> None:
        """Reads nothing yet. A `whole` journal starts from the first record, and keeps every step."""
        self.key = key
        self._ledger = ledger
        self._whole = whole
        self.head: Head
        self.written: list[Event] = []  # by the latest update
        self.has_woken = False  # whether that update asked for a tick
        self.forget()

    @property
    def state(self) -> RunState:
        return self.chain.state

    @property
    def values(self) -> Values:
        return self.chain.values

    def forget(self) -> None:
        """Drop what is in memory, which may be ahead of what the store kept."""
        ledger = self._ledger
        values = Values(partial(read_blob, ledger.store, self.key.tenant))
        self.chain = Chain(
            self.key, ledger.keyring.public, ledger.versions.program, values, archive=self._whole
        )

    def refresh(self) -> "Journal":
        for _ in self.replay():
            pass
        return self

    def replay(self, *, every_signature: bool = False) -> Iterator[Link]:
        """Read what is new. The head goes first, so that the log can only be ahead of it."""
        head = read_head(self._ledger.store, self._ledger.clock, self.key)
        if head is None:
            raise NotFound(f"There is no run {self.key.run_id!r}. List the runs with: tickseal runs")
        if self.chain.next_seq and head.snapshot_seq < self.head.snapshot_seq and not self._whole:
            self.forget()  # someone has found a fault behind the snapshot that this began from
        self.head, chain = head, self.chain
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
        """From the head's snapshot if nothing is read yet and that snapshot is usable."""
        chain, read = self.chain, partial(read_log, self._ledger.store, self._ledger.clock, self.head)
        pages = None
        if not self._whole and chain.next_seq == 0 and self.head.snapshot_seq > 0:
            pages = read(self.head.snapshot_seq)
            first = next(pages, None)
            yield from chain.read(first, resuming=True) if first else ()
        for page in pages if pages and chain.next_seq else read(chain.next_seq):
            for records in [[record] for record in page] if every_signature else [page]:
                yield from chain.read(records)

    def create(self, started: Event, then: Callable[[Turn], object]) -> bool:
        """False if there is such a run already."""
        self.chain.begin(started)
        turn = Turn(self.state, self.values, self._ledger.clock.now_ms())
        turn.emit("run_started", **started)
        then(turn)
        link = self._prepare(turn, signer_of(turn.events[0]))
        head = Head(
            self.key, started["workflow"], started["version"], turn.now, "pending", 0, link.hash, turn.now
        )
        if not self._ledger.store.create(head, link.record):
            self.forget()
            return False
        self.chain.accept(link)
        self.head = head
        self._ledger.wake(Wake(self.key, turn.now))
        return True

    def update(
        self,
        role: Role,
        change: Callable[[Turn], T],
        parking: Callable[[Turn, T], Parking | None] | None = None,
    ) -> T:
        """Append what `change` emits. If another writer is first, read what was missed and call it again."""
        for _ in range(TRIES_MAX):
            turn = Turn(self.state, self.values, self._ledger.clock.now_ms())
            try:
                outcome = change(turn)
                fold.settle(turn.state)
                if self._write(turn, role, parking(turn, outcome) if parking else _outside_parking(turn)):
                    self.written = turn.events
                    return outcome
            except BaseException:
                turn.state.rollback()
                raise
            turn.state.rollback()
            self.refresh()
        raise Unavailable(f"Other writers kept getting to run {self.key.run_id} first. Try again.")

    def set_aside(self, cause: str) -> None:
        """List a run that cannot be read or advanced, and keep it out of the ticks' way for a while."""
        head, now = self.head, self._ledger.clock.now_ms()
        review = cause[:REVIEW_CHARS_MAX]
        # The fault may lie behind the snapshot, where a tick that resumed from it would never look.
        snapshot_seq = 0 if self._whole else head.snapshot_seq
        is_due = head.due_at is not None and head.due_at <= now
        if is_due or (head.review, head.snapshot_seq) != (review, snapshot_seq):
            self._amend_head(review=review, due_at=now + RECHECK_MS, recheck=True, snapshot_seq=snapshot_seq)

    def abandon(self) -> None:
        """Take a run that cannot be read off the list, and stop looking at it."""
        self._amend_head(review=None, due_at=None, recheck=False, live=False)

    def _amend_head(self, **changes: Any) -> None:
        changes = {"state": self.head.state, "live": self.head.live, **changes}
        if self._ledger.store.write(self.key, None, changes, Park(self.head.tip_seq, None)):
            self.head = replace(self.head, **changes)

    def _write(self, turn: Turn, role: Role, parking: Parking | None) -> bool:
        changes: dict[str, Any] = {}
        link = None
        if turn.events:
            if role == "engine" and self.chain.wants_snapshot and not turn.state.ended:
                snapshot = self.values.put_encoded(encoded(turn.state.snapshot()))
                turn.emit("snapshot_taken", state=snapshot, format=SNAPSHOT_FORMAT)
                changes["snapshot_seq"] = self.chain.next_seq
            link = self._prepare(turn, role)
        park = None
        if parking is not None and (parked := self._parked(turn, parking, link)):
            changes |= parked
            # Inserting a record is itself the proof that the log has not grown.
            park = Park(self.head.tip_seq, None if link else self.chain.next_seq)
        if (link or changes) and not self._ledger.store.write(
            self.key, link and link.record, changes or None, park
        ):
            return False
        if link:
            self.chain.accept(link)
        due_at = changes.get("due_at")
        # The bound on self-waking: only a changed head wakes, and at once only if the log has grown.
        self.has_woken = due_at is not None and (due_at > turn.now or changes["tip_seq"] > self.head.tip_seq)
        if changes:
            self.head = replace(self.head, **changes)
        if self.has_woken:
            self._ledger.wake(Wake(self.key, changes["due_at"]))
        return True

    def _prepare(self, turn: Turn, role: Role) -> Link:
        """Sign the record, and store its blobs first."""
        link = self.chain.next_link(turn.events, turn.now, self._ledger.keyring.signer(role))
        unsaved = self.values.unsaved
        if unsaved:
            store, names = self._ledger.store, unsaved.keys() & link.blobs()
            store.gather(
                [partial(store.put_blob, self.key.tenant, name, unsaved[name]) for name in sorted(names)]
            )
            unsaved.clear()
        return link

    def _parked(self, turn: Turn, parking: Parking, link: Link | None) -> dict[str, Any]:
        """The head as this state has it, or nothing if the stored one serves as well."""
        state, head, due_at = turn.state, self.head, parking.due_at
        review = state.review()
        fields: dict[str, Any] = {
            "state": state.run.state,
            "live": not state.ended,
            "review": review and review[:REVIEW_CHARS_MAX],
            "recheck": bool(state.run.blocked or state.run.running_steps),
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
    return Parking(turn.now if turn.state.outbox else turn.state.due_at(turn.now), keeps_place=True)
