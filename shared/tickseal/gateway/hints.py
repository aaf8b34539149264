"""The documents that lead to open requests: an entry to list each, and a handle for its buttons.

Only a run's log says what is open. A document that is damaged reads as one that says nothing.
"""

from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tickseal.base.values import Json, canonical
from tickseal.errors import Corrupt
from tickseal.store.port import NO_TENANT, DocumentKey, RunKey, Store

REQUEST_KIND = "request"
# A button has no room for a tenant, so handles lie under a name that no tenant can have.
HANDLE_KIND = "handle"

_Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:@=+~-]{1,256}$")]  # of a tenant or a run


class RequestEntry(BaseModel):
    """An open request and, once it is posted, its chat message."""

    run: _Name
    step: str
    channel: Annotated[str, Field(pattern="^(slack|discord|telegram|webhook):")] | None = None
    reference: Json = None
    text: str = ""


class Listing(NamedTuple):
    entry: RequestEntry | None  # None if it is absent or damaged
    revision: int  # 0 if there is none to replace


_HANDLE = TypeAdapter(tuple[_Name, _Name, str])


class Hints:
    def __init__(self, store: Store) -> None:
        self._store = store

    def asking_runs(self, tenant: str) -> list[str] | None:
        """The sorted ids of the runs that have an open request listed.

        None if an entry is damaged, in which case the caller must look at every live run.
        """
        try:
            documents = self._store.documents(tenant, REQUEST_KIND)
            return sorted({RequestEntry.model_validate_json(document.body).run for document in documents})
        except (Corrupt, ValidationError):
            return None

    def listing(self, tenant: str, request_id: str) -> Listing:
        try:
            document = self._store.document(DocumentKey(tenant, REQUEST_KIND, request_id))
        except Corrupt:
            document = None
        if document is None:
            return Listing(None, 0)
        try:
            return Listing(RequestEntry.model_validate_json(document.body), document.revision)
        except ValidationError:
            return Listing(None, document.revision)

    def put_entry(self, tenant: str, request_id: str, entry: RequestEntry, revision: int) -> bool:
        body = canonical(entry.model_dump(exclude_defaults=True))
        return self._store.put_document(DocumentKey(tenant, REQUEST_KIND, request_id), body, revision)

    def delete_entry(self, tenant: str, request_id: str, revision: int) -> bool:
        return self._store.delete_document(DocumentKey(tenant, REQUEST_KIND, request_id), revision)

    def put_handle(self, request_id: str, key: RunKey, step: str) -> None:
        place = DocumentKey(NO_TENANT, HANDLE_KIND, request_id)
        self._store.put_document(place, canonical([*key, step]), 0)

    def target_of_button(self, request_id: str) -> tuple[RunKey, str] | None:
        """The run and step that a button claims to be for."""
        try:
            document = self._store.document(DocumentKey(NO_TENANT, HANDLE_KIND, request_id))
            if document is None:
                return None
            tenant, run_id, step = _HANDLE.validate_json(document.body)
        except (Corrupt, ValidationError):
            return None
        return RunKey(tenant, run_id), step
