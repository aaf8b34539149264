"""Retries, polls, deadlines, unknown outcomes, dead letters and blocked runs."""

import pytest

from support.world import Args, Out, on_sqlite, sleep, states, step, wait, waits
from tickseal import Context, Pending, Registry, RetryAfter
from tickseal.base.durations import instant_ms
from tickseal.errors import Conflict, InvalidInput, NotFound


def failing(act, uses="t.add@1", **keys):
    return step(uses, keys={"timeout": "1s" if act == "hang" else "60s", **keys}, script=[act])


@pytest.mark.parametrize(
    ("act", "outcome"), [("raise", "raised"), ("crash", "crashed"), ("hang", "timed_out")]
)
def test_an_idempotent_handler_is_retried_under_the_same_key(world, act, outcome):
    run = world.start({"a": failing(act)})
    assert waits(world.ticked(run)) == {"a": "retry"}
    status = world.after("1s", run)
    assert (status.state, status.steps["a"].error) == ("completed", None)
    assert [attempt.outcome for attempt in world.engine.attempts(run, "a")] == [outcome, "succeeded"]
    first, second = world.calls()
    assert (first["attempt"], second["attempt"], first["key"]) == (1, 2, second["key"])


@on_sqlite
def test_backoff_doubles_with_jitter_and_stays_finite(world):
    retry = {"attempts": 100, "backoff": "1s", "max_backoff": "1m"}
    run = world.start({"a": step(keys={"retry": retry}, script=["raise"] * 99)})
    delays_ms = []
    for number in range(70):
        delays_ms.append(instant_ms(world.tick().next_due_at) - world.clock.now_ms())
        ceiling_ms = min(1000 * 2**number, 60_000)
        assert ceiling_ms * 0.75 <= delays_ms[-1] <= ceiling_ms
        world.clock.sleep_ms(delays_ms[-1])
    assert len(set(delays_ms[10:])) > 10
    assert world.engine.status(run).steps["a"].attempts == 70


def test_a_step_that_kills_its_process_every_time_is_a_dead_letter(world):
    status = world.run({"a": step(script=["crash"] * 9)})
    assert (status.state, status.error.kind, len(world.calls())) == ("failed", "crash", 3)


def test_retry_after_sets_the_wait_even_if_the_handler_is_not_idempotent(world):
    run = world.start({"a": failing("retry_after", "t.once@1")})
    world.tick()
    assert waits(world.after("89s", run)) == {"a": "retry"}
    assert world.after("1s", run).state == "completed"


def test_pending_is_polled_with_its_memo_and_gives_its_attempt_back(world):
    run = world.start({"a": step("t.once@1", keys={"retry": {"attempts": 1}}, script=["pending"] * 2)})
    world.tick()
    assert waits(world.after("119s", run)) == {"a": "timer"}
    world.after("1s", run)
    assert world.after("2m", run).state == "completed"
    seen = [(call["attempt"], call["memo"]) for call in world.calls()]
    assert seen == [(1, None), (1, {"polls": 1}), (1, {"polls": 2})]


@pytest.mark.parametrize("act", ["pending", "retry_after"])
def test_a_deadline_bounds_all_attempts_and_polls(world, act):
    run = world.start({"a": step(keys={"deadline": "150s"}, script=[act] * 9)})
    world.tick()
    assert world.after("2m", run).state == "waiting"
    status = world.after("30s", run)
    assert (status.error.kind, status.steps["a"].port, len(world.calls())) == ("deadline", "timeout", 2)


@pytest.mark.parametrize("act", ["raise", "crash", "hang"])
def test_an_unknown_outcome_is_never_repeated_by_itself(world, act):
    run = world.start({"a": failing(act, "t.once@1", optional=True), "b": step(needs=["a"])})
    world.tick()
    status = world.after("30d", run)
    assert (waits(status), world.steps_called()) == ({"a": "outcome_unknown"}, ["a"])
    assert f"tickseal resolve {run} a" in status.why[0]
    assert "unknown" in world.in_review()[run]


@pytest.fixture
def in_doubt(world):
    run = world.start(
        {"a": failing("crash", "t.once@1"), "b": step(needs=["a"], n="${{ steps.a.output.n }}")}
    )
    world.tick()
    return run


def test_resolve_with_an_output_goes_on_without_a_call(world, in_doubt):
    world.engine.resolve(in_doubt, "a", "output", {"n": 41, "text": ""})
    assert world.in_review() == {}
    assert world.ticked(in_doubt).state == "completed"
    assert [(call["step"], call["n"]) for call in world.calls()] == [("a", 0), ("b", 41)]


def test_resolve_with_a_retry_keeps_the_key_and_outlives_the_deadline(world, in_doubt):
    world.clock.advance("30d")
    world.engine.resolve(in_doubt, "a", "retry")
    assert world.ticked(in_doubt).state == "completed"
    first, second = world.calls("a")
    assert first["key"] == second["key"]


def test_resolve_as_failed_makes_a_dead_letter(world, in_doubt):
    world.engine.resolve(in_doubt, "a", "fail")
    assert world.ticked(in_doubt).state == "failed"
    assert "local:starter resolved" in world.in_review()[in_doubt]


@on_sqlite
def test_a_wrong_resolution_is_refused(world, in_doubt):
    for fault, text, arguments in [
        (InvalidInput, "wrong type", ("a", "output", {"n": "many"})),
        (InvalidInput, "no port", ("a", "output", {"n": 1}, "found")),
        (InvalidInput, "no way", ("a", "skip")),
        (NotFound, "no step", ("z", "fail")),
        (Conflict, "no unknown outcome", ("b", "fail")),
    ]:
        with pytest.raises(fault, match=text):
            world.engine.resolve(in_doubt, *arguments)
    world.engine.resolve(in_doubt, "a", "fail")
    with pytest.raises(Conflict):
        world.engine.resolve(in_doubt, "a", "retry")


@on_sqlite
def test_dismissing_an_unknown_outcome_points_to_resolve(world, in_doubt):
    with pytest.raises(Conflict, match=f"tickseal resolve {in_doubt} a"):
        world.engine.dismiss(in_doubt)


def test_a_dead_letter_cancels_waits_and_lets_work_in_flight_settle(world):
    run = world.start(
        {
            "ask": step("t.pay@1"),
            "bad": failing("permanent"),
            "doubt": failing("crash", "t.once@1"),
            "job": failing("pending"),
            "listen": wait("go"),
            "nap": sleep("1h"),
            "next": step(needs=["job"]),
        }
    )
    assert waits(world.ticked(run)) == {"doubt": "outcome_unknown", "job": "timer"}
    assert world.engine.approvals().items == []
    assert waits(world.after("2m", run)) == {"doubt": "outcome_unknown"}
    with pytest.raises(Conflict, match="stopping"):
        world.engine.resolve(run, "doubt", "retry")

    world.engine.resolve(run, "doubt", "output", {"n": 1, "text": ""})
    status = world.ticked(run)
    assert (status.state, status.error.step) == ("failed", "bad")
    assert {states(status)[name] for name in ("ask", "listen", "nap", "next")} == {"cancelled"}
    assert sorted(world.steps_called()) == ["bad", "doubt", "job", "job"]


def test_dismiss_takes_a_dead_letter_off_the_list_and_keeps_its_log(world):
    run = world.start({"a": failing("permanent")})
    with pytest.raises(Conflict, match="no dead letter"):
        world.engine.dismiss(run)
    world.tick()
    assert list(world.in_review()) == [run]
    for _ in range(2):
        assert world.engine.dismiss(run).state == "failed"
    assert (world.in_review(), len(world.events(run, "dismissed"))) == ({}, 1)
    assert world.engine.audit_verify(run).ok


def test_a_blocked_run_writes_nothing_more_and_goes_on_by_itself(world):
    run = world.start({"a": step()})
    world.restart(Registry())
    assert "t.add@1" in world.tick().notes[0]
    for _ in range(2):
        world.clock.advance("20m")
        assert not world.tick().more
    assert len(world.events(run, "run_blocked")) == 1

    world.restart()
    assert world.ticked(run).state == "completed"


def test_a_timeout_that_no_such_tick_can_hold_blocks_the_run(world):
    run = world.start({"a": step(keys={"timeout": "10m"})})
    assert "does not fit in a tick" in world.tick(max_seconds=120).notes[0]
    assert (waits(world.engine.status(run)), world.calls()) == ({"a": "blocked"}, [])
    assert world.ticked(run).state == "completed"


@pytest.mark.parametrize("answer", [RetryAfter(1e308), Pending(after=1e308)])
def test_any_wait_that_a_handler_asks_for_ends_at_the_deadline(world, answer):
    @world.registry.handler("t.far", version=1, effect="external", tier="T1", idempotent=False)
    def far(args: Args, ctx: Context) -> Out | Pending:
        if isinstance(answer, Pending):
            return answer
        raise answer

    status = world.run({"a": step("t.far@1", keys={"deadline": "5m"})})
    assert (status.state, status.error.kind) == ("failed", "deadline")


def test_being_told_to_come_back_uses_no_attempt_and_ends_at_the_deadline(world):
    patient = world.start({"a": step(keys={"retry": {"attempts": 1}}, script=["retry_after"] * 4)})
    assert (world.settle(patient).state, {call["attempt"] for call in world.calls()}) == ("completed", {1})
    late = world.start({"a": step(keys={"deadline": "5m"}, script=["retry_after"] * 9)})
    assert world.settle(late).error.kind == "deadline"
