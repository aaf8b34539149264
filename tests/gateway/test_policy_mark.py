"""A process without the policy cannot act on a store that has had one."""

import json
from contextlib import nullcontext, suppress
from pathlib import Path

import pytest

from support.chat import chatting
from support.world import POLICY, on_sqlite, step, waits
from tickseal import Engine, Settings
from tickseal.errors import Forbidden
from tickseal.gateway.policy_mark import MARK

WIRE = {"name": "flow", "steps": {"a": step("t.wire@1")}}


def ask(engine):
    engine.publish(WIRE)
    run = engine.start("flow")
    engine.run_workflow_tick()
    return run


def remove_mark(location):
    """As the first release left its vaults."""
    path = Path(f"{location}.keys")
    content = json.loads(path.read_text())
    del content["entries"][MARK]
    path.write_text(json.dumps(content))


def test_a_process_without_the_policy_can_read_and_cannot_vote(world):
    run, bare = ask(world.engine), world.open(approvals={})
    for vote in (bare.approve, bare.reject):
        with pytest.raises(Forbidden, match=r"has had an approval policy|may not decide"):
            vote(run, "a")
    assert (waits(bare.status(run)), len(bare.approvals().items)) == ({"a": "approval"}, 1)
    assert list(bare.audit_export(run))


@on_sqlite
def test_it_signs_nothing_on_a_local_store_as_any_tenant(world):
    run, bare = ask(world.engine), world.open(approvals={})
    for act in (
        bare.run_workflow_tick,
        lambda: bare.start("flow"),
        lambda: bare.cancel(run),
        lambda: bare.acting(tenant="other").publish(WIRE),
        lambda: bare.enable("flow"),
        lambda: bare.disable("flow", "Mine."),
        lambda: bare.save_draft("flow", "name: flow"),
        lambda: bare.set_layout("flow", {}),
        lambda: bare.rotate_key("gateway"),
        lambda: bare.set_chat_credential("chat/slack/signing-secret", "mine"),
    ):
        with pytest.raises(Forbidden, match="--forget-policy"):
            act()
    assert (world.in_review(), list(world.store.documents("other", "contract"))) == ({}, [])


@pytest.mark.parametrize("tiers", [[], ["T2"]])
def test_a_tick_without_the_tiers_policy_drops_neither_the_post_nor_the_expiry(world, tiers):
    with chatting(world, "slack") as chat:
        settings = chat.settings(expiry="1h")
        world.restart(**settings)
        world.engine.publish(WIRE)
        run = world.engine.start("flow")
        lacking = world.open(
            **settings | {"approvals": {tier: settings["approvals"][tier] for tier in tiers}}
        )
        with suppress(Forbidden):
            lacking.run_workflow_tick()
        assert world.events(run, "request_signed") == []
        world.after("1m", run)
        assert (len(chat.messages), world.after("1h", run).steps["a"].port) == (1, "expired")


@on_sqlite
def test_a_policy_that_is_added_binds_a_process_that_was_running(world):
    world.restart(approvals={})
    run = ask(world.engine)
    world.open()
    with pytest.raises(Forbidden):
        world.engine.approve(run, "a")


@on_sqlite
@pytest.mark.parametrize("has_had_policy", [True, False])
def test_a_store_without_a_mark_is_judged_by_the_logs_of_every_tenant(world, has_had_policy):
    world.restart(approvals={})
    run = ask(world.engine)
    ask(world.open(approvals=POLICY["approvals"] if has_had_policy else {}).acting(tenant="other"))
    remove_mark(world.location)
    with pytest.raises(Forbidden) if has_had_policy else nullcontext():
        assert world.open(approvals={}).approve(run, "a").verdict == "approved"


@on_sqlite
def test_a_policy_can_be_forgotten_on_purpose(world):
    run = ask(world.engine)
    world.restart(approvals={})
    world.engine.forget_policy()
    assert world.engine.approve(run, "a").verdict == "approved"
    assert world.ticked(run).state == "completed"


@pytest.mark.parametrize("store", ["state.db", ".tickseal/state.db"])
def test_a_store_without_a_mark_or_a_request_is_judged_by_its_projects_settings(tmp_path, store):
    (tmp_path / "tickseal.toml").write_text('people.a.local = "a"\napprovals.T2.approvers = ["a"]\n')
    with Engine.open(tmp_path / store, settings=Settings()) as engine:
        engine.publish({"name": "flow", "steps": {"a": step("core.value@1", value=1)}})
    remove_mark(tmp_path / store)
    with Engine.open(tmp_path / store, settings=Settings()) as bare, pytest.raises(Forbidden):
        bare.start("flow")
