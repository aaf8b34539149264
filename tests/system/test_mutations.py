"""Keeps the table of `tests/mutations.py` in step with the code, without running it."""

import re

import pytest

from mutations import MUTATIONS, PACKAGE, ROOT, SIMULATED


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation.file)
def test_each_guard_occurs_once(mutation):
    assert (PACKAGE / mutation.file).read_text().count(mutation.old) == 1


@pytest.mark.parametrize("guard", SIMULATED)
def test_each_guard_of_the_simulator_occurs_once(guard):
    assert {(PACKAGE / file).read_text().count(old) for file, old, *_ in SIMULATED[guard]} == {1}


def test_every_promise_has_a_mutation():
    file = "tests/system/test_promises.py"
    promises = {f"{file}::{name}" for name in re.findall(r"^def (test_\w+)", (ROOT / file).read_text(), re.M)}
    assert promises == {mutation.test for mutation in MUTATIONS if mutation.test.startswith(file)}
