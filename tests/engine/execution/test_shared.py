"""Calls that share a process keep every promise, in forked processes and in spawned ones."""

import os
from pathlib import Path

import psutil
import pytest

from support import waiting
from support.world import eventually, on_sqlite, states
from tickseal import Context, Registry
from tickseal.errors import InvalidInput

pytestmark = on_sqlite

both_ways = pytest.mark.parametrize("way", ["fork", "spawn"])


@pytest.fixture
def way():
    return "fork"


@pytest.fixture(autouse=True)
def handlers(world, way):
    world.restart(waiting.registry, start_method=way)


def call(world, act="return", after=0, uses="w.task", **keys):
    return {"uses": f"{uses}@1", "with": {"folder": str(world.folder), "act": act, "after": after}, **keys}


def many(world, count, act="return", **keys):
    """So many calls, none of which ends before all have begun."""
    return call(world, act, count, for_each={"items": list(range(count)), "concurrency": count}, **keys)


def outcomes(world, run, step):
    return [attempt.outcome for attempt in world.engine.attempts(run, step) if attempt.outcome != "deferred"]


def pids(status, step="each"):
    return {seen["pid"] for seen in status.steps[step].output}


@both_ways
@pytest.mark.parametrize("uses", ["w.task", "w.thread"])
def test_far_more_calls_than_processes_wait_at_once(world, uses):
    status = world.run({"each": many(world, 60, uses=uses)})
    assert (status.state, len(pids(status)) <= 4) == ("completed", True)


@both_ways
@pytest.mark.parametrize("uses", ["w.alone", "w.once", "w.plain"])
def test_any_other_call_has_a_process_to_itself(world, uses):
    assert len(pids(world.run({"each": many(world, 2, uses=uses)}))) == 2


def test_a_handler_that_is_not_idempotent_cannot_share():
    def send(args: waiting.Order, ctx: Context) -> None: ...

    with pytest.raises(InvalidInput, match="not idempotent"):
        Registry().handler("a.b", version=1, effect="external", tier="T1", idempotent=False, shared=True)(
            send
        )


def test_calls_bounds_how_many_are_in_flight(world):
    world.restart(waiting.registry, calls=5)
    run = world.start({"each": call(world, for_each={"items": list(range(30)), "concurrency": 30})})
    flying = [0]

    def observe(_, events):
        flying.append(
            flying[-1] + sum((each["type"] == "step_leased") - ("outcome" in each) for each in events)
        )

    world.tick(observe=observe)
    assert (max(flying), world.engine.status(run).state) == (5, "completed")


def test_each_call_is_charged_its_own_cost(world):
    status = world.run({"each": many(world, 5, "charge")})
    assert {end.step: end.details.get("cost") for end in world.events(status.run_id, "step_succeeded")} == {
        "each": None
    } | {f"each[{n}]": n + 1 for n in range(5)}


@both_ways
def test_only_calls_of_one_tenant_with_the_same_secrets_share_and_their_output_is_masked(world, capfd):
    steps = {
        name: call(world, "tell secret", 5, "w.secret", secrets={"key": f"w/{name[0]}"})
        for name in ("a1", "a2", "b1")
    }
    other = world.engine.acting(tenant="other")
    for engine, name in ((world.engine, "a"), (world.engine, "b"), (other, "a")):
        engine.set_secret(f"w/{name}", f"hunter2-{name}-{engine.tenant}")
    other.publish({"name": "flow", "steps": {"foreign": steps["a1"]}})
    other.start("flow")
    assert world.run(steps | {"none": call(world, after=5)}).state == "completed"
    pid = {step: pids[-1] for step, pids in waiting.begun(world.folder).items()}
    assert (pid["a1"] == pid["a2"], len(set(pid.values()))) == (True, 4)
    output = capfd.readouterr().err
    assert ("hunter2" in output, output.count("raw [secret]")) == (False, 4)


def test_a_call_is_cancelled_at_its_deadline_with_its_tasks_and_its_process_goes_on(world):
    steps = {
        "late": call(world, "hang with a task", 2, timeout="1s", optional=True),
        "other": call(world, "watch beats"),
    }
    status = world.run(steps)
    assert (outcomes(world, status.run_id, "late"), outcomes(world, status.run_id, "other")) == (
        ["timed_out"],
        ["succeeded"],
    )
    assert len({pid for pids in waiting.begun(world.folder).values() for pid in pids}) == 1


def test_a_thread_that_stops_at_its_deadline_keeps_its_process(world):
    status = world.run({"late": call(world, "wait for cancel", uses="w.thread", timeout="300ms")})
    assert outcomes(world, status.run_id, "late") == ["timed_out"]
    assert psutil.pid_exists(waiting.begun(world.folder)["late"][0])


@pytest.mark.parametrize(
    ("way", "act", "outcome"),
    [
        ("fork", "block", "timed_out"),
        ("fork", "ignore cancellation", "timed_out"),
        ("fork", "hang in a thread", "timed_out"),
        ("fork", "hang in a thread of its own", "timed_out"),
        ("fork", "hang in a subprocess", "timed_out"),
        ("fork", "leave a thread", "timed_out"),
        ("fork", "exit", "crashed"),
        ("fork", "be killed", "crashed"),
        ("spawn", "block", "timed_out"),
        ("spawn", "exit", "crashed"),
    ],
)
def test_only_the_guilty_call_pays(world, act, outcome):
    guilty = call(world, act, 3, timeout="700ms" if outcome == "timed_out" else "1m", optional=True)
    status = world.run({"a": call(world, "stand by"), "b": call(world, "stand by"), "guilty": guilty})
    assert outcomes(world, status.run_id, "guilty") == ["displaced", outcome]
    for name in "ab":
        assert (outcomes(world, status.run_id, name), status.steps[name].output["attempt"]) == (
            ["displaced", "succeeded"],
            1,
        )
    shared, *alone = waiting.begun(world.folder)["guilty"]
    assert not any(map(psutil.pid_exists, [shared, *alone]))
    assert world.engine.audit_verify(status.run_id).state == "completed"


def test_a_timeout_ends_no_process_for_what_the_call_has_already_finished(world):
    status = world.run({"a": call(world, "hang after a subprocess", timeout="300ms")})
    assert outcomes(world, status.run_id, "a") == ["timed_out"]


def test_a_call_that_depended_on_a_task_of_one_that_timed_out_loses_no_attempt(world):
    steps = {
        "a": call(world, "use the reader", timeout="500ms", optional=True),
        "b": call(world, "use the reader"),
    }
    status = world.run(steps)
    assert [outcomes(world, status.run_id, name) for name in "ab"] == [
        ["timed_out"],
        ["displaced", "succeeded"],
    ]


def test_a_call_whose_own_timeout_passed_while_another_blocked_the_loop_loses_no_attempt(world):
    status = world.run({"a": call(world, "wait in time", 2), "b": call(world, "block for a while", 2)})
    assert (status.state, outcomes(world, status.run_id, "a")) == ("completed", ["displaced", "succeeded"])


def test_what_a_displaced_call_had_charged_still_counts(world):
    assert world.run({"a": call(world, "charge and exit")}).usage.cost == 5


def test_large_inputs_are_not_leased_faster_than_they_can_be_sent(world):
    each = many(world, 40)
    each["with"]["padding"] = "${{ input.text }}"
    status = world.run({"each": each}, {"text": "x" * 500_000})
    assert (status.state, len(world.events(status.run_id, "step_leased"))) == ("completed", 40)


def test_a_call_that_finds_no_memory_goes_again_alone(world):
    status = world.run({"a": call(world, "run out of memory")})
    assert outcomes(world, status.run_id, "a") == ["displaced", "raised"]


def test_a_call_that_another_cancels_loses_no_attempt(world):
    status = world.run({"a": call(world, "stand by"), "b": call(world, "cancel the others", 2)})
    assert (status.state, outcomes(world, status.run_id, "a")) == ("completed", ["displaced", "succeeded"])


@both_ways
def test_a_blocked_process_gets_no_new_calls(world):
    """The second call can begin only elsewhere, and the first ends only once it has."""
    status = world.run({"a": call(world, "block until told"), "b": call(world, "tell")})
    assert [outcomes(world, status.run_id, name) for name in "ab"] == [["succeeded"]] * 2


@pytest.mark.parametrize("act", ["chdir", "setenv", "capture"])
def test_a_call_that_would_change_the_process_goes_alone_and_no_other_sees_it(world, act):
    steps = {"a": call(world, act, 2), "b": call(world, "look", 3), "c": call(world, needs="a")}
    status = world.run(steps)
    assert [outcomes(world, status.run_id, name) for name in "ab"] == [
        ["displaced", "succeeded"],
        ["succeeded"],
    ]
    assert status.steps["b"].output["value"] == [str(Path.cwd()), None]


@pytest.mark.parametrize("act", ["umask", "locale", "chdir in a pool"])
def test_no_result_counts_from_a_process_whose_settings_were_changed(world, act):
    status = world.run({"a": call(world, "stand by"), "b": call(world, act, 2)})
    assert [outcomes(world, status.run_id, name) for name in "ab"] == [["displaced", "succeeded"]] * 2


def test_a_lost_worker_costs_shared_calls_no_attempt_and_the_second_sends_them_alone(world):
    def interrupt():
        raise KeyboardInterrupt

    run = world.start({"a": call(world)})
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            world.tick_with(interrupt)
    assert world.ticked(run).steps["a"].output["attempt"] == 1
    assert [lease.details.get("shared", False) for lease in world.events(run, "step_leased")] == [
        True,
        True,
        False,
    ]


def test_a_displaced_call_of_a_stopping_run_still_finishes(world):
    def cancel():
        [pid] = eventually(lambda: waiting.begun(world.folder).get("a"))
        world.engine.cancel(run)
        os.kill(pid, 9)

    run = world.start({"a": call(world, "stand by")})
    world.tick_with(cancel)
    status = world.engine.status(run)
    assert (status.state, status.steps["a"].output["value"]) == ("cancelled", True)  # it saw that at once


@pytest.mark.parametrize(
    ("way", "uses"), [("fork", "w.task"), ("fork", "w.thread"), ("fork", "w.plain"), ("spawn", "w.once")]
)
def test_a_call_sees_that_its_run_is_stopping(world, uses):
    world.clock.now_ms = lambda real=world.clock.now_ms: world.clock.sleep_ms(5) or real()  # so that it polls
    run = world.start({"a": call(world, "wait for cancel", uses=uses, timeout="1h")})
    world.tick_with(lambda: world.engine.cancel(run), max_seconds=86_400)
    assert (states(status := world.engine.status(run)), status.state) == ({"a": "succeeded"}, "cancelled")


@pytest.mark.parametrize(
    ("uses", "act"), [("w.pure", "hang"), ("w.pure", "block"), ("w.plain-pure", "block")]
)
def test_a_pure_call_is_ended_when_its_run_stops(world, uses, act):
    status = world.run({"a": call(world, act, uses=uses), "b": call(world, "exit", 2, "w.plain")})
    assert (states(status), outcomes(world, status.run_id, "a")) == (
        {"a": "cancelled", "b": "failed"},
        ["cancelled"],
    )


def test_a_call_that_goes_alone_gets_a_process_however_busy_the_shared_ones_are(world):
    world.restart(waiting.registry, processes=1)
    world.start({"each": call(world, for_each={"items": list(range(400)), "concurrency": 50})}, name="busy")
    other = world.start({"plain": call(world, uses="w.plain")})
    world.tick(max_steps=350)
    assert world.engine.status(other).state == "completed"
