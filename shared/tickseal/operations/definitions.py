"""Operations on workflows: validating, publishing, drafts and layouts."""

import json
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tickseal.base.durations import format_instant
from tickseal.base.values import Json, canonical, checked, encoded, parse_json
from tickseal.catalog.names import split_workflow
from tickseal.errors import Conflict, Corrupt, InvalidFile, InvalidInput, NotFound, Problem
from tickseal.journal.blobs import read_blob
from tickseal.journal.versions import version_name
from tickseal.layout.document import WorkflowLayout, parse_layout
from tickseal.operations.base import Base
from tickseal.operations.models import Checked, Draft, StepProblem, Validated, WorkflowVersion
from tickseal.program.source import SOURCE_BYTES_MAX, Source, cause_and_fix, decoded, parse_source, source_of
from tickseal.store.documents import Found, read_document
from tickseal.store.port import DocumentKey

if TYPE_CHECKING:
    from tickseal.program.seal import Sealed

DRAFT_KIND = "draft"
LAYOUT_KIND = "layout"
_DICT = "<dict>"
_PLACE_IN_STEP = re.compile(r"steps\.([\w$-]+)[.\[:]")  # with which a problem's cause begins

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


class Definitions(Base):
    def validate(self, program: Given) -> Validated:
        return self.validate_text(*text_of(program))

    def validate_text(self, text: str, file: str = "<program>", beside: list[str] | None = None) -> Validated:
        """Check a program against this deployment's catalog, and store nothing.

        It may call the programs whose texts are `beside` it, as if they had been published first.
        """
        sealed = self._seal(text, file, beside or (), as_new=True)
        return Validated(workflow=sealed.name, seal=sealed.seal, steps=len(sealed.document["steps"]))

    def check_text(self, text: str) -> Checked:
        """A program's faults, each with its step, for an editor. Having some is no error."""
        try:
            self.validate_text(text)
        except InvalidFile as fault:
            return Checked(problems=list(map(_step_problem, fault.problems)))
        except InvalidInput as fault:
            return Checked(problems=[_step_problem(Problem("", None, *cause_and_fix(str(fault))))])
        return Checked(problems=[])

    def publish(self, program: Given) -> WorkflowVersion:
        return self.publish_text(*text_of(program))

    def publish_text(self, text: str, file: str = "<program>") -> WorkflowVersion:
        """Seal a program as its workflow's next version, unless it is the latest already."""
        from tickseal.engine.lifecycle.publish import publish

        sealed = self._seal(text, file)
        version, is_new = publish(self._ledger, self.tenant, sealed, text, self.actor)
        if is_new and (layout := self._read_layout(self._layout_key(sealed.name, None)).value):
            self._put_layout(self._layout_key(sealed.name, version["version"]), layout, 0)
        if (draft := self._read_draft(sealed.name)).is_damaged:
            self._writable_store.put_document(draft.key, encoded(text), draft.revision)
        return _version_model(version)

    def workflows(self) -> list[WorkflowVersion]:
        """The latest version of each workflow."""
        return [_version_model(version) for version in self._ledger.versions.latest(self.tenant)]

    def versions(self, workflow: str) -> list[WorkflowVersion]:
        """A workflow's versions, oldest first."""
        name, _ = split_workflow(workflow)
        versions = self._ledger.versions
        found = list(versions.newest_first(self.tenant, name)) or [versions.get(self.tenant, name)]
        return [_version_model(version) for version in reversed(found)]

    def draft(self, workflow: str) -> Draft:
        """The text that is being edited. No run reads it."""
        name, _ = split_workflow(workflow)
        saved = self._read_draft(name)
        if saved.is_damaged:
            raise Corrupt(
                f"The draft of {name} is damaged. Its versions and runs do not need it. "
                "Restore it from a backup, or replace it with the workflow's file: tickseal publish FILE"
            )
        if saved.value is not None:
            return Draft(workflow=name, text=saved.value, revision=saved.revision)
        source = self._ledger.versions.get(self.tenant, name)["source"]
        return Draft(workflow=name, text=json.loads(read_blob(self._store, self.tenant, source)), revision=0)

    def save_draft(self, workflow: str, text: str, revision: int = 0) -> Draft:
        """Replace the revision of the draft that was read. It need not be a valid program."""
        name, _ = split_workflow(workflow)
        body = checked(text, "The draft")
        if len(body) > SOURCE_BYTES_MAX:
            raise InvalidInput(f"The draft is over the limit of {SOURCE_BYTES_MAX // 2**20} MiB. Split it.")
        if not self._writable_store.put_document(self._draft_key(name), body, revision):
            raise Conflict(
                f"Someone else has saved the draft of {name}. Read it again, and redo your change."
            )
        return Draft(workflow=name, text=text, revision=revision + 1)

    def layout(self, workflow: str) -> WorkflowLayout:
        """The canvas of the draft, or with `NAME@VERSION` that version's own copy."""
        # A damaged one is passed over, as the canvas can be drawn without it.
        return self._read_layout(self._known_layout_key(workflow)).value or WorkflowLayout()

    def set_layout(self, workflow: str, layout: Given) -> WorkflowLayout:
        return self.set_layout_text(workflow, *text_of(layout))

    def set_layout_text(self, workflow: str, text: str, file: str = "<layout>") -> WorkflowLayout:
        """Replace a canvas. No seal or run changes."""
        key, layout = self._known_layout_key(workflow), parse_layout(_source(text, file))
        while True:
            if self._put_layout(key, layout, self._read_layout(key).revision):
                return layout

    def _read_layout(self, key: DocumentKey) -> Found[WorkflowLayout]:
        return read_document(self._store, key, WorkflowLayout)

    def _put_layout(self, key: DocumentKey, layout: WorkflowLayout, revision: int) -> bool:
        return self._writable_store.put_document(key, canonical(layout.model_dump()), revision)

    def _read_draft(self, name: str) -> Found[str]:
        return read_document(self._store, self._draft_key(name), str)

    def _seal(self, text: str, file: str, beside: Sequence[str] = (), *, as_new: bool = False) -> "Sealed":
        # Late, as a tick and most commands never need the checker.
        from tickseal.operations.sealing import Sealer

        sealer = Sealer(
            self._ledger.versions, self.tenant, self.registry, self.settings, self.stack_tick_ms, beside
        )
        return sealer.seal(_source(text, file), as_new=as_new)

    def _draft_key(self, name: str) -> DocumentKey:
        return DocumentKey(self.tenant, DRAFT_KIND, name)

    def _layout_key(self, name: str, number: int | None) -> DocumentKey:
        return DocumentKey(self.tenant, LAYOUT_KIND, name if number is None else version_name(name, number))

    def _known_layout_key(self, workflow: str) -> DocumentKey:
        name, number = split_workflow(workflow)
        try:
            self._ledger.versions.get(self.tenant, name, number)
        except NotFound:
            if number is not None or not self._read_draft(name).revision:
                raise
        return self._layout_key(name, number)


def _source(text: str, file: str) -> Source:
    """Line numbers would mean nothing to someone who gave a dict."""
    return source_of(parse_json(text, file), file) if file == _DICT else parse_source(text, file)


def _step_problem(problem: Problem) -> StepProblem:
    place = _PLACE_IN_STEP.match(problem.cause)
    return StepProblem(line=problem.line, cause=problem.cause, fix=problem.fix, step=place and place[1])


def _version_model(version: Json) -> WorkflowVersion:
    return WorkflowVersion(**version, published_at=format_instant(version["at"]))
