"""A child that is called again until it says that it is done."""

import pytest

from support.missions import audited, crawl, each, publish, run_states  # noqa: F401
from support.world import on_sqlite, sleep, step, wait, waits

pytestmark = pytest.mark.usefixtures("audited")


def loop(world, max_iterations=5, keys=None, more=None, **output):
    """Counts up to 3."""
    counted = {"done": "${{ steps.c.output.n >= 3 }}", "next": {"n": "${{ steps.c.output.n }}"}}
    publish(world, "round", {"c": step(n="${{ input.n }}"), **(more or {})}, output=counted | output)
    config = {"workflow": "round", "max_iterations": max_iterations}
    return step("core.loop@1", keys={"config": config, **(keys or {})}, n=0)


def test_each_iteration_gets_the_last_ones_next(world):
    status = world.run({"a": loop(world, max_iterations=3)})
    assert status.steps["a"].output == {"last": {"done": True, "next": {"n": 3}}, "iterations": 3}
    assert [seen["n"] for seen in world.calls()] == [0, 1, 2]


def test_iterations_with_one_input_have_different_keys_and_end_as_exhausted(world):
    steps = {
        "a": loop(world, 2, next={"n": 0}),
        "b": step(needs=["a.exhausted"], n="${{ steps.a.output.iterations }}"),
    }
    assert world.run(steps).state == "completed"
    assert len({seen["key"] for seen in world.calls("c")}) == world.calls("b")[0]["n"] == 2


def test_exhaustion_that_is_not_routed_fails_the_run(world):
    assert world.run({"a": loop(world, 1)}).error.kind == "exhausted"


def test_the_timeout_covers_all_iterations(world):
    looping = loop(world, keys={"timeout": "3m"}, more={"nap": sleep("2m")})
    status = world.run({"a": looping, "late": step(needs=["a.timeout"])})
    assert world.steps_called() == ["c", "c", "late"]
    assert (status.state, run_states(world, "round")) == ("completed", ["cancelled", "completed"])


def test_one_approval_covers_the_whole_loop(world):
    run_id = world.start({"a": loop(world, keys={"approval": {"message": "Go?"}})})
    assert (waits(world.ticked(run_id)), world.calls()) == ({"a": "approval"}, [])
    world.approve(run_id, "a")
    assert world.ticked(run_id).state == "completed"


def test_cancel_between_iterations_starts_no_other(world):
    run_id = world.start({"a": loop(world)})
    world.tick_with(lambda: world.engine.cancel(run_id), on="run_ended")
    assert (world.ticked(run_id).state, run_states(world, "round")) == ("cancelled", ["completed"])


def test_a_loop_stops_at_the_limit_on_steps(world):
    status = world.run({"a": loop(world)}, limits={"steps": 3})
    assert (status.state, status.error.kind, len(world.calls())) == ("failed", "limit", 2)


@on_sqlite
def test_loops_side_by_side_survive_a_restart_at_every_step(world):
    status = crawl(world, world.start({"a": loop(world, keys=each([0, 1]))}))
    assert [output["iterations"] for output in status.steps["a"].output] == [3, 3]
    assert sorted(seen["n"] for seen in world.calls()) == [0, 0, 1, 1, 2, 2]


def test_signals_that_a_round_leaves_unread_reach_the_next_in_order(world):
    heard = {"next": {"n": "${{ steps.c.output.n }}"}, "heard": "${{ steps.w.output.payload }}"}
    run_id = world.start({"a": loop(world, more={"w": wait("go")}, **heard)})
    first = world.ticked(run_id).steps["a"].child
    for number in (1, 2, 3):
        world.engine.signal(first, "go", number, id=str(number))
    assert world.ticked(run_id).steps["a"].output["last"]["heard"] == 3
