"""Serves a document that the index shows as due: a schedule, or a note about a concurrency key."""

from collections.abc import Sequence
from typing import NamedTuple

from tickseal.engine.lifecycle import concurrency, schedules
from tickseal.errors import TicksealError
from tickseal.journal.journal import Ledger
from tickseal.store.port import DocumentKey, RunKey


class Served(NamedTuple):
    woken: Sequence[RunKey] = ()  # the runs that now have work
    note: str | None = None  # why it failed


def serve(ledger: Ledger, key: DocumentKey, due_at: int) -> Served:
    """Act on a document that is due. It never raises, so that it stops no other work."""
    try:
        if key.kind == concurrency.QUEUE_KIND:
            return Served(concurrency.reclaim(ledger, key))
        run = schedules.fire(ledger, key, due_at) if key.kind == schedules.KIND else None
        return Served([run] if run else [])
    except Exception as fault:
        cause = fault.message if isinstance(fault, TicksealError) else f"tickseal failed on it: {fault!r}"
        if key.kind == schedules.KIND:
            return Served(note=f"The schedule of {key.name} could not start a run. " + cause)
        return Served(note="A concurrency key could not be passed on. " + cause)
