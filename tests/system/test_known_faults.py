"""Faults that users have met in other workflow engines, each with the tests that would catch it here."""

import ast
import json
import sqlite3
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import tamper
from support.crashes import Crash, crash
from support.world import Args, Out, eventually, on_sqlite, sleep, states, step, wait, waits
from tickseal import ManualClock, Registry
from tickseal.api.http import Request, handle
from tickseal.api.table import OPERATIONS
from tickseal.base.durations import instant_ms
from tickseal.run.attempts import GRACE_MS

HERE = "system/test_known_faults"

# A test is `folder/module:name`, with no `test_` before the name.
FAULTS = {
    "A join waits for ever after a branch, or runs for each parent": [
        "run/test_graph:a_merge_runs_once_after_either_branch",
        "engine/scheduling/test_ticks:a_join_runs_once_when_two_workers_finish_its_parents",
        f"{HERE}:a_join_runs_once_when_its_parents_commit_at_one_moment",
    ],
    "Steps deep in the branch not taken are left with no state": [
        "run/test_graph:skipping_reaches_every_step_below_a_dead_edge",
    ],
    "The drawing decides the order, or one waiting branch stalls the rest": [
        f"{HERE}:the_canvas_does_not_set_the_order",
        "run/test_graph:a_merge_waits_for_every_edge_and_a_wait_holds_up_no_sibling",
    ],
    "An empty list gives a wrong result, or results are in the order of finishing": [
        "run/test_lists:an_empty_list_gives_an_empty_list",
        "run/test_lists:results_come_in_item_order_whatever_order_they_finish_in",
    ],
    "A signal that comes ahead of its wait is dropped": [
        "run/test_signals:early_signals_are_kept_in_order_and_each_is_read_once",
        "run/test_signals:a_signal_sent_while_the_step_before_runs_is_kept",
    ],
    "Cancelling wakes a paused run, or misses its children": [
        "run/test_cancel:cancel_ends_a_wait_and_nothing_revives_the_run",
        "run/test_cancel:cancel_beats_an_answer_that_no_tick_has_acted_on",
        "run/test_children:cancel_reaches_a_child_that_is_just_starting",
    ],
    "Fetching a link for its preview casts a vote": [
        "gateway/test_chat_refusals:get_and_head_decide_nothing_even_when_signed",
        f"{HERE}:get_and_head_on_the_apis_vote_decide_nothing",
    ],
    "Clicking twice ends in a server error": [
        "gateway/test_chat_messages:two_clicks_at_one_moment_give_one_verdict_and_a_polite_reply",
        "gateway/test_chat_refusals:a_replay_is_no_second_vote",
    ],
    "An old answer settles a new question": [
        "gateway/test_chat_refusals:a_replay_does_not_approve_the_step_when_it_asks_again",
        "run/test_approvals:resolving_with_a_retry_asks_again_and_the_old_vote_cannot_be_replayed",
    ],
    "Some way of voting lets the starter approve": [
        "gateway/test_chat_refusals:a_stranger_someone_who_is_no_approver_and_the_starter_are_refused",
        "run/test_approvals:only_a_listed_approver_who_did_not_start_the_run_may_vote",
        f"{HERE}:no_route_of_the_api_lets_the_starter_approve",
    ],
    "A deploy leaves waiting runs asleep, with no sign of it": [
        f"{HERE}:a_run_that_waits_through_a_deploy_wakes_and_names_its_missing_handler",
        "frozen/test_frozen:a_frozen_store_opens_verifies_and_finishes",
    ],
    "An old attempt's result replaces a newer one's": ["system/test_promises:leased_execution"],
    "A step that brings down its worker is tried without end": [
        "run/test_attempts:a_step_that_kills_its_process_every_time_is_a_dead_letter",
        f"{HERE}:leases_that_are_never_answered_use_up_the_attempts",
    ],
    "A blocking call ignores its timeout": [
        "engine/execution/test_processes:a_timeout_kills_the_handler_and_all_that_it_started",
    ],
    "The claim of a function that timed out blocks every retry": [
        f"{HERE}:the_lease_of_a_tick_that_was_cut_off_expires_and_the_key_stays",
    ],
    "Clocks that differ fail sound work": [f"{HERE}:a_clock_that_is_ahead_costs_at_most_a_retry"],
    "The backoff overflows at a high attempt": [
        "run/test_attempts:backoff_doubles_with_jitter_and_stays_finite",
        f"{HERE}:the_delay_is_finite_after_more_than_a_thousand_attempts",
    ],
    "A result that is too large is tried over and over": [
        "engine/execution/test_handlers:a_bad_output_fails_its_step_once_and_alone",
    ],
    "NaN, NUL or half a surrogate pair jams the run": [
        "engine/execution/test_handlers:awkward_and_large_values_round_trip",
        "engine/execution/test_handlers:a_bad_output_fails_its_step_once_and_alone",
        "engine/execution/test_handlers:any_error_can_be_recorded",
    ],
    "A large integer is shown rounded": [
        "run/test_approvals:a_request_shows_the_exact_input_and_the_log_keeps_what_was_shown",
        "gateway/chat/test_text:a_number_is_shown_whole_or_not_at_all",
        f"{HERE}:a_64_bit_integer_is_exact_in_the_apis_request_for_approval",
        "console/test_browser:markup_stays_text_and_a_large_integer_exact",
    ],
    "Data that looks like an expression is evaluated": ["system/test_promises:no_runtime_plan_mutation"],
    "A traceback shows the secret that its message hides": [
        "engine/execution/test_handlers:a_secret_reaches_its_handler_and_appears_nowhere",
    ],
    "YAML turns text into another type, or drops a repeated key": [
        "program/test_source:a_scalar_that_yaml_readers_disagree_on_stays_text",
        "program/test_source:every_repeated_key_names_both_lines",
    ],
    "A night job is missed when the clocks change": [
        "program/test_schedule:a_night_job_fires_once_on_a_changeover_day",
        "engine/lifecycle/test_schedules:a_night_job_fires_once_on_each_changeover_day",
    ],
    "An outage is followed by a run for each missed slot": [
        "engine/lifecycle/test_schedules:missed_slots_become_one_run_that_counts_them",
    ],
    "One busy workflow or one broken run holds up all others": [
        "engine/scheduling/test_ticks:one_workflow_s_backlog_does_not_fill_a_tick",
        f"{HERE}:a_backlog_does_not_hide_a_later_run_on_either_store",
        "journal/test_tampering:a_changed_run_stops_and_the_others_go_on",
    ],
    "Racing starts under one id make several runs": [
        "operations/test_runs:simultaneous_starts_with_one_id_run_once",
    ],
    "A long history makes a run too slow to resume": ["system/test_scale:resuming_does_not_read_the_history"],
    "Parallel steps fail on a locked database": [
        "store/test_local:a_write_waits_for_a_writer_that_holds_the_lock",
        f"{HERE}:a_locked_database_fails_none_of_many_parallel_steps",
    ],
    "Lambda's loop detection ends a run that wakes itself": [
        "functions/test_waking:a_run_that_makes_progress_goes_on_past_16_hops_and_each_tick_returns_in_time",
    ],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_names_tests_that_exist(fault):
    assert FAULTS[fault]
    for module, name in (test.split(":") for test in FAULTS[fault]):
        tree = ast.parse((Path(__file__).parents[1] / f"{module}.py").read_bytes())
        assert f"test_{name}" in [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]


def send(world, method, path, body=None, actor="local:lead"):
    data = b"" if body is None else json.dumps(body).encode()
    return handle(world.engine, None, Request(method, f"/v1/tenants/default/{path}", "", data, actor))


def votes_by_api(run):
    """The path and body of each route that approves the step `a`."""
    rows = [row for row in OPERATIONS if row.name.startswith("approve")]
    assert len(rows) >= 2
    for row in rows:
        named = {} if "{step}" in row.path else {"steps": ["a"]} if "many" in row.name else {"step": "a"}
        yield row.path.format(run_id=run, step="a").lstrip("/"), named


def test_a_join_runs_once_when_its_parents_commit_at_one_moment(world, monkeypatch):
    world.restart(processes=1)
    run = world.start({"a": step(), "b": step(), "join": step(needs=["a", "b"])})
    rivals = [world.open()]

    def finish_b_first(events):  # the first worker has decided on its record, and not yet written it
        if rivals and any(event["type"] == "step_succeeded" for event in events):
            rivals.pop().run_workflow_tick()

    monkeypatch.setattr(type(world.store), "gather", lambda _, calls: [call() for call in calls])
    tamper.before_each_write(world, monkeypatch, finish_b_first)
    world.tick()
    assert [entry.step for entry in world.events(run, "step_succeeded")] == ["b", "a", "join"]
    assert world.steps_called() == ["a", "b", "join"]


@on_sqlite
def test_the_canvas_does_not_set_the_order(world):
    world.restart(processes=1)
    world.engine.publish({"name": "flow", "steps": {"b": step(), "a": step(), "c": step()}})
    for order in ("cba", "bca"):
        nodes = {name: {"x": place, "y": place} for place, name in enumerate(order)}
        world.engine.set_layout("flow", {"nodes": nodes})
        world.ticked(world.engine.start("flow"))
    assert world.steps_called() == ["a", "b", "c"] * 2


@on_sqlite
def test_get_and_head_on_the_apis_vote_decide_nothing(world):
    run = world.start({"a": step("t.pay@1")})
    world.tick()
    for path, body in votes_by_api(run):
        assert [send(world, method, path, body).status for method in ("GET", "HEAD")] == [405, 405]
    assert world.events(run, "voted") == []
    assert send(world, "POST", path, body).status == 200


@on_sqlite
def test_no_route_of_the_api_lets_the_starter_approve(world):
    world.engine = world.engine.acting(actor="local:lead")
    run = world.start({"a": step("t.pay@1")})
    world.tick()
    for path, body in votes_by_api(run):
        response = send(world, "POST", path, body)
        assert (response.status, b"started this run" in response.body) == (403, True)
    assert world.events(run, "voted") == []


def test_a_64_bit_integer_is_exact_in_the_apis_request_for_approval(world):
    world.ticked(world.start({"a": step("t.pay@1", n="${{ input.n }}")}, {"n": 2**63 - 1}))
    assert b"9223372036854775807" in send(world, "GET", "approvals").body


@pytest.mark.parametrize("pause", [sleep("1h"), wait("go")], ids=["timer", "signal"])
def test_a_run_that_waits_through_a_deploy_wakes_and_names_its_missing_handler(world, pause):
    run = world.start({"pause": pause, "a": step(needs=["pause"])})
    world.tick()
    world.restart(Registry())
    if pause["uses"] == "core.wait@1":
        world.engine.signal(run, "go")
    status = world.after("1h", run)
    assert (waits(status), "t.add@1" in status.why[0]) == ({"a": "blocked"}, True)
    world.restart()
    assert world.ticked(run).state == "completed"


def cut_off(world, monkeypatch):
    """A tick ends before it records a result, on a machine whose death no other can prove."""

    def before_a_result(events):
        if any(event["type"] == "step_succeeded" for event in events):
            crash()

    with monkeypatch.context() as patch, suppress(Crash):
        tamper.before_each_write(world, patch, before_a_result)
        world.tick()
    world.restart()


@pytest.fixture
def far_apart(monkeypatch):
    monkeypatch.setattr("tickseal.engine.execution.worker_lock.WorkerLock.is_dead", lambda *_: False)


def test_the_lease_of_a_tick_that_was_cut_off_expires_and_the_key_stays(world, monkeypatch, far_apart):
    run = world.start({"a": step(keys={"timeout": "30s", "retry": {"backoff": 0}})})
    cut_off(world, monkeypatch)
    assert states(world.after("29s", run)) == {"a": "running"}
    assert world.after("1m", run).state == "completed"
    first, second = world.calls()
    assert (first["key"], second["attempt"]) == (second["key"], 2)


def test_leases_that_are_never_answered_use_up_the_attempts(world, monkeypatch, far_apart):
    run = world.start({"a": step(keys={"retry": {"attempts": 3, "backoff": 0}})})
    for _ in range(6):
        cut_off(world, monkeypatch)
        world.clock.advance("2m")
    assert (world.engine.status(run).state, len(world.calls())) == ("failed", 3)
    assert list(world.in_review()) == [run]


@pytest.mark.parametrize(("ahead_ms", "calls"), [(30_000 + GRACE_MS // 2, 1), (300_000, 2)])
def test_a_clock_that_is_ahead_costs_at_most_a_retry(world, ahead_ms, calls):
    run = world.start({"a": step(keys={"timeout": "30s", "retry": {"backoff": 0}}), "b": step(needs=["a"])})
    world.clock = ManualClock()  # the first engine keeps the old one
    world.clock.sleep_ms(ahead_ms)
    rival = world.open()
    world.tick_with(lambda: eventually(world.calls) and rival.run_workflow_tick())
    assert world.engine.status(run).state == "completed"
    assert [entry.step for entry in world.events(run, "step_succeeded")] == ["a", "b"]
    assert (len(world.calls("a")), len(world.calls("b"))) == (calls, 1)


@on_sqlite
def test_the_delay_is_finite_after_more_than_a_thousand_attempts(world):
    @world.registry.handler("t.never", version=1, effect="pure")
    def never(args: Args, ctx) -> Out:
        raise OSError("down")

    retry = {"attempts": 2000, "backoff": "1s", "max_backoff": "1m"}
    run = world.start({"a": step("t.never@1", keys={"retry": retry})})
    for _ in range(1100):
        world.clock.advance("1m")
        due_at = instant_ms(world.tick().next_due_at)
    assert world.engine.status(run).steps["a"].attempts == 1100
    assert 45_000 <= due_at - world.clock.now_ms() <= 60_000


def test_a_backlog_does_not_hide_a_later_run_on_either_store(world):
    world.start({"a": step()}, name="backlog")
    for _ in range(12):
        world.engine.start("backlog")
    world.clock.advance("1s")
    other = world.start({"a": step()}, name="other")
    world.tick(max_steps=3)
    assert world.engine.status(other).state == "completed"


@on_sqlite
def test_a_locked_database_fails_none_of_many_parallel_steps(world, monkeypatch):
    run, refusals = world.start({f"s{number}": step("t.once@1") for number in range(8)}), count(1)
    with closing(sqlite3.connect(world.location)) as rival:

        def pause(_):
            """The store has found the database locked. The rival lets go at the twentieth time."""
            if next(refusals) == 20:
                rival.rollback()

        monkeypatch.setattr("tickseal.store.sqlite_file.time", SimpleNamespace(sleep=pause))
        world.tick_with(lambda: rival.execute("BEGIN IMMEDIATE"))
    assert (next(refusals), world.engine.status(run).state, len(world.calls())) == (21, "completed", 8)
