"""The quick batch. `make model` plays a long one."""

from collections import Counter
from contextlib import closing

import pytest

from model.author import EDITS, KINDS
from model.chain import Chain
from tickseal.store import open_store

QUICK_BATCH = 150


def played(seed, *stored):
    try:
        return Chain(seed, *stored).play()
    except Exception as fault:
        raise AssertionError(f"{fault}\nInspect it with: make model FIRST={seed} COUNT=1") from fault


def test_the_engine_agrees_with_the_model_on_every_kind_of_step_and_edit():
    met = sum((played(seed).counts for seed in range(QUICK_BATCH)), Counter())
    assert {f"kind: {kind}" for kind in KINDS} - met.keys() == set()
    assert {f"edit: {edit}" for edit in EDITS} - met.keys() == set()


@pytest.mark.parametrize("seed", [0, 1])
def test_it_agrees_on_a_real_store(seed, location):
    store, vault = open_store(location)
    with closing(store):
        assert len(played(seed, store, vault).story) > 1
