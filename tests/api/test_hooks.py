"""A signed webhook becomes one signal or one start, and tells a stranger nothing."""

import base64
import json
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.world import on_sqlite, step, value, wait
from tickseal.api.http import Request
from tickseal.api.signed import SIGNED_BODY_BYTES_MAX, handle_signed
from tickseal.errors import InvalidFile, Unavailable
from tickseal.gateway.chat.standard_webhooks import sign
from tickseal.settings import load_settings

SECRET, OTHER = ("whsec_" + base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2))
MANUAL = (Path(__file__).parents[2] / "docs/hooks.md").read_text()
HOOKS = tomllib.loads(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])["hooks"] | {
    "any": {"secret": "billing/webhook", "start": "dunning"},
    "acme": {"secret": "billing/webhook", "start": "dunning", "tenant": "acme"},
    "tell": {"secret": "billing/webhook", "signal": "paid", "run": "${{ body.run }}"},
    "daily": {"secret": "billing/webhook", "signal": "paid", "run": "dunning~${{ body.day }}T000000Z"},
    "begin": {"secret": "billing/webhook", "start": "dunning", "run": "${{ body.run }}"},
}
DUNNING = {"name": "dunning", "input": {"type": "object"}, "steps": {"hold": wait("paid")}}
INVOICE = {"invoice": "7", "total": 5}


@pytest.fixture
def world(world):
    world.restart(hooks=HOOKS)
    for reference in ("billing/webhook", "billing/overdue/webhook"):
        world.engine.set_secret(reference, SECRET)
    world.engine.publish(DUNNING)
    return world


def request(world, name, body=INVOICE, id="evt_1", secret=SECRET, age_s=0):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    at_s = world.clock.now_ms() // 1000 - age_s
    headers = {"id": id, "timestamp": str(at_s), "signature": sign(secret, id, at_s, data)}
    return Request("POST", f"/hooks/{name}", "", data, None, {f"webhook-{k}": v for k, v in headers.items()})


def send(world, *arguments, engine=None, **options):
    reply = handle_signed(engine or world.engine, None, request(world, *arguments, **options))
    body = json.loads(reply.body)
    return reply.status, body.get("outcome") or body["error"]["message"]


def run_ids(world):
    return sorted(run.run_id for run in world.engine.runs().items)


def test_the_manuals_hooks_start_a_run_and_signal_it_once_even_after_it_ends(world):
    for name in ("overdue", "overdue", "paid", "paid"):
        assert send(world, name) == (200, "accepted")
    assert world.ticked("dunning-7").state == "completed"
    assert [send(world, name) for name in ("overdue", "paid")] == [(200, "accepted")] * 2
    assert send(world, "paid", id="evt_2") == (200, "ignored")
    [started], [signalled] = (world.events("dunning-7", kind) for kind in ("run_started", "signalled"))
    assert (started.details["actor"], signalled.details["actor"]) == ("hook:overdue", "hook:paid")
    assert world.engine.status("dunning-7").steps["hold"].output == {"payload": {"amount": 5}}


def test_each_event_starts_its_own_run_with_the_whole_body(world):
    world.engine.publish(DUNNING | {"steps": {"echo": value("${{ input }}")}})
    for id in ("evt_1", "evt/2", "evt_1"):
        assert send(world, "any", id=id) == (200, "accepted")
    assert [world.ticked(run).steps["echo"].output for run in run_ids(world)] == [{"value": INVOICE}] * 2


@pytest.mark.parametrize("name", ["any", "overdue"])
def test_a_retry_with_another_body_starts_nothing_more(world, name):
    assert [send(world, name, {"invoice": number})[0] for number in ("7", "8")] == [200, 200]
    assert len(run_ids(world)) == 1


def test_another_event_cannot_take_a_run_id_with_another_input(world):
    world.engine.start("dunning", {}, id="dunning-7")
    assert send(world, "overdue") == (200, "ignored")


@on_sqlite
@pytest.mark.parametrize(("name", "runs", "signals"), [("any", 2, 0), ("paid", 1, 1)])
def test_deliveries_at_one_moment_count_once(world, name, runs, signals):
    send(world, "overdue")
    engines = [world.open(hooks=HOOKS) for _ in range(4)] * 2
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda engine: send(world, name, engine=engine), engines)) == {(200, "accepted")}
    assert (len(run_ids(world)), len(world.events("dunning-7", "signalled"))) == (runs, signals)


@pytest.mark.parametrize("has_landed", [False, True])
@pytest.mark.parametrize("write", ["put_document", "write"])
def test_a_failure_at_any_write_loses_and_repeats_nothing(world, monkeypatch, write, has_landed):
    send(world, "overdue")
    real = getattr(type(world.store), write)

    def fail(*arguments):
        if has_landed:
            real(*arguments)
        raise Unavailable("inner detail")

    with monkeypatch.context() as patch:
        patch.setattr(type(world.store), write, fail)
        status, message = send(world, "paid")
    assert (status, "inner detail" in message) == (503, False)
    assert send(world, "paid") == (200, "accepted")
    assert len(world.events("dunning-7", "signalled")) == 1


def test_a_child_and_a_scheduled_run_can_be_signalled(world):
    world.engine.publish(DUNNING | {"schedule": {"cron": "0 0 * * *", "input": {}}})
    parent = world.start({"c": step("core.call@1", keys={"config": {"workflow": "dunning"}})}, id="p" * 128)
    child = world.after("1d", parent).steps["c"].child
    assert send(world, "tell", {"run": child}) == (200, "accepted")
    assert send(world, "daily", {"day": "20300102"}) == (200, "accepted")
    assert [world.ticked(run).state for run in run_ids(world)] == ["completed"] * 3


@on_sqlite
def test_no_run_is_started_under_an_id_that_the_engine_could_derive(world):
    status, message = send(world, "begin", {"run": "dunning~20300102T000000Z"})
    assert (status, "cannot be a run's id" in message, run_ids(world)) == (400, True, [])


@pytest.mark.parametrize("body", [b"", b"{", b"\xff"])
def test_an_event_whose_note_is_damaged_still_counts_once(world, body):
    assert [send(world, name) for name in ("overdue", "paid")] == [(200, "accepted")] * 2
    for note in list(world.store.documents("default", "hook")):
        world.store.put_document(note.key, body, note.revision)
    assert [send(world, name) for name in ("overdue", "paid")] == [(200, "accepted")] * 2
    assert (run_ids(world), len(world.events("dunning-7", "signalled"))) == (["dunning-7"], 1)


def test_what_can_succeed_later_is_deferred(world):
    assert send(world, "paid") == (503, "deferred")
    world.engine.disable("dunning", reason="Repairs")
    assert send(world, "overdue") == (503, "deferred")
    world.engine.enable("dunning")
    assert [send(world, name) for name in ("overdue", "paid")] == [(200, "accepted")] * 2


@on_sqlite
def test_a_hook_uses_its_tenants_secret_and_workflows(world):
    acme = world.engine.acting(tenant="acme")
    acme.set_secret("billing/webhook", OTHER)
    assert send(world, "acme")[0] == 401
    assert send(world, "acme", secret=OTHER) == (503, "deferred")
    acme.publish(DUNNING)
    assert send(world, "acme", secret=OTHER) == (200, "accepted")
    assert (len(acme.runs().items), run_ids(world)) == (1, [])


@on_sqlite
def test_every_unproven_request_gets_the_same_answer(world):
    world.engine.set_secret("billing/overdue/webhook", "malformed!")
    good = request(world, "any")
    replies = [
        handle_signed(world.engine, None, each)
        for each in [
            good._replace(headers={}),
            good._replace(body=b"{"),
            request(world, "any", secret=OTHER),
            *(request(world, "any", age_s=age_s) for age_s in (301, -301)),
            *(request(world, name) for name in ("unknown", "acme", "overdue")),
        ]
    ]
    assert [reply.status for reply in replies] == [401] * 8
    assert len({reply.body for reply in replies}) == 1
    assert run_ids(world) == []


@on_sqlite
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"a=1", 400, "not JSON"),
        ({}, 400, "invoice"),
        ({"invoice": "a b"}, 400, "cannot be a run's id"),
        pytest.param(b" " * (SIGNED_BODY_BYTES_MAX + 1), 413, "1 MiB", id="large"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(world, body, status, cause):
    found, message = send(world, "overdue", body)
    assert (found, cause in message, run_ids(world)) == (status, True, [])


@on_sqlite
@pytest.mark.parametrize("method", ["GET", "HEAD", "PUT"])
@pytest.mark.parametrize("path", ["/hooks/any", "/callbacks/slack"])
def test_only_a_post_does_anything(world, method, path):
    reply = handle_signed(world.engine, None, request(world, "any")._replace(method=method, path=path))
    assert (reply.status, reply.headers["allow"], run_ids(world)) == (405, "POST", [])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "either `signal` or `start`"),
        ({"start": "a", "signal": "b", "run": "c"}, "either `signal` or `start`"),
        ({"signal": "b"}, "needs a run"),
        ({"signal": "b", "run": "c", "input": 1}, "Call it `data`"),
        ({"start": "a", "data": 1}, "Call it `input`"),
        ({"start": "a@b"}, "NAME@VERSION"),
        ({"start": "a", "run": "a ${{ body.id }}"}, "run's id"),
        ({"start": "a", "run": "a~${{ body.id }}"}, "run's id"),
        ({"signal": "a", "run": "a ${{ body.id }}"}, "run's id"),
        ({"start": "a", "run": "${{ input.id }}"}, "body"),
        ({"start": "a", "input": "${{ body. }}"}, "hooks.x.input"),
        ({"start": "a", "tenant": "a/b"}, "cannot be a tenant"),
        ({"start": "a", "tenant": "transfers"}, "reserved"),
        ({"start": "a", "secret": SECRET}, "name a stored secret"),
    ],
)
def test_a_wrong_hook_is_refused_when_the_settings_load(tmp_path, keys, cause):
    lines = [f"{key} = {json.dumps(given)}" for key, given in ({"secret": "a/webhook"} | keys).items()]
    (tmp_path / "t.toml").write_text("\n".join(["[hooks.x]", *lines]))
    with pytest.raises(InvalidFile, match=cause) as refusal:
        load_settings(tmp_path / "t.toml")
    assert SECRET not in str(refusal.value)
