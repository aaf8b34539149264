"""Delivers one run's messages to another: starts that run, or gives it word from its parent or its child."""

from collections.abc import Callable
from functools import partial

from tickseal.base.values import value_hash
from tickseal.engine.delivery.outbox import Delivery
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
from tickseal.run.messages import CallChild, Envelope, StartRun, run_named, to_run
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey


def receive(ledger: Ledger, journals: JournalCache, sender: RunKey, envelopes: list[Envelope]) -> Delivery:
    """Deliver one run's messages to another run, which they may create.

    A message that comes twice changes nothing, and one for a run that has ended counts as delivered.
    """
    key = RunKey(sender.tenant, run_named(envelopes[0].to))
    others = [each for each in envelopes if not isinstance(each.message, CallChild | StartRun)]
    tell = partial(inbox.take, sender.run_id, others)
    answers: dict[int, StartOutcome] = {}
    for envelope in envelopes:
        try:
            if isinstance(envelope.message, StartRun):
                answers[envelope.number] = _start(ledger, sender.run_id, key, envelope.message)
            elif isinstance(envelope.message, CallChild):
                _call(ledger, sender.run_id, key, envelope.message, tell)
        except (Conflict, InvalidInput) as fault:
            answers[envelope.number] = StartOutcome("refused", error("input", fault.message))
    if others:
        try:
            journal = journals.take(key).refresh()
            journal.update("engine", tell)
            journals.keep(journal)
        except NotFound:  # its start was refused
            return Delivery(answers)
    return Delivery(answers, [key])


def _start(ledger: Ledger, sender: str, key: RunKey, message: StartRun) -> StartOutcome:
    """Start an independent run. If it exists, its nonce tells whether this very message started it."""
    journal = Journal(ledger, key)
    new = _new_run(journal, message, Started(sender, message.step))
    if ledger.store.head(key) is None:
        require_enabled(ledger.store, key.tenant, message.pin)
    is_ours = create(ledger, journal, new) or journal.refresh().state.run.started.nonce == message.nonce
    return StartOutcome("success" if is_ours else "exists")


def _call(ledger: Ledger, sender: str, key: RunKey, message: CallChild, tell: Callable[[Turn], None]) -> None:
    """Start a child. `tell` adds to its first record, so a child that is cancelled at once runs no step."""
    journal, origin = Journal(ledger, key), Called(sender, message.step)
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
