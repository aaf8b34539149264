"""A schedule starts one run for a slot, whatever happens to the ticks. The clock starts on 1 January 2030."""

from contextlib import contextmanager

import pytest

from support.crashes import Crash, before, crash, unverified
from support.world import on_sqlite, sleep, step, wait
from tickseal.base.durations import duration_ms, instant_ms
from tickseal.journal.wakeups import WATCHDOG


@pytest.fixture(autouse=True)
def every_log_verifies(world):
    yield
    assert unverified(world) == []


def publish(world, cron="0 * * * *", n=0, **more):
    schedule = {"schedule": {"cron": cron, **more}} if cron else {}
    world.engine.publish({"name": "job", "steps": {"a": step(n=n)}, **schedule})


def calls_after(world, duration):
    world.clock.advance(duration)
    world.tick()
    return len(world.calls())


def slots(world):
    origins = [world.engine.status(call["run"]).origin for call in world.calls()]
    return [(origin["slot"][5:16], origin["missed"]) for origin in origins]


def test_each_slot_starts_one_run_with_the_input(world):
    schedule = {"cron": "0 * * * *", "input": {"n": 7}}
    world.engine.publish({"name": "job", "steps": {"a": step(n="${{ input.n }}")}, "schedule": schedule})
    assert [calls_after(world, duration) for duration in (0, "59m", "1m", 0, "1h")] == [0, 0, 1, 1, 2]
    assert [call["n"] for call in world.calls()] == [7, 7]


@pytest.mark.parametrize("method", ["create", "put_document"])
def test_two_overlapping_ticks_fire_once(world, method):
    publish(world)
    world.clock.advance("1h")
    rivals = [world.open()]
    with before(world, method, lambda *_: rivals and rivals.pop().run_workflow_tick()):
        world.tick()
    assert (rivals, calls_after(world, "1m"), calls_after(world, "59m")) == ([], 1, 2)


def test_missed_slots_become_one_run_that_counts_them(world):
    publish(world)
    calls_after(world, "330m")
    calls_after(world, "30m")
    assert slots(world) == [("01-01T05:00", 4), ("01-01T06:00", 0)]


@on_sqlite
@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2030-03-30T00:00:00Z", ["03-30T01:30", "03-31T01:00", "04-01T00:30"]),
        ("2030-10-26T00:00:00Z", ["10-26T00:30", "10-27T00:30", "10-28T01:30"]),
    ],
)
def test_a_night_job_fires_once_on_each_changeover_day(world, start, expected):
    world.clock.sleep_ms(instant_ms(start) - world.clock.now_ms())
    publish(world, "30 2 * * *", timezone="Europe/Berlin")
    for _ in range(3 * 24 * 4 - 20):
        calls_after(world, "15m")
    assert slots(world) == [(slot, 0) for slot in expected]


def test_a_new_version_keeps_the_slot_that_is_due(world):
    publish(world)
    world.clock.advance("61m")
    publish(world, n=2)
    world.tick()
    assert [call["n"] for call in world.calls()] == [2]


def test_changed_times_count_from_the_publish(world):
    publish(world)
    world.clock.advance("40m")
    publish(world, "30 * * * *")
    assert [calls_after(world, duration) for duration in (0, "20m", "30m")] == [0, 0, 1]


@pytest.mark.parametrize("has_ticks", [True, False])
def test_a_removed_schedule_owes_nothing_when_it_returns(world, has_ticks):
    publish(world)
    publish(world, None)
    world.clock.advance("150m")
    if has_ticks:
        world.tick()
    publish(world)
    assert (calls_after(world, 0), calls_after(world, "30m")) == (0, 1)


def test_a_disabled_schedule_drops_its_slots(world):
    publish(world)
    world.engine.disable("job", "Not now.")
    assert calls_after(world, "150m") == 0
    world.engine.enable("job")
    assert (calls_after(world, 0), calls_after(world, "30m")) == (0, 1)
    assert slots(world) == [("01-01T03:00", 0)]


@pytest.mark.parametrize("method", ["create", "put_document"])
def test_a_crash_in_mid_fire_neither_loses_nor_repeats_the_slot(world, method):
    publish(world)
    with before(world, method, crash), pytest.raises(Crash):
        calls_after(world, "1h")
    world.restart()
    assert (calls_after(world, "1m"), calls_after(world, "59m")) == (1, 2)


def test_publishing_again_mends_a_crash_before_the_schedule_was_saved(world):
    with (
        before(world, "put_document", lambda key, *_: key.kind == "schedule" and crash()),
        pytest.raises(Crash),
    ):
        publish(world)
    publish(world)
    assert calls_after(world, "1h") == 1


@contextmanager
def clock_off_by(world, days):
    right_ms = world.clock.now_ms()
    world.clock.sleep_ms(days * duration_ms("1d"))
    yield
    world.clock.sleep_ms(right_ms - world.clock.now_ms())


@pytest.mark.parametrize("by_watchdog", [False, True])
def test_a_tick_under_a_clock_that_was_ahead_silences_nothing_and_no_slot_starts_twice(world, by_watchdog):
    publish(world)
    with clock_off_by(world, 365):
        world.tick()
    for duration in ("1h", "1h", "8758h", "1h"):
        world.clock.advance(duration)
        if by_watchdog:
            world.engine.tick_for([WATCHDOG], 100, 60_000)
        else:
            world.tick()
    started = ["20310101T00", "20300101T01", "20300101T02", "20310101T01"]
    assert [call["run"][4:15] for call in world.calls()] == started


@on_sqlite
def test_a_schedule_goes_on_after_many_ticks_under_a_clock_that_was_ahead(world):
    publish(world)
    with clock_off_by(world, 365):
        early = [calls_after(world, "1h") for _ in range(20)][-1]
    assert [calls_after(world, duration) - early for duration in (0, "1h", "1h")] == [0, 1, 2]


def test_a_schedule_that_was_published_under_a_clock_that_was_ahead_goes_on(world):
    with clock_off_by(world, 365):
        publish(world)
    assert [calls_after(world, duration) for duration in (0, "1h")] == [0, 1]


@on_sqlite
def test_a_tick_under_a_clock_that_was_behind_starts_no_slot_from_before_the_publish(world):
    world.clock.advance("30m")
    publish(world)
    with clock_off_by(world, -365):
        world.tick()
    assert [calls_after(world, duration) for duration in ("10m", "20m")] == [0, 1]


def publish_keyed(world, steps):
    schedule, concurrency = {"cron": "0 * * * *"}, {"max": 1}
    world.engine.publish({"name": "job", "steps": steps, "schedule": schedule, "concurrency": concurrency})


@pytest.mark.parametrize(("right_ticks", "wrong_ticks"), [(0, 1), (0, 2), (2, 1)])
def test_a_run_that_a_wrong_clock_left_asleep_does_not_keep_the_key(world, right_ticks, wrong_ticks):
    naps = {"one": sleep("90m"), "two": sleep("10m", ["one"])}
    publish_keyed(world, naps | {"a": step(needs=["two"])})
    for _ in range(right_ticks):
        calls_after(world, "1h")
    with clock_off_by(world, 365):
        for _ in range(wrong_ticks):
            calls_after(world, "1h")
    assert [calls_after(world, "1h") for _ in range(7)][-1] == 2


@on_sqlite
def test_a_run_of_a_wrong_clock_keeps_the_key_if_a_signal_can_wake_it(world):
    publish_keyed(world, {"a": step(), "go": wait("go", ["a"]), "nap": sleep("1m")})
    with clock_off_by(world, 365):
        world.tick()
    assert [calls_after(world, "1h") for _ in range(3)] == [1, 1, 1]
