"""Operations that describe and store nothing: the catalog, programs and their schema, and diffs."""

from collections import Counter
from typing import Any, Literal

from tickseal.base.values import Json, copied
from tickseal.catalog.accepting import accepting_contract
from tickseal.catalog.builtins import BUILTINS, DESCRIPTIONS
from tickseal.catalog.contract import Contract, Effect, Tier
from tickseal.catalog.names import split_workflow
from tickseal.errors import InvalidInput
from tickseal.journal.versions import Version
from tickseal.operations.definitions import sealed_text
from tickseal.operations.models import Model
from tickseal.operations.session import Session
from tickseal.program.changes import step_changes, top_level_changes
from tickseal.store.port import HeadFilter


class StepType(Model):
    uses: str
    description: str
    builtin: bool
    tier: Tier
    effect: Effect
    idempotent: bool
    secrets: list[str]
    input: dict[str, Any]
    config: dict[str, Any]
    ports: dict[str, Any]  # the schema of each declared port's output
    fingerprint: str


class FieldChange(Model):
    path: list[str]  # within the sealed step or program
    kind: Literal["added", "removed", "changed"]
    before: Any
    after: Any


class Compared(Model):
    version: int | None  # None for a program that is not published
    seal: str


class Diff(Model):
    workflow: str
    before: Compared | None  # None if the workflow has no version yet
    after: Compared
    added: dict[str, str]  # the type of each step, by id
    removed: dict[str, str]
    changed: dict[str, list[FieldChange]]
    top_level: list[FieldChange]
    live_runs: dict[int, int]  # how many stay on each version that is older than `after`


def catalog(session: Session) -> list[StepType]:
    return [
        *(_step_type(uses, DESCRIPTIONS[uses], contract) for uses, contract in BUILTINS.items()),
        *(_step_type(each.uses, each.description, each.contract) for each in session.registry),
    ]


def schema(session: Session) -> dict[str, Any]:
    from tickseal.program.editor_schema import editor_schema

    contracts = {each.uses: accepting_contract(each) for each in session.registry}
    return dict(editor_schema(contracts, {each.uses: each.description for each in catalog(session)}))


def program(session: Session, workflow: str) -> dict[str, Any]:
    return dict(
        copied(_document(session, session.ledger.versions.get(session.tenant, *split_workflow(workflow))))
    )


def program_text(session: Session, text: str, file: str = "<program>") -> dict[str, Any]:
    return dict(copied(sealed_text(session, text, file).document))


def diff(session: Session, workflow: str, to: str | None = None) -> Diff:
    name, first = split_workflow(workflow)
    other, second = split_workflow(to or name)
    if name != other:
        raise InvalidInput(f"{name} and {other} are two workflows. Give two versions of one.")
    before, after = (session.ledger.versions.get(session.tenant, name, number) for number in (first, second))
    return _diff(session, before, Compared(version=after.number, seal=after.seal), _document(session, after))


def diff_text(session: Session, text: str, file: str = "<program>") -> Diff:
    sealed = sealed_text(session, text, file)
    latest = session.ledger.versions.newest(session.tenant, sealed.name)
    number = latest.number if latest and latest.seal == sealed.seal else None
    return _diff(session, latest, Compared(version=number, seal=sealed.seal), sealed.document)


def _document(session: Session, version: Version) -> Json:
    return session.ledger.versions.program_of(version).sealed


def _diff(session: Session, before: Version | None, after: Compared, new: Json) -> Diff:
    old = _document(session, before) if before else new | {"steps": {}}
    heads = session.store.heads(session.tenant, HeadFilter(new["name"], live=True))
    live = Counter(head.version for head in heads if after.version is None or head.version < after.version)
    return Diff(
        workflow=new["name"],
        before=Compared(version=before.number, seal=before.seal) if before else None,
        after=after,
        added=_steps_only_in(new, old),
        removed=_steps_only_in(old, new),
        changed={
            step: [FieldChange(**change._asdict()) for change in changes]
            for step, changes in step_changes(old, new).items()
        },
        top_level=[FieldChange(**change._asdict()) for change in top_level_changes(old, new)],
        live_runs=dict(sorted(live.items())),
    )


def _steps_only_in(one: Json, other: Json) -> dict[str, str]:
    return {step_id: step["uses"] for step_id, step in one["steps"].items() if step_id not in other["steps"]}


def _step_type(uses: str, description: str, contract: Contract) -> StepType:
    fields = vars(contract) | {"fingerprint": contract.fingerprint}
    return StepType(uses=uses, description=description, builtin=uses in BUILTINS, **fields)
