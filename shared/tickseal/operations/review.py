"""Operations on runs that need a person: listing them, resolving, redriving and dismissing."""

from collections.abc import Callable
from typing import Any, get_args

from tickseal.base.advice import command_of
from tickseal.base.values import normalised
from tickseal.catalog.names import split_workflow
from tickseal.engine.lifecycle.concurrency import note_abandoned
from tickseal.engine.lifecycle.redrive import prepare, start_redrive
from tickseal.errors import Conflict, Corrupt, InvalidInput
from tickseal.journal.journal import Journal
from tickseal.operations import runs
from tickseal.operations.effects import Effects, plan_of
from tickseal.operations.models import Affected, Page, RedrivePlan, RunSummary
from tickseal.operations.runs import summary_of
from tickseal.operations.session import Session
from tickseal.run import lifecycle
from tickseal.run.fields import Action
from tickseal.run.resolutions import Resolution
from tickseal.run.tables import RunStateName
from tickseal.store.port import HeadFilter


def dead_letters(session: Session, cursor: str | None = None, limit: int | None = 100) -> Page[RunSummary]:
    return runs.listed(session, HeadFilter(in_review=True), cursor, limit)


def resolve(
    session: Session,
    run_id: str,
    step: str,
    action: Action,
    output: Any = None,
    port: str | None = None,
    attempt: int | None = None,
    effect: str | None = None,
) -> RunSummary:
    if action not in get_args(Action):
        raise InvalidInput(
            f"{action!r} is no way to resolve a step. Give one of: {', '.join(get_args(Action))}."
        )
    answer = Resolution(step, action, session.actor, attempt, normalised(output, "The output"), port)
    journal = session.journal(run_id)
    Effects(session.ledger, journal).resolve(answer, effect)
    return summary_of(journal.head)


def dismiss(session: Session, run_id: str) -> RunSummary:
    journal = Journal(session.ledger, session.key(run_id))
    try:
        journal.refresh()
    except Corrupt:
        if journal.head_if_read is None:
            raise
        session.policy_mark.require()
        journal.abandon()
        note_abandoned(session.ledger, journal.key, journal.head.workflow)
    else:
        journal.update("operator", lambda turn: lifecycle.dismiss(turn, session.actor))
    return summary_of(journal.head)


def redrive(session: Session, run_id: str, version: int | None = None) -> RunSummary:
    prepared = prepare(session.ledger, session.key(run_id), version)
    return summary_of(start_redrive(session.ledger, prepared, session.actor).head)


def plan_redrive(session: Session, run_id: str, version: int | None = None) -> RedrivePlan:
    prepared = prepare(session.ledger, session.key(run_id), version)
    return plan_of(session.ledger, prepared, session.deployment.is_idempotent)


def redrive_all(
    session: Session,
    workflow: str | None = None,
    version: int | None = None,
    dry_run: bool = False,
    cursor: str | None = None,
    limit: int | None = None,
) -> Page[Affected]:
    name, number = (None, None) if workflow is None else split_workflow(workflow)
    if version is not None and name is None:
        raise InvalidInput("A version belongs to one workflow. Name that workflow too.")

    def act(run_id: str) -> Affected:
        prepared = prepare(session.ledger, session.key(run_id), version)
        plan = plan_of(session.ledger, prepared, session.deployment.is_idempotent)
        if not dry_run:
            start_redrive(session.ledger, prepared, session.actor)
        return Affected(run_id=run_id, new_run_id=prepared.key.run_id, plan=plan)

    return _each(
        runs.listed(session, HeadFilter(name, "failed", in_review=True), cursor, limit, None, number), act
    )


def cancel_all(
    session: Session,
    workflow: str | None = None,
    state: RunStateName | None = None,
    compensate: bool = True,
    dry_run: bool = False,
    cursor: str | None = None,
    limit: int | None = None,
) -> Page[Affected]:
    if workflow is None and state is None:
        raise InvalidInput("This would cancel every run. Give a workflow or a state.")

    def act(run_id: str) -> Affected:
        if not dry_run:
            runs.cancel(session, run_id, compensate)
        return Affected(run_id=run_id)

    return _each(runs.matching(session, workflow, state, cursor, limit, only_live=True), act)


def _each(page: Page[RunSummary], act: Callable[[str], Affected]) -> Page[Affected]:
    """A run that is refused does not stop the rest."""
    affected = []
    for run in page.items:
        try:
            affected.append(act(run.run_id))
        except (Conflict, Corrupt, InvalidInput) as refusal:
            affected.append(
                Affected(run_id=run.run_id, refusal=refusal.message, command=command_of(refusal.message))
            )
    return Page(items=affected, cursor=page.cursor)
