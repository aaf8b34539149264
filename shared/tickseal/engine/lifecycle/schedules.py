"""Schedules. Each is a document in the due index, so the tick finds it as it finds a run.

The document says only how far the schedule has been served. What to start comes from the latest version,
and a run's id derives from its slot, so that any number of ticks start it once. That also makes it safe to
go back, when the document is damaged or was written under a clock that was ahead.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Annotated

from pydantic import Field

from tickseal.base.durations import format_instant
from tickseal.base.values import Json, canonical
from tickseal.engine.lifecycle.concurrency import admit_queued, queued_runs
from tickseal.engine.lifecycle.disabling import require_enabled
from tickseal.engine.lifecycle.scheduled_runs import SKEW_MS_MAX, is_slot_run
from tickseal.engine.lifecycle.start import NewRun, create
from tickseal.errors import Conflict, TicksealError, Unavailable
from tickseal.journal.journal import Journal, Ledger
from tickseal.journal.wakeups import Wake
from tickseal.program.schedule import MISSED_COUNTED_MAX, next_slot, slots_due
from tickseal.run.fields import Pin, Scheduled
from tickseal.run.outlook import RECHECK_MS
from tickseal.run.turn import Turn
from tickseal.store.documents import Found, read_document, read_documents
from tickseal.store.port import DocumentKey, RunKey

KIND = "schedule"
EARLIER_MAX = 8

# Under this name, which no tenant can have, is one empty document for each tenant that has a schedule.
_TENANTS = "_"
_Instant = Annotated[int, Field(ge=0, lt=250_000_000_000_000)]  # within the calendar's years


@dataclass(frozen=True)
class Progress:
    times: tuple[str, str]  # the cron and the time zone that the rest is about
    until: _Instant  # the slots up to this are served
    earlier: tuple[_Instant, ...] = ()  # the last few values of `until`, to go back to
    missed: Annotated[int, Field(ge=0)] = 0  # since the last run, for the next one to count


class _StillQueued(Exception):
    """An earlier slot's run has not been given the concurrency key yet."""


def follow(ledger: Ledger, tenant: str, workflow: str, schedule: Json) -> None:
    """Follow the schedule of a version that was just published. If it is new or changed, it begins now."""
    key = DocumentKey(tenant, KIND, workflow)
    found = read_document(ledger.store, key, Progress)
    if not schedule:
        if found.revision:  # forget its place, or it would owe these slots if it came back
            ledger.store.put_document(key, b"{}", found.revision)
        return
    _list_tenant(ledger, tenant)
    while not _save(ledger, found, schedule, _progress(found.value, schedule, ledger.clock.now_ms())):
        found = read_document(ledger.store, key, Progress)


def fire(ledger: Ledger, key: DocumentKey, due_at: int) -> RunKey | None:
    """Start one run, for the last slot that has passed. Earlier slots get none, and count as its `missed`.

    A slot is one of the times at which the schedule fires.
    """
    found, now = read_document(ledger.store, key, Progress), ledger.clock.now_ms()
    if not found.revision:
        return None
    try:
        return _fire(ledger, found, due_at, now)
    except TicksealError as fault:
        if not isinstance(fault, Unavailable):  # it will not mend itself, so keep it out of the ticks' way
            body = canonical(found.value and asdict(found.value))
            ledger.store.put_document(key, body, found.revision, now + RECHECK_MS)
        raise


def served_too_far(ledger: Ledger) -> Iterator[DocumentKey]:
    """The schedules that were last served under a clock that was ahead. The index shows them as far off."""
    store = ledger.store
    for listed in read_documents(store, _TENANTS, KIND, dict[str, Json]):
        for found in read_documents(store, listed.key.name, KIND, Progress):
            if found.value and found.value.until > ledger.clock.now_ms() + SKEW_MS_MAX:
                yield found.key


def _fire(ledger: Ledger, found: Found[Progress], due_at: int, now: int) -> RunKey | None:
    tenant, _, workflow = found.key
    version = ledger.versions.get(tenant, workflow)
    pin, schedule = version.pin, ledger.versions.program_of(version).sealed["schedule"]
    if schedule is None:
        ledger.store.delete_document(found.key, found.revision)
        return None
    # If the document is damaged, the index still says which slot was next.
    progress = _progress(found.value or Progress(_times(schedule), max(due_at, 1) - 1), schedule, now)
    run, missed = None, progress.missed
    if due := slots_due(schedule, progress.until, now):
        if due[1]:  # perhaps this clock is ahead
            _list_tenant(ledger, tenant)
        missed = min(missed + due[1], MISSED_COUNTED_MAX)
        try:
            run, missed = _start(ledger, tenant, pin, schedule, format_instant(due[0]), missed), 0
        except _StillQueued:
            missed += 1
    _save(ledger, found, schedule, replace(_moved(progress, max(progress.until, now)), missed=missed))
    return run


def _start(ledger: Ledger, tenant: str, pin: Pin, schedule: Json, slot: str, missed: int) -> RunKey | None:
    run = RunKey(tenant, f"{pin.workflow}~{slot[:19].replace('-', '').replace(':', '')}Z")
    try:
        require_enabled(ledger.store, tenant, pin)
    except Conflict:
        return None  # a disabled schedule drops its slots

    def require_none_queued(turn: Turn) -> None:
        ticket = turn.state.run.started.ticket
        if ticket and any(queued_runs(ledger, tenant, ticket.key, is_of_another_slot)):
            admit_queued(ledger, tenant, ticket.key)  # it may queue behind a run that no longer counts
            if any(queued_runs(ledger, tenant, ticket.key, is_of_another_slot)):
                raise _StillQueued

    def is_of_another_slot(run_id: str) -> bool:
        return run_id != run.run_id and run_id.startswith(f"{pin.workflow}~") and is_slot_run(run_id)

    new = NewRun(pin, schedule["input"], f"schedule:{pin.workflow}", origin=Scheduled(slot, missed))
    create(ledger, Journal(ledger, run), new, require_none_queued)
    return run


def _progress(stored: Progress | None, schedule: Json, now: int) -> Progress:
    """The progress to go on from. A new or changed schedule begins now.

    If a clock that was ahead has put `until` in the future, this goes back to its last value that is not.
    """
    if stored is None or stored.times != _times(schedule):
        return Progress(_times(schedule), now)
    past = [at for at in (*stored.earlier, stored.until) if at <= now + SKEW_MS_MAX]
    return _moved(stored, max(past, default=now))


def _moved(progress: Progress, until: int) -> Progress:
    if until == progress.until:
        return progress
    return replace(progress, until=until, earlier=(*progress.earlier, progress.until)[-EARLIER_MAX:])


def _save(ledger: Ledger, found: Found[Progress], schedule: Json, progress: Progress) -> bool:
    due_at = next_slot(schedule, progress.until)
    is_saved = ledger.store.put_document(found.key, canonical(asdict(progress)), found.revision, due_at)
    if is_saved and due_at is not None:
        ledger.wake(Wake(None, due_at))
    return is_saved


def _list_tenant(ledger: Ledger, tenant: str) -> None:
    ledger.store.put_document(DocumentKey(_TENANTS, KIND, tenant), b"{}", 0)


def _times(schedule: Json) -> tuple[str, str]:
    return schedule["cron"], schedule["timezone"]
