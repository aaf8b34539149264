"""Proof on one machine that a worker is dead.

A worker holds a lock on a file of its own, and its handler processes inherit it. So the lock is free
only once all of them are gone, and then nobody need wait for their leases to run out.
"""

import fcntl
import os
from pathlib import Path

from tickseal.errors import Unavailable

_LOCKED = "L"


class WorkerLock:
    def __init__(self, folder: Path | None) -> None:
        """With no folder, workers may be on any machine, and nothing can be proven."""
        self._folder = folder
        self.name = (_LOCKED if folder else "") + os.urandom(6).hex()
        if folder:
            try:
                folder.mkdir(mode=0o700, exist_ok=True)
                self._file = (folder / self.name).open("x")
                fcntl.flock(self._file, fcntl.LOCK_EX)
            except OSError as fault:
                raise Unavailable(f"Cannot make a worker's lock in {folder}: {fault.strerror}.") from None

    @property
    def descriptors(self) -> list[int]:
        """What a spawned process must be given, in order to hold the lock too."""
        return [self._file.fileno()] if self._folder else []

    def is_dead(self, worker: str) -> bool:
        if self._folder is None or not worker.startswith(_LOCKED):
            return False
        path = self._folder / worker
        try:
            with path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink(missing_ok=True)
        except FileNotFoundError:
            return True  # it closed, or another worker has already found it dead
        except OSError:
            return False
        return True

    def release(self) -> None:
        if self._folder:
            (self._folder / self.name).unlink(missing_ok=True)
            self._file.close()
