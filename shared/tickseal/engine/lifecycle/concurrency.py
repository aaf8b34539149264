"""Concurrency keys: a document of the runs that hold each key, and a queue of those that wait for it.

A run asks for its key, and releases it, through its outbox, so a crash can only make it do either twice. A
run that asks writes its place in the queue before it reads the holders. A run that releases writes the
holders before it reads the queue. So if the two race, at least one sees the other.

The documents only repeat what the runs' logs say, so a damaged one is rebuilt from those.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import Field

from tickseal.base.advice import advice
from tickseal.base.values import Json, canonical, checked, digest
from tickseal.engine.delivery.outbox import Delivery
from tickseal.engine.lifecycle.scheduled_runs import sleeps_in_the_future
from tickseal.errors import Corrupt, NotFound, Unavailable
from tickseal.journal.journal import Journal, Ledger
from tickseal.journal.wakeups import Wake
from tickseal.program.compiled import Program
from tickseal.run.events import RunAdmitted
from tickseal.run.fields import Ticket
from tickseal.run.messages import Envelope, KeyReleased, KeyWanted
from tickseal.run.outlook import RECHECK_MS
from tickseal.run.turn import Turn
from tickseal.store.documents import Found, read_document, read_documents
from tickseal.store.port import DocumentKey, HeadFilter, RunKey

HOLDERS_KIND = "holders"
QUEUE_KIND = "queue"


@dataclass(frozen=True)
class Holders:
    holders: list[Annotated[str, Field(pattern="^[^#/]{1,256}$")]]  # the runs' ids
    # The place of a new holder that may not have been told yet.
    admitting: Annotated[str, Field(pattern="^([^#/]+/){3}[^#/]{1,256}$")] | None


def ticket_for(ledger: Ledger, tenant: str, program: Program, run_input: Json, actor: str) -> Ticket | None:
    """A place behind every run that has been started so far, even within one millisecond.

    None if the program has no concurrency key.
    """
    if not program.sealed["concurrency"]:
        return None
    scope = {"input": run_input, "run": {"tenant": tenant, "actor": actor}}
    value = checked(program.concurrency_key(scope), "The concurrency key")
    key = f"{program.name}/{digest(value)[-32:]}"
    last = next(_places(ledger, tenant, key, reverse=True), None)
    place = max(ledger.clock.now_ms() * 1000, int(last.key.name.split("/")[2]) + 1 if last else 0)
    return Ticket(key, place, program.sealed["concurrency"]["max"])


def queued_runs(ledger: Ledger, tenant: str, key: str, is_wanted: Callable[[str], bool]) -> Iterator[str]:
    """The live runs that wait for this key, among those whose ids are wanted."""
    run_ids = (_run_at(place.key.name) for place in _places(ledger, tenant, key))
    return (run_id for run_id in run_ids if is_wanted(run_id) and _is_live(ledger, RunKey(tenant, run_id)))


def admit_queued(ledger: Ledger, tenant: str, key: str) -> None:
    """Give the key to the runs that there is now room for, though no holder has released it."""
    _settle(ledger, tenant, key, set())


def take_place(ledger: Ledger, run: RunKey, ticket: Ticket) -> None:
    with suppress(Unavailable):  # the run exists, and its first tick does this again
        _enqueue(ledger, run, ticket)


def receive(ledger: Ledger, run: RunKey, envelopes: list[Envelope]) -> Delivery:
    """A run asks for its key, or releases it. If it has done both, only the release matters."""
    message = envelopes[-1].message
    assert isinstance(message, KeyWanted | KeyReleased)
    ticket, has_ended = message.ticket, isinstance(message, KeyReleased)
    if has_ended:
        ledger.store.delete_document(_place(run, ticket), 1)
    else:
        _enqueue(ledger, run, ticket)
    return Delivery(woken=_settle(ledger, run.tenant, ticket.key, {run.run_id} if has_ended else set()))


def note_abandoned(ledger: Ledger, run: RunKey, workflow: str) -> None:
    """Leave a note that makes a tick pass on the key of a run that was dismissed as unreadable.

    Such a run cannot release its key, and only the engine may admit the next one.
    """
    # A note is stored as a queue document, because an operator may write those. Its name starts with `/`, so
    # it is not part of any key's queue.
    note, now = DocumentKey(run.tenant, QUEUE_KIND, f"/{workflow}/{run.run_id}"), ledger.clock.now_ms()
    ledger.store.put_document(note, b"{}", 0, now)
    ledger.wake(Wake(None, now))


def reclaim(ledger: Ledger, note: DocumentKey) -> list[RunKey]:
    """Act on a note that is due, and return the runs that were admitted.

    An abandoned run's log cannot say which key it holds, so all the keys of its workflow are looked at.
    """
    # This is a place in a queue and not a note. Only damage makes one due, so take it out of the index.
    if not note.name.startswith("/"):
        if (place := read_document(ledger.store, note, int)).revision:
            ledger.store.put_document(note, canonical(place.value), place.revision)
        return []
    _, workflow, *rest = note.name.split("/")
    if len(rest) > 1:
        return _admit_late(ledger, note, f"{workflow}/{rest[0]}", RunKey(note.tenant, rest[1]))
    places = _places(ledger, note.tenant, workflow)
    keys = sorted({place.key.name.rsplit("/", 2)[0] for place in places})
    woken = [run for key in keys for run in _settle(ledger, note.tenant, key, set())]
    ledger.store.delete_document(note, _revision(ledger, note))
    return woken


def _note_untold(ledger: Ledger, run: RunKey, key: str) -> None:
    """Leave a note to admit this holder later. Its log cannot be read now, and may yet be restored."""
    note, due_at = (
        DocumentKey(run.tenant, QUEUE_KIND, f"/{key}/{run.run_id}"),
        ledger.clock.now_ms() + RECHECK_MS,
    )
    ledger.store.put_document(note, b"{}", _revision(ledger, note), due_at)
    ledger.wake(Wake(None, due_at))


def _admit_late(ledger: Ledger, note: DocumentKey, key: str, run: RunKey) -> list[RunKey]:
    """Try again to admit a holder. If it is still unreadable its note is written anew, and is not deleted."""
    woken: list[RunKey] = []
    if revision := _revision(ledger, note):
        if run.run_id in _read_holders(ledger, run.tenant, key)[0].holders:
            _admit(ledger, run, key, woken)
        ledger.store.delete_document(note, revision)
    return woken


def _settle(ledger: Ledger, tenant: str, key: str, gone: set[str]) -> list[RunKey]:
    woken: list[RunKey] = []
    while not _promote(ledger, tenant, key, gone, woken):
        pass
    return woken


def _promote(ledger: Ledger, tenant: str, key: str, gone: set[str], woken: list[RunKey]) -> bool:
    """Make one change to the holders or the queue. True once there is none left to make."""
    store, name = ledger.store, DocumentKey(tenant, HOLDERS_KIND, key)
    stored, revision = _read_holders(ledger, tenant, key)
    holders = stored.holders

    def save(holders: list[str], admitting: str | None = None) -> None:
        store.put_document(name, canonical(asdict(Holders(holders, admitting))), revision)

    # A new holder is noted until it has been told, so that any caller finishes what a crash cut short.
    if place := stored.admitting:
        run = RunKey(tenant, _run_at(place))
        if run.run_id not in gone and not _admit(ledger, run, key, woken):
            gone.add(run.run_id)
        store.delete_document(DocumentKey(tenant, QUEUE_KIND, place), 1)
    if place or gone.intersection(holders):
        save([each for each in holders if each not in gone])
        return False
    first = next(_places(ledger, tenant, key), None)
    if first is None:
        return True
    run_id = _run_at(first.key.name)
    if run_id in holders or run_id in gone:
        store.delete_document(first.key, first.revision)
    elif _has_room(ledger, holders, first):
        save([*holders, run_id], first.key.name)
    else:
        ended = {each for each in holders if not _is_live(ledger, RunKey(tenant, each))}
        gone |= ended
        return not ended
    return False


def _read_holders(ledger: Ledger, tenant: str, key: str) -> tuple[Holders, int]:
    """The holders of a key, and their document's revision. A damaged document is first rebuilt."""
    name = DocumentKey(tenant, HOLDERS_KIND, key)
    while (found := read_document(ledger.store, name, Holders)).is_damaged:
        rebuilt = Holders(list(_holders_by_their_logs(ledger, tenant, key)), None)
        ledger.store.put_document(name, canonical(asdict(rebuilt)), found.revision)
    return found.value or Holders([], None), found.revision


def _holders_by_their_logs(ledger: Ledger, tenant: str, key: str) -> Iterator[str]:
    workflow = key.partition("/")[0]
    for head in ledger.store.heads(tenant, HeadFilter(workflow, live=True)):
        run_id = head.key.run_id
        try:
            state = Journal(ledger, head.key).refresh().state
        except Corrupt:
            raise Corrupt(
                advice(
                    f"The list of the runs that hold a key of {workflow} is damaged. It cannot be rebuilt "
                    f"while run {run_id} is unreadable. Restore that run, or give it up",
                    f"dismiss {run_id}",
                )
            ) from None
        ticket = state.run.started.ticket
        if ticket and ticket.key == key and not (state.run.is_queued or state.ended):
            yield run_id


def _has_room(ledger: Ledger, holders: list[str], place: Found[int]) -> bool:
    """Whether one more run may hold the key.

    A scheduled run that a wrong clock put to sleep does not count, or its schedule would stop until it woke.
    """
    holders_max = _holders_max(ledger, place)
    runs = (RunKey(place.key.tenant, run_id) for run_id in holders)
    return (
        len(holders) < holders_max or sum(not sleeps_in_the_future(ledger, run) for run in runs) < holders_max
    )


def _holders_max(ledger: Ledger, place: Found[int]) -> int:
    """How many may hold the key, by the version of the run that has this place."""
    if place.value and place.value > 0:
        return place.value
    try:
        journal = Journal(ledger, RunKey(place.key.tenant, _run_at(place.key.name))).refresh()
    except (Corrupt, NotFound):
        return 1
    ticket = journal.state.run.started.ticket
    return ticket.holders_max if ticket else 1


def _places(ledger: Ledger, tenant: str, under: str, *, reverse: bool = False) -> Iterator[Found[int]]:
    """The places in the queue of one key, or in the queues of all of a workflow's keys, in order."""
    return read_documents(ledger.store, tenant, QUEUE_KIND, int, f"{under}/", reverse)


def _revision(ledger: Ledger, note: DocumentKey) -> int:
    """The note's revision, or 0 if there is none. Its name says everything, so a damaged body is ignored."""
    return read_document(ledger.store, note, dict[str, Json]).revision


def _is_live(ledger: Ledger, run: RunKey) -> bool:
    head = ledger.store.head(run)
    return head is not None and head.live


def _run_at(place: str) -> str:
    return place.split("/")[3]


def _admit(ledger: Ledger, run: RunKey, key: str, woken: list[RunKey]) -> bool:
    """Tell a run that it holds its key. False if it will never use it."""

    def admit(turn: Turn) -> bool:
        if turn.state.run.is_queued and not turn.state.run.is_stopping:
            turn.emit(RunAdmitted())
        return not turn.state.ended

    if not _is_live(ledger, run):  # reading a dismissed run's log would list it for review again
        return False
    woken.append(run)
    try:
        return Journal(ledger, run).refresh().update("engine", admit).outcome
    except Corrupt:
        _note_untold(ledger, run, key)
        return True  # it keeps the key until it is restored or dismissed, as it may have begun


def _enqueue(ledger: Ledger, run: RunKey, ticket: Ticket) -> None:
    ledger.store.put_document(_place(run, ticket), b"%d" % ticket.holders_max, 0)


def _place(run: RunKey, ticket: Ticket) -> DocumentKey:
    return DocumentKey(run.tenant, QUEUE_KIND, f"{ticket.key}/{ticket.place:020d}/{run.run_id}")
