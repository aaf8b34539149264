"""Operations on workflows: validating, publishing, drafts and layouts."""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tickseal.base.advice import advice
from tickseal.base.durations import format_instant
from tickseal.base.values import canonical, checked, encoded, parse_json
from tickseal.catalog.names import split_workflow
from tickseal.errors import Conflict, Corrupt, InvalidFile, InvalidInput, NotFound, Problem
from tickseal.journal.blobs import read_blob
from tickseal.journal.versions import Version, version_name
from tickseal.layout.document import WorkflowLayout, parse_layout
from tickseal.operations.models import Checked, Draft, StepProblem, Validated, WorkflowVersion
from tickseal.operations.session import Session
from tickseal.program.source import SOURCE_BYTES_MAX, Source, cause_and_fix, decoded, parse_source, source_of
from tickseal.store.documents import Found, read_document
from tickseal.store.port import DocumentKey

if TYPE_CHECKING:
    from tickseal.program.seal import Sealed

DRAFT_KIND = "draft"
LAYOUT_KIND = "layout"
_DICT = "<dict>"

Given = str | PathLike[str] | dict[str, Any]  # a file's path, or its content


def text_of(given: Given) -> tuple[str, str]:
    """The text of a program or layout, and the name for it in errors."""
    if isinstance(given, dict):
        return canonical(source_of(given, _DICT).data).decode(), _DICT
    try:
        with Path(given).open("rb") as file:
            return decoded(file.read(4 * SOURCE_BYTES_MAX + 1), str(given)), str(given)
    except (OSError, ValueError) as fault:
        cause = getattr(fault, "strerror", fault)
        raise InvalidInput(
            f"Cannot read {given!s:.200}: {cause}. Give the path of a YAML or JSON file."
        ) from None


def validate_text(
    session: Session, text: str, file: str = "<program>", beside: list[str] | None = None
) -> Validated:
    sealed = sealed_text(session, text, file, beside or (), as_new=True)
    return Validated(workflow=sealed.name, seal=sealed.seal, steps=len(sealed.document["steps"]))


def check_text(session: Session, text: str) -> Checked:
    try:
        validate_text(session, text)
    except InvalidFile as fault:
        return Checked(problems=list(map(_step_problem, fault.problems)))
    except InvalidInput as fault:
        return Checked(problems=[_step_problem(Problem("", None, *cause_and_fix(str(fault))))])
    return Checked(problems=[])


def publish_text(session: Session, text: str, file: str = "<program>") -> WorkflowVersion:
    from tickseal.engine.lifecycle.publish import publish

    session.require_authority("publisher")  # first, as contracts are pinned before the version is signed
    sealed = sealed_text(session, text, file)
    if fault := session.settings.throttle_fault(session.step_types()):
        raise InvalidInput(fault)
    version, is_new = publish(session.ledger, session.tenant, sealed, text, session.actor)
    if is_new and (layout := _read_layout(session, _layout_key(session, sealed.name, None)).value):
        _put_layout(session, _layout_key(session, sealed.name, version.number), layout, 0)
    if (draft := _read_draft(session, sealed.name)).is_damaged:
        session.writable_store.put_document(draft.key, encoded(text), draft.revision)
    return _version_model(version)


def workflows(session: Session) -> list[WorkflowVersion]:
    return [_version_model(version) for version in session.ledger.versions.latest(session.tenant)]


def versions(session: Session, workflow: str) -> list[WorkflowVersion]:
    name, _ = split_workflow(workflow)
    stored = session.ledger.versions
    found = list(stored.newest_first(session.tenant, name)) or [stored.get(session.tenant, name)]
    return [_version_model(version) for version in reversed(found)]


def draft(session: Session, workflow: str) -> Draft:
    name, _ = split_workflow(workflow)
    saved = _read_draft(session, name)
    if saved.is_damaged:
        raise Corrupt(
            advice(
                f"The draft of {name} is damaged. Its versions and runs do not need it. "
                "Restore it from a backup, or replace it with the workflow's file",
                "publish FILE",
            )
        )
    if saved.value is not None:
        return Draft(workflow=name, text=saved.value, revision=saved.revision)
    source = session.ledger.versions.get(session.tenant, name).source
    return Draft(workflow=name, text=json.loads(read_blob(session.store, session.tenant, source)), revision=0)


def save_draft(session: Session, workflow: str, text: str, revision: int = 0) -> Draft:
    name, _ = split_workflow(workflow)
    body = checked(text, "The draft")
    if len(body) > SOURCE_BYTES_MAX:
        raise InvalidInput(f"The draft is over the limit of {SOURCE_BYTES_MAX // 2**20} MiB. Split it.")
    if not session.writable_store.put_document(_draft_key(session, name), body, revision):
        raise Conflict(f"Someone else has saved the draft of {name}. Read it again, and redo your change.")
    return Draft(workflow=name, text=text, revision=revision + 1)


def layout(session: Session, workflow: str) -> WorkflowLayout:
    # A damaged one is passed over, as the canvas can be drawn without it.
    return _read_layout(session, _known_layout_key(session, workflow)).value or WorkflowLayout()


def set_layout_text(session: Session, workflow: str, text: str, file: str = "<layout>") -> WorkflowLayout:
    key, layout = _known_layout_key(session, workflow), parse_layout(_source(text, file))
    while True:
        if _put_layout(session, key, layout, _read_layout(session, key).revision):
            return layout


def _read_layout(session: Session, key: DocumentKey) -> Found[WorkflowLayout]:
    return read_document(session.store, key, WorkflowLayout)


def _put_layout(session: Session, key: DocumentKey, layout: WorkflowLayout, revision: int) -> bool:
    return session.writable_store.put_document(key, canonical(layout.model_dump()), revision)


def _read_draft(session: Session, name: str) -> Found[str]:
    return read_document(session.store, _draft_key(session, name), str)


def sealed_text(
    session: Session, text: str, file: str, beside: Sequence[str] = (), *, as_new: bool = False
) -> "Sealed":
    # Late, as a tick and most commands never need the checker.
    from tickseal.operations.sealing import Sealer

    sealer = Sealer(
        session.ledger.versions,
        session.tenant,
        session.registry,
        session.settings,
        session.stack_tick_ms,
        beside,
    )
    return sealer.seal(_source(text, file), as_new=as_new)


def _draft_key(session: Session, name: str) -> DocumentKey:
    return DocumentKey(session.tenant, DRAFT_KIND, name)


def _layout_key(session: Session, name: str, number: int | None) -> DocumentKey:
    return DocumentKey(session.tenant, LAYOUT_KIND, name if number is None else version_name(name, number))


def _known_layout_key(session: Session, workflow: str) -> DocumentKey:
    name, number = split_workflow(workflow)
    try:
        session.ledger.versions.get(session.tenant, name, number)
    except NotFound:
        if number is not None or not _read_draft(session, name).revision:
            raise
    return _layout_key(session, name, number)


def _source(text: str, file: str) -> Source:
    """Line numbers would mean nothing to someone who gave a dict."""
    return source_of(parse_json(text, file), file) if file == _DICT else parse_source(text, file)


def _step_problem(problem: Problem) -> StepProblem:
    return StepProblem(line=problem.line, cause=problem.cause, fix=problem.fix, step=problem.step)


def _version_model(version: Version) -> WorkflowVersion:
    return WorkflowVersion(
        workflow=version.workflow,
        version=version.number,
        seal=version.seal,
        published_at=format_instant(version.at),
        actor=version.actor,
    )
