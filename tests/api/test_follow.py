"""A client follows a redrive through the waits that pass by themselves, until a person is needed."""

import pytest

from support.world import on_sqlite, step, wait, waits
from tickseal import Client
from tickseal.api.http import handle
from tickseal.api.server import serving

pytestmark = on_sqlite

REFUSE = step(needs=["pay"], script=["permanent"])


class SlowStack:
    """As a client's clock: the stack ticks only after the client has waited for half a minute."""

    def __init__(self, world):
        self.world, self.waited_ms = world, 0
        self.now_ms = world.clock.now_ms

    def sleep_ms(self, ms):
        self.world.clock.sleep_ms(ms)
        self.waited_ms += ms
        assert self.waited_ms < 3_600_000, "It follows a run that will never move."
        if self.waited_ms > 30_000:
            self.world.tick()


@pytest.fixture
def follow(world):
    with (
        serving(lambda request: handle(world.engine, None, request._replace(actor="local:lead"))) as server,
        Client(server.url, clock=SlowStack(world)) as client,
    ):

        def follow(run_id, observe=None):
            client.drive(run_id, observe)
            return client.status(run_id)

        yield follow


def redriven(world, old, new):
    failed = world.run(old, on_failure="keep").run_id
    world.engine.publish({"name": "flow", "steps": new})
    return world.engine.redrive(failed, 2).run_id


def tick_until(world, is_wanted):
    """Ends the tick as a crash would, as soon as such an event is durable."""

    def observe(_, events):
        if any(map(is_wanted, events)):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        world.tick(observe=observe)


def test_it_waits_for_the_record_and_stops_at_a_changed_step(world, follow):
    run = redriven(world, {"pay": step("t.once@1", n=1), "end": REFUSE}, {"pay": step("t.once@1", n=2)})
    tick_until(world, lambda event: event["type"] == "inheritance_asked")
    assert waits(follow(run)) == {"pay": "changed"}


def test_it_waits_while_a_childs_step_is_checking(world, follow):
    world.engine.publish({"name": "child", "steps": {"pay": step("t.once@1", n=2)}})
    call = step("core.call@1", keys={"config": {"workflow": "child"}})
    run = redriven(world, {"pay": step("t.once@1", n=1), "end": REFUSE}, {"call": call})
    tick_until(world, lambda event: event.get("reason") == "checking")
    child = world.engine.status(run).steps["call"].child
    assert waits(world.engine.status(child)) == {"pay": "checking"}
    follow(run)
    assert waits(world.engine.status(child)) == {"pay": "changed"}


def test_it_goes_on_with_a_resolved_step_though_another_still_waits(world, follow):
    new = {"pay": step("t.once@1", n=2), "hear": wait("go")}
    run = redriven(world, {"pay": step("t.once@1", n=1), "end": REFUSE}, new)
    world.tick()
    world.engine.resolve(run, "pay", "keep")
    assert follow(run).steps["pay"].state == "succeeded"


def test_it_stops_at_the_gate_of_an_inherited_compensation(world, follow):
    pay = {"compensate": {"uses": "t.pay@1"}}
    old = {"pay": step("t.once@1", keys=pay, n=1), "end": REFUSE}
    run = redriven(world, old, {"pay": step("t.once@1", keys=pay, n=2), "hear": wait("go")})
    world.tick()
    world.engine.resolve(run, "pay", "retry")
    world.tick()
    world.engine.cancel(run)
    assert waits(follow(run)) == {"pay.compensate": "approval"}
    world.approve(run, "pay.compensate")
    [(name, reason)] = waits(follow(run)).items()
    assert (name.partition("~")[:2], reason) == (("pay.compensate", "~"), "approval")


def test_it_goes_on_with_a_run_that_was_woken_while_it_was_read(world, follow):
    run = world.start({"hear": wait("go")})
    world.tick()

    def observe(_, events):
        if any(event["type"] == "step_waiting" for event in events):
            world.engine.signal(run, "go")

    assert follow(run, observe).state == "completed"
