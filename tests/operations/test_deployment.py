import pytest

from support.world import Args, Out, sleep, step, waits
from tickseal import Context, Registry, verify_export
from tickseal.errors import Conflict, InvalidInput, NotFound
from tickseal.journal.keys import ROLES

TWO = {"a": step(), "pause": sleep("1h", ["a"]), "b": step("t.once@1", ["pause"])}


def test_a_disabled_workflow_refuses_starts_and_blocks_live_runs_until_enabled(world):
    run = world.start(TWO, id="r")
    world.tick()
    world.engine.disable("flow", "bad prices")
    with pytest.raises(Conflict, match=r"bad prices.*tickseal enable flow"):
        world.engine.start("flow")
    assert world.engine.start("flow", id="r") == run
    assert waits(world.after("2h", run)) == {"b": "blocked"}
    assert world.steps_called() == ["a"]

    world.engine.enable("flow")
    assert world.ticked(run).state == "completed"


def test_disabling_takes_hold_within_a_tick(world):
    run = world.start({"a": step(), "b": step(needs=["a"])})
    world.tick_with(lambda: (world.engine.disable("flow", "stop"), world.clock.advance("1s")))
    assert waits(world.engine.status(run)) == {"b": "blocked"}


def test_a_disabled_version_leaves_the_others_alone_and_outlasts_enabling_the_workflow(world):
    old = world.start({"a": step()})
    new = world.start({"b": step()})
    world.engine.disable("flow@1", "withdrawn")
    assert world.engine.enable("flow").disabled == {"1": "withdrawn"}
    assert (world.ticked(old).state, world.ticked(new).state) == ("waiting", "completed")
    world.engine.cancel(old)
    assert world.ticked(old).state == "cancelled"
    with pytest.raises(NotFound):
        world.engine.disable("flow@3", "typo")


def test_check_deploy_names_only_the_runs_that_still_need_the_handler(world):
    world.start(TWO, id="past-a")
    world.tick()
    world.engine.start("flow", id="before-a")
    world.engine.publish({"name": "flow", "steps": {"b": step("t.once@1")}})
    offered = world.registry.fingerprints()
    assert world.engine.check_deploy() == []

    del offered["t.add@1"]
    assert [(each.version, each.run_id) for each in world.engine.check_deploy(offered)] == [(1, "before-a")]

    changed = Registry()

    @changed.handler("t.once", version=1, effect="pure")
    def once(args: Args, ctx: Context) -> Out: ...

    stranded = world.engine.check_deploy(world.registry.fingerprints() | changed.fingerprints())
    assert {(each.version, each.run_id) for each in stranded} == {(1, "past-a"), (1, "before-a"), (2, None)}
    assert "contract of t.once@1 differs" in stranded[0].causes[0]


def test_records_signed_before_and_after_a_rotation_verify(world):
    run = world.start({"a": step(), "pay": step("t.pay@1", ["a"])})
    world.tick()
    before = world.engine.create_keys()
    new = {world.engine.rotate_key(role) for role in ROLES}
    world.restart()
    world.approve(run, "pay")
    assert world.ticked(run).state == "completed"
    assert world.engine.history(run).items[-1].signer in new
    assert world.engine.public_keys().keys() == before.keys() | new
    assert verify_export(world.engine.audit_export(run), world.engine.public_keys()).ok
    assert not verify_export(world.engine.audit_export(run), before).ok


def test_a_step_cannot_start_a_disabled_workflow(world):
    world.engine.publish({"name": "other", "steps": {"a": step()}})
    world.engine.disable("other", "withdrawn")
    status = world.run({"go": step("core.start@1", keys={"config": {"workflow": "other"}}, id="o1")})
    assert "withdrawn" in status.error.message
    assert world.engine.runs("other").items == []


def test_check_deploy_counts_compensations_and_children(world):
    world.engine.publish({"name": "child", "steps": {"a": step(keys={"compensate": {"uses": "t.once@1"}})}})
    world.start({"call": step("core.call@1", keys={"config": {"workflow": "child"}})}, id="r")
    offered = {uses: one for uses, one in world.registry.fingerprints().items() if uses != "t.once@1"}
    stranded = {(each.workflow, each.run_id) for each in world.engine.check_deploy(offered)}
    assert stranded == {("child", None), ("flow", None), ("flow", "r")}


def test_an_empty_filter_or_version_0_acts_on_nothing(world):
    live, failed = world.start({"a": sleep("1d")}), world.start({"a": step(script=["permanent"])})
    world.tick()
    for act in (world.engine.cancel_all, world.engine.redrive_all):
        with pytest.raises(InvalidInput):
            act(workflow="")
    with pytest.raises(NotFound):
        world.engine.redrive(failed, 0)
    assert {run.run_id: run.state for run in world.engine.runs().items} == {live: "waiting", failed: "failed"}
