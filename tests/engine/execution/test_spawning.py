"""How a spawned process comes by its handlers."""

import os
import subprocess
import sys
import threading
from importlib import import_module
from pathlib import Path

import pytest
from pydantic import BaseModel

from support import waiting
from support.world import eventually, is_alive, on_sqlite
from tickseal import Context, Registry

pytestmark = on_sqlite

STEP = {"a": {"uses": "own.get@1"}}
WORKER = """
import sys
from support.waiting import registry
from support.world import POLICY
from tickseal import Engine, ManualClock, Settings

settings = Settings(**POLICY, start_method="spawn")
Engine.open(sys.argv[1], registry, settings=settings, clock=ManualClock()).run_workflow_tick()
"""
MODULE = """
import os, threading
from pydantic import BaseModel
from tickseal import Context, Registry

registry, lock, imported_by = Registry(), threading.Lock(), os.getpid()

class Out(BaseModel):
    n: int = 0

@registry.handler("own.get", version=1, effect="pure")
def _(args: Out, ctx: Context) -> Out:
    with lock:
        return Out(n=imported_by)

_ = None  # so the function cannot be found by its name, and its lock cannot be pickled
"""


@pytest.fixture
def module(world, monkeypatch):
    (world.folder / "own_handlers.py").write_text(MODULE)
    monkeypatch.syspath_prepend(world.folder)
    world.restart(import_module("own_handlers").registry, start_method="spawn")
    yield world.folder / "own_handlers.py"
    del sys.modules["own_handlers"]


def in_a_notebook(value):
    class Out(BaseModel):
        text: str = ""

    registry = Registry()

    @registry.handler("own.get", version=1, effect="pure")
    async def get(args: Out, ctx: Context) -> Out:
        return Out(text=str(value))

    return registry


def test_a_registry_is_imported_by_name(world, module):
    assert world.run(STEP).steps["a"].output["n"] not in (0, os.getpid())


@pytest.mark.parametrize("uses", ["w.task", "w.plain"])
def test_spawned_processes_die_with_a_killed_worker_and_the_next_takes_over_at_once(world, uses):
    world.restart(waiting.registry)
    order = {"folder": str(world.folder), "act": "block until told"}
    run = world.start({"a": {"uses": f"{uses}@1", "with": order, "retry": {"attempts": 2}}})
    with subprocess.Popen(
        [sys.executable, "-c", WORKER, world.location], cwd=Path(__file__).parents[2]
    ) as worker:
        try:
            [pid] = eventually(lambda: waiting.begun(world.folder).get("a"))
        finally:
            worker.kill()
    eventually(lambda: not is_alive(pid))
    (world.folder / "go").touch()
    eventually(lambda: world.ticked(run).state == "completed")  # and the clock has not moved


def test_a_slow_start_takes_nothing_from_a_calls_timeout(world, module):
    module.write_text("import time\ntime.sleep(0.5)\n" + MODULE)
    run = world.start({"a": STEP["a"] | {"timeout": "300ms", "retry": {"attempts": 1}}})
    assert world.settle(run, every="1s").state == "completed"


def test_one_that_has_no_name_is_sent_by_value(world):
    world.restart(in_a_notebook("from a closure"), start_method="spawn")
    step = world.ticked(world.start(STEP)).steps["a"]
    assert (step.error, step.output) == (None, {"text": "from a closure"})


def test_handlers_that_cannot_be_sent_say_why_and_cost_no_attempt(world):
    world.restart(in_a_notebook(threading.Lock()), start_method="spawn")
    step = world.ticked(world.start(STEP)).steps["a"]
    assert (step.state, step.attempts) == ("waiting", 0)
    assert "cannot be pickled" in step.error.message and "module that can be imported" in step.error.message


def test_a_contract_that_changed_on_disk_since_the_worker_started_is_not_called(world, module):
    module.write_text(MODULE.replace("n: int = 0", "n: int = 0\n    more: int = 0"))
    step = world.ticked(world.start(STEP)).steps["a"]
    assert (step.state, step.attempts, "Restart" in step.error.message) == ("waiting", 0, True)
