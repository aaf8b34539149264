"""No commit overlaps another connection's checkpoint, which loses data on most versions of SQLite.

The loss itself is too rare to bring about, so these show that the two cannot be under way together.
"""

import fcntl
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from store.samples import DOCUMENT
from support.world import eventually
from tickseal.store import open_store
from tickseal.store.sqlite_file import SqliteFile
from tickseal.store.sqlite_wal import has_checkpoint_race


@pytest.fixture
def location(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 51, 2))
    return str(tmp_path / "state.db")


def is_locked(location):
    with Path(f"{location}-wal").open() as log:
        with suppress(BlockingIOError):
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return False
        return True


def test_the_versions_with_the_race_are_known():
    affected = [(3, 40, 1), (3, 44, 5), (3, 45, 0), (3, 49, 9), (3, 50, 6), (3, 51, 2)]
    mended = [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 52, 0)]
    assert list(filter(has_checkpoint_race, affected + mended)) == affected


def test_a_write_waits_until_another_connection_s_commit_has_returned(store, location, monkeypatch):
    """By the end of COMMIT, where it checkpoints, SQLite's own write lock is already free."""
    execute, writes = SqliteFile.execute, []

    def write_at_the_end_of_commit(file, sql, *values):
        result = execute(file, sql, *values)
        if sql == "COMMIT" and file is store._file:
            writes.append(pool.submit(other.put_document, DOCUMENT, b"second", 1))
            with pytest.raises(TimeoutError):
                writes[0].result(0.1)
        return result

    with closing(open_store(location)[0]) as other, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(SqliteFile, "execute", write_at_the_end_of_commit)
        store.put_document(DOCUMENT, b"first", 0)
        assert writes[0].result(20)


def test_a_reader_takes_no_lock_and_a_failed_write_leaves_none(store, location):
    assert store.gather([lambda: store.document(DOCUMENT), lambda: is_locked(location)]) == [None, False]
    with pytest.raises(ZeroDivisionError):
        store.gather([lambda: store.put_document(DOCUMENT, b"x", 0), lambda: 1 / 0])
    assert not is_locked(location)


def test_only_the_last_connection_checkpoints_as_it_closes(location):
    first, last = open_store(location)[0], open_store(location)[0]
    first.put_document(DOCUMENT, b"only in the log", 0)
    first.close()
    assert b"only in the log" not in Path(location).read_bytes()
    last.close()
    assert b"only in the log" in Path(location).read_bytes()


def test_a_child_does_not_keep_the_lock_of_a_parent_that_dies_in_mid_commit(location):
    reading, writing = os.pipe()
    if (parent := os.fork()) == 0:
        try:
            os.close(writing)
            store = open_store(location)[0]
            if os.fork() == 0:
                os.read(reading, 1)  # until the test ends
            else:
                store.gather(
                    [
                        lambda: store.put_document(DOCUMENT, b"x", 0),
                        lambda: signal.raise_signal(signal.SIGKILL),
                    ]
                )
        finally:
            os._exit(0)
    try:
        assert os.waitstatus_to_exitcode(os.waitpid(parent, 0)[1]) == -signal.SIGKILL
        eventually(lambda: not is_locked(location))
    finally:
        os.close(reading)
        os.close(writing)


def test_sqlite_is_asked_for_syncs_that_reach_the_disk(store):
    settings = [store._file.rows(f"PRAGMA {name}") for name in ("fullfsync", "checkpoint_fullfsync")]
    assert settings == [[(1,)], [(1,)]]
