"""The wake queue and the watchdog, through the functions' entry points."""

import json
from contextlib import closing

import pytest

from support.aws import template
from support.world import sleep, step, wait
from tickseal.engine.execution.pool import ProcessPool
from tickseal.journal.wakeups import HELPERS_MAX
from tickseal.store import open_store
from tickseal.store.port import DocumentKey


def count(needs=(), keys=None, text="a b"):
    return step("text.count@1", needs, keys, text=text)


def chain(length):
    return {f"s{number:02}": count([f"s{number - 1:02}"] if number else []) for number in range(length)}


def writes_take(stack, seconds):
    def slowly(request, send):
        stack.clock.advance(seconds)
        return send()

    for operation in ("PutItem", "TransactWriteItems"):
        stack.aws.inject(operation, slowly, times=500)


def printed(capfd):
    return [json.loads(line) for line in capfd.readouterr().out.splitlines()]


def test_a_start_a_timer_and_a_signal_are_acted_on_without_the_rule_or_the_index(stack):
    run = stack.start({"nap": sleep("30s"), "hold": wait("go", ["nap"]), "last": count(["hold"])})
    assert stack.delays_s() == [0]
    with stack.aws.meter() as meter:
        stack.wake(stack.take())
        assert stack.delays_s() == [30]
        stack.wake(stack.take())
        assert stack.queue == []
        stack.http("runs", "POST", f"runs/{run}/signals/go")
        assert stack.drain(within_ms=0) == 1
    assert not [request for request in meter.requests if "IndexName" in request.params]
    assert stack.state(run) == "completed"


def test_a_vote_is_acted_on_without_the_rule(stack):
    people = '[people.lead]\naws = "arn:aws:iam::123456789012:user/lead"\n'
    policy = '[approvals.T2]\napprovers = ["lead"]\nself_approval = true\n'
    stack.settings_file.write_text(stack.settings_file.read_text() + people + policy)
    run = stack.start({"ask": count(keys={"approval": {"message": "Count?"}})})
    stack.drain()
    assert stack.http("approval", "POST", f"approvals/{run}/ask/approve")[0] == 200
    assert stack.drain(within_ms=0) == 1
    assert stack.state(run) == "completed"


def test_the_watchdog_wakes_what_falls_due_before_it_fires_again(stack):
    runs = [stack.start({"nap": sleep("20m")}, f"run-{number}") for number in range(11)]
    stack.start({"nap": sleep("40m")}, "later")
    stack.drain()
    assert stack.queue == []
    with closing(open_store(f"dynamodb://{stack.aws.table}")[0]) as store:
        store.put_document(DocumentKey("default", "schedule", "a"), b"{}", 0, stack.clock.now_ms() + 960_000)
    stack.clock.advance("15m")
    stack.tick()
    assert stack.delays_s() == [60] + [300] * 11
    assert json.loads(min(stack.queue)[1])["run"] is None
    stack.drain(within_ms=300_000)
    assert {stack.state(run) for run in runs} == {"completed"}


def test_a_tick_whose_clock_is_a_little_behind_still_ends_the_wait(stack):
    run = stack.start({"nap": sleep("30s")})
    stack.wake(stack.take())
    stack.clock.advance("29s")
    stack.wake(stack.queue.pop()[1])
    assert stack.state(run) == "completed"


@pytest.mark.parametrize("how", ["off", "lost", "refused", "partly refused"])
def test_without_wake_ups_the_rule_alone_finishes_a_run(stack, monkeypatch, how):
    if how == "off":
        monkeypatch.setenv("TICKSEAL_WAKE_QUEUE", "")
    stack.queue_answer = {
        "refused": (400, {}, '{"__type": "AccessDenied"}'),
        "partly refused": (200, {}, '{"Failed": [{"Id": "0", "Code": "InternalError"}]}'),
    }.get(how)
    run = stack.start({"nap": sleep("30s"), "hold": wait("go", ["nap"]), "last": count(["hold"])})
    assert stack.http("runs", "POST", f"runs/{run}/signals/go")[0] == 200
    for _ in range(2):
        stack.clock.advance("15m")
        stack.tick()
    assert stack.state(run) == "completed"
    assert bool(stack.queue) == (how == "lost")


def test_repeated_wake_ups_commit_nothing_twice_and_do_not_multiply(stack):
    run = stack.start({"a": count(), "nap": sleep("30s", ["a"]), "b": count(["nap"])})
    for _ in range(2):
        body = stack.take()
        assert stack.wake(body, body) == stack.wake(body) == []
    assert stack.queue == []
    assert stack.steps(run, "step_leased") == ["a", "b"]
    assert stack.state(run) == "completed"


def test_a_run_that_makes_progress_goes_on_past_16_hops_and_each_tick_returns_in_time(stack):
    assert template()["Resources"]["TickFunction"]["Properties"]["RecursiveLoop"] == "Allow"
    run = stack.start(chain(18))
    writes_take(stack, 25)  # so a step's timeout of 60 s fits only once in a tick of 80 s
    hops = 0
    while stack.queue:
        body, began_at = stack.take(), stack.clock.now_ms()
        stack.wake(body, remaining_ms=140_000)
        assert stack.clock.now_ms() - began_at < 140_000
        hops += 1
    assert hops == 18
    assert stack.state(run) == "completed"


def test_a_tick_with_more_work_than_time_returns_before_lambdas_deadline(stack):
    run = stack.start(chain(40))
    writes_take(stack, 30)
    began_at = stack.clock.now_ms()
    assert stack.tick()["more"]
    assert 780_000 <= stack.clock.now_ms() - began_at < 900_000
    assert stack.steps(run, "step_leased") == stack.steps(run, "step_succeeded")


def test_no_progress_sends_no_immediate_wake_up(stack):
    stack.start(chain(1))

    def slowly(request, send):
        stack.clock.advance("30s")
        return send()

    for _ in range(2):  # reading the run uses up the time that its step would need
        stack.aws.inject("GetItem", slowly)
        stack.wake(
            stack.event("wake")["Records"][0]["body"].replace("notice-1", "run-1"), remaining_ms=140_000
        )
    assert stack.steps("run-1", "step_leased") == []
    assert len(stack.queue) == 1  # the start's own


def test_runs_that_a_tick_did_not_reach_get_a_wake_up(stack, monkeypatch):
    monkeypatch.setattr("tickseal.aws.tick.STEPS_MAX", 1)
    runs = [stack.start(chain(1), f"run-{number}") for number in range(3)]
    stack.queue.clear()
    stack.tick()
    stack.drain()
    assert {stack.state(run) for run in runs} == {"completed"}


def test_further_ticks_share_a_wide_run_up_to_a_bound(stack, monkeypatch):
    stack.settings_file.write_text("processes = 1\n" + stack.settings_file.read_text())
    run = stack.start({f"s{number:02}": count() for number in range(12)})
    collect = ProcessPool.collect

    def collect_after_the_next_tick(pool, wait_ms):
        if stack.queue and json.loads(stack.queue[0][1])["helpers"] < HELPERS_MAX:
            stack.new_container("tick")
            stack.wake(stack.take())
        return collect(pool, wait_ms)

    monkeypatch.setattr(ProcessPool, "collect", collect_after_the_next_tick)
    stack.wake(stack.take())
    leases = [entry for entry in stack.engine.history(run).items if entry.type == "step_leased"]
    assert len({entry.details["worker"] for entry in leases}) == 1 + HELPERS_MAX
    assert len(leases) == 12
    assert stack.state(run) == "completed"


def test_a_tick_whose_call_is_slow_takes_runs_that_it_was_not_woken_for(stack, monkeypatch):
    stack.start(chain(1), "slow")
    body, other = stack.take(), stack.start(chain(1), "other")
    collect, slow_until = ProcessPool.collect, stack.clock.now_ms() + 3000

    def nothing_for_a_while(pool, wait_ms):
        if stack.clock.now_ms() >= slow_until:
            return collect(pool, wait_ms)
        stack.clock.sleep_ms(wait_ms)
        return []

    monkeypatch.setattr(ProcessPool, "collect", nothing_for_a_while)
    stack.wake(body)
    assert stack.state(other) == "completed"


def test_a_blocked_run_goes_on_within_seconds_of_enable(stack):
    run = stack.start(chain(1))
    stack.http("publish", "POST", "workflows/flow/disable", {"reason": "Repairs"})
    stack.wake(stack.take())
    stack.queue.clear()
    began_at = stack.clock.now_ms()
    stack.http("publish", "POST", "workflows/flow/enable", {})
    stack.drain()
    assert (stack.state(run), stack.clock.now_ms() - began_at) == ("completed", 1000)


def test_a_throttle_holds_over_containers_and_wakes_its_runs(stack):
    throttle = '\n[throttles.own]\nhandlers = ["text.*"]\nrate = "1/m"\n'
    stack.settings_file.write_text(stack.settings_file.read_text() + throttle)
    runs = [stack.start(chain(1), f"run-{number}") for number in range(2)]
    for _ in runs:
        stack.wake(stack.take())
        stack.new_container("tick")
    assert ([stack.state(run) for run in runs], stack.delays_s()) == (["completed", "waiting"], [61])
    stack.drain(within_ms=61_000)
    assert stack.state(runs[1]) == "completed"


def test_a_rate_by_the_second_is_nearly_reached(stack):
    throttle = '\n[throttles.own]\nhandlers = ["text.*"]\nrate = "2/s"\n'
    stack.settings_file.write_text(stack.settings_file.read_text() + throttle)
    run, began_at = stack.start({f"s{number}": count() for number in range(8)}), stack.clock.now_ms()
    stack.wake(stack.take())
    assert (stack.state(run), stack.clock.now_ms() - began_at < 3000 / 0.9) == ("completed", True)


def test_only_the_messages_that_failed_stay_on_the_queue(stack):
    run = stack.start(chain(1))
    good = stack.take()
    assert stack.wake("{", good, good.replace(run, "no-such-run"), good.replace(run, "a#b")) == [0, 3]
    assert stack.state(run) == "completed"

    run = stack.start(chain(1), "run-2")
    stack.aws.fail("PutItem", "AccessDeniedException", times=3)
    body = stack.take()
    assert stack.wake(body) == [0]
    assert stack.wake(body) == []
    assert stack.state(run) == "completed"


def test_the_log_names_runs_and_steps_and_holds_no_value(stack, capfd):
    run = stack.start({"sum": step("text.checksum@1", text="private words")})
    stack.drain()
    lines = printed(capfd)
    [ended] = [line for line in lines if line.get("message") == "step_succeeded"]
    assert (ended["tenant"], ended["run_id"], ended["step"]) == ("default", run, "sum")
    for value in ("private words", stack.engine.status(run).steps["sum"].output["sha256"]):
        assert value not in json.dumps(lines)


def test_each_alarm_on_our_metrics_gets_its_metric_and_an_idle_stack_sends_only_one(stack, capfd):
    def metrics():
        return {
            (group["Namespace"], *group["Dimensions"][0], line["service"], metric["Name"])
            for line in printed(capfd)
            for group in line.get("_aws", {}).get("CloudWatchMetrics", ())
            for metric in group["Metrics"]
        }

    def watched_by(name):
        alarm = template()["Resources"][name]["Properties"]
        [dimension] = alarm["Dimensions"]
        assert dimension["Value"] == {"Ref": "TickFunction"}
        return alarm["Namespace"], dimension["Name"], "tick", alarm["MetricName"]

    stack.tick()
    assert metrics() == {watched_by("WatchdogAlarm")}
    stack.start({"stop": step("core.fail@1", message="No.")})
    stack.drain()
    assert metrics() == {watched_by("DeadLettersAlarm"), ("tickseal", "service", "tick", "Steps")}
    stack.start(chain(1), "run-2")
    stack.http("publish", "POST", "workflows/flow/disable", {"reason": "Repairs"})
    stack.clock.advance("1s")  # a warm tick keeps what it has read of that for a second
    for _ in range(2):
        assert stack.wake(stack.take()) == []
        assert metrics() == {watched_by("BlockedRunsAlarm")}
        assert stack.delays_s() == [900]
