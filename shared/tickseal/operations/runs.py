"""Operations on runs: starting them, reading them, and telling them things."""

from collections.abc import Iterator
from typing import Any, get_args

from tickseal.base.durations import format_instant
from tickseal.base.values import normalised
from tickseal.catalog.names import split_workflow
from tickseal.engine.lifecycle.start import start as start_run
from tickseal.errors import Corrupt, InvalidInput
from tickseal.journal.journal import Journal
from tickseal.journal.records import Link
from tickseal.operations.models import (
    HistoryEntry,
    Page,
    RunSummary,
    StepAttempt,
    StepDetail,
    WorkflowRun,
)
from tickseal.operations.paging import check_limit, cursor_number, cursor_run, paged
from tickseal.operations.session import Session
from tickseal.operations.status import detail_of, status_of, status_of_corrupt
from tickseal.run import lifecycle, lookup, signals
from tickseal.run.events import SnapshotTaken
from tickseal.run.refs import Blob
from tickseal.run.tables import RUN_ENDS, RunStateName
from tickseal.store.port import Head, HeadFilter


def start(session: Session, workflow: str, input: Any = None, id: str | None = None) -> str:
    value = {} if input is None else normalised(input, "The run's input")
    return start_run(
        session.ledger, session.tenant, *split_workflow(workflow), value, id, session.actor
    ).key.run_id


def status(
    session: Session, run_id: str, cursor: str | None = None, limit: int | None = None, brief: bool = False
) -> WorkflowRun:
    check_limit(limit)
    key, skip = session.key(run_id), cursor_number(cursor or "0")
    journal = None
    try:
        with session.replays.borrowed(key) as replay:
            journal = replay.journal
            return status_of(session, replay.refresh(), skip, limit, brief=brief)
    except Corrupt as fault:
        if journal is None or journal.head_if_read is None:
            raise
        return status_of_corrupt(journal.head, str(fault))


def runs(
    session: Session,
    workflow: str | None = None,
    state: RunStateName | None = None,
    cursor: str | None = None,
    limit: int | None = 100,
) -> Page[RunSummary]:
    return matching(session, workflow, state, cursor, limit)


def history(
    session: Session, run_id: str, cursor: str | None = None, limit: int | None = None
) -> Page[HistoryEntry]:
    first = cursor_number(cursor or "0")
    check_limit(limit)
    with session.replays.borrowed(session.key(run_id)) as replay:
        links = replay.links(first, limit and limit + 1)
    page = paged(links, limit, lambda link: str(link.record.seq + 1))
    return Page(items=[entry for link in page.items for entry in _entries(link)], cursor=page.cursor)


def step(session: Session, run_id: str, step: str) -> StepDetail:
    with session.replays.borrowed(session.key(run_id)) as replay:
        journal = replay.refresh()
        detail = detail_of(journal, lookup.path_named(journal.state, step))
    if detail.execution.items is None:  # a `for_each` calls no handler itself
        detail.attempts = attempts(session, run_id, step)
    return detail


def attempts(session: Session, run_id: str, step: str) -> list[StepAttempt]:
    lookup.path_named(session.journal(run_id).state, step)
    calls: dict[int, StepAttempt] = {}
    for entry in history(session, run_id).items:
        details = entry.details
        if entry.step == step and entry.type == "step_leased":
            calls[details["lease"]] = StepAttempt(started_at=entry.at, **details)
        elif entry.step == step and "outcome" in details and entry.type != "late_result":
            calls[details["lease"]] = StepAttempt(
                **(dict(calls[details["lease"]]) | details | {"ended_at": entry.at})
            )
    return list(calls.values())


def signal(session: Session, run_id: str, name: str, data: Any = None, id: str | None = None) -> RunSummary:
    payload = {} if data is None else normalised(data, f"The data of signal {name!r}")
    journal = session.journal(run_id)
    while journal.state.run.redriven_as:
        journal = session.journal(journal.state.run.redriven_as)
    journal.update("operator", lambda turn: signals.send(turn, name, payload, session.actor, id))
    return summary_of(journal.head)


def cancel(session: Session, run_id: str, compensate: bool = True) -> RunSummary:
    journal = session.journal(run_id)
    journal.update(
        "operator", lambda turn: lifecycle.cancel(turn, session.actor, compensate=bool(compensate))
    )
    return summary_of(journal.head)


def matching(
    session: Session,
    workflow: str | None,
    state: str | None,
    cursor: str | None,
    limit: int | None,
    *,
    only_live: bool = False,
) -> Page[RunSummary]:
    if state is not None and state not in get_args(RunStateName):
        raise InvalidInput(f"{state!r} is no state. Give one of: {', '.join(get_args(RunStateName))}.")
    name, number = (None, None) if workflow is None else split_workflow(workflow)
    # A head does not show that a tick holds its run, so any live run may be `running`.
    live = only_live or (None if state is None else state not in RUN_ENDS)
    where = HeadFilter(name, None if state == "running" else state, live)
    return listed(session, where, cursor, limit, state, number)


def listed(
    session: Session,
    where: HeadFilter,
    cursor: str | None,
    limit: int | None,
    state: str | None = None,
    number: int | None = None,
) -> Page[RunSummary]:
    heads = session.store.heads(session.tenant, where, cursor_run(cursor) if cursor else None)
    found = ((head, _state_now(session, head)) for head in heads if number in (None, head.version))
    wanted = (pair for pair in found if state in (None, pair[1]))
    page = paged(wanted, limit, lambda pair: f"{pair[0].started_at},{pair[0].key.run_id}")
    return Page(items=[summary_of(*pair) for pair in page.items], cursor=page.cursor)


def _state_now(session: Session, head: Head) -> str:
    """The run's present state, read from its log if its head may be out of date.

    A tick does not write the head of a run that it holds, and such a run is always due.
    """
    if not head.live or head.due_at is None or head.due_at > session.clock.now_ms():
        return head.state
    try:
        if not any(session.store.read(head.key, head.tip_seq + 1)):  # nothing since its last park
            return head.state
        return Journal(session.ledger, head.key).refresh().state.run.state
    except Corrupt:
        return head.state


def summary_of(head: Head, state: str | None = None) -> RunSummary:
    return RunSummary(
        run_id=head.key.run_id,
        workflow=head.workflow,
        version=head.version,
        state=state or head.state,
        started_at=format_instant(head.started_at),
        review=head.review,
    )


def _entries(link: Link) -> Iterator[HistoryEntry]:
    at = format_instant(link.body.at)
    for event, details in zip(link.events, link.plain_events(), strict=True):
        kind, step = details.pop("type"), details.pop("step", None)
        if isinstance(event, SnapshotTaken):
            details = {"hash": event.state.name if isinstance(event.state, Blob) else event.state.hash}
        yield HistoryEntry(
            seq=link.record.seq, at=at, signer=link.body.signer, type=kind, step=step, details=details
        )
