"""What each role may do. The `stack` fixture fails any call that its function's policy does not allow."""

import json
import re

import pytest

from support.aws import template
from support.world import step, wait
from tickseal.api.table import OPERATIONS
from tickseal.store import dynamodb

KEYS = {"publish": "publisher", "tick": "engine", "approval": "gateway", "runs": "operator"}
TABLE = "${Table.Arn}"
PARAMETER = "arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/tickseal/${Table}/"


def who_may(stack, *need):
    return {function for function in KEYS if stack.may(function, *need)}


def test_each_role_reads_and_makes_only_its_own_key(stack):
    for function, role in KEYS.items():
        assert who_may(stack, "ssm:GetParameter", f"{PARAMETER}private/{role}") == {function}
        for name in (f"private/{role}", f"public/{role}/0123"):
            assert who_may(stack, "ssm:PutParameter", PARAMETER + name) == {function}
    for folder in (PARAMETER[:-1], f"{PARAMETER}private", f"{PARAMETER}secrets"):
        assert not who_may(stack, "ssm:GetParametersByPath", folder)
    assert who_may(stack, "ssm:GetParameter", f"{PARAMETER}secrets/default/a") == {"tick"}


def test_chat_credentials_stay_with_the_gateway_and_hooks_read_only_their_secrets(stack):
    for action in ("ssm:GetParameter", "ssm:PutParameter"):
        for name in ("chat/slack/signing-secret", "chat/webhook/webhook"):
            assert who_may(stack, action, PARAMETER + name) == {"approval"}
    secret = f"{PARAMETER}secrets/default/billing/"
    assert who_may(stack, "ssm:GetParameter", f"{secret}webhook") == {"tick", "runs"}
    assert who_may(stack, "ssm:GetParameter", f"{secret}api-key") == {"tick"}
    assert who_may(stack, "ssm:PutParameter", f"{secret}webhook") == {"publish"}


@pytest.mark.parametrize(("key", "owner"), [("_#doc#handle", "approval"), ("default#doc#hook", "runs")])
def test_handles_and_hook_events_have_one_keeper_and_are_never_deleted(stack, key, owner):
    for action in ("GetItem", "PutItem"):
        assert who_may(stack, f"dynamodb:{action}", TABLE, key) == {owner}
    assert not who_may(stack, "dynamodb:DeleteItem", TABLE, key)


def test_only_publish_writes_versions_and_nothing_scans_or_alters_a_log(stack):
    for kind in ("version", "disabled"):
        assert who_may(stack, "dynamodb:PutItem", TABLE, f"default#doc#{kind}") == {"publish"}
    for action in ("UpdateItem", "DeleteItem", "BatchWriteItem"):
        for key in ("default#doc#version", "default#log#run"):
            assert not who_may(stack, f"dynamodb:{action}", TABLE, key)
    assert "publish" not in who_may(stack, "dynamodb:PutItem", TABLE, "default#log#run")
    assert not who_may(stack, "lambda:InvokeFunction", "${ApprovalFunction.Arn}")
    assert who_may(stack, "s3:PutObject", "${Bucket.Arn}/transfers/default/a") == KEYS.keys() - {"tick"}
    for resource in template()["Resources"].values():
        properties = resource["Properties"]
        for policy in [properties, *properties.get("Policies", ())]:
            for statement in policy.get("PolicyDocument", {}).get("Statement", ()):
                assert not any("*" in action or "Scan" in action for action in statement["Action"])


@pytest.mark.parametrize("function", KEYS)
def test_a_function_rotates_its_own_key(stack, function):
    run = stack.start({"hold": wait("go")})
    stack.drain()
    if function == "tick":
        signer = stack.invoke("tick", stack.event("rotate-key"))
    else:
        signer = stack.http(function, "POST", f"keys/{KEYS[function]}")[1]
    assert signer.startswith(f"{KEYS[function]}/")
    assert signer in stack.http("runs", "GET", "keys")[1]
    stack.http("runs", "POST", f"runs/{run}/signals/go")
    stack.drain()
    assert stack.state(run) == "completed"
    assert stack.engine.audit_verify(run).ok


def test_the_operations_on_runs_and_workflows_stay_within_their_roles(stack):
    ask = step("log.write@1", keys={"approval": {"message": "Write it?"}}, text="a")
    run = stack.start({"count": step("text.count@1", text="a"), "hold": wait("go", ["count"]), "ask": ask})
    stack.drain()
    for operation in OPERATIONS:
        if operation.method == "GET" and not operation.path.endswith(("draft", "layout")):
            path = operation.path.format(workflow="flow", run_id=run, step="ask")
            assert stack.http(operation.function, "GET", path)[0] == (409 if "redrive" in path else 200), path
    for function, path, body, status in [
        ("publish", "workflows/flow/disable", {"reason": "Repairs"}, 200),
        ("publish", "workflows/flow/enable", None, 200),
        ("publish", "deployment/check", {"fingerprints": {}}, 200),
        ("runs", f"runs/{run}/audit/verify", None, 200),
        ("runs", f"runs/{run}/steps/count/resolve", {"action": "fail"}, 409),
        ("runs", f"runs/{run}/cancel", None, 200),
    ]:
        assert stack.http(function, "POST", path, body)[0] == status, path
    stack.drain()
    assert stack.state(run) == "cancelled"


def test_a_damaged_run_is_set_aside_and_dismissed_within_the_roles(stack):
    run = stack.start({"count": step("text.count@1", text="a")})
    stack.aws.client("dynamodb").delete_item(
        TableName=stack.aws.table, Key={"p": {"S": f"default#log#{run}"}, "s": {"S": "0" * 10}}
    )
    assert stack.http("publish", "POST", "deployment/check", {"fingerprints": {}})[0] == 200
    stack.drain()
    assert [item["run_id"] for item in stack.http("runs", "GET", "dead-letters")[1]["items"]] == [run]
    assert stack.http("runs", "POST", f"runs/{run}/dismiss")[0] == 200
    assert stack.drain() == 1  # which passes on any concurrency key that it held
    assert stack.http("runs", "GET", "dead-letters")[1]["items"] == []


def test_schedules_and_concurrency_keys_are_changed_only_by_those_who_must(stack):
    for kind, writers, deleters in [
        ("schedule", {"tick", "publish"}, {"tick"}),
        ("queue", {"tick", "runs"}, {"tick"}),
        ("holders", {"tick"}, {"tick"}),
    ]:
        assert who_may(stack, "dynamodb:PutItem", TABLE, f"default#doc#{kind}") == writers
        assert who_may(stack, "dynamodb:DeleteItem", TABLE, f"default#doc#{kind}") == deleters
    assert who_may(stack, "dynamodb:PutItem", TABLE, "default#head#run") == {"tick", "runs"}


@pytest.mark.parametrize("function", KEYS)
def test_every_function_is_told_where_to_send_wake_ups(function):
    properties = template()["Resources"][f"{function.title()}Function"]["Properties"]
    assert "TICKSEAL_WAKE_QUEUE" in properties["Environment"]["Variables"]


@pytest.mark.parametrize("function", KEYS)
def test_a_role_reaches_in_the_bucket_just_the_kinds_of_document_that_it_reaches_in_the_table(
    stack, function
):
    for kind in set(re.findall(r"#doc#([\w-]+)", json.dumps(template()))):
        for in_table, in_bucket in ((["GetItem", "Query"], "GetObject"), (["PutItem"], "PutObject")):
            keys = [f"{tenant}#doc#{kind}" for tenant in ("default", "_")]
            may = any(stack.may(function, f"dynamodb:{one}", TABLE, key) for one in in_table for key in keys)
            place = f"${{Bucket.Arn}}/_/documents/{kind}/sha256:00"
            assert stack.may(function, f"s3:{in_bucket}", place) == may, (kind, in_bucket)


def test_the_functions_work_when_every_document_is_too_large_for_the_table(stack, monkeypatch):
    monkeypatch.setattr(dynamodb, "INLINE_BYTES_MAX", 0)
    program = {
        "name": "flow",
        "schedule": {"cron": "0 0 * * *"},
        "concurrency": {"max": 1},
        "steps": {"ask": step("log.write@1", keys={"approval": {}}, text="a")},
    }
    with stack.aws.meter() as meter:
        for function, method, path, body in [
            ("publish", "PUT", "workflows/flow/draft", {"text": "name: flow"}),
            ("publish", "PUT", "workflows/flow/layout", {"text": "nodes: {ask: {x: 1}}"}),
            ("publish", "POST", "workflows", {"text": json.dumps(program | {"description": "first"})}),
            ("publish", "POST", "workflows", {"text": json.dumps(program)}),
            ("publish", "POST", "workflows/flow@1/disable", {"reason": "Repairs"}),
            ("publish", "GET", "workflows/flow/draft", None),
            ("runs", "POST", "runs", {"workflow": "flow", "id": "first"}),
            ("runs", "POST", "runs", {"workflow": "flow", "id": "queued"}),
            ("approval", "GET", "approvals", None),
            ("runs", "POST", "runs/first/cancel", None),
            ("publish", "POST", "workflows/flow@1/enable", None),
        ]:
            assert stack.http(function, method, path, body)[0] == 200, path
            stack.drain()
        stack.clock.advance("1d")
        stack.tick()
    assert [each["run_id"] for each in stack.http("approval", "GET", "approvals")[1]["items"]] == ["queued"]
    assert len(stack.engine.runs().items) == 3
    places = [request.params["Key"] for request in meter.requests if request.operation == "PutObject"]
    spilled = {place.split("/")[2] for place in places if "/documents/" in place}
    assert spilled >= {"version", "contract", "draft", "layout", "disabled", "schedule", "holders", "request"}
