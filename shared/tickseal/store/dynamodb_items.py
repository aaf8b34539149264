"""How runs and documents are laid out as DynamoDB items, and which index partitions hold them."""

import zlib
from decimal import Decimal
from typing import Any

from tickseal.errors import Corrupt
from tickseal.store.port import FORMAT, DocumentKey, Due, Head, HeadFilter, Record, RunKey
from tickseal.store.rules import HEAD_FIELDS, check_format, head_from

Item = dict[str, dict[str, Any]]

# One key takes 1,000 writes a second, and a run writes to an index as it enters and as it leaves.
DUE_SHARDS = 8
_LIST_SHARDS = {"live": 8, "live-review": 4, "completed": 4, "ended": 4, "ended-review": 4}

_TYPES = {str: "S", bytes: "B", bool: "BOOL"}


def encode(values: dict[str, Any]) -> Item:
    """None is left out, which is what keeps the indexes sparse."""
    return {
        name: {"N": str(value)} if type(value) is int else {_type_of(value): value}
        for name, value in values.items()
        if value is not None
    }


def _type_of(value: object) -> str:
    return next(code for kind, code in _TYPES.items() if isinstance(value, kind))


def decode(item: Item) -> dict[str, Any]:
    """The item's values, if this release knows its format."""
    what = f"The item {item['p']['S']} {item['s']['S']}"
    values = _Values(what)
    for name, typed in item.items():
        [(code, value)] = typed.items()
        values[name] = int(Decimal(value)) if code == "N" else None if code == "NULL" else value
    if not isinstance(values["f"], int):
        raise Corrupt(f"{what} has no number for its format. Restore it from a backup.")
    check_format(values["f"], what)
    return values


class _Values(dict[str, Any]):
    def __init__(self, what: str) -> None:
        self._what = what

    def __missing__(self, name: str) -> Any:
        raise Corrupt(f"{self._what} lacks its attribute {name!r}. Restore it from a backup.")


def record_key(key: RunKey, seq: int) -> dict[str, str]:
    return {"p": f"{key.tenant}#log#{key.run_id}", "s": f"{seq:010}"}


def head_key(key: RunKey) -> dict[str, str]:
    return {"p": f"{key.tenant}#head#{key.run_id}", "s": "#"}


def document_key(key: DocumentKey) -> dict[str, str]:
    return {"p": f"{key.tenant}#doc#{key.kind}", "s": f"#{key.name}"}  # a key may not be empty


def record_item(key: RunKey, record: Record) -> Item:
    # Names count towards the 1 KB of a write unit.
    return encode(record_key(key, record.seq) | {"f": FORMAT, "b": record.body, "g": record.signature})


def inheritance_of(item: Item) -> Record:
    values = decode(item)
    return Record(int(values["s"]), values["b"], values["g"])


def head_item(head: Head) -> Item:
    named = {name: getattr(head, name) for name in HEAD_FIELDS}
    return encode(
        head_key(head.key)
        | with_index_keys(head.key, named)
        | {
            "f": FORMAT,
            "due_shard": shard(head.key, DUE_SHARDS),
            "list_order": list_order(head.started_at, head.key.run_id),
        }
    )


def head_of(item: Item) -> Head:
    values = decode(item)
    tenant, _, run_id = values["p"].split("#")
    return head_from(RunKey(tenant, run_id), values)


def with_index_keys(key: RunKey, changes: dict[str, Any]) -> dict[str, Any]:
    """A head's changed fields, and the index keys that follow from them."""
    values = dict(changes)
    if "recheck" in changes:
        values["recheck_shard"] = shard(key, DUE_SHARDS) if changes["recheck"] else None
    if "state" in changes:
        group = "live" if changes["live"] else "ended"
        if changes["review"] is not None:
            group += "-review"
        elif group == "ended" and changes["state"] == "completed":
            group = "completed"  # nearly all runs, so that no search for the rest wades through them
        values["list_shard"] = f"{key.tenant}#{group}#{shard(key, _LIST_SHARDS[group])}"
    return values


def list_shards(tenant: str, where: HeadFilter) -> list[str]:
    """The partitions of the listing index that can hold a match."""
    groups = [group for group in _LIST_SHARDS if where.live in (None, group.startswith("live"))]
    if where.in_review:
        groups = [group for group in groups if group.endswith("-review")]
    if where.state is not None:
        groups = [
            group for group in groups if group != ("ended" if where.state == "completed" else "completed")
        ]
    return [f"{tenant}#{group}#{number}" for group in groups for number in range(_LIST_SHARDS[group])]


def list_order(started_at: int, run_id: str) -> str:
    return f"{started_at:020}#{run_id}"


def due_of(item: Item) -> Due | None:
    """None if it is no head or document. Nothing else is checked, as one item must not hide other work."""
    due_at = int(Decimal(item["due_at"]["N"]))
    match item["p"]["S"].split("#"):
        case [tenant, "head", run_id]:
            return Due(RunKey(tenant, run_id), due_at, item.get("workflow", {}).get("S", ""))
        case [tenant, "doc", kind]:
            return Due(DocumentKey(tenant, kind, item["s"]["S"][1:]), due_at, "")
    return None


def shard(key: RunKey | DocumentKey, shards: int) -> int:
    return zlib.crc32("#".join(key).encode()) % shards
