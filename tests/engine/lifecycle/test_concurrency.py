"""No more runs hold a key than it allows, and the rest go in order."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import accumulate, count

import pytest

from support import tamper
from support.crashes import Crash, before, crash, unverified
from support.world import on_sqlite, sleep, step, waits
from tickseal.base.durations import duration_ms
from tickseal.errors import Unavailable

STEPS = {"enter": step(), "nap": sleep("1h", ["enter"]), "leave": step(needs=["nap"])}


@pytest.fixture(autouse=True)
def corrupted(world):
    """Every log must verify in the end, but for those that a test lists here."""
    runs = []
    yield runs
    assert unverified(world) == runs


def queue(world, ids, most=1, steps=STEPS, **top_level):
    """A run's key is the first letter of its id."""
    concurrency = {"key": "${{ input.key }}", "max": most}
    world.engine.publish({"name": "flow", "steps": steps, "concurrency": concurrency, **top_level})
    for run in ids:
        world.engine.start("flow", {"key": run[0]}, id=run)


def entered(world):
    return [call["run"] for call in world.calls("enter")]


def peak(world):
    return max(accumulate({"enter": 1, "leave": -1}[name] for name in world.steps_called()))


def test_runs_take_a_key_in_the_order_they_started(world):
    queue(world, ["a3", "a1", "a2"])
    assert list(waits(world.ticked("a1")).values()) == ["capacity"]
    assert world.settle("a2", "4h", "1h").state == "completed"
    assert (entered(world), peak(world)) == (["a3", "a1", "a2"], 1)


@on_sqlite
def test_keys_do_not_hold_each_other_up(world):
    queue(world, ["a1", "a2", "a3", "b1"], most=2)
    world.tick()
    assert sorted(entered(world)) == ["a1", "a2", "b1"]


def test_a_tick_within_a_tick_never_exceeds_the_key(world):
    queue(world, ["a1", "a2", "a3", "a4"], most=2)
    rival = world.open()
    for _ in range(3):
        world.tick(observe=lambda *_: rival.run_workflow_tick())
        world.clock.advance("1h")
    assert (len(world.calls("leave")), peak(world)) == (4, 2)


@on_sqlite
def test_two_racing_ticks_never_exceed_the_key(world):
    queue(world, [f"a{n}" for n in range(30)], 3, {"enter": step(), "leave": step(needs=["enter"])})
    engines = [world.open(), world.open()]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda engine: engine.run_workflow_tick(max_steps=1000), engines))
    assert (len(world.calls("leave")), peak(world) <= 3) == (30, True)


@pytest.mark.parametrize("has_ticked", [True, False])
def test_a_run_cancelled_in_the_queue_gives_up_its_place(world, has_ticked):
    queue(world, ["a1", "a2", "a3"])
    if has_ticked:
        world.tick()
    world.engine.cancel("a2")
    assert (world.ticked("a2").state, entered(world)) == ("cancelled", ["a1"])
    world.after("1h", "a1")
    assert entered(world) == ["a1", "a3"]


@on_sqlite
def test_a_failed_holder_keeps_the_key_until_it_has_compensated_and_its_redrive_queues(world):
    undo = {"compensate": {"uses": "t.add@1", "with": {"script": ["pending"]}}}
    queue(
        world,
        ["a1", "a2"],
        steps={"enter": step(keys=undo), "bad": step("core.fail@1", ["enter"], message="No.")},
    )
    world.tick()
    assert entered(world) == ["a1"]
    assert world.after("2m", "a1").state == "failed"
    new = world.ticked(world.engine.redrive("a1").run_id).run_id
    assert entered(world) == ["a1", "a2"]
    world.after("2m", new)
    assert entered(world) == ["a1", "a2", new]


def test_an_unreadable_holder_keeps_the_key_until_it_is_dismissed(world, corrupted):
    queue(world, ["a1", "a2"])
    world.tick()
    tamper.remove(world, "a1", 1)
    corrupted.append("a1")
    world.after("1h", "a2")
    assert entered(world) == ["a1"]
    world.engine.dismiss("a1")
    world.tick()
    assert entered(world) == ["a1", "a2"]


@on_sqlite
def test_an_unreadable_run_dismissed_in_the_queue_is_passed_over(world, corrupted):
    queue(world, ["a1", "a2", "a3"])
    world.tick()
    tamper.remove(world, "a2", 1)
    corrupted.append("a2")
    world.engine.dismiss("a2")
    world.after("1h", "a1")
    assert (entered(world), world.in_review()) == (["a1", "a3"], {})


@pytest.mark.parametrize("has_asked", [False, True])
def test_a_run_that_is_unreadable_when_its_turn_comes_goes_on_once_restored(world, has_asked):
    queue(world, ["a1"])
    world.tick()
    queue(world, ["a2", "a3"])
    if has_asked:
        world.tick()
    good = tamper.edit(world, "a2", b'"nonce"', b'"nonse"')
    for _ in range(2):
        world.after("1h", "a1")
    assert entered(world) == ["a1"]
    tamper.put(world, "a2", good)
    assert world.settle("a3", "4h", "1h").state == "completed"
    assert (entered(world), peak(world)) == (["a1", "a2", "a3"], 1)


def test_children_queue_for_their_key(world):
    queue(world, [])
    keys = {"config": {"workflow": "flow"}, "for_each": {"items": [1, 2, 3]}}
    run = world.start({"c": step("core.call@1", keys=keys, key="a")}, name="parent")
    assert (world.settle(run, "4h", "1h").state, len(entered(world)), peak(world)) == ("completed", 3, 1)


@on_sqlite
def test_scheduled_runs_queue_for_their_key(world):
    queue(world, [], schedule={"cron": "*/30 * * * *", "input": {"key": "a"}})
    for _ in range(5):
        world.clock.advance("30m")
        world.tick()
    assert ([run[-7:-3] for run in entered(world)], peak(world)) == (["0030", "0100", "0200"], 1)


def test_a_schedule_keeps_one_run_queued_and_counts_the_later_slots_as_missed(world):
    queue(world, ["a1", "a2"], schedule={"cron": "*/20 * * * *", "input": {"key": "a"}})
    for _ in range(7):
        world.tick()
        world.clock.advance("20m")
    world.tick()
    scheduled = [world.engine.status(run.run_id) for run in world.engine.runs().items if "~" in run.run_id]
    assert [(run.origin["slot"][11:16], run.origin["missed"]) for run in scheduled] == [
        ("02:20", 5),
        ("00:20", 0),
    ]


@on_sqlite
def test_a_scheduled_run_that_is_cancelled_in_the_queue_makes_room_for_the_next_slot(world):
    queue(world, ["a1"], schedule={"cron": "*/10 * * * *", "input": {"key": "a"}})
    world.after("10m", "a1")
    world.engine.cancel("flow~20300101T001000Z")
    world.tick()
    assert world.after("10m", "flow~20300101T002000Z").origin["missed"] == 0


def test_a_place_taken_under_a_clock_that_was_ahead_keeps_its_turn(world):
    queue(world, ["a1"])
    world.tick()
    world.clock.advance("365d")
    queue(world, ["a2"])
    world.clock.sleep_ms(-duration_ms("365d"))
    queue(world, ["a3"])
    assert world.settle("a3", "4h", "1h").state == "completed"
    assert entered(world) == ["a1", "a2", "a3"]


def test_a_place_that_is_written_late_does_not_strand_a_new_holder(world):
    def refuse(*_):
        raise Unavailable("Down.")

    def refuse_admission(_, record, *__):
        if record and b"run_admitted" in record.body:
            refuse()

    with before(world, "put_document", lambda key, *_: key.name.endswith("/a1") and refuse()):
        queue(world, ["a1", "a2"])
        with before(world, "write", refuse_admission):
            world.tick()
    for _ in range(3):
        world.after("1h", "a1")
    assert (len(world.calls("leave")), peak(world)) == (2, 1)


@pytest.mark.parametrize(
    ("location", "write"),
    [*(("sqlite", n) for n in range(16)), *(("dynamodb", n) for n in range(0, 16, 3))],
    indirect=["location"],
)
def test_a_crash_before_any_write_of_a_handover_only_delays_it(world, write):
    queue(world, ["a1", "a2"], steps={"nap": sleep("1h")})
    writes = count()
    with ExitStack() as stack, suppress(Crash):
        for method in ("write", "put_document", "delete_document"):
            stack.enter_context(before(world, method, lambda *_: next(writes) == write and crash()))
        world.tick()
        world.after("1h", "a1")
    assert next(writes) > write
    world.restart()
    assert world.settle("a2", "4h", "1h").state == "completed"
    assert world.events("a1", "run_ended")[0].at <= world.events("a2", "step_waiting")[0].at


@on_sqlite
def test_a_thousand_queued_runs_cost_linear_work(world):
    def work(key, runs):
        calls = count()
        with ExitStack() as stack:
            for method in ("head", "read", "write", "document", "documents", "put_document"):
                stack.enter_context(before(world, method, lambda *_: next(calls)))
            queue(world, [f"{key}{n}" for n in range(runs)], steps={"nap": sleep("1h")})
            world.tick(max_steps=5000)
            for _ in range(runs):
                world.clock.advance("1h")
                world.tick()
        assert world.engine.status(f"{key}{runs - 1}").state == "completed"
        return next(calls)

    assert work("a", 1000) < 11 * work("b", 100)
