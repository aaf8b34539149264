"""Serves a document that the index shows as due: a schedule, or a note about a concurrency key."""

from tickseal.engine.lifecycle import concurrency, schedules
from tickseal.errors import TicksealError
from tickseal.journal.journal import Ledger
from tickseal.store.port import DocumentKey, RunKey


def serve(ledger: Ledger, key: DocumentKey, due_at: int) -> list[RunKey] | str:
    """The runs that it gave work, or why it failed. It never raises, so that it stops no other work."""
    try:
        if key.kind == concurrency.QUEUE_KIND:
            return concurrency.reclaim(ledger, key)
        run = schedules.fire(ledger, key, due_at) if key.kind == schedules.KIND else None
        return [run] if run else []
    except Exception as fault:
        cause = fault if isinstance(fault, TicksealError) else f"tickseal failed on it: {fault!r}"
        if key.kind == schedules.KIND:
            return f"The schedule of {key.name} could not start a run. {cause}"
        return f"A concurrency key could not be passed on. {cause}"
