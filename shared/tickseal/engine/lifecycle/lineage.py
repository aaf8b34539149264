"""Reads a lineage's logs, and gives a redrive the inheritance that is derived from them."""

from collections.abc import Callable, Iterator
from functools import partial

from tickseal.base.values import Json, encoded
from tickseal.engine.delivery.outbox import Delivery
from tickseal.errors import Corrupt, NotFound
from tickseal.journal.journal import Journal, Ledger
from tickseal.run.events import RunStopping
from tickseal.run.fields import error
from tickseal.run.inheritance import take_up
from tickseal.run.inheritance.derive import Log, derive, matters
from tickseal.run.inheritance.preview import PlanContext, foreseen_orphans
from tickseal.run.inheritance.tree import Inheritance
from tickseal.run.messages import Envelope
from tickseal.run.refs import Blob, Ref
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey


def inheritance_of(ledger: Ledger, last: RunKey, put: Callable[[Json], Ref]) -> Inheritance:
    """The inheritance of `last`: all that it, the runs that it redrives and their children have done."""

    def read(run_id: str) -> Log:
        journal = Journal(ledger, RunKey(last.tenant, run_id), whole=True)
        events = [event for link in journal.replay() for event in link.events if matters(event)]
        return Log(journal.view, events)

    def read_child(run_id: str, has_ended: bool) -> Log | None:
        """A child's log. None if it does not exist, as its start was refused or is still in an outbox."""
        return read(run_id) if has_ended or ledger.store.head(RunKey(last.tenant, run_id)) else None

    return derive(map(read, list(_ids_back_from(ledger, last))[::-1]), read_child, put)


def receive(ledger: Ledger, key: RunKey, envelopes: list[Envelope]) -> Delivery:
    """Give a redrive the inheritance that it has asked for."""
    journal = Journal(ledger, key).refresh()
    if not journal.state.lacks_inheritance:
        return Delivery()
    started = journal.state.run.started
    # A redrive of format 1 may be half-way, and then its own steps belong in the tree.
    last = key if started.is_format_1_redrive else RunKey(key.tenant, str(started.redrive_of))
    fault, orphans = None, set()
    try:
        tree = inheritance_of(ledger, last, partial(_saved, ledger, journal))
        # Whether a handler is idempotent decides how a step waits, and makes no orphan.
        context = PlanContext(journal.values, journal.state.child_program, lambda node: True)
        orphans = foreseen_orphans(tree, journal.state.program, journal.values.get(started.input), context)
    except (Corrupt, NotFound) as damage:
        tree, fault = Inheritance(), f"What the earlier runs did cannot be read. {damage}"

    def inherit(turn: Turn) -> None:
        if not turn.state.lacks_inheritance:
            return
        take_up.inherit(turn, turn.values.put_declared(tree), orphans, is_unreadable=fault is not None)
        if fault and not turn.state.run.is_stopping:
            turn.emit(RunStopping(error("lineage", f"{fault} Restore it, and redrive.").at(None)))

    journal.update("engine", inherit)
    return Delivery(woken=[key])


def _ids_back_from(ledger: Ledger, key: RunKey) -> Iterator[str]:
    run_id: str | None = key.run_id
    while run_id:
        yield run_id
        run_id = Journal(ledger, RunKey(key.tenant, run_id)).refresh().state.run.started.redrive_of


def _saved(ledger: Ledger, redrive: Journal, value: Json) -> Ref:
    """Store a value that the tree refers to. No event names it, so the journal would not store its blob."""
    ref = redrive.values.put_encoded(encoded(value))
    if isinstance(ref, Blob):
        ledger.store.put_blob(redrive.key.tenant, ref.name, redrive.values.unsaved.pop(ref.name))
    return ref
