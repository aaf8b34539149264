"""Joins, skipping, routed failures and the built-in steps."""

import pytest

from support.world import on_sqlite, sleep, states, step, value, wait, waits


def branch(condition, needs=()):
    return step("core.branch@1", needs, condition=condition)


@pytest.mark.parametrize(("condition", "called"), [(True, ["yes", "deep", "join"]), (False, ["no", "join"])])
def test_a_merge_runs_once_after_either_branch(world, condition, called):
    steps = {
        "fork": branch("${{ input.go }}"),
        "yes": step(needs=["fork.branch_true"]),
        "deep": step(needs=["yes"]),
        "no": step(needs=["fork.branch_false"]),
        "join": step(needs=["deep", "no"], keys={"join": "merge"}),
    }
    status = world.run(steps, {"go": condition}, output="${{ has(steps.deep.output) }}")
    assert (status.output, world.steps_called()) == (condition, called)
    assert all(states(status)[name] == "skipped" for name in steps.keys() - {"fork", *called})


def test_skipping_reaches_every_step_below_a_dead_edge(world):
    status = world.run(
        {
            "fork": branch(False),
            "other": step(),
            "both": step(needs=["fork.branch_true", "other"]),
            "dead": step(needs=["fork.branch_true"]),
            "merge": step(needs=["both", "dead"], keys={"join": "merge"}),
        }
    )
    assert (status.state, world.steps_called()) == ("completed", ["other"])
    assert [states(status)[name] for name in ("both", "dead", "merge")] == ["skipped"] * 3


def test_a_merge_waits_for_every_edge_and_a_wait_holds_up_no_sibling(world):
    run = world.start({"a": sleep("1h"), "b": step(), "c": step(needs=["a", "b"], keys={"join": "merge"})})
    assert states(world.ticked(run)) == {"a": "waiting", "b": "succeeded", "c": "pending"}
    assert world.after("1h", run).state == "completed"
    assert world.steps_called() == ["b", "c"]


@on_sqlite
def test_a_reader_waits_for_an_ancestor_that_outlasts_a_skipped_parent(world):
    run = world.start(
        {
            "slow": wait("go"),
            "fork": branch(False),
            "skipped": step(needs=["slow", "fork.branch_true"]),
            "last": value(
                "${{ steps.slow.output.payload }}", ["skipped", "fork.branch_false"], {"join": "merge"}
            ),
        }
    )
    assert states(world.ticked(run))["last"] == "pending"
    world.engine.signal(run, "go", {"n": 1})
    assert world.ticked(run).steps["last"].output == {"value": {"n": 1}}


@pytest.mark.parametrize(("act", "port"), [("permanent", "error"), ("raise", "error"), ("hang", "timeout")])
def test_a_failure_leaves_by_the_port_that_is_routed(world, act, port):
    timeout = "200ms" if act == "hang" else "60s"
    status = world.run(
        {
            "a": step(keys={"retry": {"attempts": 1}, "timeout": timeout}, script=[act]),
            **{name: value("${{ steps.a.port }}", [f"a.{name}"]) for name in ("success", "error", "timeout")},
        }
    )
    assert (status.state, states(status)["a"], world.in_review()) == ("completed", "failed", {})
    assert [each.output for each in status.steps.values() if each.state == "succeeded"] == [{"value": port}]


@on_sqlite
def test_a_route_for_another_port_does_not_catch_a_failure(world):
    status = world.run({"a": step(script=["permanent"]), "b": step(needs=["a.timeout"])})
    assert (status.state, world.steps_called()) == ("failed", ["a"])


def test_an_optional_failure_goes_on_and_can_be_read(world):
    status = world.run(
        {
            "a": step(keys={"optional": True}, script=["permanent"]),
            "b": step(needs=["a"], text="${{ steps.a.error.message }}"),
        }
    )
    assert (status.state, status.steps["b"].output["text"]) == ("completed", "no such order")


@on_sqlite
@pytest.mark.parametrize(("given", "port"), [("red", "red"), ("blue", "blue"), ("error", "default")])
def test_a_switch_leaves_by_its_case(world, given, port):
    switch = step("core.switch@1", keys={"config": {"cases": ["red", "blue"]}}, value="${{ input.colour }}")
    routes = {name: step(needs=[f"switch.{name}"]) for name in ("red", "blue", "default")}
    world.run({"switch": switch, **routes}, {"colour": given})
    assert world.steps_called() == [port]


@pytest.mark.parametrize("bindings", [{"for": "2h"}, {"until": "2030-01-01T03:00:00+01:00"}])
def test_a_sleep_ends_on_time_and_not_before(world, bindings):
    run = world.start({"nap": step("core.sleep@1", **bindings)})
    assert world.tick().next_due_at.startswith("2030-01-01T02:00:00")
    assert waits(world.after("1h59m59s", run)) == {"nap": "timer"}
    assert world.after("1s", run).state == "completed"


@on_sqlite
@pytest.mark.parametrize(
    ("until", "state"),
    [
        ("0001-01-01T00:00:00Z", "completed"),
        ("1970-01-01T00:00:00Z", "completed"),
        ("9999-12-31T23:59:59Z", "waiting"),
    ],
)
def test_a_sleep_takes_any_time(world, until, state):
    assert world.ticked(world.start({"nap": step("core.sleep@1", until=until)})).state == state


@on_sqlite
@pytest.mark.parametrize(
    "body",
    [
        branch("${{ input.x }}"),
        step("core.switch@1", keys={"config": {"cases": ["a"]}}, value="${{ input.x }}"),
        sleep("${{ input.x }}"),
        step("core.sleep@1", until="${{ input.x }}"),
        step(n="${{ input.x }}"),
        value("${{ input.missing }}"),
    ],
    ids=["branch", "switch", "for", "until", "handler", "value"],
)
def test_a_value_of_the_wrong_kind_fails_its_step(world, body):
    for given in (None, [1], {"a": 1}, -1.5):
        status = world.ticked(world.start({"a": body}, {"x": given}))
        assert (status.state, status.error.step, status.error.kind) == ("failed", "a", "input")
    assert world.calls() == []


@on_sqlite
@pytest.mark.parametrize("until", ["soon", "2030-01-01T00:00:00", "9999-12-31T23:59:59-23:00"])
def test_a_time_that_cannot_be_read_or_shown_fails_its_step(world, until):
    run = world.start({"a": step("core.sleep@1", until="${{ input.at }}")}, {"at": until})
    assert world.ticked(run).error.kind == "input"


def test_fail_ends_the_run_with_its_message(world):
    status = world.run({"stop": step("core.fail@1", message="Order ${{ input.id }} is void")}, {"id": 7})
    assert (status.state, status.error.message) == ("failed", "Order 7 is void")


@on_sqlite
def test_an_output_that_cannot_be_computed_fails_the_run(world):
    status = world.run({"a": value(1)}, output="${{ input.missing }}")
    assert (status.state, status.error.kind, status.error.step) == ("failed", "output", None)


@on_sqlite
def test_expressions_see_the_run(world):
    status = world.ticked(world.start({"a": value("${{ [run.id, run.tenant, run.actor] }}")}, id="r1"))
    assert status.steps["a"].output == {"value": ["r1", "default", "local:starter"]}
