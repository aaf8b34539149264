"""Reading a document's JSON tells a damaged one from a sound one and from none, on both stores."""

import pytest

from store.samples import DOCUMENT
from tickseal.store.documents import read_document, read_documents
from tickseal.store.dynamodb_items import document_key, encode

SHAPE = dict[str, int]


def test_a_sound_document_and_a_missing_one_are_not_damaged(store):
    missing = read_document(store, DOCUMENT, SHAPE)
    store.put_document(DOCUMENT, b'{"a": 1}', 0)
    sound = read_document(store, DOCUMENT, SHAPE)
    assert (missing, sound) == ((DOCUMENT, 0, None), (DOCUMENT, 1, {"a": 1}))
    assert not (missing.is_damaged or sound.is_damaged)


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"null", b"[]", b'{"a": "1"}', b"[" * 5000])
def test_any_other_body_is_damaged(store, body):
    store.put_document(DOCUMENT, body, 0)
    assert read_document(store, DOCUMENT, SHAPE).is_damaged


@pytest.mark.parametrize("location", ["dynamodb"], indirect=True)
@pytest.mark.parametrize("left", [{}, {"b": "text"}, {"spilled": "sha256:gone"}])
def test_a_document_that_lost_its_body_hides_no_other_and_can_be_replaced(store, aws, left):
    keys = [DOCUMENT._replace(name=name) for name in "abc"]
    for key in keys:
        store.put_document(key, b"{}", 0)
    item = encode(document_key(keys[1]) | {"f": 1, "revision": 4} | left)
    aws.client("dynamodb").put_item(TableName=aws.table, Item=item)
    assert [found.value for found in read_documents(store, *DOCUMENT[:2], SHAPE)] == [{}, None, {}]
    assert store.put_document(keys[1], b"{}", read_document(store, keys[1], SHAPE).revision)
