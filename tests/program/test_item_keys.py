"""Sealing of `for_each.key`."""

import pytest

from support.shop import program, sealed
from tickseal.errors import InvalidFile
from tickseal.program.compiled import Program


def listing(items, key):
    for_each = f"{{items: {items}}}" if key is None else f'{{items: {items}, key: "{key}"}}'
    return sealed(
        program(
            "first: {uses: core.value@1, with: {value: [{id: 1}, {id: 2}]}}",
            "prefix: {uses: core.value@1, with: {value: eu}}",
            "other: {uses: core.value@1, with: {value: x}}",
            f"each: {{uses: core.value@1, needs: [first, prefix], for_each: {for_each}, with: {{value: 1}}}}",
        )
    )


def node_of(version):
    return Program(version.document, version.seal).nodes["each"]


def test_a_key_sees_its_item_and_the_ancestors_and_counts_among_the_reads():
    node = node_of(
        listing('"${{ steps.first.output.value }}"', "${{ steps.prefix.output.value }}-${{ item.id }}")
    )
    assert node.reads == ["first", "prefix"]
    assert node.item_key({"item": {"id": 2}, "steps": {"prefix": {"output": {"value": "eu"}}}}) == "eu-2"


def test_a_list_with_no_key_seals_none():
    node = node_of(listing("[a, a]", None))
    assert node.sealed["for_each"] == {"items": ["a", "a"], "concurrency": 16}
    assert node.item_key is None


def test_a_macro_may_name_its_own_variable_index():
    assert node_of(listing("[[1], [2]]", "${{ item.map(index, index)[0] }}")).item_key({"item": [2]}) == 2


@pytest.mark.parametrize(
    ("items", "key", "cause"),
    [
        ("[a, b]", "${{ index }}", "cannot read `index`"),
        ('"${{ input.rows }}"', "row-${{ item.id + index }}", "cannot read `index`"),
        ("[{id: 1}]", "${{ item }}", "but this is a map"),
        ("[{id: 1}]", "${{ item.name }}", "no field"),
        ("[a]", "${{ steps.other.output.value }}", "not an ancestor"),
        ("[{id: 1, n: 1}, {id: 1.0, n: 2}]", "${{ item.id }}", "Two items have the key 1"),
        ("[a, b]", "same", "Two items have the key 'same'"),
        ("[1, 1.5]", "${{ item }}", "has the key 1.5"),
        ("[{id: 1}, {name: b}]", "${{ item.id }}", "Not every item has a key"),
    ],
)
def test_a_key_that_cannot_tell_items_apart_is_refused(items, key, cause):
    with pytest.raises(InvalidFile, match=f"steps.each.for_each.key: .*{cause}"):
        listing(items, key)
