"""A redrive takes up a failed run's work, and repeats none that stands."""

import pytest

from support.crashes import Crash, before, crash, unverified
from support.world import Args, Out, on_sqlite, sleep, step, value, wait, waits
from tickseal import Context, Permanent
from tickseal.errors import Conflict, TicksealError

UNDO = {"compensate": {"uses": "t.add@1"}}


@pytest.fixture(autouse=True)
def outage(world):
    """While this file exists, `t.flaky` fails for any `n` of 1 or more. Every log must verify in the end."""
    path = world.folder / "outage"
    path.touch()

    @world.registry.handler("t.flaky", version=1, effect="pure", config=Args)
    def act(args: Args, ctx: Context) -> Out:
        output = world._act(args, ctx)
        if args.n >= 1 and path.exists():
            raise Permanent("down")
        return output

    world.restart()
    yield path
    assert unverified(world) == []


def flaky(*needs, n=1, **keys):
    return step("t.flaky@1", needs, keys, n=n)


def call(workflow, *needs):
    return step("core.call@1", needs, {"config": {"workflow": workflow}})


def failed(world, steps, **top_level):
    status = world.run(steps, **top_level)
    assert status.state == "failed"
    return status.run_id


def redriven(world, run, version=None):
    return world.ticked(world.engine.redrive(run, version).run_id)


def keys(world, name):
    """How many calls the step had, and under how many keys."""
    seen = [call["key"] for call in world.calls(name)]
    return len(seen), len(set(seen))


def test_finished_steps_stand_and_the_failed_one_keeps_its_key(world, outage):
    steps = {"a": step("t.once@1", text="${{ run.id }}"), "b": flaky("a", n="${{ steps.a.output.n }}")}
    run = failed(world, steps | {"c": step(needs=["b"])})
    outage.unlink()
    new = redriven(world, run)
    assert (new.state, new.redrive_of, new.steps["a"].inherited) == ("completed", run, True)
    assert (world.steps_called(), keys(world, "b")) == (["a", "b", "b", "c"], (2, 1))
    assert (world.engine.status(run).state, world.in_review()) == ("failed", {})
    assert world.engine.redrive(run).run_id == world.engine.status(run).redriven_as == new.run_id
    with pytest.raises(Conflict, match="Only a failed run"):
        world.engine.redrive(new.run_id)


@on_sqlite
def test_a_redrive_keeps_its_version_unless_one_is_named(world):
    run = failed(world, {"a": flaky()})
    world.engine.publish({"name": "flow", "steps": {"a": step()}})
    second = redriven(world, run)
    assert (second.version, second.state) == (1, "failed")
    with pytest.raises(Conflict, match="already redriven"):
        world.engine.redrive(run, 2)
    assert redriven(world, second.run_id, 2).state == "completed"


@on_sqlite
def test_a_changed_config_or_input_runs_again(world):
    def steps(n):
        return {
            "config": flaky(n=0, config={"n": n}),
            "input": step(n=n),
            "reader": step(needs=["input"], n="${{ steps.input.output.n }}"),
            "same": step(needs=["input"]),
            "last": flaky("config", "reader", "same", n=n),
        }

    run = failed(world, steps(1))
    world.engine.publish({"name": "flow", "steps": steps(0)})
    assert redriven(world, run, 2).state == "completed"
    assert len(world.calls("config")) == 2
    assert [keys(world, name) for name in ("input", "reader", "same")] == [(2, 2), (2, 2), (1, 1)]


def test_timers_keep_their_deadlines_through_two_redrives(world, outage):
    steps = {"nap": sleep("10h"), "hear": wait("go", timeout="12h", optional=True), "bad": flaky()}
    run = failed(world, steps)
    world.clock.advance("2h")
    second = redriven(world, run)
    world.clock.advance("2h")
    outage.unlink()
    third = redriven(world, second.run_id).run_id
    assert waits(world.after("359m", third)) == {"nap": "timer", "hear": "event"}
    assert waits(world.after("1m", third)) == {"hear": "event"}
    assert world.after("2h", third).state == "completed"
    assert keys(world, "bad") == (3, 1)


@on_sqlite
def test_a_wait_that_ran_out_gets_its_whole_time_again(world):
    run = failed(world, {"hear": wait("go", timeout="5m")})
    new = redriven(world, run).run_id
    assert world.after("4m", new).state == "waiting"


def test_only_unfinished_items_run(world, outage):
    each = {"items": [-1, 0, 1, 2], "concurrency": 1}
    run = failed(world, {"a": flaky(n="${{ item }}", for_each=each)})
    outage.unlink()
    assert [item["n"] for item in redriven(world, run).steps["a"].output] == [0, 1, 2, 3]
    assert [keys(world, f"a[{index}]") for index in range(4)] == [(1, 1), (1, 1), (2, 1), (1, 1)]


def test_a_gated_step_is_asked_again_and_not_of_its_redriver(world, outage):
    run = world.start({"paid": step("t.pay@1"), "b": flaky("paid", approval={"message": "Go?"})})
    for name in ("paid", "b"):
        world.tick()
        world.approve(run, name)
    assert world.ticked(run).state == "failed"
    outage.unlink()
    new = world.engine.acting(actor="local:lead").redrive(run).run_id
    assert waits(world.ticked(new)) == {"b": "approval"}
    with pytest.raises(TicksealError, match="start"):
        world.approve(new, "b")
    assert world.steps_called() == ["paid", "b"]
    world.approve(new, "b", "oncall")
    assert (world.ticked(new).state, world.steps_called()) == ("completed", ["paid", "b", "b"])


@on_sqlite
@pytest.mark.parametrize(("needs", "expected"), [(["nap"], {}), (["nap", "done"], {"ask": "approval"})])
def test_an_approval_step_is_asked_again_only_if_work_follows_it(world, outage, needs, expected):
    ask = step("core.approval@1", message="Go?")
    run = world.start({"ask": ask, "done": step(needs=["ask"]), "nap": sleep("1h"), "bad": flaky(*needs)})
    world.tick()
    world.approve(run, "ask")
    world.tick()
    assert world.after("1h", run).state == "failed"
    outage.unlink()
    new = redriven(world, run)
    assert waits(new) == expected
    if expected:
        world.approve(new.run_id, "ask")
    assert (world.ticked(new.run_id).state, keys(world, "done")) == ("completed", (1, 1))


def test_compensated_work_and_what_follows_it_get_new_keys_each_time(world, outage):
    steps = {"a": step(keys=UNDO), "b": step(needs=["a"]), "aside": step(), "bad": flaky("b", "aside")}
    second = redriven(world, failed(world, steps))
    outage.unlink()
    assert redriven(world, second.run_id).state == "completed"
    seen = [keys(world, name) for name in ("a", "b", "aside", "a.compensate")]
    assert seen == [(3, 3), (3, 3), (1, 1), (2, 2)]


@on_sqlite
def test_compensated_items_get_new_keys_and_the_failed_item_keeps_its_own(world, outage):
    run = failed(world, {"a": flaky(n="${{ item }}", for_each={"items": [0, 1], "concurrency": 1}, **UNDO)})
    outage.unlink()
    assert redriven(world, run).state == "completed"
    assert (keys(world, "a[0]"), keys(world, "a[1]")) == ((2, 2), (2, 1))


@on_sqlite
def test_kept_work_is_undone_if_a_later_redrive_compensates(world):
    steps = {"a": step(keys=UNDO), "bad": flaky("a")}
    run = failed(world, steps, on_failure="keep")
    world.engine.publish({"name": "flow", "steps": steps})
    redriven(world, run, 2)
    assert world.steps_called() == ["a", "bad", "bad", "a.compensate"]


@on_sqlite
@pytest.mark.parametrize("is_in_child", [False, True])
def test_a_failed_compensation_blocks_redrive(world, is_in_child):
    steps = {"a": step(keys={"compensate": {"uses": "t.flaky@1", "with": {"n": 1}}}), "bad": flaky("a")}
    world.engine.publish({"name": "kid", "steps": steps})
    run = failed(world, {"c": call("kid")} if is_in_child else steps)
    with pytest.raises(Conflict, match="compensation"):
        world.engine.redrive(run)
    assert [each.new_run_id for each in world.engine.redrive_all("flow").items] == [None]


def test_failed_and_cancelled_children_are_redriven_in_turn(world, outage):
    world.engine.publish({"name": "kid", "steps": {"a": step(), "bad": flaky("a")}})
    world.engine.publish({"name": "slow", "steps": {"b": step(), "nap": sleep("1h", ["b"])}})
    run = failed(world, {"nap": sleep("1m"), "c": call("kid", "nap"), "s": call("slow")})
    with pytest.raises(Conflict, match=f"redrive {run}"):
        world.engine.redrive(world.engine.status(run).steps["c"].child)
    second = redriven(world, run)
    outage.unlink()
    third = redriven(world, second.run_id)
    assert world.after("59m", third.run_id).state == "completed"
    assert [keys(world, name) for name in ("a", "b", "bad")] == [(1, 1), (1, 1), (3, 1)]


@on_sqlite
def test_a_loop_goes_on_from_the_iteration_that_failed(world, outage):
    world.engine.publish(
        {
            "name": "round",
            "input": {"type": "object", "properties": {"n": {"type": "integer"}}},
            "steps": {"a": step(n="${{ input.n }}"), "b": flaky("a", n="${{ input.n }}")},
            "output": {"done": "${{ input.n == 2 }}", "next": {"n": "${{ steps.b.output.n }}"}},
        }
    )
    config = {"workflow": "round", "max_iterations": 9}
    second = redriven(world, failed(world, {"loop": step("core.loop@1", keys={"config": config}, n=-1)}))
    outage.unlink()
    assert redriven(world, second.run_id).steps["loop"].output["iterations"] == 4
    assert ([call["n"] for call in world.calls("a")], keys(world, "b")) == ([-1, 0, 1, 2], (6, 4))


def test_signals_follow_the_link_and_unread_ones_are_kept(world, outage):
    run = world.start({"bad": flaky(), "one": wait("go", ["bad"]), "two": wait("go", ["one"])})
    world.engine.signal(run, "go", {"n": 1}, id="first")
    world.tick()
    second = redriven(world, run)
    outage.unlink()
    third = redriven(world, second.run_id).run_id
    world.engine.signal(run, "go", {"n": 1}, id="first")
    assert waits(world.ticked(third)) == {"two": "event"}
    world.engine.signal(run, "go", {"n": 2})
    steps = world.ticked(third).steps
    assert [steps[name].output["payload"]["n"] for name in ("one", "two")] == [1, 2]


def test_a_signal_that_comes_as_the_run_fails_is_not_lost(world, outage):
    run = world.start({"await": wait("go"), "bad": flaky()})
    world.tick_with(lambda: world.engine.signal(run, "go", {"n": 1}))
    outage.unlink()
    assert redriven(world, run).steps["await"].output == {"payload": {"n": 1}}


@on_sqlite
def test_a_failure_that_led_to_core_fail_runs_again(world, outage):
    stop = step("core.fail@1", ["bad.error"], message="No.")
    run = failed(world, {"bad": flaky(), "stop": stop, "end": value(1, ["bad"])})
    outage.unlink()
    assert redriven(world, run).state == "completed"


def test_asking_again_mends_a_crash_before_the_link(world, outage):
    run = failed(world, {"a": step(), "bad": flaky("a")})
    outage.unlink()
    with before(world, "write", crash), pytest.raises(Crash):
        world.engine.redrive(run)
    world.tick()
    assert list(world.in_review()) == [run]
    assert redriven(world, run).state == "completed"
    assert (world.steps_called(), world.in_review()) == (["a", "bad", "bad"], {})


@on_sqlite
def test_five_hundred_runs_are_redriven_in_one_call(world, outage):
    other = failed(world, {"other": flaky()}, name="other")
    world.engine.publish({"name": "flow", "steps": {"a": step("t.once@1"), "bad": flaky("a")}})
    runs = {world.engine.start("flow") for _ in range(500)}
    world.tick(max_steps=5000)
    outage.unlink()
    planned = world.engine.redrive_all("flow", dry_run=True).items
    assert ({each.run_id for each in planned}, len(world.engine.runs(limit=None).items)) == (runs, 501)
    assert world.engine.redrive_all("flow").items == planned
    world.tick(max_steps=5000)
    assert len(world.engine.runs("flow", "completed", limit=None).items) == 500
    assert (keys(world, "a"), keys(world, "bad")) == ((500, 500), (1000, 500))
    assert list(world.in_review()) == [other]
