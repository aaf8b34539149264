"""The port's rules that do not depend on the store."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from tickseal.errors import Corrupt
from tickseal.run.tables import RUN
from tickseal.store.port import FORMAT, NO_TIP, Head, RunKey

HEAD_FIELDS = [field.name for field in fields(Head) if field.name != "key"]

_LISTED = frozenset({"state", "live", "review"})
_CHANGEABLE = _LISTED | {"tip_seq", "tip_hash", "due_at", "recheck", "snapshot_seq"}

# Each field's type, and what it reads as when it holds another. The log is the truth, so these only have to
# make a tick load the run from its first record.
_STAND_INS: dict[str, tuple[type, Any]] = {
    "workflow": (str, "unknown"),
    "version": (int, 0),
    "started_at": (int, 0),
    "state": (str, "pending"),
    "tip_seq": (int, NO_TIP),
    "tip_hash": (str, ""),
    "due_at": (int, None),
    "live": (bool, True),
    "review": (str, None),
    "recheck": (bool, False),
    "snapshot_seq": (int, 0),
}


def head_from(key: RunKey, stored: Mapping[str, Any]) -> Head:
    """The head with these stored fields, and a stand-in for each that is missing or of the wrong type."""
    named = {
        name: stored[name] if type(stored.get(name)) is kind else stand_in
        for name, (kind, stand_in) in _STAND_INS.items()
    }
    if named["state"] not in RUN:
        named["state"] = "pending"
    return Head(key, **named)


def check_format(found: int, what: str) -> None:
    if found > FORMAT:
        raise Corrupt(f"{what} has format {found}, and this release reads format {FORMAT}. Upgrade tickseal.")


def check_head_changes(changes: dict[str, Any]) -> None:
    """Raise ValueError for changes that `Store.write` does not allow, so that both stores refuse them."""
    if fixed := changes.keys() - _CHANGEABLE:
        raise ValueError(f"These are not fields of a head that can change: {sorted(fixed)}")
    if 0 < len(changes.keys() & _LISTED) < len(_LISTED):
        raise ValueError("Head changes must name all of state, live and review, or none")
