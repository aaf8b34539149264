"""Runs that call or start other runs."""

import pytest

from support.missions import audited, call, each, failure, publish, run_states, undone_by  # noqa: F401
from support.world import on_sqlite, sleep, step, value, wait
from tickseal.engine.delivery import to_runs
from tickseal.errors import Unavailable

pytestmark = pytest.mark.usefixtures("audited")

N = "${{ input.n }}"


def publish_adder(world, name="child"):
    publish(world, name, {"c": step(n=N)}, output={"n": "${{ steps.c.output.n }}"})


def publish_waiter(world):
    publish(world, "child", {"c": step(keys=undone_by()), "w": wait("go", ["c"])})


def start(id, keys=None, **input):
    return step("core.start@1", keys={"config": {"workflow": "child"}, **(keys or {})}, id=id, input=input)


def test_a_call_runs_the_version_that_was_pinned_at_publish(world):
    publish_adder(world)
    run_id = world.start({"a": call("child", n=4)})
    publish(world, "child", {"other": step()})
    assert world.ticked(run_id).steps["a"].output == {"n": 5}
    assert world.steps_called() == ["c"]


def test_large_values_go_to_a_child_and_back(world):
    publish(world, "child", {"c": value(1)}, output="${{ input }}")
    status = world.run({"a": call("child", text="${{ input.text }}")}, {"text": "x" * 20_000})
    assert status.steps["a"].output == {"n": 0, "text": "x" * 20_000}


def test_the_child_of_a_run_with_the_longest_id_can_be_read(world):
    publish_adder(world)
    run_id = world.start({"a" * 60: call("child")}, id="r" * 128)
    assert world.engine.status(world.ticked(run_id).steps["a" * 60].child).state == "completed"


def test_a_failed_child_is_its_parents_dead_letter(world):
    publish(world, "child", {"c": failure()})
    status = world.run({"a": call("child")})
    assert (status.state, status.error.kind) == ("failed", "child")
    assert "no such order" in status.error.message
    assert list(world.in_review()) == [status.run_id]


def test_input_that_the_child_refuses_leaves_by_the_error_port(world):
    publish_adder(world)
    status = world.run({"a": call("child", n=N), "b": step(needs=["a.error"])}, {"n": "four"})
    assert (status.state, status.steps["a"].error.kind) == ("completed", "input")
    assert (world.steps_called(), run_states(world, "child")) == (["b"], [])


def test_a_call_that_times_out_goes_on_once_its_child_is_undone(world):
    publish_waiter(world)
    status = world.run({"a": call("child", keys={"timeout": "2m"}), "late": step(needs=["a.timeout"])})
    assert (status.state, run_states(world, "child")) == ("completed", ["cancelled"])
    assert world.steps_called() == ["c", "c.compensate", "late"]


def test_cancelling_a_child_fails_its_call(world):
    publish_waiter(world)
    run_id = world.start({"a": call("child")})
    world.engine.cancel(world.ticked(run_id).steps["a"].child)
    assert world.ticked(run_id).error.kind == "child"


@pytest.mark.parametrize("compensate", [True, False])
def test_cancel_reaches_every_descendant(world, compensate):
    publish_waiter(world)
    publish(world, "middle", {"m": call("child")})
    run_id = world.start({"a": call("middle", keys=each([0, 1]))})
    world.tick()
    world.engine.cancel(run_id, compensate)
    assert world.ticked(run_id).state == "cancelled"
    assert run_states(world, None) == ["cancelled"] * 5
    assert len(world.calls("c.compensate")) == (2 if compensate else 0)


def test_a_failed_item_cancels_the_children_of_the_others(world):
    steps = {"c": step(script="${{ input.script }}"), "w": wait("go", ["c"])}
    publish(world, "child", steps)
    calls = call("child", keys=each([[], ["permanent"], []], 2), script="${{ item }}")
    status = world.run({"a": calls, "b": step(needs=["a.error"])})
    assert (status.state, run_states(world, "child")) == ("completed", ["cancelled", "failed"])


def test_cancel_reaches_a_child_that_is_just_starting(world):
    publish_waiter(world)
    run_id = world.start({"a": call("child")})
    world.tick_with(lambda: world.engine.cancel(run_id), on="message_sent")
    assert world.settle(run_id).state == "cancelled"
    assert run_states(world, "child") == ["cancelled"]
    assert len(world.calls("c")) == len(world.calls("c.compensate"))


def test_a_child_that_is_cancelled_before_it_exists_runs_nothing(world, monkeypatch):
    def unreachable(*_):
        raise Unavailable("The store is away.")

    publish_waiter(world)
    run_id = world.start({"a": call("child")})
    with monkeypatch.context() as patch:
        patch.setattr(to_runs, "receive", unreachable)
        world.restart()
        world.tick()
    world.restart()
    world.engine.cancel(run_id)
    assert world.settle(run_id).state == "cancelled"
    assert (run_states(world, "child"), world.calls()) == (["cancelled"], [])


@pytest.mark.parametrize("arrives", [True, False], ids=["repeated", "lost"])
def test_a_delivery_that_fails_is_made_again_and_counts_once(world, monkeypatch, arrives):
    receive, tried = to_runs.receive, set()

    def flaky(ledger, recent, parcels):
        if (attempt := (parcels[0].sender, parcels[0].envelopes[0].number)) in tried:
            return receive(ledger, recent, parcels)
        tried.add(attempt)
        if arrives:
            receive(ledger, recent, parcels)
        raise Unavailable("No answer came.")

    monkeypatch.setattr(to_runs, "receive", flaky)
    world.restart()
    publish_adder(world)
    status = world.run({"a": call("child", n=1), "b": start("other", n=7) | {"needs": ["a"]}})
    assert (status.state, status.steps["b"].port, status.usage.steps) == ("completed", "success", 3)
    assert [seen["n"] for seen in world.calls()] == [1, 7]


def test_a_start_makes_one_run_for_each_id(world):
    publish_adder(world)
    steps = {"a": start("${{ item }}", each(["x", "y", "x"]), n="${{ index }}")}
    status = world.run(steps)
    assert [status.steps[f"a[{index}]"].port for index in range(3)] == ["success", "success", "exists"]
    assert world.run(steps).steps["a"].output == [{"run_id": "x"}, {"run_id": "y"}, {"run_id": "x"}]
    assert sorted(seen["n"] for seen in world.calls()) == [0, 1]


def test_a_started_run_outlives_the_cancel_of_its_starter(world):
    publish_waiter(world)
    run_id = world.start({"a": start("other"), "w": wait("never", ["a"])})
    world.tick()
    world.engine.cancel(run_id)
    assert (world.ticked(run_id).state, run_states(world, "child")) == ("cancelled", ["waiting"])


@on_sqlite
@pytest.mark.parametrize("input", [{"id": "a~b", "n": 1}, {"id": 5, "n": 1}, {"id": "fine", "n": "one"}])
def test_a_start_with_a_bad_id_or_input_starts_nothing(world, input):
    publish_adder(world)
    status = world.run({"a": start("${{ input.id }}", n=N)}, input)
    assert (status.error.kind, run_states(world, "child")) == ("input", [])


def test_drive_takes_children_and_their_short_timers_along_and_no_other_run(world):
    publish(world, "child", {"nap": sleep("1s"), "c": step(needs=["nap"])})
    publish(world, "middle", {"m": call("child")})
    bystander = world.start({"b": step()}, name="bystander")
    run_id = world.start({"a": call("middle"), "z": step(needs=["a"])})
    world.engine.drive(run_id)
    assert (world.engine.status(run_id).state, world.steps_called()) == ("completed", ["c", "z"])
    assert world.engine.status(bystander).state == "pending"


def test_drive_returns_when_a_child_needs_a_person_and_resumes_after(world):
    publish(world, "child", {"pay": step("t.pay@1")})
    run_id = world.start({"a": call("child")})
    world.engine.drive(run_id)
    world.approve(world.engine.status(run_id).steps["a"].child, "pay")
    world.engine.drive(run_id)
    assert world.engine.status(run_id).state == "completed"
