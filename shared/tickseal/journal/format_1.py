"""Reads the events of a format 1 record as those of today.

The stored bytes, which are signed, never change.
"""

import json

from tickseal.base.values import Json, encoded

# Format 1 did not tag its references, and had them in just these fields.
_REFERENCE_FIELDS = {"input", "output", "payload", "memo", "items", "carried", "shown", "legacy"}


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
    if "compensate" in event:  # it was stored as the caller gave it, such as 0 or None
        event["compensate"] = bool(event["compensate"])
    if "actor" in event:
        event["actor"] = str(event["actor"])
    if "answer" in event:
        event["answer"]["type"] = "start_outcome"
    if kind != "message_sent":
        return {"type": kind, **event}
    if (event["to"], event["news"]) == ("concurrency", "asked"):
        event["news"] = "queued"
    return {"type": kind, "to": event.pop("to"), "message": event}
