"""Keeps commits and checkpoints apart, on the versions of SQLite that lose data when the two overlap.

SQLite checkpoints at the end of a COMMIT, after it has let go of its own write lock. So a writer holds this
lock as well, from before BEGIN until COMMIT has returned. The checkpoint at close needs no lock: SQLite
makes it only when no other connection has the file open, and keeps new ones out until it is done.
"""

import fcntl
import os
import weakref


def has_checkpoint_race(version: tuple[int, int, int]) -> bool:
    """It was mended in 3.51.3, and in a patch to each of two older branches."""
    mended_in = {(3, 44): (3, 44, 6), (3, 50): (3, 50, 7)}.get(version[:2], (3, 51, 3))
    return version < mended_in


class WalLock:
    """A `flock` on the write-ahead log's file. It does nothing unless it is open.

    That file lasts as long as any connection does. SQLite keeps no locks of its own on it, which closing a
    second descriptor would drop.
    """

    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._is_held = False

    def open(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._descriptor)
        self._close.atexit = False  # a thread may still be writing then

    def acquire(self) -> None:
        if self._descriptor is not None:
            self._is_held = True  # first, so that an interrupt cannot leave it held unnoticed
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def release(self) -> None:
        if self._is_held and self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        self._is_held = False

    def close(self) -> None:
        if self._descriptor is not None:
            self._descriptor = None
            self._close()
