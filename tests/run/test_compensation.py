"""Undoing the finished work of a run that fails or is cancelled."""

import pytest

from support.missions import audited, call, crawl, each, failure, publish, undone_by  # noqa: F401
from support.world import on_sqlite, step, value, wait, waits
from tickseal.errors import Conflict

pytestmark = pytest.mark.usefixtures("audited")


def two_steps_then(last, undo_b=None):
    return {
        "a": step(keys=undone_by(n="${{ steps.a.output.n }}"), n=10),
        "b": step(
            needs=["a"], keys=undo_b or undone_by(n="${{ steps.a.output.n + steps.b.output.n }}"), n=20
        ),
        "last": last | {"needs": ["b"]},
    }


def undoings(world):
    calls = (seen for seen in world.calls() if seen["step"].endswith(".compensate"))
    return [(seen["step"].removesuffix(".compensate"), seen["n"]) for seen in calls]


def test_finished_steps_are_undone_newest_first_under_keys_of_their_own(world):
    status = world.run(two_steps_then(failure() | undone_by()))
    assert undoings(world) == [("b", 32), ("a", 11)]
    assert (status.state, status.error.step, status.steps["a"].state) == ("failed", "last", "compensated")
    assert len({seen["key"] for seen in world.calls()}) == 5


def test_a_run_that_completes_undoes_nothing(world):
    assert (world.run(two_steps_then(step())).state, undoings(world)) == ("completed", [])


def test_each_finished_item_is_undone_with_its_own_output(world):
    items = [{"n": 1, "script": []}, {"n": 2, "script": []}, {"n": 3, "script": ["permanent"]}]
    keys = each(items, 1) | undone_by(n="${{ steps.a.output.n * 100 + item.n * 10 + index }}")
    world.run({"a": step(keys=keys, n="${{ item.n }}", script="${{ item.script }}")})
    assert undoings(world) == [("a[1]", 321), ("a[0]", 210)]


def test_a_gated_undoing_holds_up_the_older_ones_and_cancel_does_not_stop_it(world):
    run_id = world.start(two_steps_then(failure(), undone_by("t.pay@1", n=5)))
    assert (waits(world.ticked(run_id)), undoings(world)) == ({"b.compensate": "approval"}, [])
    with pytest.raises(Conflict, match="already stopping, and compensates"):
        world.engine.cancel(run_id, compensate=False)
    world.engine.cancel(run_id)
    world.tick()
    world.approve(run_id, "b.compensate")
    assert (world.ticked(run_id).state, undoings(world)) == ("failed", [("b", 5), ("a", 11)])


def test_a_rejected_undoing_blocks_redrive_and_the_rest_go_on(world):
    run_id = world.start(two_steps_then(failure(), undone_by("t.pay@1")))
    world.tick()
    world.reject(run_id, "b.compensate")
    assert (world.ticked(run_id).steps["b"].state, undoings(world)) == ("succeeded", [("a", 11)])
    with pytest.raises(Conflict):
        world.engine.redrive(run_id)


def test_a_cancelled_run_whose_undoing_fails_is_a_dead_letter(world):
    run_id = world.start(two_steps_then(wait("go"), undone_by(script=["raise", "permanent"])))
    world.tick()
    world.engine.cancel(run_id)
    assert (world.settle(run_id).state, undoings(world)) == ("cancelled", [("b", 0), ("b", 0), ("a", 11)])
    assert "b.compensate" in world.in_review()[run_id]
    world.engine.dismiss(run_id)
    assert world.in_review() == {}


def test_an_undoing_with_an_unknown_outcome_waits_for_a_person(world):
    run_id = world.start(two_steps_then(failure(), undone_by("t.once@1", script=["raise"])))
    assert waits(world.ticked(run_id)) == {"b.compensate": "outcome_unknown"}
    world.engine.resolve(run_id, "b.compensate", "retry")
    assert (world.ticked(run_id).state, undoings(world)) == ("failed", [("b", 0), ("b", 0), ("a", 11)])


def test_a_step_that_settles_after_the_failure_is_undone_too(world):
    status = world.run({"slow": step(keys=undone_by(), script=["pending"]), "x": failure()})
    assert (status.state, undoings(world)) == ("failed", [("slow", 0)])


def test_keep_leaves_the_work_of_a_failed_run(world):
    status = world.run(two_steps_then(failure()), on_failure="keep")
    assert (status.state, undoings(world)) == ("failed", [])


@pytest.mark.parametrize("compensate", [True, False])
def test_cancel_undoes_unless_told_not_to_even_with_keep(world, compensate):
    run_id = world.start(two_steps_then(wait("go")), on_failure="keep")
    world.tick()
    world.engine.cancel(run_id, compensate)
    assert world.ticked(run_id).state == "cancelled"
    assert undoings(world) == ([("b", 32), ("a", 11)] if compensate else [])


def test_a_completed_child_is_undone_only_by_its_calls_own_compensation(world):
    publish(world, "child", {"c": step(keys=undone_by(), n=6)}, output={"n": "${{ steps.c.output.n }}"})
    world.run({"a": call("child", keys=undone_by(n="${{ steps.a.output.n }}")), "x": failure(["a"])})
    assert undoings(world) == [("a", 7)]


@on_sqlite
def test_compensation_survives_a_restart_at_every_step(world):
    steps = {
        "base": value(100),
        "a": step(
            needs=["base"], keys=each([1, 2], 1) | undone_by(n="${{ steps.base.output.value + item }}")
        ),
        "b": step(needs=["a"], keys=undone_by(n="${{ size(steps.a.output) }}")),
        "x": failure(["b"]),
    }
    status = crawl(world, world.start(steps))
    assert undoings(world) == [("b", 2), ("a[1]", 102), ("a[0]", 101)]
    assert status.steps["a"].state == "compensated"
