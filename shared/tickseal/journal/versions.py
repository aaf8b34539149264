"""Published versions. Each is a signed statement of a seal, and the program is the blob of that hash."""

import json
import logging
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from tickseal.base.advice import advice
from tickseal.base.values import Json, canonical
from tickseal.errors import Corrupt, NotFound
from tickseal.journal import statements
from tickseal.journal.blobs import read_blob
from tickseal.journal.keys import Keyring, PublicKeys
from tickseal.program.compiled import Program
from tickseal.run.fields import Pin
from tickseal.store.documents import Found, parse_document, read_documents
from tickseal.store.port import Document, DocumentKey, Store

KIND = "version"
PROGRAMS_CACHED = 128

_log = logging.getLogger("tickseal.versions")


class Version(NamedTuple):
    """What the publisher signed, once that is verified."""

    tenant: str
    workflow: str
    number: int
    seal: str
    source: str  # the name of the blob with the text that it was published from
    at: int
    actor: str
    converts_integers: bool  # see `Program.converts_integers`
    statement: Json  # as it is stored, with its signature

    @property
    def pin(self) -> Pin:
        return Pin(self.workflow, self.number, self.seal)


def version_name(workflow: str, number: int) -> str:
    return f"{workflow}/{number:09d}"


def verify_version(keys: PublicKeys, statement: Json, tenant: str, workflow: str, number: int) -> Version:
    try:
        statements.verify(
            keys, "publisher", KIND, statement, {"tenant": tenant, "workflow": workflow, "version": number}
        )
    except Corrupt as fault:
        raise Corrupt(f"The seal of {workflow}@{number} is not valid. {fault}") from None
    seal, source, at, actor = (statement[name] for name in ("seal", "source", "at", "actor"))
    return Version(
        tenant, workflow, number, seal, source, at, actor, "converts_integers" in statement, statement
    )


class Versions:
    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store = store
        self._keyring = keyring
        # A version never changes, so what was verified once stays good.
        self._verified = lru_cache(PROGRAMS_CACHED)(self._verify)
        self.program = lru_cache(PROGRAMS_CACHED)(self._program)

    def get(self, tenant: str, workflow: str, number: int | None = None) -> Version:
        """That version, or the latest."""
        if number is None:
            version = self.newest(tenant, workflow)
            if version is None:
                raise NotFound(advice(f"No workflow is named {workflow!r}. Publish it with", "publish FILE"))
            return version
        document = self._store.document(DocumentKey(tenant, KIND, version_name(workflow, number)))
        if document is None:
            raise NotFound(
                advice(f"Workflow {workflow} has no version {number}. See", f"versions {workflow}")
            )
        return self._verified(document)

    def newest(self, tenant: str, workflow: str) -> Version | None:
        return next(self.newest_first(tenant, workflow), None)

    def program_of(self, version: Version) -> Program:
        return self.program(version.tenant, version.workflow, version.number, version.seal)

    def newest_first(self, tenant: str, workflow: str) -> Iterator[Version]:
        return map(self._verified, self._store.documents(tenant, KIND, f"{workflow}/", reverse=True))

    def latest(self, tenant: str) -> list[Version]:
        """The latest version of each workflow, by name. A damaged one is logged and left out."""
        stored = read_documents(self._store, tenant, KIND, dict[str, Json])
        last = {found.key.name.partition("/")[0]: found for found in stored}
        versions = []
        for workflow in sorted(last):
            try:
                versions.append(self._checked(last[workflow]))
            except Corrupt as fault:
                _log.warning("%s", fault)
        return versions

    def add(self, tenant: str, workflow: str, number: int, fields: Json) -> bool:
        """False if that number is taken."""
        fields = {**fields, "tenant": tenant, "workflow": workflow, "version": number}
        version = statements.signed(self._keyring.signer("publisher"), KIND, fields)
        return self._store.put_document(
            DocumentKey(tenant, KIND, version_name(workflow, number)), canonical(version), 0
        )

    def _verify(self, document: Document) -> Version:
        return self._checked(parse_document(document, dict[str, Json]))

    def _checked(self, found: Found[dict[str, Json]]) -> Version:
        tenant, _, name = found.key
        workflow, _, number = name.partition("/")
        try:
            return verify_version(self._keyring.public, found.value, tenant, workflow, int(number))
        except Corrupt as fault:
            raise Corrupt(f"{fault} Restore the version document {name} from a backup.") from None

    def _program(self, tenant: str, workflow: str, number: int, seal: str) -> Program:
        """The program that a run is pinned to."""
        try:
            version = self.get(tenant, workflow, number)
        except NotFound:
            version = None
        if version is None or version.seal != seal:
            raise Corrupt(
                f"The run is pinned to the seal {seal}, which is not published as {workflow}@{number}."
            )
        sealed = json.loads(read_blob(self._store, tenant, seal))
        return Program(sealed, seal, version.converts_integers)
