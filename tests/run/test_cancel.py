import pytest

from support.world import on_sqlite, sleep, states, step, wait, waits
from tickseal import Registry
from tickseal.errors import Conflict

WAITS = {
    "timer": sleep("1h"),
    "event": wait("go"),
    "approval": step("t.pay@1"),
    "retry": step(script=["raise"]),
}


@pytest.mark.parametrize("reason", WAITS)
def test_cancel_ends_a_wait_and_nothing_revives_the_run(world, reason):
    run = world.start({"a": WAITS[reason], "b": step(needs=["a"])})
    assert waits(world.ticked(run)) == {"a": reason}
    called = world.calls()
    for _ in range(2):
        assert world.engine.cancel(run).state == "cancelling"
    assert states(world.ticked(run)) == {"a": "cancelled", "b": "cancelled"}
    assert (world.after("1d", run).state, world.calls(), world.in_review()) == ("cancelled", called, {})
    with pytest.raises(Conflict, match="cancelled"):
        world.engine.cancel(run)


def test_a_run_can_be_cancelled_before_its_first_tick_or_while_blocked(world):
    blocked = world.start({"a": step()})
    world.open(Registry()).run_workflow_tick()
    fresh = world.engine.start("flow")
    for run in (blocked, fresh):
        world.engine.cancel(run)
    for status in map(world.ticked, (blocked, fresh)):
        assert (status.state, status.waiting_for) == ("cancelled", [])
    assert world.calls() == []


@on_sqlite
def test_cancel_beats_an_answer_that_no_tick_has_acted_on(world):
    run = world.start({"a": step("t.pay@1"), "b": step("t.pay@1"), "c": wait("go"), "d": step(needs=["c"])})
    world.tick()
    world.approve(run, "a")
    world.engine.signal(run, "go")
    world.engine.cancel(run)
    with pytest.raises(Conflict):
        world.approve(run, "b")
    assert (world.ticked(run).state, world.calls()) == ("cancelled", [])


@pytest.mark.parametrize(("act", "state"), [("succeed", "succeeded"), ("raise", "failed")])
def test_an_attempt_in_flight_settles_and_nothing_follows_it(world, act, state):
    run = world.start({"a": step(script=[act]), "b": step(needs=["a"])})
    world.tick_with(lambda: world.open().cancel(run))
    status = world.after("1h", run)
    assert (status.state, states(status)) == ("cancelled", {"a": state, "b": "cancelled"})
    assert world.steps_called() == ["a"]


def test_a_pending_job_and_an_unknown_outcome_settle_first(world):
    run = world.start({"job": step(script=["pending", "raise"]), "doubt": step("t.once@1", script=["crash"])})
    world.tick()
    world.engine.cancel(run)
    world.after("2m", run)
    status = world.after("2m", run)
    assert (status.state, states(status)) == ("cancelling", {"job": "succeeded", "doubt": "waiting"})
    world.engine.resolve(run, "doubt", "fail")
    assert world.ticked(run).state == "cancelled"


@on_sqlite
def test_cancel_overtakes_a_resolution_to_retry(world):
    run = world.start({"a": step("t.once@1", script=["crash"])})
    world.tick()
    world.engine.resolve(run, "a", "retry")
    world.engine.cancel(run)
    assert (world.ticked(run).state, len(world.calls())) == ("cancelled", 1)
