"""What the engine needs from storage. Stores persist bytes; they never decide or verify.

Every method raises `Unavailable` when the service fails, and `Corrupt` for an item whose format is
newer than `FORMAT`. All reads are consistent except `due` and `heads`, which are hints.
A store may be used from several threads. Tenants, kinds and run ids never hold `#` or `/`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from tickseal.errors import Corrupt

FORMAT = 1
NO_TENANT = "_"  # of the documents that belong to the whole deployment. No tenant can have this name.
NO_TIP = -1  # the `tip_seq` of a head whose own is damaged

T = TypeVar("T")


class RunKey(NamedTuple):
    tenant: str
    run_id: str


class DocumentKey(NamedTuple):
    tenant: str
    kind: str
    name: str


class Record(NamedTuple):
    """One signed record of a run's log. `seq` counts from 0.

    The body holds a random write id, so a writer can tell its own record from a rival's.
    """

    seq: int
    body: bytes
    signature: bytes


@dataclass(frozen=True)
class Head:
    """A run's entry for listing and for finding work, as of its last park."""

    key: RunKey
    workflow: str
    version: int
    started_at: int
    state: str
    tip_seq: int
    tip_hash: str
    due_at: int | None
    live: bool = True
    review: str | None = None  # why the run is among the dead letters; at most 300 characters
    recheck: bool = False  # blocked, leased or throttled, so another process may get further before `due_at`
    snapshot_seq: int = 0  # the record that loading starts from


class Park(NamedTuple):
    """The conditions for writing a head, which make sure that nobody else has written since it was read.

    The stored head must still have `tip_seq`. If `next_seq` is given, the log must have no record of that
    number.
    """

    tip_seq: int
    next_seq: int | None


class Due(NamedTuple):
    key: RunKey | DocumentKey
    due_at: int
    workflow: str  # empty for a document


@dataclass(frozen=True)
class HeadFilter:
    """Each field that is set must match."""

    workflow: str | None = None
    state: str | None = None
    live: bool | None = None
    in_review: bool = False


class Document(NamedTuple):
    key: DocumentKey
    revision: int  # counts from 1
    body: bytes


class LostBody(Corrupt):
    """A document is there and its body is not. It can be replaced or deleted at this revision."""

    def __init__(self, message: str, key: DocumentKey, revision: int) -> None:
        super().__init__(message)
        self.key, self.revision = key, revision


class Store(Protocol):
    path: Path | None  # its file, if it is local
    poll_ms: int  # how often a busy tick may look for new work without it costing much
    settle_ms: int  # how long a reader may see only a part of a write that has a record and a head

    @property
    def write_ms(self) -> float:
        """About how long it takes to make a write durable."""

    def create(self, head: Head, record: Record) -> bool:
        """Insert record 0 and the head at once. False if the run exists with another first record."""

    def write(
        self,
        key: RunKey,
        record: Record | None,
        head_changes: dict[str, Any] | None = None,
        park: Park | None = None,
    ) -> bool:
        """Insert the record if its number is free and set the named fields of the head, all or nothing.

        False if the number is taken or the park's proof fails. Finding this very body already there
        is True: an earlier try of this call landed. Changes that name one of `state`, `live` and
        `review` name all three. The run must exist: head changes for an unknown one are False.
        """

    def read(self, key: RunKey, from_seq: int) -> Iterator[list[Record]]:
        """The log from that record on, in order, in non-empty pages of bounded size."""

    def head(self, key: RunKey) -> Head | None:
        """The run's head, or None if there is no such run.

        A damaged field reads as a safe default, which the run's next park writes over.
        """

    def heads(self, tenant: str, where: HeadFilter, before: tuple[int, str] | None = None) -> Iterator[Head]:
        """Lazily, by falling `(started_at, run_id)`, starting below `before`. Tips may be out of date."""

    def due(self, until: int, limit: int, recheck_only: bool = False) -> list[Due]:
        """Every tenant's runs and documents with `due_at <= until`, earliest first.

        `recheck_only` narrows that to runs with `recheck` set. A newer format shows only when one is read.
        """

    def document(self, key: DocumentKey) -> Document | None:
        """The document, or None if there is none. This and `documents` may raise `LostBody`."""

    def documents(
        self, tenant: str, kind: str, prefix: str = "", after: str | None = None, reverse: bool = False
    ) -> Iterator[Document]:
        """Lazily, in order of name, starting past the name `after`."""

    def put_document(self, key: DocumentKey, body: bytes, revision: int, due_at: int | None = None) -> bool:
        """Replace that revision, where 0 is none, with a body of any size. False if it has moved on."""

    def delete_document(self, key: DocumentKey, revision: int) -> bool:
        """Delete that revision. False if another is there. One that is put again afterwards counts from 1."""

    def tenants(self) -> list[str] | None:
        """Every tenant that has published, or None if finding them would take a scan."""

    def blob(self, tenant: str, name: str) -> bytes | None:
        """The blob of that name, or None. A name is `DIGEST` or, for a run's values, `RUN_ID/DIGEST`."""

    def put_blob(self, tenant: str, name: str, data: bytes) -> None: ...

    def gather(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        """Run independent calls to this store in its cheapest way: under one commit, or side by side.

        Their writes are durable once this returns, and not before. If it raises, any may be lost.
        When nested, that holds of the outermost. A call may not wait for another thread to use the store.
        """

    def close(self) -> None: ...


class Vault(Protocol):
    """Keys and secrets, kept apart from the store so that write access to it grants no authority.

    Names are paths: `private/ROLE`, `public/ROLE/KEY_ID`, `secrets/TENANT/REFERENCE` and `chat/TOOL/NAME`.
    """

    def get(self, name: str) -> str | None: ...

    def put(self, name: str, value: str, *, replace: bool) -> bool:
        """False if the name is taken and `replace` is not set."""

    def names(self, folder: str) -> list[str]:
        """The full names below a folder, sorted."""
