"""One SQLite file: opening it, waiting out other processes, sharing commits and explaining failures."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from time import perf_counter
from typing import Any

from tickseal.errors import InvalidInput, TicksealError, Unavailable
from tickseal.store.port import FORMAT, T
from tickseal.store.rules import check_format
from tickseal.store.sqlite_wal import WalLock, has_checkpoint_race

APPLICATION_ID = int.from_bytes(b"TkSl")

_SETTINGS = (
    "PRAGMA synchronous = FULL",
    # On macOS a plain sync stops at the drive's cache. Other systems ignore these two.
    "PRAGMA fullfsync = ON",
    "PRAGMA checkpoint_fullfsync = ON",
    "PRAGMA journal_mode = WAL",
    # A short WAL is soon written over, and syncing that is cheaper than syncing a file that grows.
    "PRAGMA wal_autocheckpoint = 256",
    "PRAGMA journal_size_limit = 8388608",
)
_ACCESS_FIX = "Check that you may write the file and its folder, or choose another path."
_FIXES = {
    sqlite3.SQLITE_FULL: "Free some space, then try again.",
    sqlite3.SQLITE_IOERR: "Check the disk and its free space, then try again.",
    sqlite3.SQLITE_READONLY: _ACCESS_FIX,
    sqlite3.SQLITE_CANTOPEN: _ACCESS_FIX,
    sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
}

# Closing any descriptor of a file drops the whole process's SQLite locks on it,
# so no thread may connect while another still holds the descriptor that made the file.
_creating = threading.Lock()

_FORK_WAIT_S = 1
_files: "weakref.WeakSet[SqliteFile]" = weakref.WeakSet()
_paused = threading.local()  # the files whose locks this thread took in order to fork


class SqliteFile:
    """One connection, used by one thread at a time. No cursor or transaction outlives a call."""

    def __init__(self, path: Path, schema: Sequence[str]) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._sharing = False  # inside `share_commit`
        self._begun = False
        self.commit_ms = 0.0  # about that of the quicker of its latest commits
        self._lost: BaseException | None = None  # why the shared transaction may not commit
        self._wal_lock = WalLock()
        try:
            self._connection = _connect(path)
            try:
                self._prepare(schema)
            except BaseException:
                self.close()
                raise
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise Unavailable(f"Cannot open the store {path}: {cause}. {_ACCESS_FIX}") from error
        _files.add(self)

    def execute(self, sql: str, values: Sequence[Any] = ()) -> tuple[list[Any], int]:
        """The statement's rows, and how many it changed. It waits as long as another process is writing."""
        with self._lock:
            while True:
                try:
                    cursor = self._connection.execute(sql, values)
                    return cursor.fetchall(), cursor.rowcount
                except sqlite3.DatabaseError as error:
                    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                    if code not in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
                        raise self._explained(error, code) from error
                # Waiting here lets Ctrl-C through, and covers the switch to WAL, which ignores the timeout.
                time.sleep(0.001)

    def rows(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        return self.execute(sql, values)[0]

    def atomically(self, change: Callable[..., T], *args: Any) -> T:
        """Run a change in a transaction: its own, or the one that `share_commit` has open.

        Nothing is rolled back when the change returns, so one that finds a conflict must return before its
        first write.
        """
        with self._lock:
            if not self._sharing:
                return self.share_commit([lambda: self.atomically(change, *args)])[0]
            if self._begun:
                self._check_not_lost()
            else:
                self._wal_lock.acquire()
                # Immediate, as a transaction that starts by reading cannot wait for the write lock.
                self.execute("BEGIN IMMEDIATE")
                self._begun = True
            try:
                return change(*args)
            except BaseException as error:
                self._lost = error  # it may be half done, even if the caller swallows the error
                raise

    def share_commit(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        with self._lock:
            if self._sharing:
                return [call() for call in calls]
            try:
                self._sharing = True
                results = [call() for call in calls]
                if self._begun:
                    self._check_not_lost()
                    began_s = perf_counter()
                    self.execute("COMMIT")
                    self.commit_ms = min((perf_counter() - began_s) * 1000, 1.2 * self.commit_ms + 0.1)
                return results
            except BaseException:
                self._roll_back()
                raise
            finally:
                self._sharing = self._begun = False
                self._lost = None
                self._wal_lock.release()

    def close(self) -> None:
        with self._lock:
            self._connection.close()
            self._wal_lock.close()

    def _roll_back(self) -> None:
        try:
            self._connection.rollback()
        except sqlite3.Error:
            self._connection.close()  # which also ends the transaction and frees the write lock

    def _check_not_lost(self) -> None:
        if self._lost is not None or not self._connection.in_transaction:
            cause = self._lost or "SQLite rolled it back. Try again."
            raise Unavailable(f"A shared commit was not written. {cause}") from self._lost

    def _prepare(self, schema: Sequence[str]) -> None:
        empty = self._is_empty()  # first, so that someone else's file is left untouched
        if empty:
            self._path.chmod(0o600)  # the WAL takes the database's mode
        for setting in _SETTINGS:
            self.execute(setting)
        if has_checkpoint_race(sqlite3.sqlite_version_info):
            self._is_empty()  # the first read makes the log's file
            self._wal_lock.open(f"{self._path}-wal")
        if empty:
            self.atomically(self._create, schema)

    def _create(self, schema: Sequence[str]) -> None:
        if self._is_empty():  # another process may have been quicker
            for statement in schema:
                self.execute(statement)
            self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self.execute(f"PRAGMA user_version = {FORMAT}")

    def _is_empty(self) -> bool:
        [(application, found, objects)] = self.rows(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        )
        if application == APPLICATION_ID:
            check_format(found, f"The store {self._path}")
            return False
        if application or found or objects:
            raise InvalidInput(f"{self._path} is another program's database. Choose another path.")
        if self._path.stat().st_size == 1:  # SQLite takes such a file for empty, and would overwrite it
            raise self._not_a_database()
        return True

    def _not_a_database(self) -> InvalidInput:
        return InvalidInput(f"{self._path} is not a SQLite database. Choose another path for the store.")

    def _explained(self, error: sqlite3.Error, code: int) -> TicksealError:
        if code == sqlite3.SQLITE_NOTADB:
            return self._not_a_database()
        cause = str(error).rstrip(".")
        return Unavailable(f"The store {self._path} failed: {cause}. {_FIXES.get(code, '')}".rstrip())


def _pause_for_fork() -> None:
    """Wait for other threads to leave SQLite, or a child could find its mutexes held for ever."""
    _paused.files = [file for file in list(_files) if file._lock.acquire(timeout=_FORK_WAIT_S)]


def _resume_after_fork() -> None:
    for file in vars(_paused).pop("files", ()):
        file._lock.release()


def _resume_in_child() -> None:
    for file in list(_files):
        file._wal_lock.close()  # a copy would keep the lock of a parent that is killed in mid-commit
    _resume_after_fork()


os.register_at_fork(
    before=_pause_for_fork, after_in_parent=_resume_after_fork, after_in_child=_resume_in_child
)


def _connect(path: Path) -> sqlite3.Connection:
    if path.exists() and not path.is_file():
        raise InvalidInput(f"The store {path} is a folder or a device. Name a file, such as state.db.")
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    with _creating:
        if not path.exists():
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
    connection = sqlite3.connect(path, timeout=0.02, isolation_level=None, check_same_thread=False)
    # Otherwise one damaged row would fail every query that meets it, such as the one for due runs.
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection
