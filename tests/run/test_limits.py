"""Limits on the steps, time and cost of a run with its children."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.missions import audited, call, crawl, each, publish, run_states, undone_by  # noqa: F401
from support.world import Args, Out, chain, on_sqlite, step, wait
from tickseal import Context

pytestmark = pytest.mark.usefixtures("audited")


@pytest.fixture
def charging(world):
    """Adds `t.spend`, which charges a tenth of its `n`."""

    @world.registry.handler("t.spend", version=1, effect="pure")
    def spend(args: Args, ctx: Context) -> Out:
        ctx.charge(args.n / 10)
        return world._act(args, ctx)

    world.restart()


def spending(count, concurrency=1, **bindings):
    return step("t.spend@1", keys=each([0] * count, concurrency), n=1, **bindings)


@pytest.mark.parametrize(("limit", "state"), [(2, "failed"), (3, "completed")])
def test_a_run_takes_as_many_steps_as_its_limit_and_no_more(world, limit, state):
    status = world.run(chain(3), limits={"steps": limit})
    assert (status.state, len(world.calls()), status.usage.steps) == (state, limit, limit)
    assert bool(world.in_review()) == (state == "failed")


def test_items_count_and_retries_do_not(world):
    status = world.run({"a": step(keys=each([0, 1]), script=["raise"])}, limits={"steps": 2})
    assert (status.state, len(world.calls())) == ("completed", 4)


def test_no_limit_holds_back_an_undoing(world):
    status = world.run({"a": step(keys=undone_by()), "b": step(needs=["a"])}, limits={"steps": 1})
    assert (status.error.kind, world.steps_called()) == ("limit", ["a", "a.compensate"])


def test_the_duration_ends_a_wait_in_a_child(world):
    publish(world, "child", {"c": step(keys=undone_by()), "w": wait("go", ["c"])})
    run_id = world.start({"a": call("child"), "b": step(needs=["a.error"])}, limits={"duration": "1h"})
    assert world.after("59m", run_id).state == "waiting"
    assert world.after("1m", run_id).error.kind == "limit"
    assert world.steps_called() == ["c", "c.compensate"]


def test_nothing_starts_once_the_cost_is_reached(world, charging):
    status = world.run({"a": spending(5)}, limits={"cost": 0.3})
    assert (status.error.kind, len(world.calls())) == ("limit", 3)
    assert (status.usage.cost, status.usage.cost_max) == (0.3, 0.3)


def test_failed_attempts_are_charged(world, charging):
    status = world.run({"a": spending(1, script=["raise"] * 3)}, limits={"cost": 0.2})
    assert (status.error.kind, len(world.calls())) == ("limit", 2)


@on_sqlite
@pytest.mark.parametrize(
    ("cost", "state", "spent"), [(True, "completed", 1), (-1, "failed", 0), ("1", "failed", 0)]
)
def test_a_cost_that_a_handler_assigns_is_checked_like_a_charge(world, cost, state, spent):
    @world.registry.handler("t.assign", version=1, effect="pure")
    def assign(args: Args, ctx: Context) -> Out:
        ctx.cost = cost
        return world._act(args, ctx)

    world.restart()
    status = world.run({"a": step("t.assign@1", keys={"retry": {"attempts": 1}})})
    assert (status.state, status.usage.cost) == (state, spent)
    assert len(world.calls()) == spent


@on_sqlite
def test_cost_overshoots_only_by_the_attempts_in_flight(world, charging):
    status = world.run({"a": spending(30, 4)}, limits={"cost": 0.5})
    assert 5 <= len(world.calls()) <= 5 + 3
    assert status.usage.cost == pytest.approx(len(world.calls()) / 10)


@on_sqlite
def test_children_spend_their_parents_budget(world, charging):
    publish(world, "child", {"c": spending(5)})
    status = world.run({"a": call("child", keys=each([0, 1]))}, limits={"cost": 0.4})
    assert (status.state, len(world.calls()) <= 4) == ("failed", True)
    assert status.usage.cost == pytest.approx(len(world.calls()) / 10)


def test_children_that_fit_the_limit_exactly_all_complete(world):
    publish(world, "child", chain(2))
    status = world.run({"a": call("child", keys=each([0] * 3))}, limits={"steps": 9})
    assert (status.state, status.usage.steps) == ("completed", 9)


@on_sqlite
@pytest.mark.parametrize("keys", [{}, {"optional": True}], ids=["required", "optional"])
def test_a_limit_that_a_child_reaches_makes_its_parent_a_dead_letter(world, keys):
    publish(world, "child", chain(3))
    status = world.run({"a": call("child", keys=keys)}, limits={"steps": 3})
    assert (status.state, status.error.kind, len(world.calls())) == ("failed", "limit", 2)
    assert list(world.in_review()) == [status.run_id]


@on_sqlite
def test_a_cost_limit_that_a_grandchild_reaches_stops_every_ancestor(world, charging):
    publish(world, "child", {"c": spending(5)})
    publish(world, "middle", {"m": call("child", keys={"optional": True})})
    status = world.run({"a": call("middle", keys={"optional": True})}, limits={"cost": 0.2})
    assert (status.error.kind, len(world.calls())) == ("limit", 2)
    assert run_states(world, None) == ["cancelled", "cancelled", "failed"]


@on_sqlite
def test_a_childs_own_limit_is_an_error_that_its_parent_can_route(world):
    publish(world, "child", chain(3), limits={"steps": 1})
    status = world.run({"a": call("child"), "b": step(needs=["a.error"])}, limits={"steps": 10})
    assert (status.state, world.steps_called()) == ("completed", ["s00000", "b"])


@on_sqlite
@pytest.mark.parametrize("items", [[0] * 4, "${{ input.list }}"], ids=["known", "unknown"])
def test_parallel_children_stay_within_the_limit_under_overlapping_ticks(world, items):
    publish(world, "child", {"c": step(keys=each(items))})
    calls = call("child", keys=each([0] * 6, optional=True), list=[0] * 4)
    run_id = world.start({"a": calls}, limits={"steps": 17})
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda engine: engine.run_workflow_tick(), [world.engine, world.open()]))
    status = world.settle(run_id)
    assert status.state == "failed"
    assert 0 < len(world.calls()) + len(run_states(world, "child")) <= status.usage.steps <= 17


@on_sqlite
def test_shares_survive_a_restart_at_every_step(world):
    publish(world, "child", chain(2))
    status = crawl(world, world.start({"a": call("child", keys=each([0] * 3))}, limits={"steps": 8}))
    assert (status.state, len(world.calls()), status.usage.steps) == ("failed", 5, 8)


def test_a_child_that_needs_more_than_an_equal_share_is_given_it(world, charging):
    publish(world, "child", {"a": step("t.spend@1", n="${{ input.n }}"), "b": step("t.spend@1", ["a"], n=0)})
    status = world.run({"a": call("child", keys=each([8, 0, 0, 1]), n="${{ item }}")}, limits={"cost": 1})
    assert (status.state, status.usage.cost) == ("completed", 0.9)


@pytest.mark.parametrize("limits", [{"cost": 1}, {"steps": 13}], ids=["cost", "steps"])
def test_a_child_that_waits_holds_none_of_what_a_grandchild_needs(world, charging, limits):
    publish(world, "idle", {"w": wait("go"), "list": step(needs=["w"], keys=each("${{ input.list }}"))})
    publish(world, "busy", {"c": step("t.spend@1", keys=each("${{ input.list }}", 1), n=1)})
    publish(world, "middle", {"m": call("busy", list=[0] * 9)})
    run_id = world.start({"a": call("idle", list=[]), "b": call("middle")}, limits=limits)
    status = world.ticked(run_id)
    assert (status.steps["b"].state, len(world.calls())) == ("succeeded", 9)
    world.engine.signal(status.steps["a"].child, "go")
    assert world.ticked(run_id).state == "completed"
