"""One instance of a step for each item of a list."""

import pytest

from support.missions import audited, call, crawl, each, publish  # noqa: F401
from support.world import on_sqlite, sleep, states, step, value, wait, waits

pytestmark = pytest.mark.usefixtures("audited")

ITEM = "${{ item }}"


def test_results_come_in_item_order_whatever_order_they_finish_in(world):
    items = [{"n": 10, "script": ["raise"]}, {"n": 20, "script": []}, {"n": 30, "script": []}]
    steps = {"a": step(keys=each(items), n="${{ item.n + index }}", script="${{ item.script }}")}
    status = world.run(steps, output="${{ steps.a.output.map(x, x.n) }}")
    assert status.output == [11, 22, 33]
    assert world.steps_called()[-1] == "a[0]"
    assert len({seen["key"] for seen in world.calls()}) == 3


def test_an_empty_list_gives_an_empty_list(world):
    steps = {"a": step(keys=each("${{ input.list }}")), "b": value("${{ steps.a.output }}", ["a"])}
    status = world.run(steps, {"list": []})
    assert (status.state, status.steps["b"].output, world.calls()) == ("completed", {"value": []}, [])


def test_items_that_are_no_list_fail_the_step(world):
    status = world.run({"a": step(keys=each("${{ input.list }}"))}, {"list": "abc"})
    assert (status.state, status.error.kind, world.calls()) == ("failed", "input", [])


def test_no_more_items_are_open_than_the_concurrency(world):
    run_id = world.start({"a": step(keys=each([0] * 5, 2), script=["pending"])})
    world.tick()
    assert sorted(world.steps_called()) == ["a[0]", "a[1]"]
    world.after("2m", run_id)
    assert set(world.steps_called()) == {"a[0]", "a[1]", "a[2]", "a[3]"}
    assert world.settle(run_id).state == "completed"


def test_the_first_failure_stops_new_items(world):
    status = world.run(
        {"a": step(keys=each([[], ["permanent"], []], 1), script=ITEM), "b": step(needs=["a"])}
    )
    assert (status.state, status.error.step) == ("failed", "a[1]")
    assert world.steps_called() == ["a[0]", "a[1]"]
    assert status.steps["a"].items == {"succeeded": 1, "failed": 1, "cancelled": 1}


def test_optional_items_each_give_their_port_output_and_error(world):
    status = world.run({"a": step(keys=each([["permanent"], []], 1, optional=True), script=ITEM)})
    bad, good = status.steps["a"].output
    assert status.state == "completed"
    assert (bad["port"], bad["output"], "no such order" in bad["error"]["message"]) == ("error", None, True)
    assert good == {"port": "success", "output": {"n": 1, "text": ""}, "error": None}


def test_a_routed_failure_waits_for_the_items_in_flight_and_leaves_once(world):
    steps = {
        "a": step(keys=each([["pending"], ["permanent"], []], 2), script=ITEM),
        "good": step(needs=["a"]),
        "bad": step(needs=["a.error"], text="${{ steps.a.error.message }}"),
    }
    status = world.run(steps)
    assert (status.state, status.steps["good"].state) == ("completed", "skipped")
    assert world.steps_called()[2:] == ["a[0]", "bad"]
    assert status.steps["bad"].output["text"].startswith("a[1]: ")


def test_each_item_has_its_own_approval(world):
    steps = {"a": step("t.pay@1", keys=each([5, 6, 7]), n=ITEM), "no": step(needs=["a.rejected"])}
    run_id = world.start(steps)
    assert waits(world.ticked(run_id)) == dict.fromkeys(["a[0]", "a[1]", "a[2]"], "approval")
    world.approve(run_id, "a[1]")
    world.tick()
    world.reject(run_id, "a[0]")
    status = world.ticked(run_id)
    assert [(seen["step"], seen["n"]) for seen in world.calls()] == [("a[1]", 6), ("no", 0)]
    assert (status.state, status.steps["a[2]"].state) == ("completed", "cancelled")
    assert world.engine.approvals().items == []


def test_an_unknown_outcome_holds_its_item_alone(world):
    run_id = world.start({"a": step("t.once@1", keys=each([["raise"], [], []], 2), script=ITEM)})
    assert waits(world.ticked(run_id)) == {"a[0]": "outcome_unknown"}
    world.engine.resolve(run_id, "a[0]", "output", {"n": 9, "text": ""})
    assert [each["n"] for each in world.ticked(run_id).steps["a"].output] == [9, 1, 1]
    assert sorted(world.steps_called()) == ["a[0]", "a[1]", "a[2]"]


def test_built_ins_take_items_too(world):
    steps = {
        "nap": sleep(ITEM) | each(["2m", "1m"]),
        "mail": wait("mail", ["nap"], **each([0, 1])),
        "text": value("${{ item.payload.n * 2 }}", ["mail"], each("${{ steps.mail.output }}")),
    }
    run_id = world.start(steps)
    for n in (3, 4):
        world.engine.signal(run_id, "mail", {"n": n})
    assert world.settle(run_id).steps["text"].output == [{"value": 6}, {"value": 8}]


def test_cancel_lets_an_item_in_flight_settle_and_starts_no_other(world):
    run_id = world.start({"a": step(keys=each([0, 1, 2], 1))})
    world.tick_with(lambda: world.engine.cancel(run_id))
    status = world.ticked(run_id)
    assert (status.state, world.steps_called()) == ("cancelled", ["a[0]"])
    assert states(status) == {"a": "cancelled", "a[0]": "succeeded"}


@on_sqlite
def test_a_restart_at_every_step_repeats_no_item(world):
    publish(world, "child", {"c": step(n="${{ input.n }}")}, output={"n": "${{ steps.c.output.n }}"})
    steps = {
        "a": step(keys=each([10, 20, 30], 2), n=ITEM),
        "b": call("child", ["a"], each("${{ steps.a.output }}", 2), n="${{ item.n }}"),
    }
    status = crawl(world, world.start(steps, output="${{ steps.b.output }}"))
    assert status.output == [{"n": 12}, {"n": 22}, {"n": 32}]
    assert sorted(seen["n"] for seen in world.calls()) == [10, 11, 20, 21, 30, 31]


def test_a_list_leaves_by_the_port_of_its_first_failure_whatever_fails_later(world):
    script = "${{ item == 0 ? ['pending', 'pending'] : ['permanent'] }}"
    steps = {"a": step(keys=each([0, 1], deadline="1m"), script=script), "b": step(needs=["a.error"])}
    status = world.run(steps)
    assert (status.state, status.steps["a"].port, status.steps["a[0]"].port) == (
        "completed",
        "error",
        "timeout",
    )
