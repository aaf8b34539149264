"""The distributed store: the port as conditional writes to one DynamoDB table, with S3 for large values.

A reply can be lost and the request repeated, so a write can fail its condition against itself.
Every refusal therefore returns the stored item, which tells our own write from another's.
"""

import heapq
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

from tickseal.base.values import digest
from tickseal.errors import Unavailable
from tickseal.store import dynamodb_items as items
from tickseal.store.aws import Refused, Service
from tickseal.store.dynamodb_items import Item, decode, encode
from tickseal.store.port import (
    FORMAT,
    NO_TIP,
    Document,
    DocumentKey,
    Due,
    Head,
    HeadFilter,
    LostBody,
    Park,
    Record,
    RunKey,
    T,
)
from tickseal.store.rules import check_head_changes
from tickseal.store.s3 import Bucket

INLINE_BYTES_MAX = 64 * 1024  # of a document's body

_THREADS_MAX = 32
_FIRST_PAGE_ITEMS = 32
_ABSENT = {"ConditionExpression": "attribute_not_exists(p)"}
_OPERATIONS = {"Put": "put_item", "Update": "update_item", "Delete": "delete_item"}

Action = tuple[str, dict[str, Any]]  # as a transaction names it, and its request


class DynamoStore:
    path: Path | None = None
    poll_ms = 1000
    write_ms = 5.0
    settle_ms = 1000  # a transaction's items become visible one by one

    def __init__(self, table: str, bucket: str | None = None) -> None:
        """With no bucket, the one that the stack's parameter names is looked up on first need."""
        self.table = table
        self._dynamodb = Service("dynamodb", f"the DynamoDB table {table}")
        self._bucket = Bucket(table, bucket)

    def create(self, head: Head, record: Record) -> bool:
        put_head = ("Put", {"Item": items.head_item(head), **_ABSENT})
        return self._append(head.key, record, [put_head])

    def write(
        self,
        key: RunKey,
        record: Record | None,
        head_changes: dict[str, Any] | None = None,
        park: Park | None = None,
    ) -> bool:
        if record and not head_changes and not park:
            return self._append(key, record, [])
        check_head_changes(head_changes or {})
        changes = items.with_index_keys(key, head_changes or {})
        if not record:
            changes["token"] = os.urandom(12)  # stands in for a record's write id
        actions = [_head_action(key, changes, park)]
        # The record's own condition proves its number free, and a transaction may name an item only once.
        if park and park.next_seq is not None and not (record and record.seq == park.next_seq):
            actions.append(
                ("ConditionCheck", {"Key": encode(items.record_key(key, park.next_seq)), **_ABSENT})
            )
        if record:
            return self._append(key, record, actions)
        try:
            self._commit(actions)
        except Refused as refused:
            return bool(_found(refused).get("token") == changes["token"])
        return True

    def _append(self, key: RunKey, record: Record, others: list[Action]) -> bool:
        try:
            self._commit([("Put", {"Item": items.record_item(key, record), **_ABSENT}), *others])
        except Refused as refused:
            return _found(refused).get("b") == record.body
        return True

    def read(self, key: RunKey, from_seq: int) -> Iterator[list[Record]]:
        first = items.record_key(key, max(from_seq, 0))
        for page in self._pages(
            "p = :p AND s >= :s", {":p": first["p"], ":s": first["s"]}, ConsistentRead=True
        ):
            yield list(map(items.inheritance_of, page))

    def head(self, key: RunKey) -> Head | None:
        item = self._get(items.head_key(key))
        return items.head_of(item) if item else None

    def heads(self, tenant: str, where: HeadFilter, before: tuple[int, str] | None = None) -> Iterator[Head]:
        def started(shard: str) -> Iterator[Item]:
            found = self._items(
                "list_shard = :shard" + (" AND list_order < :before" if before else ""),
                {":shard": shard, ":before": before and items.list_order(*before)},
                IndexName="list",
                ScanIndexForward=False,
                Limit=_FIRST_PAGE_ITEMS,
            )
            return chain(list(islice(found, 1)), found)

        def order(item: Item) -> Any:
            return item["list_order"]["S"]

        shards = self.gather([partial(started, shard) for shard in items.list_shards(tenant, where)])
        # A run that is moving between partitions can show in both.
        for _, entries in groupby(heapq.merge(*shards, key=order, reverse=True), order):
            head = max(map(items.head_of, entries), key=lambda head: head.tip_seq)
            if where.workflow in (None, head.workflow) and where.state in (None, head.state):
                yield head

    def due(self, until: int, limit: int, recheck_only: bool = False) -> list[Due]:
        index = "recheck" if recheck_only else "due"

        def earliest(shard: int) -> list[Due]:
            found = self._items(
                f"{index}_shard = :shard AND due_at <= :until",
                {":shard": shard, ":until": until},
                IndexName=index,
                Limit=min(limit, 2**20),
            )
            return list(islice(filter(None, map(items.due_of, found)), max(limit, 0)))

        shards = self.gather([partial(earliest, shard) for shard in range(items.DUE_SHARDS)])
        return sorted(chain(*shards), key=lambda due: due.due_at)[:limit]

    def document(self, key: DocumentKey) -> Document | None:
        item = self._get(items.document_key(key))
        return self._document(key, item) if item else None

    def documents(
        self, tenant: str, kind: str, prefix: str = "", after: str | None = None, reverse: bool = False
    ) -> Iterator[Document]:
        start: dict[str, Any] = {}
        if after is not None and after.startswith(prefix):
            start["ExclusiveStartKey"] = encode(items.document_key(DocumentKey(tenant, kind, after)))
        elif after is not None and (after < prefix) == reverse:
            return  # every name with the prefix comes before `after`, and DynamoDB refuses such a start
        bound = items.document_key(DocumentKey(tenant, kind, prefix))
        for item in self._items(
            "p = :p AND begins_with(s, :s)",
            {":p": bound["p"], ":s": bound["s"]},
            ConsistentRead=True,
            ScanIndexForward=not reverse,
            Limit=2,  # callers often want only the first, and bodies can be large
            **start,
        ):
            yield self._document(DocumentKey(tenant, kind, item["s"]["S"][1:]), item)

    def _document(self, key: DocumentKey, item: Item) -> Document:
        values = decode(item)
        revision, body = values["revision"], values.get("b")
        if "spilled" in values:
            place = _spill_key(key, values["spilled"])
            body = self._bucket.get(place)
            if body is None or digest(body) != values["spilled"]:
                cause = f"The object {place} is missing from the bucket or altered."
                raise LostBody(f"{cause} Restore it.", key, revision)
        if not isinstance(body, bytes):
            raise LostBody(
                f"The {key.kind} {key.name!r} has no body. Restore it from a backup.", key, revision
            )
        return Document(key, revision, body)

    def put_document(self, key: DocumentKey, body: bytes, revision: int, due_at: int | None = None) -> bool:
        values: dict[str, Any] = {"f": FORMAT, "revision": revision + 1, "token": os.urandom(12)}
        if due_at is not None:
            values |= {"due_at": due_at, "due_shard": items.shard(key, items.DUE_SHARDS)}
        if len(body) <= INLINE_BYTES_MAX:
            values["b"] = body
        else:
            values["spilled"] = digest(body)
            self._bucket.put(_spill_key(key, values["spilled"]), body)
        item = encode(items.document_key(key) | values)
        try:
            self._commit([("Put", {"Item": item, **(_at_revision(revision) if revision else _ABSENT)})])
        except Refused as refused:
            found = _found(refused)
            if refused.repeated and found.get("revision") != revision + 1:
                # Ours may have landed and been replaced. False would invite the caller to apply it twice.
                raise Unavailable(
                    f"A reply was lost while the {key.kind} {key.name!r} was changing, so this write "
                    "may or may not have landed. Check it, then try again."
                ) from None
            return bool(found.get("token") == values["token"])
        return True

    def delete_document(self, key: DocumentKey, revision: int) -> bool:
        try:
            self._commit([("Delete", {"Key": encode(items.document_key(key)), **_at_revision(revision)})])
        except Refused as refused:
            return not _found(refused)
        return True

    def tenants(self) -> None:
        return None

    def blob(self, tenant: str, name: str) -> bytes | None:
        return self._bucket.get(f"{tenant}/blobs/{name}")

    def put_blob(self, tenant: str, name: str, data: bytes) -> None:
        self._bucket.put(f"{tenant}/blobs/{name}", data)

    def gather(self, calls: Sequence[Callable[[], T]]) -> list[T]:
        if len(calls) <= 1:
            return [call() for call in calls]
        # A pool for each gather: nesting cannot starve it, and no thread is left when the engine forks.
        with ThreadPoolExecutor(min(len(calls), _THREADS_MAX)) as pool:
            return list(pool.map(lambda call: call(), calls))

    def close(self) -> None:
        self._dynamodb.close()
        self._bucket.close()

    def _get(self, key: dict[str, str]) -> Item | None:
        reply = self._dynamodb.call("get_item", TableName=self.table, Key=encode(key), ConsistentRead=True)
        return reply.get("Item")

    def _commit(self, actions: list[Action]) -> None:
        """All or nothing. Raises `Refused` if a condition fails."""
        common = {"TableName": self.table, "ReturnValuesOnConditionCheckFailure": "ALL_OLD"}
        if len(actions) == 1:  # a transaction costs double
            [(kind, request)] = actions
            self._dynamodb.call(_OPERATIONS[kind], "ConditionalCheckFailedException", **request, **common)
        else:
            transaction = [{kind: request | common} for kind, request in actions]
            self._dynamodb.call("transact_write_items", "ConditionalCheckFailed", TransactItems=transaction)

    def _items(self, condition: str, values: dict[str, Any], **request: Any) -> Iterator[Item]:
        return chain.from_iterable(self._pages(condition, values, **request))

    def _pages(self, condition: str, values: dict[str, Any], **request: Any) -> Iterator[list[Item]]:
        """A query's non-empty pages. A `Limit` is that of the first, and grows while the caller reads on."""
        request.update(KeyConditionExpression=condition, ExpressionAttributeValues=encode(values))
        while True:
            reply = self._dynamodb.call("query", TableName=self.table, **request)
            if reply["Items"]:
                yield reply["Items"]
            if "LastEvaluatedKey" not in reply:
                return
            request["ExclusiveStartKey"] = reply["LastEvaluatedKey"]
            if "Limit" in request:
                request["Limit"] = min(request["Limit"] * 4, 1024)


def _head_action(key: RunKey, changes: dict[str, Any], park: Park | None) -> Action:
    tests = ["f <= :f"]  # which also fails where there is no head
    tip_read: int | str | None = None
    if park and park.tip_seq == NO_TIP:
        tip_read = "N"
        tests.append("NOT attribute_type(tip_seq, :tip_read)")
    elif park:
        tip_read = park.tip_seq
        tests.append("tip_seq = :tip_read")
    if "token" in changes:
        tests.append("NOT #token = :token")  # so that a repeat always fails here, and shows the token
    values = {f":{name}": value for name, value in changes.items()}
    request: dict[str, Any] = {
        "Key": encode(items.head_key(key)),
        "ConditionExpression": " AND ".join(tests),
        "ExpressionAttributeValues": encode(values | {":f": FORMAT, ":tip_read": tip_read}),
    }
    if not changes:
        return "ConditionCheck", request
    clauses = {
        "SET": [f"#{name} = :{name}" for name, value in changes.items() if value is not None],
        "REMOVE": [f"#{name}" for name, value in changes.items() if value is None],
    }
    return "Update", request | {
        "UpdateExpression": " ".join(
            f"{verb} {', '.join(parts)}" for verb, parts in clauses.items() if parts
        ),
        "ExpressionAttributeNames": {f"#{name}": name for name in changes},
    }


def _at_revision(revision: int) -> dict[str, Any]:
    return {
        "ConditionExpression": "revision = :revision AND f <= :f",
        "ExpressionAttributeValues": encode({":revision": revision, ":f": FORMAT}),
    }


def _found(refused: Refused) -> dict[str, Any]:
    """The item that refused the first action, if one did. Any item of a newer format raises instead."""
    reasons = refused.reply.get("CancellationReasons") or [refused.reply]
    found = [decode(reason["Item"]) if reason.get("Item") else {} for reason in reasons]
    return found[0]


def _spill_key(key: DocumentKey, body_digest: str) -> str:
    return f"{key.tenant}/documents/{key.kind}/{body_digest}"
