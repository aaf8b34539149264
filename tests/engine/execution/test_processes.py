"""Handlers really die: at their timeout, and with their parent."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.spawner import register_spawner, spawned
from support.world import chain, eventually, is_alive, on_sqlite, step, waits

pytestmark = on_sqlite


def test_a_timeout_kills_the_handler_and_all_that_it_started(world):
    register_spawner(world, idempotent=True)
    run = world.start({"a": step("t.spawn@1", keys={"timeout": "1s"}), "b": step()})
    status = world.ticked(run)
    assert (status.steps["a"].error.kind, status.steps["b"].state) == ("timeout", "succeeded")
    assert len(spawned(world)) == 3
    eventually(lambda: not any(map(is_alive, spawned(world))))


@pytest.mark.parametrize("idempotent", [True, False])
def test_handlers_die_with_a_killed_worker_and_the_next_takes_over_at_once(world, idempotent):
    register_spawner(world, idempotent=idempotent)
    run = world.start({"a": step(), "b": step("t.spawn@1", ["a"], {"retry": {"backoff": "1h"}})})
    command = [sys.executable, "-m", "support.spawner", world.location, world.folder, str(idempotent)]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as worker:
        try:
            pids = eventually(lambda: spawned(world))
            assert world.ticked(run).steps["b"].state == "running"  # a live owner keeps its lease
        finally:
            worker.kill()
    eventually(lambda: not any(map(is_alive, pids)))
    eventually(lambda: world.ticked(run).steps["b"].state != "running")  # and the clock has not moved

    assert world.engine.attempts(run, "b")[0].outcome == "crashed"
    status = world.engine.status(run)
    assert (status.state, waits(status)) == (
        ("completed", {}) if idempotent else ("waiting", {"b": "outcome_unknown"})
    )
    assert world.steps_called() == ["a"]


def test_a_process_is_reused_and_ends_with_its_engine(world):
    world.run(chain(5))
    [pid] = {call["pid"] for call in world.calls()}
    assert is_alive(pid)
    world.engine.close()
    assert not is_alive(pid)


def test_a_process_that_died_while_idle_costs_no_attempt(world):
    world.run({"a": step()})
    pid = world.calls()[0]["pid"]
    psutil.Process(pid).kill()
    eventually(lambda: not is_alive(pid))
    assert world.run({"a": step("t.once@1")}).state == "completed"


def test_an_interrupted_tick_kills_its_handlers_and_the_next_goes_on(world):
    def interrupt():
        eventually(world.calls)
        raise KeyboardInterrupt

    run = world.start({"a": step(keys={"retry": {"backoff": 0}}, script=["hang"])})
    with pytest.raises(KeyboardInterrupt):
        world.tick_with(interrupt)
    assert not is_alive(world.calls()[0]["pid"])
    assert world.ticked(run).state == "completed"
