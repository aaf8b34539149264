"""The embedded store: the port as SQL over one SQLite file."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tickseal.store.port import NO_TIP, Document, DocumentKey, Due, Head, HeadFilter, Park, Record, RunKey, T
from tickseal.store.rules import HEAD_FIELDS, check_head_changes, head_from
from tickseal.store.sqlite_file import SqliteFile

_PAGE_ROWS = 256

# A record's row id is its head's id in the high 32 bits and its number in the low 32.
# So records need no index, and most appends dirty one page.
_SCHEMA = (
    """CREATE TABLE heads (
        id INTEGER PRIMARY KEY, tenant TEXT NOT NULL, run_id TEXT NOT NULL, workflow TEXT NOT NULL,
        version INTEGER NOT NULL, started_at INTEGER NOT NULL, state TEXT NOT NULL,
        tip_seq INTEGER NOT NULL, tip_hash TEXT NOT NULL, due_at INTEGER, live INTEGER NOT NULL,
        review TEXT, recheck INTEGER NOT NULL, snapshot_seq INTEGER NOT NULL, UNIQUE (tenant, run_id))""",
    "CREATE TABLE records (id INTEGER PRIMARY KEY, body BLOB NOT NULL, signature BLOB NOT NULL)",
    """CREATE TABLE documents (
        tenant TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, revision INTEGER NOT NULL,
        due_at INTEGER, body BLOB NOT NULL, PRIMARY KEY (tenant, kind, name))""",
    """CREATE TABLE blobs (
        tenant TEXT NOT NULL, digest TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (tenant, digest))""",
    # The trailing columns let a filter pass over a run without reading its row.
    "CREATE INDEX heads_all ON heads (tenant, started_at, run_id, workflow, state, live)",
    "CREATE INDEX heads_live ON heads (tenant, started_at, run_id, workflow, state) WHERE live = 1",
    """CREATE INDEX heads_review ON heads (tenant, started_at, run_id, workflow, state, live)
        WHERE review IS NOT NULL""",
    "CREATE INDEX heads_due ON heads (due_at) WHERE due_at IS NOT NULL",
    "CREATE INDEX heads_recheck ON heads (due_at) WHERE recheck = 1",
    "CREATE INDEX documents_due ON documents (due_at) WHERE due_at IS NOT NULL",
)

_HEAD_COLUMNS = ", ".join(["tenant", "run_id", *HEAD_FIELDS])
_RUN = "tenant = ?1 AND run_id = ?2"
_TIP_SEQ = f"CASE typeof(tip_seq) WHEN 'integer' THEN tip_seq ELSE {NO_TIP} END"
_DOCUMENT = "tenant = ?1 AND kind = ?2 AND name = ?3"
_APPEND = f"INSERT OR IGNORE INTO records SELECT (id << 32) + ?3, ?4, ?5 FROM heads WHERE {_RUN}"


class SqliteStore:
    poll_ms = 50
    settle_ms = 0

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = SqliteFile(real_path := Path(os.path.realpath(path)), _SCHEMA)
        self.path: Path | None = real_path

    @property
    def write_ms(self) -> float:
        return self._file.commit_ms

    def create(self, head: Head, record: Record) -> bool:
        return self._file.atomically(self._create, head, record)

    def _create(self, head: Head, record: Record) -> bool:
        values = [*head.key, *(getattr(head, name) for name in HEAD_FIELDS)]
        marks = ", ".join("?" * len(values))
        self._file.execute(
            f"INSERT INTO heads ({_HEAD_COLUMNS}) VALUES ({marks}) ON CONFLICT DO NOTHING", values
        )
        return self._append(head.key, record)

    def write(
        self,
        key: RunKey,
        record: Record | None,
        head_changes: dict[str, Any] | None = None,
        park: Park | None = None,
    ) -> bool:
        if record and not head_changes and not park:
            return self._file.atomically(self._append, key, record)
        changes = head_changes or {}
        check_head_changes(changes)
        return self._file.atomically(self._write_with_head, key, record, changes, park)

    def _append(self, key: RunKey, record: Record) -> bool:
        _, inserted = self._file.execute(_APPEND, (*key, *record))
        return bool(inserted) or self._body(key, record.seq) == record.body

    def _write_with_head(
        self, key: RunKey, record: Record | None, changes: dict[str, Any], park: Park | None
    ) -> bool:
        if record and (body := self._body(key, record.seq)) is not None:
            return body == record.body
        tips = self._file.rows(f"SELECT {_TIP_SEQ} FROM heads WHERE {_RUN}", key)
        if not tips or (park and tips[0][0] != park.tip_seq):
            return False
        if park and park.next_seq is not None and self._body(key, park.next_seq) is not None:
            return False
        if record:
            self._append(key, record)
        if changes:
            columns = ", ".join(f"{name} = ?{number}" for number, name in enumerate(changes, 3))
            self._file.execute(f"UPDATE heads SET {columns} WHERE {_RUN}", (*key, *changes.values()))
        return True

    def _body(self, key: RunKey, seq: int) -> bytes | None:
        rows = self._file.rows(
            f"SELECT body FROM heads JOIN records ON records.id = (heads.id << 32) + ?3 WHERE {_RUN}",
            (*key, seq),
        )
        return rows[0][0] if rows else None

    def read(self, key: RunKey, from_seq: int) -> Iterator[list[Record]]:
        while rows := self._file.rows(
            f"""SELECT records.id & 0xFFFFFFFF, CAST(body AS BLOB), CAST(signature AS BLOB) FROM records
                WHERE records.id >= (SELECT (id << 32) + max(?3, 0) FROM heads WHERE {_RUN})
                  AND records.id < (SELECT (id + 1) << 32 FROM heads WHERE {_RUN})
                ORDER BY records.id LIMIT {_PAGE_ROWS}""",
            (*key, from_seq),
        ):
            yield list(map(Record._make, rows))
            if len(rows) < _PAGE_ROWS:
                return
            from_seq = rows[-1][0] + 1

    def head(self, key: RunKey) -> Head | None:
        rows = self._file.rows(f"SELECT {_HEAD_COLUMNS} FROM heads WHERE {_RUN}", key)
        return _head(rows[0]) if rows else None

    def heads(self, tenant: str, where: HeadFilter, before: tuple[int, str] | None = None) -> Iterator[Head]:
        equal = {"tenant": tenant, "workflow": where.workflow, "state": where.state}
        equal = {name: value for name, value in equal.items() if value is not None}
        tests = [f"{name} = ?" for name in equal]
        if where.live is not None:
            tests.append(f"live = {where.live:d}")
        if where.in_review:
            tests.append("review IS NOT NULL")
        index = "heads_review" if where.in_review else "heads_live" if where.live else "heads_all"
        while True:
            bound = ["(started_at, run_id) < (?, ?)"] if before else []
            rows = self._file.rows(
                f"""SELECT {_HEAD_COLUMNS} FROM heads INDEXED BY {index} WHERE {" AND ".join(tests + bound)}
                    ORDER BY started_at DESC, run_id DESC LIMIT {_PAGE_ROWS}""",
                (*equal.values(), *(before or ())),
            )
            yield from map(_head, rows)
            if len(rows) < _PAGE_ROWS:
                return
            before = rows[-1][2 + HEAD_FIELDS.index("started_at")], rows[-1][1]

    def due(self, until: int, limit: int, recheck_only: bool = False) -> list[Due]:
        earliest, values = "due_at <= ? ORDER BY due_at LIMIT ?", (until, max(limit, 0))
        source = "heads_recheck WHERE recheck = 1 AND" if recheck_only else "heads_due WHERE"
        runs = self._file.rows(
            f"SELECT tenant, run_id, due_at, workflow FROM heads INDEXED BY {source} {earliest}", values
        )
        found = [Due(RunKey(tenant, run_id), due_at, workflow) for tenant, run_id, due_at, workflow in runs]
        if not recheck_only:
            rows = self._file.rows(
                f"SELECT tenant, kind, name, due_at FROM documents WHERE {earliest}", values
            )
            found += [Due(DocumentKey(*key), due_at, "") for *key, due_at in rows]
        return sorted(found, key=lambda due: due.due_at)[:limit]

    def document(self, key: DocumentKey) -> Document | None:
        rows = self._file.rows(f"SELECT revision, CAST(body AS BLOB) FROM documents WHERE {_DOCUMENT}", key)
        return Document(key, *rows[0]) if rows else None

    def documents(
        self, tenant: str, kind: str, prefix: str = "", after: str | None = None, reverse: bool = False
    ) -> Iterator[Document]:
        # Bounds are bytes: no UTF-8 text holds 0xFF, and a zero byte gives a name's next possible one.
        low, high = prefix.encode(), prefix.encode() + b"\xff"
        while True:
            if after is not None and reverse:
                high = min(high, after.encode())
            elif after is not None:
                low = max(low, after.encode() + b"\0")
            # Names alone, as a page of bodies has no bound.
            names = self._file.rows(
                f"""SELECT name FROM documents
                    WHERE tenant = ? AND kind = ? AND name >= CAST(? AS TEXT) AND name < CAST(? AS TEXT)
                    ORDER BY name {"DESC" if reverse else "ASC"} LIMIT {_PAGE_ROWS}""",
                (tenant, kind, low, high),
            )
            yield from filter(None, (self.document(DocumentKey(tenant, kind, name)) for (name,) in names))
            if len(names) < _PAGE_ROWS:
                return
            [after] = names[-1]

    def put_document(self, key: DocumentKey, body: bytes, revision: int, due_at: int | None = None) -> bool:
        sql = (
            f"""UPDATE documents SET revision = ?4 + 1, due_at = ?5, body = ?6
                WHERE {_DOCUMENT} AND revision = ?4"""
            if revision
            else "INSERT INTO documents VALUES (?1, ?2, ?3, ?4 + 1, ?5, ?6) ON CONFLICT DO NOTHING"
        )
        _, changed = self._file.atomically(self._file.execute, sql, (*key, revision, due_at, body))
        return bool(changed)

    def delete_document(self, key: DocumentKey, revision: int) -> bool:
        def delete() -> bool:
            self._file.execute(f"DELETE FROM documents WHERE {_DOCUMENT} AND revision = ?4", (*key, revision))
            return not self._file.rows(f"SELECT 1 FROM documents WHERE {_DOCUMENT}", key)

        return self._file.atomically(delete)

    def tenants(self) -> list[str]:
        return [tenant for (tenant,) in self._file.rows("SELECT DISTINCT tenant FROM documents")]

    def blob(self, tenant: str, name: str) -> bytes | None:
        rows = self._file.rows(
            "SELECT CAST(data AS BLOB) FROM blobs WHERE tenant = ? AND digest = ?", (tenant, name)
        )
        return rows[0][0] if rows else None

    def put_blob(self, tenant: str, name: str, data: bytes) -> None:
        self._file.atomically(
            self._file.execute,
            """INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT (tenant, digest)
               DO UPDATE SET data = excluded.data WHERE data != excluded.data""",
            (tenant, name, data),
        )

    def gather(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        return self._file.share_commit(calls)

    def close(self) -> None:
        self._file.close()


def _head(row: Sequence[Any]) -> Head:
    tenant, run_id, *values = row
    named = dict(zip(HEAD_FIELDS, values, strict=True))
    named.update(live=bool(named["live"]), recheck=bool(named["recheck"]))
    return head_from(RunKey(tenant, run_id), named)
