"""Throttles hold over runs and workers, use what they allow, and hold up nothing else."""

import json
from dataclasses import replace
from unittest.mock import ANY

import pytest
from pydantic import ValidationError

from support.world import POLICY, on_sqlite, states, step, waits
from tickseal import Engine, Settings
from tickseal.engine.execution.call import call
from tickseal.engine.scheduling.throttle import KIND
from tickseal.errors import InvalidInput
from tickseal.operations.ticks import LONG_TICK
from tickseal.store import open_store
from tickseal.store.port import NO_TENANT, DocumentKey, RunKey
from tickseal.testing.inline import Answer, InlineExecutor


class Provider:
    """Workers on the manual clock, whose calls take `takes_ms` of it."""

    def __init__(self, world, takes_ms=0, second=None, **throttle):
        self.world, self.takes_ms, self.times = world, takes_ms, []
        throttles = {"own": {"handlers": ["t.add"], **throttle}}
        throttles |= {"second": {"handlers": ["t.*"], **second}} if second else {}
        self.settings = Settings.model_validate(POLICY | {"throttles": throttles, "processes": 100})
        self.first = self.worker()

    def worker(self):
        world = self.world
        executor = InlineExecutor(self._answer, world.clock, self.settings)
        executor.worker = f"worker-{len(world._engines)}"
        engine = Engine(
            *open_store(world.location), world.registry, self.settings, world.clock, executor, is_local=False
        )
        world._engines.append(engine)
        return engine

    def _answer(self, request):
        if b'"t.add@1"' in request:
            self.times.append(self.world.clock.now_ms())
        return Answer(call(self.world.registry, request), self.takes_ms)

    def work(self, calls, workers=None, every_ms=20):
        give_up_at = self.world.clock.now_ms() + 600_000
        while len(self.times) < calls:
            assert self.world.clock.now_ms() < give_up_at
            for worker in workers or [self.first]:
                worker.run_workflow_tick()
            self.world.clock.sleep_ms(every_ms)

    def most_within(self, window_ms):
        return max(sum(at <= other < at + window_ms for other in self.times) for at in self.times)


def each(count):
    return {"each": step(keys={"for_each": {"items": list(range(count)), "concurrency": count}})}


@on_sqlite
@pytest.mark.parametrize("shape", ["one list", "many runs"])
def test_two_workers_never_pass_a_rate_and_nearly_reach_it(world, shape):
    provider = Provider(world, rate="50/s")
    world.start(each(300) if shape == "one list" else {"a": step()})
    for _ in range(299 * (shape == "many runs")):
        world.engine.start("flow")
    provider.work(300, [provider.first, provider.worker()])
    assert provider.most_within(1000) == 50
    assert provider.times[-1] - provider.times[0] <= 5000 / 0.9
    assert len(world.engine.runs(state="completed", limit=None).items) == (1 if shape == "one list" else 300)


def test_a_throttled_step_waits_with_no_attempt_and_holds_up_no_other(world):
    provider = Provider(world, rate="1/m")
    run = world.start({"a": step(), "b": step(), "c": step("t.once@1")})
    provider.first.run_workflow_tick()
    status = world.engine.status(run)
    assert (states(status), waits(status)) == (
        {"a": "succeeded", "b": "waiting", "c": "succeeded"},
        {"b": "throttled"},
    )
    assert (status.steps["b"].attempts, "throttle own" in status.why[0]) == (0, True)
    world.clock.advance("59s")
    assert provider.worker().run_workflow_tick().steps == 0
    world.clock.advance("2s")
    assert provider.worker().run_workflow_tick().steps == 1
    assert world.engine.audit_verify(run).state == "completed"


@on_sqlite
def test_calls_in_flight_are_bounded_and_each_place_is_used_again_at_once(world):
    provider = Provider(world, takes_ms=2000, in_flight=7)
    world.start(each(20))
    world.engine.start("flow")
    provider.first.run_workflow_tick()
    assert (len(provider.times), provider.most_within(2000)) == (40, 7)
    assert provider.times[-1] - provider.times[0] == 5 * 2000


@on_sqlite
def test_a_long_list_does_not_keep_another_run_from_its_permit(world):
    provider = Provider(world, rate="5/s")
    world.start(each(100), name="long")
    provider.work(5)
    short = world.start({"a": step()})
    provider.work(15)
    assert world.engine.status(short).state == "completed"


@on_sqlite
@pytest.mark.parametrize("first", [{"in_flight": 4}, {"in_flight": 1}, {"rate": "3/s"}])
def test_two_throttles_on_one_step_give_the_tighter_limit(world, first):
    provider = Provider(world, 1000, {"in_flight": 2}, **first)
    runs = [world.start({"a": step()}) for _ in range(20)]
    provider.work(20)
    at_once = min(first.get("in_flight", 2), 2)
    assert (provider.most_within(1000), provider.times[-1] - provider.times[0] < 21_000 / at_once) == (
        at_once,
        True,
    )
    assert max(len(world.events(run, "step_waiting")) for run in runs) <= 4


@on_sqlite
def test_a_new_worker_takes_over_the_line_at_once(world):
    provider = Provider(world, 300, rate="1000/d", in_flight=2)
    for _ in range(30):
        world.start({"a": step()})
    provider.first.run_workflow_tick(should_stop=lambda: len(provider.times) >= 4)
    provider.work(30, [provider.worker()])
    assert provider.times[-1] - provider.times[0] < 5000


@on_sqlite
def test_workflows_take_turns_at_a_throttle(world):
    provider = Provider(world, rate="5/s")
    for _ in range(50):
        world.start({"a": step()}, name="backlog")
    provider.work(5)
    other = world.start({"a": step()})
    provider.work(10)
    assert world.engine.status(other).state == "completed"


@on_sqlite
def test_a_process_that_has_every_place_leaves_one_for_another_that_waits(world):
    provider = Provider(world, 200, in_flight=1)
    long, other = world.start(each(100), name="long"), provider.worker()
    short = world.start({"a": step()})

    def look_in(*_):
        if provider.times and world.engine.status(short).state != "completed":
            other._ticker._tick(replace(LONG_TICK, only=[RunKey("default", short)]))

    collect = provider.first._ticker.runtime.executor.collect
    provider.first._ticker.runtime.executor.collect = lambda wait_ms: look_in() or collect(wait_ms)
    provider.first.drive(long, look_in, lambda: len(provider.times) >= 15)
    assert world.engine.status(short).state == "completed"


@on_sqlite
def test_the_document_does_not_grow_with_the_workers_that_have_used_it(world):
    provider = Provider(world, rate="100000/d")
    for _ in range(30):
        world.start({"a": step()})
        provider.worker().run_workflow_tick()
    assert json.loads(world.store.document(DocumentKey(NO_TENANT, KIND, "own")).body) == {
        "begun": [[ANY, 30]],
        "holdings": {},
    }


@on_sqlite
def test_a_pattern_that_matches_no_handler_is_refused(world):
    world.start({"a": step()})
    world.restart(throttles={"own": {"handlers": ["t.*", "bnak.*"], "rate": "2/s"}})
    assert "which matches no handler" in world.tick().notes[0]
    for refused in (lambda: world.start({"b": step()}), world.engine.check_deploy):
        with pytest.raises(InvalidInput, match=r"'bnak.\*', which matches no handler"):
            refused()


def test_the_places_of_a_dead_worker_come_back_once_its_calls_must_be_over(world):
    def die(*_):
        provider.first._ticker.runtime.throttles.clear()  # so that it gives nothing back
        raise SystemExit

    provider = Provider(world, takes_ms=5000, in_flight=1)
    world.start({"a": step(keys={"timeout": "10s", "retry": {"attempts": 1}})}, name="doomed")
    with pytest.raises((SystemExit, KeyError)):
        provider.first.run_workflow_tick(observe=die)
    world.start({"a": step()})
    provider.work(2, [provider.worker()], every_ms=2000)
    assert 10_000 < provider.times[1] - provider.times[0] < 30_000


def test_retry_after_pauses_the_throttle_for_every_worker_and_uses_no_attempt(world):
    provider = Provider(world, rate="100/s")
    first = world.start({"a": step(script=["retry_after"], keys={"retry": {"attempts": 1}})})
    provider.first.run_workflow_tick()
    world.start({"a": step()}, name="later")
    provider.work(3, [provider.worker()], every_ms=15_000)
    assert (provider.times[1] - provider.times[0], world.engine.status(first).state) == (90_000, "completed")


@on_sqlite
def test_the_pause_is_no_longer_than_the_steps_deadline(world):
    provider = Provider(world, rate="100/s")
    world.start({"a": step(script=["retry_after"], keys={"timeout": "5s", "deadline": "10s"})})
    provider.first.run_workflow_tick()
    world.start({"a": step()}, name="later")
    provider.work(2, every_ms=1000)
    assert provider.times[1] - provider.times[0] == 10_000


@on_sqlite
def test_a_throttled_step_is_cancelled_with_its_run_and_goes_on_if_the_throttle_is_removed(world):
    provider = Provider(world, rate="1/h")
    cancelled, freed = world.start(each(3)), world.engine.start("flow")
    provider.first.run_workflow_tick()
    world.engine.cancel(cancelled)
    provider.first.run_workflow_tick()
    assert (world.engine.status(cancelled).state, world.after("15m", freed).state) == (
        "cancelled",
        "completed",
    )


@pytest.mark.parametrize(
    "body",
    [b"[", b'{"holdings": {"x": {"worker": "w", "at": 99999999999999, "paused_until": 99999999999999}}}'],
)
@on_sqlite
def test_a_damaged_document_or_a_wrong_clock_stops_nothing(world, body):
    world.store.put_document(DocumentKey(NO_TENANT, KIND, "own"), body, 0)
    world.start(each(2))
    assert Provider(world, rate="5/s").first.run_workflow_tick().steps == 3


@on_sqlite
def test_real_processes_tell_when_a_call_has_begun(world):
    world.restart(throttles={"own": {"handlers": ["t.*"], "rate": "2/s"}})
    run = world.start(each(5))
    world.tick()
    for calls in (2, 4):
        assert len(world.calls()) == calls
        world.after("1100ms", run)
    assert world.engine.status(run).state == "completed"


@pytest.mark.parametrize(
    ("throttle", "cause"),
    [
        ({"rate": "5/s"}, "covers no call"),
        ({"handlers": ["a.*"]}, "sets no limit"),
        ({"connections": ["writter"], "rate": "5/s"}, "there is none"),
        *(
            ({"handlers": ["a.*"], "rate": rate}, "is no rate")
            for rate in ("50", "0/s", "5/0s", "5/2d", "5/week")
        ),
    ],
)
def test_a_throttle_that_would_not_hold_is_refused(throttle, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings.model_validate({"throttles": {"own": throttle}})


@pytest.mark.parametrize("rate", ["60/m", "60/min", "60 / Minute", "60/60s", "60/60 seconds"])
def test_a_rate_is_read_as_people_write_it(rate):
    settings = Settings.model_validate({"throttles": {"own": {"handlers": ["a.*"], "rate": rate}}})
    assert settings.throttles["own"].parsed_rate == (60, 60_000)
