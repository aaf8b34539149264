"""Reads the events of a format 1 record as those of today.

The stored bytes, which are signed, never change.
"""

import json
from collections.abc import Callable

from tickseal.base.values import Json, encoded

# Format 1 did not tag its references, and had them in just these fields.
_REFERENCE_FIELDS = {"input", "output", "payload", "memo", "items", "carried", "shown", "legacy"}

# Format 1 stored these as the caller gave them, such as a number for an actor or a list for a comment.
_CONVERSIONS: dict[str, Callable[[Json], Json]] = {
    "compensate": bool,
    "actor": str,
    "approver": str,
    "starters": lambda actors: list(map(str, actors)),
    "approvers": lambda actors: list(map(str, actors)),
    "comment": lambda comment: str(comment or ""),
    "cost": lambda cost: cost + 0,  # True is 1
}


def upgraded_events(data: bytes) -> bytes:
    return encoded([_upgraded(event) for event in json.loads(data)])


def upgraded_reference(reference: Json) -> Json:
    """Values were stored with sorted keys, so a blob's digest is the value's hash."""
    if "value" in reference:
        return {"kind": "inline", **reference}
    return {"kind": "blob", "digest": reference["hash"], **reference}


def _upgraded(event: Json) -> Json:
    kind = event.pop("type")
    for name in event.keys() & ({"state"} if kind == "snapshot_taken" else _REFERENCE_FIELDS):
        event[name] = event[name] and upgraded_reference(event[name])
    if kind == "run_started" and not isinstance(event["actor"], str):
        event["format_1_actor"] = event["actor"]
    if kind == "voted":
        event["identity"] = str(event["identity"])
    for name in event.keys() & _CONVERSIONS.keys():
        event[name] = _CONVERSIONS[name](event[name])
    if kind == "run_blocked":  # the command that the cause ends with had no field of its own
        event["command"] = event["cause"].partition(": tickseal ")[2] or None
    if "answer" in event:
        event["answer"]["type"] = "start_outcome"
    if kind != "message_sent":
        return {"type": kind, **event}
    if (event["to"], event["news"]) == ("concurrency", "asked"):
        event["news"] = "queued"
    return {"type": kind, "to": event.pop("to"), "message": event}
