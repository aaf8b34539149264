"""Delivers one run's messages to another: starts that run, or gives it word from its parent or its child."""

from collections.abc import Callable

from tickseal.base.values import value_hash
from tickseal.engine.delivery.outbox import Delivery, Parcel
from tickseal.engine.lifecycle.disabling import require_enabled
from tickseal.engine.lifecycle.redrive import link
from tickseal.engine.lifecycle.start import NewRun, create
from tickseal.errors import Conflict, InvalidInput, NotFound
from tickseal.journal.cache import JournalCache
from tickseal.journal.journal import Journal, Ledger
from tickseal.run import inbox, signals
from tickseal.run.events import Redriven
from tickseal.run.fields import Called, Started, StartOutcome, error
from tickseal.run.inheritance import take_up
from tickseal.run.messages import CallChild, StartRun, run_named, to_run
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey


def receive(ledger: Ledger, journals: JournalCache, parcels: list[Parcel]) -> list[Delivery]:
    """Deliver messages to one run, which they may create. What several runs tell it goes in one record.

    A message that comes twice changes nothing, and one for a run that has ended counts as delivered.
    """
    key = RunKey(parcels[0].sender.tenant, run_named(parcels[0].to))
    told = [
        (sender.run_id, others)
        for sender, envelopes in parcels
        if (others := [each for each in envelopes if not isinstance(each.message, CallChild | StartRun)])
    ]

    def tell(turn: Turn) -> None:
        for sender, envelopes in told:
            inbox.take(sender, envelopes, turn)

    answers = [_create(ledger, journals, key, parcel, tell) for parcel in parcels]
    try:
        if told:
            _tell(journals, key, tell)
    except NotFound:  # its start was refused
        return [Delivery(each) for each in answers]
    return [Delivery(each, [key]) for each in answers]


def _tell(journals: JournalCache, key: RunKey, tell: Callable[[Turn], None]) -> None:
    journal = journals.take(key)
    # An append proves that the journal was up to date. With none, it may have been too old to see the point.
    if not (journal.is_loaded and journal.update("engine", tell).link):
        journal.refresh().update("engine", tell)
    journals.keep(journal)


def _create(
    ledger: Ledger, journals: JournalCache, key: RunKey, parcel: Parcel, tell: Callable[[Turn], None]
) -> dict[int, StartOutcome]:
    """Act on the messages that start the run. Returns their answers, by number."""
    sender, answers = parcel.sender.run_id, {}
    for envelope in parcel.envelopes:
        message = envelope.message
        if not isinstance(message, CallChild | StartRun):
            continue
        journal = Journal(ledger, key)
        try:
            if isinstance(message, StartRun):
                answers[envelope.number] = _start(ledger, sender, journal, message)
            else:
                _call(ledger, sender, journal, message, tell)
        except (Conflict, InvalidInput) as fault:
            answers[envelope.number] = StartOutcome("refused", error("input", fault.message))
        else:
            journals.drop(key)
            journals.keep(journal)
    return answers


def _start(ledger: Ledger, sender: str, journal: Journal, message: StartRun) -> StartOutcome:
    """Start an independent run. If it exists, its nonce tells whether this very message started it."""
    key, new = journal.key, _new_run(journal, message, Started(sender, message.step))
    if ledger.store.head(key) is None:
        require_enabled(ledger.store, key.tenant, message.pin)
    is_ours = create(ledger, journal, new) or journal.refresh().state.run.started.nonce == message.nonce
    return StartOutcome("success" if is_ours else "exists")


def _call(
    ledger: Ledger, sender: str, journal: Journal, message: CallChild, tell: Callable[[Turn], None]
) -> None:
    """Start a child. `tell` adds to its first record, so a child that is cancelled at once runs no step."""
    key, origin = journal.key, Called(sender, message.step)
    new = _new_run(journal, message, origin)._replace(share=message.share, identity=message.identity)
    earlier = _earlier_child(ledger, key.tenant, message)
    if earlier:
        new = new._replace(redrive_of=earlier.key.run_id)
        if message.inheritance is None:  # a message of format 1, which gave only the earlier child's id
            new = new._replace(
                identity=earlier.state.run.identity, nonce=value_hash(to_run(key.run_id))[-32:]
            )

    def begin(turn: Turn) -> None:
        signals.pass_on(turn, signals.loaded(turn.values, message.unread), sender)
        if message.inheritance:
            take_up.inherit(turn, message.inheritance, terms=message.terms)
        tell(turn)

    create(ledger, journal, new, begin)
    if earlier:
        link(earlier, Redriven(to=key.run_id, origin=origin))


def _new_run(journal: Journal, message: CallChild | StartRun, origin: Called | Started) -> NewRun:
    value = journal.values.get(message.input)
    return NewRun(message.pin, value, message.actor, tuple(message.starters), origin, message.nonce)


def _earlier_child(ledger: Ledger, tenant: str, message: CallChild) -> Journal | None:
    """The child that this one redrives. There is none if that one's start was refused."""
    if message.redrive_of is None or ledger.store.head(key := RunKey(tenant, message.redrive_of)) is None:
        return None
    return Journal(ledger, key).refresh()
