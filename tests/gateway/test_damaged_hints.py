"""A damaged entry or handle hides no request and stops no run."""

import json

import pytest

from support.chat import chatting
from support.world import on_sqlite

BODIES = [b"{", b"\xff", b"[]", b'{"run":7}', b'{"run":"gone","step":"a"}', b'["","\\ud800",1]']


@pytest.fixture
def chat(world):
    with chatting(world, "discord") as chat:
        yield chat


def rewrite(world, tenant, kind, change):
    document = next(world.store.documents(tenant, kind))
    assert world.store.put_document(document.key, change(document.body), document.revision)


def test_a_damaged_entry_hides_no_request(chat):
    world, runs = chat.world, sorted(chat.ask()[0] for _ in range(2))
    for body in BODIES:
        rewrite(world, "default", "request", lambda _, body=body: body)
        assert [each.run_id for each in world.engine.approvals().items] == runs
    for run in runs:
        world.approve(run, "a")
    assert world.tick().notes == []
    assert [world.engine.status(run).state for run in runs] == ["completed"] * 2
    assert list(world.store.documents("default", "request")) == []


@on_sqlite
@pytest.mark.parametrize("field", ["channel", "reference", "text"])
@pytest.mark.parametrize("value", [7, "x", {}])
def test_an_entry_with_a_damaged_field_is_still_closed(chat, field, value):
    world, (run, _) = chat.world, chat.ask()
    rewrite(world, "default", "request", lambda body: json.dumps(json.loads(body) | {field: value}).encode())
    world.approve(run, "a")
    assert (world.tick().notes, world.engine.status(run).state) == ([], "completed")
    assert list(world.store.documents("default", "request")) == []


def test_a_click_on_a_damaged_handle_is_told_where_to_decide(chat):
    run, message = chat.ask()
    for body in BODIES:
        rewrite(chat.world, "_", "handle", lambda _, body=body: body)
        assert "tickseal approvals" in chat.click(message)
    assert chat.world.approve(run, "a").verdict == "approved"
