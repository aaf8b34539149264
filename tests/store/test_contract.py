"""What the port promises, on both stores and on the simulator's."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product

import pytest

from simulation.memory import MemoryStore, MemoryVault
from store.samples import COMPLETED, DOCUMENT, RUN, head, log, record, start
from tickseal.base.values import digest
from tickseal.store import open_store
from tickseal.store.port import Document, DocumentKey, Due, HeadFilter, Park, RunKey


@pytest.fixture(params=["sqlite", "dynamodb", "memory"])
def connect(request, tmp_path):
    """Opens the same store and vault again."""
    if request.param == "memory":
        both = MemoryStore(), MemoryVault()
        return lambda: both
    is_local = request.param == "sqlite"
    return partial(
        open_store, str(tmp_path / "state.db") if is_local else request.getfixturevalue("dynamodb_location")
    )


@pytest.fixture
def store(connect):
    with closing(connect()[0]) as store:
        yield store


@pytest.fixture
def vault(connect):
    store, vault = connect()
    store.close()
    return vault


def test_a_created_run_reads_back_from_another_connection(store, connect):
    fields = {"review": "why ü", "recheck": True, "snapshot_seq": 3, "due_at": 0}
    first = start(store, **fields)
    other, _ = connect()
    assert other.head(RUN) == head(**fields)
    assert log(other) == [first]


def test_creating_again_is_true_only_with_the_same_record_and_changes_nothing(store):
    first = start(store)
    assert store.create(head(state="other"), first)
    assert not store.create(head(state="other"), record(0))
    assert (store.head(RUN), log(store)) == (head(), [first])


def test_a_number_is_taken_once(store):
    first, second = start(store), record(1)
    assert store.write(RUN, second)
    assert store.write(RUN, second)
    assert not store.write(RUN, record(1))
    assert not store.write(RUN, record(1), {"due_at": 5})
    assert (store.head(RUN), log(store)) == (head(), [first, second])


def test_racing_writers_have_one_winner(store):
    start(store)
    with ThreadPoolExecutor(8) as pool:
        appended = list(pool.map(lambda _: store.write(RUN, record(1)), range(8)))
        put = list(pool.map(lambda _: store.put_document(DOCUMENT, b"same", 0), range(8)))
    assert (sum(appended), sum(put)) == (1, 1)


def test_head_changes_set_only_the_named_fields(store):
    start(store, review="stuck", recheck=True)
    changes = COMPLETED | {"tip_seq": 1, "recheck": False}
    assert store.write(RUN, record(1), changes)
    assert store.head(RUN) == replace(head(), **changes)
    assert store.write(RUN, None, {"snapshot_seq": 1})
    assert store.head(RUN) == replace(head(), **changes, snapshot_seq=1)


def test_a_repeated_write_does_not_undo_later_head_changes(store):
    start(store)
    second = record(1)
    assert store.write(RUN, second, {"tip_seq": 1, "due_at": 9000}, Park(0, None))
    assert store.write(RUN, record(2), {"due_at": 5})
    assert store.write(RUN, second, {"tip_seq": 1, "due_at": 9000}, Park(0, None))
    assert store.head(RUN).due_at == 5


@pytest.mark.parametrize("new", [None, record(0)])
def test_head_changes_never_create_a_head(store, new):
    assert not store.write(RUN, new, {"due_at": 5})
    assert (store.head(RUN), log(store), store.due(10, 10)) == (None, [], [])


@pytest.mark.parametrize("changes", [{"state": "running"}, {"workflow": "other"}, {"no such": 1}])
def test_malformed_head_changes_are_a_bug(store, changes):
    start(store)
    with pytest.raises(ValueError, match=r"[Hh]ead"):
        store.write(RUN, record(1), changes)
    assert len(log(store)) == 1


@pytest.mark.parametrize(
    ("seq", "park", "lands"),
    [
        (None, Park(0, 2), True),
        (None, Park(0, None), True),
        (None, Park(0, 1), False),
        (None, Park(1, 2), False),
        (2, Park(0, None), True),
        (2, Park(0, 2), True),
        (2, Park(0, 3), True),
        (2, Park(0, 1), False),
        (2, Park(1, None), False),
        (1, Park(0, None), False),
    ],
)
@pytest.mark.parametrize("changes", [{"due_at": 7}, None])
def test_a_park_lands_whole_only_if_its_proof_holds(store, seq, park, lands, changes):
    before = [start(store), record(1)]
    store.write(RUN, before[1])
    new = record(seq) if seq else None
    assert store.write(RUN, new, changes, park) is lands
    assert store.head(RUN).due_at == (7 if lands and changes else 1000)
    assert log(store) == ([*before, new] if lands and new else before)


def test_a_long_log_comes_in_order_in_pages(store):
    records = [start(store), *(record(seq, 5000) for seq in range(1, 270))]
    start(store, "run-10")
    assert all(store.gather([partial(store.write, RUN, each) for each in records[1:]]))
    pages = list(store.read(RUN, 0))
    assert len(pages) > 1 and all(pages)
    assert [each for page in pages for each in page] == records
    assert log(store, from_seq=265) == records[265:]
    assert list(store.read(RUN, 270)) == []


def test_tenants_see_nothing_of_each_other(store):
    start(store)
    store.put_document(DOCUMENT, b"x", 0)
    store.put_blob("acme", digest(b"x"), b"x")
    other = RUN._replace(tenant="acm")
    assert (store.head(other), log(store, other), list(store.heads("acm", HeadFilter()))) == (None, [], [])
    assert store.document(DOCUMENT._replace(tenant="acm")) is None
    assert list(store.documents("acm", "draft")) == []
    assert store.blob("acm", digest(b"x")) is None


def test_every_filter_lists_its_heads_newest_first(store):
    rng = random.Random(1)
    heads = []
    for number, (state, review) in enumerate(
        2 * list(product(["waiting", "completed", "failed"], [None, "x"]))
    ):
        key = RunKey("acme", f"run-{number}")
        start(store, key.run_id, workflow=rng.choice("ab"), started_at=rng.choice([9, 10, 100]))
        store.write(key, None, {"state": state, "live": state == "waiting", "review": review})
        heads.append(store.head(key))
    heads.sort(key=lambda head: (head.started_at, head.key.run_id), reverse=True)
    for state, live, in_review in product([None, "completed", "failed"], [None, True, False], [False, True]):
        assert list(store.heads("acme", HeadFilter(None, state, live, in_review))) == [
            head
            for head in heads
            if state in (None, head.state) and live in (None, head.live) and (head.review or not in_review)
        ]
    assert list(store.heads("acme", HeadFilter("a"))) == [head for head in heads if head.workflow == "a"]
    assert list(store.heads("acme", HeadFilter(), (heads[4].started_at, heads[4].key.run_id))) == heads[5:]


def test_due_work_of_all_tenants_comes_earliest_first(store):
    for run_id, tenant, due_at in [
        ("a", "acme", 30),
        ("b", "zeta", 9),
        ("c", "acme", 31),
        ("d", "acme", None),
    ]:
        start(store, run_id, tenant, due_at=due_at)
    key = DOCUMENT._replace(name="a#b/c")
    store.put_document(key, b"", 0, due_at=20)
    due = [Due(RunKey("zeta", "b"), 9, "refund"), Due(key, 20, ""), Due(RunKey("acme", "a"), 30, "refund")]
    assert store.due(30, 10) == due
    assert store.due(30, 2) == due[:2]
    assert store.due(30, 0) == []
    store.write(RunKey("zeta", "b"), None, {"due_at": None})
    store.put_document(key, b"", 1)
    assert store.due(30, 10) == due[2:]


def test_recheck_only_finds_the_flagged_runs(store):
    start(store, "plain")
    start(store, recheck=True)
    store.put_document(DOCUMENT, b"", 0, due_at=20)
    store.write(RUN, None, {"due_at": 5000})
    assert store.due(2**62, 10, recheck_only=True) == [Due(RUN, 5000, "refund")]
    assert store.due(4999, 10, recheck_only=True) == []
    store.write(RUN, None, {"recheck": False})
    assert store.due(2**62, 10, recheck_only=True) == []


@pytest.mark.parametrize("body", [b"", b"\0\xff", b"large" * 100_000], ids=len)
def test_a_document_changes_only_from_its_revision(store, body):
    assert not store.put_document(DOCUMENT, b"no", 1)
    assert store.put_document(DOCUMENT, b"one", 0)
    assert not store.put_document(DOCUMENT, b"no", 0)
    assert store.put_document(DOCUMENT, body, 1)
    assert not store.put_document(DOCUMENT, body, 1)
    assert not store.delete_document(DOCUMENT, 1)
    assert (
        [store.document(DOCUMENT)] == list(store.documents("acme", "draft")) == [Document(DOCUMENT, 2, body)]
    )
    assert store.delete_document(DOCUMENT, 2)
    assert store.delete_document(DOCUMENT, 2)
    assert store.document(DOCUMENT) is None


def test_documents_are_listed_by_name_from_any_point(store):
    names = sorted(["", "A", "a", "a%", "a/1", "a/2", "a/é", "a/\U0010ffff", "a0", "b"])
    for name in names:
        store.put_document(DocumentKey("acme", "draft", name), b"", 0)
    store.put_document(DocumentKey("acme", "drafts", "a/1"), b"", 0)
    for prefix, after, reverse in product(
        ["", "a/", "a%"], [None, "", "a/", "a/1", "a/15", "z"], [False, True]
    ):
        assert [each.key.name for each in store.documents("acme", "draft", prefix, after, reverse)] == [
            name
            for name in sorted(names, reverse=reverse)
            if name.startswith(prefix) and (after is None or (name < after if reverse else name > after))
        ], (prefix, after, reverse)


@pytest.mark.parametrize("size", [0, 34_000_000])
def test_a_blob_reads_back(store, size):
    data = random.Random(2).randbytes(size)
    name = digest(data)
    assert store.blob("acme", name) is None
    store.put_blob("acme", name, data)
    store.put_blob("acme", name, data)
    assert store.blob("acme", name) == data


def test_a_refusal_in_a_gather_leaves_the_other_writes(store):
    start(store)
    start(store, "run-2")
    calls = [
        lambda: store.write(RUN, record(1)),
        lambda: store.write(RunKey("acme", "run-2"), record(1), {"due_at": 1}, Park(9, None)),
        lambda: store.put_document(DOCUMENT, b"x", 0),
    ]
    assert store.gather(calls) == [True, False, True]
    assert (len(log(store)), len(log(store, RunKey("acme", "run-2")))) == (2, 1)
    assert store.document(DOCUMENT).body == b"x"


def test_gathers_nest_beyond_any_pool_size(store):
    def inner(number):
        return store.gather([lambda: number, lambda: store.put_document(DOCUMENT, b"", 0)])

    results = store.gather([partial(inner, number) for number in range(70)])
    assert [number for number, _ in results] == list(range(70))
    assert sum(won for _, won in results) == 1
    assert store.gather([]) == []


def test_a_gather_raises_what_a_call_raised_and_the_store_goes_on(store):
    with pytest.raises(ZeroDivisionError):
        store.gather([lambda: start(store), lambda: 1 / 0])
    assert store.put_document(DOCUMENT, b"x", 0)


def test_a_vault_keeps_a_name_unless_told_to_replace_it(vault, connect):
    _, other = connect()
    assert other.get("private/engine") is None
    assert vault.put("private/engine", "one", replace=False)
    assert not vault.put("private/engine", "one", replace=False)
    assert not vault.put("private/engine", "two", replace=False)
    assert other.get("private/engine") == "one"
    assert vault.put("private/engine", "two", replace=True)
    assert other.get("private/engine") == "two"


def test_a_vault_returns_any_text_as_it_was(vault):
    for value in ["", " ", "{{ssm:x}}", "tickseal:base64:AAAA", " pä\r\nss\n", "\0", "x" * 8000]:
        vault.put("secrets/acme/key", value, replace=True)
        assert vault.get("secrets/acme/key") == value


def test_a_vault_lists_the_names_below_a_folder(vault):
    names = [f"public/engine/{number:02}" for number in range(12)]
    for name in [*reversed(names), "public/engineer/1", "private/engine"]:
        vault.put(name, "x", replace=False)
    assert vault.names("public/engine") == vault.names("public/engine/") == names
    assert vault.names("public") == [*names, "public/engineer/1"]
    assert vault.names("secrets") == []
