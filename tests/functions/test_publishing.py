"""A stack refuses beforehand what would block its runs for good."""

import json

import pytest

from support.aws import template
from support.world import step
from tickseal.aws.tick_time import LAMBDA_SECONDS

SETTINGS = """
handlers = "tickseal.contrib.http:registry"

[connections.billing]
url = "http://127.0.0.1/"
handlers = ["http.get"]
"""
SLOW = step("text.count@1", keys={"timeout": "14m"}, text="a")


@pytest.fixture
def connected(stack):
    """The stack has the shipped HTTP handlers and one connection."""
    stack.settings_file.write_text(SETTINGS)
    return stack.settings_file


def publish(stack, steps, name="flow", **top_level):
    text = json.dumps({"name": name, "steps": steps, **top_level})
    status, body = stack.http("publish", "POST", "workflows", {"text": text})
    return status, json.dumps(body)


def using(uses, connection, **bindings):
    return step(uses, keys={"config": {"connection": connection}}, **bindings)


def test_the_publish_function_is_told_how_long_a_tick_lasts():
    publishing, tick = (
        template()["Resources"][f"{name}Function"]["Properties"] for name in ("Publish", "Tick")
    )
    assert int(publishing["Environment"]["Variables"]["TICKSEAL_TICK_SECONDS"]) == tick["Timeout"]
    assert tick["Timeout"] == LAMBDA_SECONDS


def test_a_timeout_that_no_tick_could_hold_is_refused(stack):
    quick = step("text.count@1", text="a")
    undo = {key: SLOW[key] for key in ("uses", "with", "timeout")}
    for steps, top_level, place in [
        ({"a": SLOW}, {}, "steps.a.timeout"),
        ({"a": quick}, {"defaults": {"timeout": "30m"}}, "steps.a.timeout"),
        ({"a": quick | {"compensate": undo}}, {}, "steps.a.compensate.timeout"),
    ]:
        status, said = publish(stack, steps, **top_level)
        assert status != 200 and place in said and "a timeout under 14m" in said
    assert stack.engine.workflows() == []


def test_a_timeout_just_under_the_limit_runs_and_a_wait_may_be_longer(stack):
    hold = step("core.wait@1", ["a"], {"config": {"signal": "go"}, "timeout": "3d"})
    run = stack.start({"a": SLOW | {"timeout": "13m59s"}, "hold": hold})
    stack.drain()
    assert stack.steps(run, "step_succeeded") == ["a"]


def test_a_shorter_tick_lowers_the_limit(stack, monkeypatch):
    monkeypatch.setenv("TICKSEAL_TICK_SECONDS", "300")
    assert "a timeout under 4m" in publish(stack, {"a": SLOW | {"timeout": "5m"}})[1]


def test_a_timeout_that_was_published_elsewhere_is_found_through_children(stack):
    from handlers import registry

    stack.engine.registry.include(registry)
    stack.engine.publish({"name": "slow", "steps": {"a": SLOW}})
    stack.engine.publish(
        {"name": "mid", "steps": {"a": step("core.call@1", keys={"config": {"workflow": "slow"}})}}
    )
    said = publish(stack, {"a": step("core.start@1", keys={"config": {"workflow": "mid"}}, id="x")})[1]
    assert "A step of mid@1 would block" in said and "can never fit" in said
    stranded = stack.http("publish", "POST", "deployment/check", {})[1]
    assert [(each["workflow"], "can never fit" in each["causes"][0]) for each in stranded] == [
        ("mid", True),
        ("slow", True),
    ]


def test_an_unusable_connection_is_refused(stack, connected):
    for action, cause in [
        (using("http.get@1", "biling"), "Did you mean 'billing'?"),
        (using("http.get@1", "crm"), "Add [connections.crm]"),
        (using("http.send@1", "billing"), "not granted to http.send"),
    ]:
        status, said = publish(stack, {"a": action})
        assert status != 200 and "steps.a.config.connection" in said and cause in said
    connected.write_text(SETTINGS.replace("contrib.http", "contrib.llm"))
    stack.new_container("publish")
    assert (
        "lacks what llm.complete needs"
        in publish(stack, {"a": using("llm.complete@1", "billing", prompt="a")})[1]
    )
    assert stack.engine.workflows() == []


def test_check_deploy_judges_the_connections_that_it_is_given(stack, connected):
    assert publish(stack, {"a": using("http.get@1", "billing")})[0] == 200
    assert stack.http("publish", "POST", "deployment/check", {}) == (200, [])
    renamed = {"connections": {"invoices": {"url": "http://127.0.0.1/"}}}
    [stranded] = stack.http("publish", "POST", "deployment/check", {"settings": renamed})[1]
    assert "There is no connection billing" in stranded["causes"][0]


def test_the_api_advises_no_tick(stack):
    run = stack.start({"a": step("text.count@1", text="a")})
    assert stack.http("runs", "GET", f"runs/{run}")[1]["why"] == [
        "No tick has reached it yet. The stack moves it on."
    ]
