"""Operations on runs: starting them, reading them, and telling them things."""

from collections.abc import Iterator
from typing import Any, get_args

from tickseal.advice import for_a_stack
from tickseal.base.durations import format_instant
from tickseal.base.values import normalised
from tickseal.catalog.names import split_workflow
from tickseal.engine.lifecycle.start import start
from tickseal.errors import Corrupt, InvalidInput
from tickseal.journal.chain import Link
from tickseal.journal.journal import Journal
from tickseal.operations.base import Base, check_limit, cursor_number, cursor_run, paged
from tickseal.operations.models import (
    HistoryEntry,
    Page,
    RunStateName,
    RunSummary,
    StepAttempt,
    StepDetail,
    WorkflowRun,
)
from tickseal.operations.status import detail_of, status_of, status_of_corrupt
from tickseal.run import facts
from tickseal.run.refs import blob_name
from tickseal.run.tables import RUN_ENDS
from tickseal.store.port import Head, HeadFilter


class Runs(Base):
    def start(self, workflow: str, input: Any = None, id: str | None = None) -> str:
        """Start a run of `NAME` or `NAME@VERSION`. The same id and input again give the same run."""
        value = {} if input is None else normalised(input, "The run's input")
        return start(self._ledger, self.tenant, *split_workflow(workflow), value, id, self.actor).key.run_id

    def status(
        self, run_id: str, cursor: str | None = None, limit: int | None = None, brief: bool = False
    ) -> WorkflowRun:
        """A run, its steps, and why it waits. `brief` leaves out items, compensations and steps' outputs."""
        check_limit(limit)
        key, skip = self._key(run_id), cursor_number(cursor or "0")
        journal = None
        try:
            with self._replays.borrowed(key) as replay:
                journal = replay.journal
                status = status_of(self._ledger, replay.refresh(), skip, limit, brief=brief)
            if self.stack_tick_ms is not None:
                status.why = list(map(for_a_stack, status.why))
            return status
        except Corrupt as fault:
            if journal is None or not hasattr(journal, "head"):
                raise
            return status_of_corrupt(journal.head, str(fault))

    def runs(
        self,
        workflow: str | None = None,
        state: RunStateName | None = None,
        cursor: str | None = None,
        limit: int | None = 100,
    ) -> Page[RunSummary]:
        """Runs, newest first."""
        return self._matching(workflow, state, cursor, limit)

    def history(self, run_id: str, cursor: str | None = None, limit: int | None = None) -> Page[HistoryEntry]:
        """A run's events, in order. The limit counts records, each of which holds one or more."""
        first = cursor_number(cursor or "0")
        check_limit(limit)
        with self._replays.borrowed(self._key(run_id)) as replay:
            links = replay.links(first, limit and limit + 1)
        page = paged(links, limit, lambda link: str(link.record.seq + 1))
        return Page(items=[entry for link in page.items for entry in _entries(link)], cursor=page.cursor)

    def step(self, run_id: str, step: str) -> StepDetail:
        """One step, item or compensation, with its input, output and attempts."""
        with self._replays.borrowed(self._key(run_id)) as replay:
            journal = replay.refresh()
            facts.require_step(journal.state, step)
            detail = detail_of(journal, step)
        if detail.execution.items is None:  # a `for_each` calls no handler itself
            detail.attempts = self.attempts(run_id, step)
        return detail

    def attempts(self, run_id: str, step: str) -> list[StepAttempt]:
        """Each call of one step's handler, polls included."""
        facts.require_step(self._journal(run_id).state, step)
        calls: dict[int, StepAttempt] = {}
        for entry in self.history(run_id).items:
            details = entry.details
            if entry.step == step and entry.type == "step_leased":
                calls[details["lease"]] = StepAttempt(started_at=entry.at, **details)
            elif entry.step == step and "outcome" in details and entry.type != "late_result":
                calls[details["lease"]] = StepAttempt(
                    **(dict(calls[details["lease"]]) | details | {"ended_at": entry.at})
                )
        return list(calls.values())

    def signal(self, run_id: str, name: str, data: Any = None, id: str | None = None) -> RunSummary:
        """Send a signal. It is kept if its wait has not begun, and counts once for each name and `id`."""
        payload = {} if data is None else normalised(data, f"The data of signal {name!r}")
        journal = self._journal(run_id)
        while journal.state.run.redriven_as:
            journal = self._journal(journal.state.run.redriven_as)
        journal.update("operator", lambda turn: facts.signal(turn, name, payload, self.actor, id))
        return summary_of(journal.head)

    def cancel(self, run_id: str, compensate: bool = True) -> RunSummary:
        """Start nothing more. The run is cancelled once what is in flight has settled."""
        journal = self._journal(run_id)
        journal.update("operator", lambda turn: facts.cancel(turn, self.actor, compensate))
        return summary_of(journal.head)

    def _matching(
        self,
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
        # A head does not show that a tick is driving its run, so any live run may be `running`.
        live = only_live or (None if state is None else state not in RUN_ENDS)
        where = HeadFilter(name, None if state == "running" else state, live)
        return self._list(where, cursor, limit, state, number)

    def _list(
        self,
        where: HeadFilter,
        cursor: str | None,
        limit: int | None,
        state: str | None = None,
        number: int | None = None,
    ) -> Page[RunSummary]:
        heads = self._store.heads(self.tenant, where, cursor_run(cursor) if cursor else None)
        found = ((head, self._state_now(head)) for head in heads if number in (None, head.version))
        matching = (pair for pair in found if state in (None, pair[1]))
        page = paged(matching, limit, lambda pair: f"{pair[0].started_at},{pair[0].key.run_id}")
        return Page(items=[summary_of(*pair) for pair in page.items], cursor=page.cursor)

    def _state_now(self, head: Head) -> str:
        """A tick leaves the head alone while it drives a run, and that run stays due."""
        if not head.live or head.due_at is None or head.due_at > self._clock.now_ms():
            return head.state
        try:
            if not any(self._store.read(head.key, head.tip_seq + 1)):  # nothing since its last park
                return head.state
            return Journal(self._ledger, head.key).refresh().state.run.state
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
    at = format_instant(link.body["at"])
    for event in link.events:
        details = {key: value for key, value in event.items() if key not in ("type", "step")}
        if event["type"] == "snapshot_taken":
            details = {"hash": blob_name(event["state"]) or event["state"]["hash"]}
        yield HistoryEntry(
            seq=link.record.seq,
            at=at,
            signer=link.body["signer"],
            type=event["type"],
            step=event.get("step"),
            details=details,
        )
