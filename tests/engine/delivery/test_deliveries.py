"""A gateway or a wake queue that hangs holds up no result, no other run and no tick's end."""

import importlib
import logging
import sys
import threading
from contextlib import ExitStack

import pytest

from support.crashes import before
from support.world import Args, chain, eventually, on_sqlite, sleep, step
from tickseal import Context, Engine, Settings
from tickseal.engine.delivery import deliveries
from tickseal.engine.execution.call import call
from tickseal.testing.inline import Answer, InlineExecutor

ASK = {"ask": step("t.pay@1")}


class Hanging:
    """A service that notes each call, and answers none until it is released."""

    def __init__(self):
        self.calls = []
        self.released = threading.Event()

    def __call__(self, *arguments):
        self.calls.append(arguments)
        assert self.released.wait(20), "The tick waited for this call."

    def release(self):
        self.released.set()
        eventually(lambda: not background_threads())


def background_threads():
    return [thread for thread in threading.enumerate() if thread.name == "tickseal-background"]


@pytest.fixture
def hanging(world):
    service = Hanging()
    yield service
    service.release()


@pytest.fixture
def open_with(world):
    with ExitStack() as stack:
        options = {"settings": world.engine.settings, "clock": world.clock}
        yield lambda **more: stack.enter_context(
            Engine.open(world.location, world.registry, **options, **more)
        )


def when_succeeded(step_name, then):
    def observe(_, events):
        if any(event["type"] == "step_succeeded" and event["step"] == step_name for event in events):
            then()

    return observe


def test_a_run_goes_on_while_its_delivery_hangs_and_records_it_afterwards(world, hanging, open_with):
    run = world.start(ASK | chain(5))
    report = open_with(gateway=hanging).run_workflow_tick(
        observe=when_succeeded("s00004", hanging.released.set)
    )
    assert (report.notes, len(hanging.calls), len(world.events(run, "message_delivered"))) == ([], 1, 1)


def test_a_new_run_is_taken_while_a_delivery_hangs(world, hanging, open_with):
    def gateway(*arguments):
        world.engine.start("late")
        world.clock.advance("6s")
        hanging(*arguments)

    world.engine.publish({"name": "late", "steps": {"a": step()}})
    world.start(ASK)
    report = open_with(gateway=gateway).run_workflow_tick(observe=when_succeeded("a", hanging.released.set))
    assert (report.notes, world.steps_called()) == ([], ["a"])


def test_a_tick_ends_at_its_time_and_leaves_the_message_due(world, hanging, open_with):
    def gateway(*arguments):
        world.clock.advance("60s")
        hanging(*arguments)

    run = world.start(ASK)
    engine = open_with(gateway=gateway)
    assert "no answer from the gateway" in engine.run_workflow_tick(max_seconds=60).notes[0]
    engine.close()
    assert (len(background_threads()), world.events(run, "message_delivered")) == (1, [])
    world.tick()
    assert [request.run_id for request in world.engine.approvals().items] == [run]


def test_a_later_tick_does_not_overtake_a_delivery_that_still_hangs(world, hanging, open_with):
    run, engine = world.start(ASK), open_with(gateway=hanging)
    engine.run_workflow_tick(max_seconds=0.05)
    world.engine.cancel(run)
    engine.run_workflow_tick(max_seconds=0.05)
    assert len(hanging.calls) == 1
    hanging.release()
    world.clock.advance("1m")
    engine.run_workflow_tick()
    assert [[each["news"] for each in messages] for _, messages in hanging.calls] == [
        ["asked"],
        ["asked", "cancelled"],
    ]


@on_sqlite
def test_a_backlog_for_a_hung_gateway_takes_few_threads_and_makes_way(world, hanging, open_with, monkeypatch):
    monkeypatch.setattr(deliveries, "STALL_MS", 20)
    world.start(
        ASK
        | {
            "last": step("core.branch@1", condition="${{ run.id == 'last' }}"),
            "a": step(needs=["last.branch_true"]),
        }
    )
    for _ in range(99):
        world.engine.start("flow")
    world.clock.advance("1s")
    world.engine.start("flow", id="last")
    threads = []

    def finish():
        threads.append(len(background_threads()))
        hanging.released.set()

    open_with(gateway=hanging).run_workflow_tick(observe=when_succeeded("a", finish))
    assert threads == [deliveries.DELIVERIES_AT_ONCE]
    world.clock.advance("1m")
    open_with(gateway=hanging).run_workflow_tick()
    assert len({key for key, _ in hanging.calls}) == 101


@on_sqlite
def test_a_worker_that_is_told_to_stop_does_not_sit_out_a_hung_delivery(
    world, hanging, open_with, monkeypatch
):
    monkeypatch.setattr(deliveries, "STALL_MS", 20)
    world.start(ASK)
    open_with(gateway=hanging).work(should_stop=lambda: bool(hanging.calls))
    assert len(background_threads()) == 1


@on_sqlite
def test_a_healthy_gateway_gets_every_message_before_the_tick_returns(world):
    runs = [world.start(ASK) for _ in range(40)]
    world.tick()
    assert [len(world.events(run, "message_delivered")) for run in runs] == [1] * 40


def test_a_wake_queue_that_hangs_holds_up_no_result(world, hanging, open_with, caplog):
    world.start({"nap": sleep("1m")}, name="parked")
    world.start(chain(5))
    open_with(waker=hanging).run_workflow_tick(observe=when_succeeded("s00004", hanging.released.set))
    assert ([delay_s for (wakes,) in hanging.calls for _, delay_s in wakes], caplog.messages) == ([60], [])


@on_sqlite
@pytest.mark.parametrize("chore", ["child", "slot"])
def test_slow_chores_in_the_store_are_interrupted_for_a_result(world, chore):
    """Each run takes 5 s to create, so all eight would outlast the lease."""
    nap = {"steps": {"nap": sleep("1h")}}
    world.engine.publish(nap | {"name": "child"})
    for number in range(8):
        if chore == "child":
            world.start({"c": step("core.call@1", keys={"config": {"workflow": "child"}})})
        else:
            world.engine.publish(nap | {"name": f"timed{number}", "schedule": {"cron": "* * * * *"}})
    world.clock.advance("59s")
    run = world.start({"a": step("t.once@1", keys={"timeout": "5s"})}, name="quick")

    def observe(key, events):
        if any(event["type"] == "step_leased" for event in events):
            world.clock.advance("1s")

    executor = InlineExecutor(
        lambda request: Answer(call(world.registry, request)), world.clock, Settings(processes=16)
    )
    engine = Engine(
        world.store, world.vault, world.registry, world.engine.settings, world.clock, executor, is_local=True
    )
    with before(world, "create", lambda *_: world.clock.advance("5s")):
        engine.run_workflow_tick(observe=observe)
    [leased], [succeeded] = (world.events(run, kind) for kind in ("step_leased", "step_succeeded"))
    assert (leased.at[14:19], succeeded.at[14:19]) == ("00:59", "01:05")


@on_sqlite
@pytest.mark.parametrize("held", ["import", "log"])
def test_a_handler_is_not_stuck_on_a_lock_that_a_delivery_held_at_the_fork(
    world, open_with, monkeypatch, held
):
    """The delivery is in the middle of an import or of a line of the log, as the handler then is."""
    inside, may_leave = threading.Event(), threading.Event()

    def stall():
        if threading.current_thread().name == "tickseal-background":
            inside.set()
            may_leave.wait(20 if held == "import" else 0.3)

    class Stream:
        lock = threading.Lock()  # as a buffered file has

        def write(self, _):
            with self.lock:
                stall()

    def take_lock(*_):
        if held == "import":
            importlib.import_module("stalling")
        else:
            logging.getLogger("tickseal.gateway").warning("A line.")

    @world.registry.handler("t.same", version=1, effect="pure", timeout="10s", retry={"attempts": 1})
    def same(args: Args, ctx: Context) -> None:
        take_lock()

    (world.folder / "stalling.py").write_text("import sys\nsys.stall()\n")
    monkeypatch.syspath_prepend(world.folder)
    monkeypatch.setattr(sys, "stall", stall, raising=False)
    monkeypatch.setattr(logging.getLogger("tickseal"), "handlers", [logging.StreamHandler(Stream())])
    run = world.start(ASK | {"nap": sleep("1s"), "same": step("t.same@1", ["nap"])})

    def observe(_, events):
        kinds = {event["type"] for event in events}
        if "message_sent" in kinds:
            world.clock.advance("1s")
        if "step_leased" in kinds:
            assert inside.wait(20)
        elif any(event.get("step") == "same" for event in events):
            may_leave.set()

    open_with(gateway=take_lock).run_workflow_tick(observe=observe)
    sys.modules.pop("stalling", None)
    assert world.engine.status(run).steps["same"].state == "succeeded"
