"""How ticks share their bounds among runs, overlap, and meet a failing store."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import pytest

from support import tamper
from support.world import chain, on_sqlite, sleep, step, value, wait, waits
from tickseal import Engine
from tickseal.engine.execution.call import call
from tickseal.errors import InvalidInput, Unavailable
from tickseal.store.sqlite import SqliteStore
from tickseal.testing.inline import Answer, InlineExecutor


def test_a_tick_with_nothing_to_do_says_so(world):
    world.start({"a": wait("go")})
    assert not world.tick().more
    report = world.tick()
    assert (report.steps, report.more, report.notes) == (0, False, ["No run was ready to move."])


@on_sqlite
@pytest.mark.parametrize("bounds", [{"max_steps": 0}, {"max_seconds": 0}, {"max_seconds": float("nan")}])
def test_bounds_that_allow_nothing_are_refused(world, bounds):
    with pytest.raises(InvalidInput):
        world.tick(**bounds)


@on_sqlite
@pytest.mark.parametrize("max_steps", [1, 3, 7, 40])
def test_every_tick_uses_its_steps_and_no_more(world, max_steps):
    steps = chain(4) | {f"wide{number}": step() for number in range(5)}
    runs = [world.start(steps) for _ in range(5)]
    left = 45
    while left:
        report = world.tick(max_steps=max_steps)
        assert report.steps == min(max_steps, left)
        left -= report.steps
        assert (len(world.calls()), report.more) == (45 - left, left > 0)
    assert {world.engine.status(run).state for run in runs} == {"completed"}


@on_sqlite
@pytest.mark.parametrize("runs", [2, 3])
@pytest.mark.parametrize("max_steps", [2, 3, 4, 5])
def test_runs_do_not_swap_the_last_step_and_the_last_process_for_ever(world, runs, max_steps):
    world.restart(processes=1)
    for _ in range(runs):
        world.start(chain(3))
    looks = count()
    assert world.tick(max_steps=max_steps, should_stop=lambda: next(looks) > 2000).steps == max_steps


@on_sqlite
def test_built_in_steps_stop_at_the_time_bound(world):
    world.start({f"v{number}": value(number) for number in range(500)})
    report = world.tick(max_seconds=10, observe=lambda *_: world.clock.advance("6s"))
    assert (0 < report.steps < 500, report.more) == (True, True)


def test_a_huge_run_does_not_starve_a_small_one(world):
    world.start({f"s{number}": step() for number in range(200)}, name="huge")
    world.clock.advance("1s")
    small = world.start(chain(3), name="small")
    assert world.tick(max_steps=40).more
    assert world.engine.status(small).state == "completed"


@on_sqlite
def test_one_workflow_s_backlog_does_not_fill_a_tick(world):
    world.start({"a": step()}, name="backlog")
    for _ in range(100):
        world.engine.start("backlog")
    world.clock.advance("1s")
    other = world.start({"a": step()}, name="other")
    world.tick(max_steps=5)
    assert world.engine.status(other).state == "completed"


class Worker:
    """A worker on the manual clock, on which a call takes as many seconds as its `n`."""

    def __init__(self, world, **settings):
        self.world, self.began = world, {}
        settings = world.engine.settings.model_copy(update=settings)
        executor = InlineExecutor(self._answer, world.clock, settings)
        executor.collect = partial(self._collect, executor.collect)
        self.engine = Engine(
            world.store, world.vault, world.registry, settings, world.clock, executor, is_local=True
        )
        self._start_ms, self._later = world.clock.now_ms(), []

    def work(self, until_s, **at_s):
        """Each keyword, such as `s5`, is something to do at that second."""
        self._later = [(int(name[1:]), act) for name, act in at_s.items()]
        self.engine.work(lambda: self._now_s() >= until_s)

    def _now_s(self):
        return (self.world.clock.now_ms() - self._start_ms) / 1000

    def _answer(self, request):
        header, _, arguments = map(json.loads, request.split(b"\n"))
        self.began.setdefault(header["run_id"], self._now_s())
        return Answer(call(self.world.registry, request), 1000 * arguments.get("n", 0))

    def _collect(self, collect, wait_ms):
        self.world.clock.sleep_ms(wait_ms)
        while self._later and self._later[0][0] <= self._now_s():
            self._later.pop(0)[1]()
        return collect(0)


@on_sqlite
def test_a_new_workflow_gets_the_next_free_process_ahead_of_a_backlog(world):
    world.start({"a": step(n=2), "b": step(needs=["a"], n=2)}, name="backlog")
    for _ in range(200):
        world.engine.start("backlog")
    worker = Worker(world)
    worker.work(9, s5=lambda: world.start({"a": step()}, id="new"))
    assert 5 <= worker.began["new"] < 6.5


@on_sqlite
@pytest.mark.parametrize("nap_s", [0, 1])
def test_a_mended_cause_is_noticed_while_another_call_is_in_flight(world, nap_s):
    blocked = world.start({"a": step()})
    world.engine.disable("flow", "Not now.")
    world.start({"nap": sleep(f"{nap_s}s"), "a": step(needs=["nap"], n=20)}, name="slow")
    worker = Worker(world)
    worker.work(15, s5=lambda: world.engine.enable("flow"))
    assert 5 <= worker.began[blocked] < 8.5


@on_sqlite
def test_ticks_of_one_step_take_the_runs_in_turn(world):
    runs = [world.start(chain(5)) for _ in range(3)]
    for _ in range(6):
        world.clock.advance("1s")
        world.tick(max_steps=1)
    assert sorted(call["run"] for call in world.calls()) == sorted(runs * 2)


@on_sqlite
def test_a_step_that_did_not_fit_goes_first_in_the_next_tick(world):
    world.start({"a": step(), "long": step(needs=["a"], keys={"timeout": "100s"})}, name="slow")
    world.start(chain(50), name="busy")
    report = world.tick(max_steps=20, max_seconds=120, observe=lambda *_: world.clock.advance("21s"))
    assert ("does not fit in what is left" in report.notes[0], report.more) == (True, True)
    world.tick(max_steps=1, max_seconds=120)
    assert world.steps_called()[-1] == "long"


def test_overlapping_ticks_run_each_step_once(world):
    parents = {f"p{number}": step() for number in range(6)}
    runs = [world.start(parents | {"join": step(needs=parents)}) for _ in range(4)]
    engines = [world.open(processes=2) for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        reports = list(threads.map(lambda engine: engine.run_workflow_tick(), engines))
    assert sum(report.steps for report in reports) == 28
    assert sorted((call["run"], call["step"]) for call in world.calls()) == sorted(
        (run, name) for run in runs for name in [*parents, "join"]
    )
    assert all(world.engine.audit_verify(run).state == "completed" for run in runs)


def test_a_join_runs_once_when_two_workers_finish_its_parents(world):
    world.restart(processes=1)
    run = world.start({"a": step(), "b": step(), "join": step(needs=["a", "b"])})
    world.tick_with(world.open().run_workflow_tick)
    assert len({lease.details["worker"] for lease in world.events(run, "step_leased")}) == 2
    assert sorted(world.steps_called()) == ["a", "b", "join"]


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("failing_write", [0, 1, 2])
def test_a_write_that_fails_once_repeats_no_effect(world, monkeypatch, failing_write, lands):
    run = world.start({"a": step(), "b": step(needs=["a"])})
    write, numbers = type(world.store).write, count()

    def flaky(*arguments):
        if next(numbers) != failing_write:
            return write(*arguments)
        if lands:
            write(*arguments)
        raise Unavailable("The connection dropped.")

    monkeypatch.setattr(type(world.store), "write", flaky)
    assert (world.settle(run).state, world.steps_called()) == ("completed", ["a", "b"])
    assert world.events(run, "late_result") == []


@on_sqlite
def test_a_store_that_takes_no_write_is_reported(world, monkeypatch):
    def down(_):
        raise Unavailable("The disk is full.")

    world.start({"a": step()})
    tamper.before_each_write(world, monkeypatch, down)
    with pytest.raises(Unavailable, match="disk is full"):
        world.tick()
    assert world.calls() == []


@on_sqlite
def test_drive_sits_out_short_waits_and_leaves_other_runs_alone(world):
    run = world.start({"a": step(script=["raise"]), "nap": sleep("5s", ["a"]), "long": sleep("1h", ["nap"])})
    other = world.engine.start("flow")
    world.engine.drive(run)
    assert waits(world.engine.status(run)) == {"long": "timer"}
    assert world.engine.status(other).state == "pending"


@on_sqlite
def test_a_worker_ticks_until_it_is_stopped(world):
    run = world.start({"nap": sleep("3s"), "a": step(needs=["nap"]), "b": step(needs=["a"])})
    leases = []
    world.engine.work(
        should_stop=lambda: bool(leases),
        observe=lambda _, events: leases.extend(event for event in events if event["type"] == "step_leased"),
    )
    assert (world.engine.status(run).steps["a"].state, world.steps_called()) == ("succeeded", ["a"])


def test_runs_whose_messages_cannot_be_delivered_still_take_their_turns(world):
    def down(key, messages):
        raise Unavailable("The chat tool is down.")

    steps = {"ask": step("t.pay@1"), "one": step(), "two": step(needs=["one"])}
    runs = [world.start(steps) for _ in range(2)]
    settings = world.engine.settings.model_copy(update={"processes": 1})
    rounds = count()
    with Engine.open(
        world.location, world.registry, settings=settings, clock=world.clock, gateway=down
    ) as engine:
        engine.run_workflow_tick(max_steps=8, should_stop=lambda: next(rounds) > 500)
    assert [world.engine.status(run).steps["two"].state for run in runs] == ["succeeded"] * 2


@on_sqlite
def test_a_slow_index_is_not_read_again_for_every_step(world, monkeypatch):
    due, reads = SqliteStore.due, []

    def slow(store, *arguments, **options):
        reads.append(world.clock.advance("100ms"))
        return due(store, *arguments, **options)

    run = world.start(chain(50))
    monkeypatch.setattr(SqliteStore, "due", slow)
    assert world.ticked(run).state == "completed"
    assert len(reads) <= 4


def test_a_run_that_was_blocked_under_a_clock_that_was_ahead_goes_on(world):
    run = world.start({"a": step()})
    world.engine.disable("flow", "Not now.")
    world.after("365d", run)
    world.clock.sleep_ms(-365 * 86_400_000)
    world.engine.enable("flow")
    assert world.ticked(run).state == "completed"
