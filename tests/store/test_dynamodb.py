"""The DynamoDB store under the service's faults, and what it costs."""

import json
import time
from collections import Counter
from fnmatch import fnmatchcase
from functools import partial

import pytest

from store.samples import COMPLETED, DOCUMENT, RUN, head, log, record, start
from tickseal.base.values import digest
from tickseal.errors import Corrupt, InvalidInput, Unavailable
from tickseal.store import open_store
from tickseal.store.port import FORMAT, HeadFilter, Park, RunKey

LARGE = b"x" * 100_000
RECORD_KEY = {"p": {"S": "acme#log#run-1"}, "s": {"S": "0000000000"}}
HEAD_KEY = {"p": {"S": "acme#head#run-1"}, "s": {"S": "#"}}
DOCUMENT_KEY = {"p": {"S": "acme#doc#draft"}, "s": {"S": "#refund"}}

# Each write, after `start` and one revision of the document, with the request that carries it.
WRITES = {
    "create": ("TransactWriteItems", lambda store: store.create(head(RunKey("acme", "new")), record(0))),
    "append": ("PutItem", lambda store: store.write(RUN, record(1))),
    "append and park": (
        "TransactWriteItems",
        lambda store: store.write(RUN, record(1), {"tip_seq": 1}, Park(0, None)),
    ),
    "park": ("TransactWriteItems", lambda store: store.write(RUN, None, {"tip_seq": 1}, Park(0, 2))),
    "park on the tip": ("UpdateItem", lambda store: store.write(RUN, None, {"tip_seq": 1}, Park(0, None))),
    "new document": ("PutItem", lambda store: store.put_document(DOCUMENT._replace(name="new"), b"x", 0)),
    "large document": ("PutItem", lambda store: store.put_document(DOCUMENT, LARGE, 1)),
    "delete": ("DeleteItem", lambda store: store.delete_document(DOCUMENT, 1)),
}


@pytest.fixture
def location(dynamodb_location, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # no backoff, ours or the SDK's
    return dynamodb_location


@pytest.fixture
def started(store):
    start(store)
    store.put_document(DOCUMENT, b"one", 0)
    return store


def cancel(aws, *codes, times=1):
    reasons = [{"Code": code} for code in codes]
    aws.fail("TransactWriteItems", "TransactionCanceledException", times, CancellationReasons=reasons)


@pytest.mark.parametrize("name", WRITES)
def test_a_write_recognises_itself_after_a_lost_reply(aws, started, name):
    operation, write = WRITES[name]
    aws.lose_reply(operation)
    with aws.meter() as meter:
        assert write(started)
    assert meter.operations.count(operation) == 2


@pytest.mark.parametrize("name", [name for name in WRITES if name != "delete"])
def test_a_retry_does_not_take_a_rivals_like_write_for_its_own(aws, started, name):
    operation, write = WRITES[name]

    def rival_wins(request, send):
        assert write(started)
        return 500, {}, "{}"

    aws.inject(operation, rival_wins)
    assert not write(started)


def test_a_repeated_park_does_not_bury_a_signal_that_came_between(aws, started):
    aws.lose_reply("TransactWriteItems", meanwhile=lambda: started.write(RUN, record(1), {"due_at": 5}))
    assert started.write(RUN, None, {"due_at": 9000}, Park(0, 1))
    assert started.head(RUN).due_at == 5


def test_a_document_replaced_after_a_lost_reply_is_an_unknown_outcome(aws, started):
    aws.lose_reply("PutItem", meanwhile=lambda: started.put_document(DOCUMENT, b"three", 2))
    with pytest.raises(Unavailable, match="may or may not"):
        started.put_document(DOCUMENT, b"two", 1)
    assert started.document(DOCUMENT).body == b"three"


@pytest.mark.parametrize("code", ["ProvisionedThroughputExceededException", "TransactionConflictException"])
def test_a_busy_put_is_repeated(aws, started, code):
    aws.fail("PutItem", code, times=5)
    assert started.write(RUN, record(1))
    assert len(log(started)) == 2


@pytest.mark.parametrize("code", ["TransactionConflict", "ThrottlingError", "ProvisionedThroughputExceeded"])
@pytest.mark.parametrize("other", ["None", "ConditionalCheckFailed"])
def test_a_busy_transaction_is_repeated(aws, started, code, other):
    cancel(aws, code, other, times=5)
    assert started.write(RUN, record(1), {"due_at": 5})
    assert (len(log(started)), started.head(RUN).due_at) == (2, 5)


@pytest.mark.parametrize(("code", "requests"), [("TransactionConflict", 8), ("ValidationError", 1)])
def test_a_lasting_failure_is_unavailable_and_no_refusal(aws, started, code, requests):
    cancel(aws, "None", code, times=100)
    with aws.meter() as meter, pytest.raises(Unavailable, match=aws.table):
        started.write(RUN, record(1), {"due_at": 5})
    assert len(meter.requests) == requests


def test_queries_read_on_past_empty_pages(aws, started):
    def empty_first_page(request, send):
        if "ExclusiveStartKey" in request.params:
            return send()
        return 200, {}, json.dumps({"Items": [], "LastEvaluatedKey": start_key})

    before_all = {"due_at": {"N": "0"}, "due_shard": {"N": "0"}}
    for query, start_key, requests in [  # noqa: B007
        (lambda: list(started.read(RUN, 0)), RECORD_KEY | {"s": {"S": "0"}}, 1),
        (lambda: list(started.documents("acme", "draft")), DOCUMENT_KEY | {"s": {"S": "#"}}, 1),
        (lambda: started.due(2000, 5), HEAD_KEY | before_all, 8),
    ]:
        expected = query()
        aws.inject("Query", empty_first_page, times=2 * requests)
        assert len(expected) == 1 and query() == expected


def test_a_run_in_two_partitions_of_a_lagging_index_is_listed_once(aws, store):
    start(store)
    stale = aws.client("dynamodb").get_item(TableName=aws.table, Key=HEAD_KEY)["Item"]
    store.write(RUN, record(1), COMPLETED | {"tip_seq": 1})

    def lagging(request, send):
        if request.params["ExpressionAttributeValues"][":shard"] == stale["list_shard"]:
            return 200, {}, json.dumps({"Items": [stale]})
        return send()

    aws.inject("Query", lagging, times=100)
    assert [each.state for each in store.heads("acme", HeadFilter(live=True))] == ["pending"]
    assert [each.state for each in store.heads("acme", HeadFilter())] == ["completed"]


def test_items_of_a_newer_format_are_neither_read_nor_overwritten(aws, started):
    for key in (RECORD_KEY, HEAD_KEY, DOCUMENT_KEY):
        aws.client("dynamodb").update_item(
            TableName=aws.table,
            Key=key,
            UpdateExpression="SET f = :f",
            ExpressionAttributeValues={":f": {"N": str(FORMAT + 1)}},
        )
    aws.client("s3").put_object(Bucket=aws.bucket, Key="acme/blobs/x", Metadata={"format": str(FORMAT + 1)})
    for call in [
        lambda: log(started),
        lambda: started.head(RUN),
        lambda: list(started.heads("acme", HeadFilter())),
        lambda: started.write(RUN, record(0)),
        lambda: started.write(RUN, record(1), {"due_at": 1}),
        lambda: started.write(RUN, None, {"due_at": 1}),
        lambda: started.document(DOCUMENT),
        lambda: started.put_document(DOCUMENT, b"x", 1),
        lambda: started.delete_document(DOCUMENT, 1),
        lambda: started.blob("acme", "x"),
    ]:
        with pytest.raises(Corrupt, match="Upgrade tickseal"):
            call()
    assert [due.due_at for due in started.due(2000, 5)] == [1000]


def test_an_altered_large_document_is_corrupt(aws, store):
    store.put_document(DOCUMENT, LARGE, 0)
    aws.client("s3").put_object(Bucket=aws.bucket, Key=f"acme/documents/draft/{digest(LARGE)}", Body=b"x")
    with pytest.raises(Corrupt, match="altered"):
        store.document(DOCUMENT)


def test_a_five_step_run_costs_one_unit_a_step_and_18_in_all(aws, store):
    key = RunKey("t" * 32, "r" * 128)
    with aws.meter() as meter:
        store.create(head(key), record(0, 750))
        for seq in range(1, 6):
            store.write(key, record(seq, 750))
        store.write(key, record(6, 750), COMPLETED | {"tip_seq": 6}, Park(0, None))
    assert meter.operations == ["TransactWriteItems", *["PutItem"] * 5, "TransactWriteItems"]
    assert [request.write_units for request in meter.requests] == [6, 1, 1, 1, 1, 1, 7]


def test_the_meter_prices_size_refusals_and_index_entries(aws, started):
    with aws.meter() as meter:
        started.write(RUN, record(1, 2100))
        started.write(RUN, record(1))
        started.write(RUN, None, {"snapshot_seq": 1})
        started.write(RUN, None, {"due_at": 5, "recheck": True}, Park(0, 2))
    assert [request.write_units for request in meter.requests] == [3, 3, 1 + 1, 2 + 2 + 2 + 1 + 1]


def test_runs_spread_over_the_shards_and_parked_ones_cost_due_nothing(aws, store):
    with aws.meter() as creating:
        for number in range(64):
            start(store, f"run-{number}", due_at=9000)
    heads = [request.params["TransactItems"][1]["Put"]["Item"] for request in creating.requests]
    for name in ("due_shard", "list_shard"):
        assert max(Counter(str(item[name]) for item in heads).values()) <= 16
    with aws.meter() as meter:
        assert store.due(2000, 1) == []
    assert meter.operations == ["Query"] * 8


def test_listing_live_runs_or_dead_letters_reads_no_completed_run(aws, store):
    start(store, **COMPLETED)

    def finds_nothing(request, send):
        reply = send()
        assert json.loads(reply[2])["Items"] == []
        return reply

    aws.inject("Query", finds_nothing, times=100)
    for where in (HeadFilter(live=True), HeadFilter(in_review=True), HeadFilter(state="failed")):
        assert list(store.heads("acme", where)) == []


def test_iam_patterns_tell_the_kinds_of_item_apart(aws, store):
    with aws.meter() as meter:
        start(store, "version", tenant="doc")
        store.put_document(DOCUMENT._replace(kind="version"), b"", 0)
        store.put_document(DOCUMENT._replace(name="#doc#version"), b"", 0)
    create, *puts = (request.params for request in meter.requests)
    keys = [put["Item"]["p"]["S"] for put in [*(entry["Put"] for entry in create["TransactItems"]), *puts]]
    patterns = ["*#log#*", "*#head#*", "*#doc#version", "*#doc#draft"]
    assert [list(filter(partial(fnmatchcase, key), patterns)) for key in keys] == [
        [each] for each in patterns
    ]


def test_the_bucket_is_looked_up_once_and_only_when_needed(aws, location):
    with aws.meter() as meter:
        store, _ = open_store(location)
        store.head(RUN)
        store.put_blob("acme", "x", b"x")
        store.blob("acme", "x")
        assert open_store(f"{location}?bucket={aws.bucket}")[0].blob("acme", "x") == b"x"
    assert meter.operations == ["GetItem", "GetParameter", "PutObject", "GetObject", "GetObject"]


def test_a_missing_table_parameter_or_bucket_is_named(aws):
    store, _ = open_store("dynamodb://absent")
    with pytest.raises(Unavailable, match=r"table absent.*Check its name"):
        store.head(RUN)
    with pytest.raises(Unavailable, match="/tickseal/absent/bucket"):
        store.blob("acme", "x")
    with pytest.raises(Unavailable, match="bucket's name"):
        open_store("dynamodb://absent?bucket=absent")[0].blob("acme", "x")


def test_an_endpoint_that_does_not_answer_is_unavailable(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(Unavailable, match=r"127\.0\.0\.1.*Check the network"):
        open_store("dynamodb://absent")[0].head(RUN)


def test_only_public_parameters_are_unencrypted(aws, vault):
    types = {
        "public/engine/1": "String",
        "private/engine": "SecureString",
        "secrets/public/a": "SecureString",
    }
    for name, kind in types.items():
        vault.put(name, "x", replace=False)
        assert (
            aws.client("ssm").get_parameter(Name=f"/tickseal/{aws.table}/{name}")["Parameter"]["Type"] == kind
        )


def test_the_vault_sends_no_value_or_name_that_parameter_store_refuses(aws, vault):
    with aws.meter() as meter:
        vault.put("secrets/acme/a", "{{ssm:x}}", replace=True)
        with pytest.raises(InvalidInput, match="8,192"):
            vault.put("secrets/acme/a", "é" * 4097, replace=True)
        with pytest.raises(InvalidInput, match="cannot hold the name"):
            vault.put("secrets/acme/a b", "x", replace=True)
        assert vault.get("secrets/acme/a:1") is None
    [put] = meter.requests
    assert "{{" not in put.params["Value"]


def test_a_vault_put_recognises_itself_after_a_lost_reply(aws, vault):
    aws.lose_reply("PutParameter")
    assert vault.put("private/engine", "key", replace=False)
