import json
from contextlib import closing
from urllib.parse import quote, urlencode

import pytest

from support.world import World, step
from tickseal import verify_export
from tickseal.api.http import Request, handle
from tickseal.api.table import OPERATIONS

ROOT = "/v1/tenants/default/"


def send(world, method, target, body=None, actor="local:starter", root=ROOT, function=None):
    path, _, query = target.partition("?")
    data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
    return handle(world.engine, function, Request(method, root + path, query, data, actor))


def ok(*arguments, **options):
    response = send(*arguments, **options)
    assert response.status == 200, response.body
    return json.loads(response.body)


def refused(*arguments, **options):
    response = send(*arguments, **options)
    error = json.loads(response.body)["error"]
    return response.status, error["kind"], error["message"]


def text(**steps):
    return {"text": json.dumps({"name": "flow", "steps": steps})}


@pytest.fixture
def local(tmp_path):
    """For what is settled before any store is asked."""
    with closing(World(str(tmp_path / "state.db"), tmp_path)) as world:
        yield world


def test_a_run_is_published_started_signalled_approved_and_verified(world):
    program = text(
        paid=step("core.wait@1", keys={"config": {"signal": "paid"}}),
        pay=step("t.pay@1", ["paid"], n="${{ input.n }}"),
    )
    assert ok(world, "POST", "workflows/validate", program)["steps"] == 2
    assert ok(world, "POST", "workflows", program)["actor"] == "local:starter"
    run_id, large = "a:b@c+d=e", 2**70 + 1
    assert ok(world, "POST", "runs", {"workflow": "flow@1", "input": {"n": large}, "id": run_id}) == run_id
    run = quote(run_id, safe="")
    ok(world, "POST", f"runs/{run}/signals/paid")
    world.tick()
    [request] = ok(world, "GET", f"approvals?run_id={run}")["items"]
    assert request["input"] == {"n": large}

    assert refused(world, "POST", f"approvals/{run}/pay/approve")[:2] == (403, "forbidden")
    assert ok(world, "POST", f"approvals/{run}/pay/approve", actor="local:lead")["verdict"] == "approved"
    assert refused(world, "POST", f"approvals/{run}/pay/reject", actor="local:oncall")[:2] == (
        409,
        "conflict",
    )
    world.tick()
    status = ok(world, "GET", f"runs/{run_id}")  # as API Gateway passes it, already decoded
    assert (status["state"], status["steps"]["pay"]["output"]["n"]) == ("completed", large + 1)
    assert [call["outcome"] for call in ok(world, "GET", f"runs/{run}/steps/pay/attempts")] == ["succeeded"]
    keys = ok(world, "GET", "keys")
    assert ok(world, "POST", f"runs/{run}/audit/verify", {"keys": keys})["ok"]
    assert verify_export(send(world, "GET", f"runs/{run}/audit").body.splitlines(), keys).ok


def test_runs_are_resolved_dismissed_and_cancelled(world):
    run = world.start({"once": step("t.once@1", script=["crash"])})
    world.tick()
    ok(world, "POST", f"runs/{run}/steps/once/resolve", {"action": "fail"})
    world.tick()
    assert [letter["state"] for letter in ok(world, "GET", "dead-letters")["items"]] == ["failed"]
    ok(world, "POST", f"runs/{run}/dismiss")
    assert ok(world, "GET", "dead-letters")["items"] == []
    assert ok(world, "POST", f"runs/{world.engine.start('flow')}/cancel")["state"] == "cancelling"


def test_a_step_name_with_brackets_reaches_the_operation(local):
    run = local.start({"a": step()})
    for spelling in ("pay[3]", "pay%5B3%5D"):
        status, _, message = refused(local, "POST", f"approvals/{run}/{spelling}/approve")
        assert status == 404
        assert "has no step 'pay[3]'" in message


def test_one_tenant_can_neither_read_nor_touch_anothers_run(world):
    run, other = world.start({"a": step()}), "/v1/tenants/other/"
    assert ok(world, "GET", "runs", root=other)["items"] == []
    assert send(world, "GET", f"runs/{run}", root=other).status == 404
    assert send(world, "POST", f"runs/{run}/cancel", root=other).status == 404
    assert send(world, "GET", f"runs/{run}", root="/v1/tenants/%64efault/").status == 400
    assert ok(world, "GET", f"runs/{run}")["state"] == "pending"


def test_pages_have_a_default_and_a_maximum_size(local):
    run = local.start({f"s{number}": step() for number in range(1100)})
    assert len(ok(local, "GET", f"runs/{run}")["steps"]) == 100
    first = ok(local, "GET", f"runs/{run}?limit=5000")
    rest = ok(local, "GET", f"runs/{run}?limit=5000&cursor={first['cursor']}")
    assert (len(first["steps"]), len(rest["steps"]), rest["cursor"]) == (1000, 100, None)


def test_a_cursor_survives_the_query(world):
    world.start({"a": step()}, id="a+1")
    world.engine.start("flow", id="a+2")
    first = ok(world, "GET", "runs?limit=1&state=pending")
    second = ok(world, "GET", "runs?" + urlencode({"limit": 1, "cursor": first["cursor"]}))
    assert [page["items"][0]["run_id"] for page in (first, second)] == ["a+2", "a+1"]


def test_reading_writes_nothing(aws, dynamodb_location, tmp_path):
    with closing(World(dynamodb_location, tmp_path)) as world:
        steps = {"a": step("t.once@1", text="x" * 100_000), "b": step(needs=["a"], script=["permanent"])}
        failed = world.run(steps).run_id
        run = world.start({"pay": step("t.pay@1")})
        world.tick()
        with aws.meter() as meter:
            for operation in OPERATIONS:
                run_id = failed if operation.path.endswith("/redrive") else run
                path = operation.path.format(workflow="flow", run_id=run_id, step="pay", name="paid")
                get, head = send(world, "GET", path), send(world, "HEAD", path)
                assert get.status == 200 if operation.method == "GET" else get.status in (200, 405)
                assert (head.status, head.body) == (get.status, b"")
    assert set(meter.operations) <= {"GetItem", "Query", "GetObject", "GetParameter", "GetParametersByPath"}


@pytest.mark.parametrize(
    ("method", "target", "body", "status", "cause"),
    [
        ("GET", "nothing", None, 404, "No operation has the path"),
        ("GET", "runs/", None, 404, "No operation has the path"),
        ("GET", "runs/%ff", None, 400, "not UTF-8"),
        ("GET", "runs/a%2Fb", None, 404, "There is no run 'a/b'"),
        ("DELETE", "runs", None, 405, "GET, HEAD, POST"),
        ("GET", "runs?limt=5", None, 400, "Did you mean 'limit'?"),
        ("GET", "runs?limit=many", None, 400, "whole number"),
        ("GET", "runs?limit=null", None, 400, "whole number"),
        ("GET", "runs/r?limit=0", None, 400, "greater than or equal to 1"),
        ("GET", "runs?limit=1&limit=2", None, 400, "given twice"),
        ("GET", "runs?state=done", None, 400, "'completed'"),
        ("GET", "runs?cursor=x", None, 400, "cursor"),
        ("GET", "runs?cursor=1," + "x" * 600, None, 400, "limit of 512"),
        ("GET", "runs", {"limit": 1}, 400, "takes no body"),
        ("POST", "runs?workflow=flow", None, 400, "takes no query"),
        ("POST", "runs", None, 400, "workflow: This key is missing"),
        ("POST", "runs", {"workflow": 5}, 400, "cannot be a number"),
        ("POST", "runs", {"workflow": "flow", "actor": "local:lead"}, 400, "actor: This key is unknown"),
        ("POST", "runs", [], 400, "not a JSON object"),
        ("POST", "runs", b"{", 400, "not JSON"),
        ("POST", "runs", b'{"workflow": "\xff"}', 400, "not JSON"),
        ("POST", "runs", b'{"workflow": "a", "workflow": "b"}', 400, "repeated"),
        ("POST", "runs", b'{"workflow": "a", "input": NaN}', 400, "not JSON"),
        ("POST", "runs", b'{"workflow": "\\ud800"}', 400, "surrogate"),
        ("POST", "runs", b"[" * 100_000, 400, "nested deeper"),
        ("POST", "runs", b'\xef\xbb\xbf{"workflow": "flow"}\r\n', 404, "No workflow is named 'flow'"),
        ("POST", "runs/a/cancel", {"run_id": "b"}, 400, "given twice"),
        ("POST", "runs/a/audit/verify", {"keys": {"a": 1}}, 400, "keys.a"),
        ("PUT", "workflows/flow/draft", {"text": "", "revision": 10**40}, 400, "less than"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_malformed_request_is_refused_with_its_cause(local, method, target, body, status, cause):
    found, _, message = refused(local, method, target, body)
    assert found == status
    assert cause in message


def test_a_bad_program_gets_every_problem_with_its_line(local):
    program = "name: flow\nsteps:\n  a: {uses: t.nope@1}\n  b: {uses: t.add@1, needs: [c]}\n"
    response = send(local, "POST", "workflows", {"text": program, "file": "flow.yaml"})
    problems = json.loads(response.body)["error"]["problems"]
    assert response.status == 400
    assert [(problem["file"], problem["line"]) for problem in problems] == [
        ("flow.yaml", 3),
        ("flow.yaml", 4),
    ]


def test_a_request_with_no_identity_is_refused(local):
    assert refused(local, "GET", "runs", actor=None)[:2] == (403, "forbidden")


def test_a_function_serves_only_its_own_operations(local):
    assert send(local, "GET", "approvals", function="approval").status == 200
    assert send(local, "POST", "workflows", text(a=step()), function="approval").status == 404


def test_an_outage_is_a_503(aws, dynamodb_location, tmp_path):
    with closing(World(dynamodb_location, tmp_path)) as world:
        aws.fail("GetItem", "AccessDeniedException")
        assert refused(world, "GET", "runs/a")[:2] == (503, "unavailable")


def test_a_bug_is_logged_and_the_caller_sees_none_of_it(local, monkeypatch, caplog):
    def broken():
        raise RuntimeError("inner detail")

    run = local.start({"a": step()})
    monkeypatch.setattr(local.clock, "now_ms", broken)
    status, kind, message = refused(local, "POST", f"runs/{run}/cancel")
    assert (status, kind) == (500, "internal")
    assert "inner detail" in caplog.text
    assert "inner detail" not in message
