"""The local vault: one JSON file that only its owner can read, replaced whole at each change."""

import errno
import fcntl
import json
import os
from pathlib import Path

from tickseal.errors import Corrupt, Unavailable
from tickseal.store.port import FORMAT
from tickseal.store.rules import check_format


class FileVault:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.realpath(path))

    def __str__(self) -> str:
        return f"the key file {self.path}"

    def get(self, name: str) -> str | None:
        return self._load().get(name)

    def names(self, folder: str) -> list[str]:
        prefix = f"{folder.rstrip('/')}/".lstrip("/")
        return sorted(name for name in self._load() if name.startswith(prefix))

    def put(self, name: str, value: str, *, replace: bool) -> bool:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # The lock has a file of its own, as the vault's is replaced.
            with open(f"{self.path}.lock", "ab", opener=_private) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    entries = self._load()
                    if name in entries and not replace:
                        return False
                    self._save(entries | {name: value})
                    return True
                finally:
                    fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough if another thread forked
        except OSError as error:
            raise self._unavailable("write", error) from error

    def _load(self) -> dict[str, str]:
        try:
            content = json.loads(self.path.read_bytes())
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise self._unavailable("read", error) from error
        except ValueError:
            content = None
        match content:
            case {"format": int(found)}:
                check_format(found, f"The key file {self.path}")
                entries = content.get("entries")
                if isinstance(entries, dict) and all(isinstance(value, str) for value in entries.values()):
                    return entries
        raise Corrupt(f"{self.path} is damaged or is not a tickseal key file. Restore it from a backup.")

    def _save(self, entries: dict[str, str]) -> None:
        draft = Path(f"{self.path}.new")
        draft.unlink(missing_ok=True)  # left by a crash
        try:
            with open(draft, "x", encoding="ascii", opener=_private) as file:
                json.dump({"format": FORMAT, "entries": entries}, file, indent=1, sort_keys=True)
                file.flush()
                _sync(file.fileno())
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            _sync(folder)  # makes the rename durable
        finally:
            os.close(folder)

    def _unavailable(self, verb: str, error: OSError) -> Unavailable:
        return Unavailable(
            f"Cannot {verb} the key file {self.path}: {error.strerror}. "
            "Check its permissions, its folder's, and the free space."
        )


def _sync(descriptor: int) -> None:
    """Wait until the file is on the disk. On macOS, `fsync` stops at the drive's cache."""
    os.fsync(descriptor)
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # as on a network share
                raise


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
