"""Starting, listing and paging runs, and keeping tenants apart."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from support.world import chain, on_sqlite, sleep, step, value, wait
from tickseal.base.values import digest
from tickseal.errors import Conflict, InvalidInput, NotFound

SCHEMA = {
    "type": "object",
    "required": ["id"],
    "properties": {"id": {"type": "string"}, "n": {"type": "integer", "default": 5}},
}


def publish(engine, schema=SCHEMA, name="flow"):
    return engine.publish({"name": name, "input": schema, "steps": {"a": step()}, "output": "${{ input }}"})


def every_page(fetch):
    pages = [fetch()]
    while pages[-1].cursor:
        pages.append(fetch(cursor=pages[-1].cursor))
    return pages


def ids(page):
    return [item.run_id for item in page.items]


def test_bad_input_is_refused_before_a_run_exists(world):
    publish(world.engine)
    for given in ({}, [], {"id": 1}, {"id": "\ud800"}, {"id": "a", "x": float("nan")}, {"id": "a", "x": {1}}):
        with pytest.raises(InvalidInput, match="The run's input"):
            world.engine.start("flow", given, id="r1")
    for run_id in ("", "a/b", "a#b", "~child", "x" * 129, "a\n"):
        with pytest.raises(InvalidInput, match="cannot be a run's id"):
            world.engine.start("flow", {"id": "a"}, id=run_id)
    for workflow in ("other", "flow@2"):
        with pytest.raises(NotFound):
            world.engine.start(workflow, {"id": "a"})
    assert world.engine.runs().items == []


def test_one_id_and_one_input_give_one_run(world):
    publish(world.engine)
    publish(world.engine, name="other")
    world.engine.start("flow", {"id": "a"}, id="r1")
    assert world.ticked("r1").output == {"id": "a", "n": 5}
    publish(world.engine, SCHEMA | {"required": ["id", "n", "more"]})
    assert world.engine.start("flow", {"n": 5, "id": "a"}, id="r1") == "r1"
    for workflow, given in [("flow", {"id": "b"}), ("other", {"id": "a"}), ("flow@2", {"id": "a"})]:
        with pytest.raises(Conflict, match="already started"):
            world.engine.start(workflow, given, id="r1")
    assert (world.ticked("r1").version, len(world.calls())) == (1, 1)


def test_simultaneous_starts_with_one_id_run_once(world):
    publish(world.engine)
    engines = [world.open() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(lambda engine: engine.start("flow", {"id": "a"}, id="r1"), engines)) == {"r1"}
    assert (world.ticked("r1").state, len(world.calls())) == ("completed", 1)


def test_runs_are_listed_newest_first_by_filter_and_in_pages(world):
    for run, body in {
        "done": value(1),
        "held": wait("go"),
        "lost": step("core.fail@1", message="no"),
    }.items():
        world.start({"a": body}, id=run)
        world.after("1s", run)
    for run in ("new1", "new2"):
        world.start({"a": value(1)}, id=run, name="other")

    pages = every_page(partial(world.engine.runs, limit=2))
    assert list(map(ids, pages)) == [["new2", "new1"], ["lost", "held"], ["done"]]
    for where, found in [
        ({"state": "pending"}, ["new2", "new1"]),
        ({"state": "waiting"}, ["held"]),
        ({"state": "running"}, []),
        ({"state": "failed", "workflow": "flow"}, ["lost"]),
        ({"workflow": "flow@1"}, ["done"]),
    ]:
        assert ids(world.engine.runs(**where)) == found


def test_a_run_that_a_tick_is_driving_is_listed_as_running(world):
    run, seen = world.start({"a": step()}), {}
    world.tick_with(lambda: seen.update({s: ids(world.open().runs(state=s)) for s in ("pending", "running")}))
    assert seen == {"pending": [], "running": [run]}


@on_sqlite
def test_pages_of_steps_history_and_approvals_add_up(world):
    steps = chain(5) | {"x": step("t.pay@1"), "y": step("t.pay@1")}
    run, _ = world.start(steps), world.start(steps)
    whole = world.ticked(run)
    pages = every_page(partial(world.engine.status, run, limit=3))
    assert [name for page in pages for name in page.steps] == list(whole.steps)
    for fetch in (partial(world.engine.history, run), world.engine.approvals):
        pages = every_page(partial(fetch, limit=3))
        assert len(pages) > 1
        assert [item for page in pages for item in page.items] == fetch().items


@on_sqlite
def test_a_wrong_limit_cursor_or_step_is_refused(world):
    run, engine = world.start({"a": step()}), world.engine
    for fetch in (
        engine.runs,
        engine.dead_letters,
        partial(engine.history, run),
        partial(engine.status, run),
    ):
        for wrong in ({"limit": 0}, {"limit": -1}, {"cursor": "next"}):
            with pytest.raises(InvalidInput):
                fetch(**wrong)
    with pytest.raises(InvalidInput, match="cursor"):
        engine.runs(cursor="1,\ud800")
    with pytest.raises(NotFound, match="no step 'b'"):
        engine.attempts(run, "b")


def test_tenants_share_a_tick_and_nothing_else(world):
    other = world.engine.acting(tenant="other")
    world.start({"a": step("t.pay@1")}, id="r1")
    for reach in (partial(other.status, "r1"), partial(other.cancel, "r1"), partial(other.start, "flow")):
        with pytest.raises(NotFound):
            reach()
    assert other.runs().items == []

    publish(other)
    other.start("flow", {"id": "a"}, id="r1")
    assert (world.ticked("r1").state, other.status("r1").state) == ("waiting", "completed")
    assert (ids(world.engine.approvals()), ids(other.approvals())) == (["r1"], [])
    with pytest.raises(InvalidInput):
        world.engine.acting(tenant="a#b")


def test_an_argument_of_the_wrong_type_never_makes_a_log_unreadable(world):
    run = world.start({"pay": step("t.pay@1")})
    world.tick()
    with pytest.raises(InvalidInput, match="wrong type, so nothing was written"):
        world.approve(run, "pay", comment=["fine"])
    with pytest.raises(InvalidInput, match="wrong type, so nothing was written"):
        world.engine.acting(actor=7).cancel(run)
    world.engine.cancel(run, compensate=0)
    assert world.ticked(run).state == "cancelled"
    assert world.engine.audit_verify(run).ok


@pytest.mark.parametrize(
    "number", [1e16, 1e-5, 7.0, -0.0, 2**64, -(10**4299)], ids=lambda number: repr(number)[:9]
)
def test_a_number_is_stored_as_it_was_given_and_keeps_its_hash(world, number):
    status = world.run({"a": value("${{ input.n }}")}, {"n": number})
    assert repr(status.steps["a"].output) == repr({"value": number})
    assert status.steps["a"].output_hash == digest(b'{"value":%b}' % json.dumps(number).encode())


def test_each_sentence_of_a_status_comes_as_fields_too(world):
    status = world.ticked(world.start({"nap": sleep("1h"), "pay": step("t.pay@1")}, id="r"))
    nap, pay = sorted(status.explanations, key=lambda each: each.step)
    [asked] = world.engine.approvals().items
    assert (nap.reason, nap.until, nap.command) == ("timer", status.steps["nap"].until, "worker")
    assert (pay.request, pay.command) == (asked.request, f"approve r pay --request {asked.request}")
    assert status.why == [each.sentence() for each in status.explanations]
    assert (status.at_rest, world.after("59m", "r").at_rest) == (True, False)
