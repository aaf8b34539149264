"""`Client` over a real loopback server gives what `Engine` gives."""

import inspect
import json
from contextlib import closing
from socketserver import StreamRequestHandler, TCPServer
from threading import Thread
from urllib.parse import unquote

import pytest
from openapi_spec_validator import validate

from support.world import World, chain, on_sqlite, sleep, step, wait
from tickseal import Client, Engine, ManualClock, verify_export
from tickseal.api.http import Request, Response, handle
from tickseal.api.routes import ROUTES
from tickseal.api.server import serving
from tickseal.api.table import OPERATIONS
from tickseal.errors import Conflict, Forbidden, InvalidFile, InvalidInput, NotFound, Unavailable

ADA = "arn:aws:iam::123456789012:user/ada"
LEAD = "arn:aws:iam::123456789012:user/lead"


class Stack:
    """The API of a world. Each fault answers one request, after it has landed."""

    def __init__(self, world):
        self.world, self.requests, self.faults, self.url = world, [], [], None

    def __call__(self, request):
        self.requests.append(request)
        actor = "aws:" + request.headers["x-tickseal-sandbox-caller"]
        path = unquote(request.path).partition("?")[0]  # as an HTTP API hands it to a function
        response = handle(self.world.engine, None, request._replace(actor=actor, path=path))
        return self.faults.pop(0) if self.faults else response

    def sleep_ms(self, ms):
        """As the client's clock: the stack ticks while the client waits."""
        self.world.clock.sleep_ms(ms)
        self.world.tick()

    def now_ms(self):
        return self.world.clock.now_ms()


@pytest.fixture
def stack(world):
    world.restart(people={"lead": {"aws": LEAD}, "oncall": {"local": "oncall"}})
    stack = Stack(world)
    with serving(stack) as server:
        stack.url = server.url
        yield stack


@pytest.fixture
def client(stack):
    with Client(stack.url, caller=ADA, clock=stack) as client:
        yield client


def gateway(status, message):
    return Response(status, {"content-type": "application/json"}, json.dumps({"message": message}).encode())


def flow(**steps):
    return {"name": "flow", "steps": steps}


def test_a_run_goes_through_the_client_with_each_caller_as_its_actor(world, stack, client):
    assert client.publish(flow(pay=step("t.pay@1", n="${{ input.n }}"))).actor == f"aws:{ADA}"
    run = client.start("flow", {"n": 2**70}, id="a:b@c+d=e")
    client.drive(run)
    assert [request.input for request in client.approvals().items] == [{"n": 2**70}]
    with pytest.raises(Forbidden):
        client.approve(run, "pay")
    with Client(stack.url, caller=LEAD) as lead:
        assert lead.approve(run, "pay", comment="é").verdict == "approved"
    client.drive(run)
    assert (client.status(run).state, client.status(run).actor) == ("completed", f"aws:{ADA}")
    for name, *arguments in [
        ("status", run),
        ("history", run),
        ("attempts", run, "pay"),
        ("audit_verify", run),
        ("versions", "flow"),
        ("draft", "flow"),
        ("layout", "flow@1"),
        ("runs",),
        ("public_keys",),
    ]:
        assert getattr(client, name)(*arguments) == getattr(world.engine, name)(*arguments)
    assert verify_export(client.audit_export(run), client.public_keys()).ok


def test_one_tenant_can_neither_read_nor_touch_anothers_run(world, client):
    run = world.start({"pay": step("t.pay@1"), "paid": wait("paid")})
    world.tick()
    other, before = client.acting(tenant="other"), client.history(run)
    known = {
        "steps": ["pay"],
        "run_id": run,
        "step": "pay",
        "name": "paid",
        "action": "fail",
        "workflow": "flow",
    }
    for operation in OPERATIONS:
        if "run_id" in operation.path_names or operation.name in ("start", "versions", "draft"):
            needed = [name for name, field in operation.arguments.model_fields.items() if field.is_required()]
            with pytest.raises(NotFound):
                getattr(other, operation.name)(**{name: known[name] for name in needed})
    assert other.runs().items == other.approvals().items == other.dead_letters().items == []
    assert client.history(run) == before


def test_every_operation_has_the_engines_signature():
    for operation in OPERATIONS:
        remote, local = getattr(Client, operation.name), getattr(Engine, operation.name)
        assert remote is not local
        assert inspect.signature(remote) == inspect.signature(local)


@on_sqlite
def test_errors_keep_their_class_and_words(world, client):
    world.start({"a": step()}, id="r")
    for family, call in [
        (InvalidFile, lambda api: api.publish_text("name: flow\nsteps:\n  a: {uses: t.no@1}\n", "f.yaml")),
        (InvalidInput, lambda api: api.start("no such")),
        (InvalidInput, lambda api: api.runs(limit=0)),
        (NotFound, lambda api: api.status("missing")),
        (Conflict, lambda api: api.start("flow", {"n": 1}, id="r")),
    ]:
        faults = []
        for api in (world.engine, client):
            with pytest.raises(family) as caught:
                call(api)
            faults.append((caught.type, str(caught.value), vars(caught.value)))
        assert faults[0] == faults[1]
    with pytest.raises(InvalidInput, match="does not offer run_workflow_tick"):
        client.run_workflow_tick()


@on_sqlite
@pytest.mark.parametrize("run", ["", "..", "r/history", "%72", "r?limit=1", "r#"])
def test_an_odd_id_reaches_no_other_run_or_route(world, client, run):
    world.start({"a": step()}, id="r")
    with pytest.raises(NotFound, match="There is no run"):
        client.status(run)


@on_sqlite
def test_an_odd_name_sends_no_other_signal(world, client):
    world.start({"hold": wait("go")}, id="r")
    world.tick()
    with pytest.raises(NotFound, match="There is no name"):
        client.signal("r", "go?")
    world.tick()
    assert client.status("r").state == "waiting"


@on_sqlite
@pytest.mark.parametrize("limit", [None, 2, 3, 4, 6, 7, 100])
def test_pages_are_joined_up_to_the_limit(world, client, monkeypatch, limit):
    monkeypatch.setattr("tickseal.api.table.PAGE_SIZE_MAX", 3)
    run = world.start(chain(7))
    world.tick()
    for _ in range(6):
        world.engine.start("flow")
    assert client.status(run, limit=limit) == world.engine.status(run, limit=limit)
    assert client.history(run, limit=limit) == world.engine.history(run, limit=limit)
    assert client.runs(limit=limit) == world.engine.runs(limit=limit)


@on_sqlite
def test_an_input_at_the_limits_of_depth_and_size_passes(world, client):
    client.publish(flow(a=step()))
    deep = {"n": json.loads("[" * 63 + "]" * 63)}
    for value in (deep, {"t": "x" * (32 * 2**20 - 8)}):
        run = client.start("flow", value)
        assert world.engine.start("flow", value, id=run) == run  # another input would be a conflict
    with pytest.raises(InvalidInput, match="deeper than the limit of 64"):
        client.start("flow", {"n": deep})


@on_sqlite
def test_drive_outlasts_a_short_timer_but_not_a_long_one(world, client):
    run = world.start({"nap": sleep("20s"), "a": step(needs=["nap"]), "night": sleep("8h", ["a"])})
    seen = []
    client.drive(run, lambda _, events: seen.extend(event["type"] for event in events))
    assert [wait.step for wait in client.status(run).waiting_for] == ["night"]
    assert seen == [entry.type for entry in world.engine.history(run).items]


@on_sqlite
def test_drive_stops_at_a_blocked_run(world, client):
    run = world.start({"a": step()})
    client.disable("flow", "a fault")
    client.drive(run)
    assert [wait.reason for wait in client.status(run).waiting_for] == ["blocked"]


@on_sqlite
def test_a_start_whose_reply_is_lost_starts_one_run(world, stack, client):
    client.publish(flow(a=step()))
    stack.faults = [gateway(504, "Timeout"), gateway(500, "Internal Server Error")]
    run = client.start("flow")
    stack.faults = [gateway(503, "Service Unavailable")] * 4
    with pytest.raises(Unavailable, match="again with the id") as caught:
        client.start("flow")
    runs = {summary.run_id for summary in world.engine.runs().items}
    assert runs == {run, str(caught.value).split()[-1].rstrip(".")}


@on_sqlite
def test_a_signal_is_sent_again_only_if_it_has_an_id(world, stack, client):
    run = world.start({"a": sleep("1h"), "paid": wait("paid", ["a"])})
    stack.faults = [gateway(504, "Timeout")]
    with pytest.raises(Unavailable, match="may or may not have been made"):
        client.signal(run, "paid")
    stack.faults = [gateway(504, "Timeout")]
    client.signal(run, "paid", id="once")
    assert (len(stack.requests), len(world.events(run, "signalled"))) == (3, 2)


@pytest.mark.parametrize(
    ("reply", "family", "words"),
    [
        (gateway(403, "Forbidden"), Forbidden, "execute-api:Invoke on GET /v1/tenants/default/keys"),
        (gateway(403, "Bad signature.\nx-amz-security-token:abc"), Forbidden, r"\(Bad signature.\)"),
        (gateway(404, "Not Found"), Unavailable, "not tickseal's API"),
        (gateway(429, "Too Many Requests"), Unavailable, "busy"),
        (Response(200, {"content-type": "text/html"}, b"<p>"), Unavailable, "not tickseal's API"),
        (Response(200, {"content-type": "application/json"}, b"[1]"), Unavailable, "no result of"),
    ],
)
def test_a_reply_from_something_else_is_explained(reply, family, words):
    with (
        serving(lambda _: reply) as server,
        Client(server.url, clock=ManualClock()) as client,
        pytest.raises(family, match=words),
    ):
        client.public_keys()


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        (b"", "it closed the connection before its reply was whole"),
        (
            b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{",
            "it closed the connection before its reply was whole",
        ),
        (b"hello\r\n", "its reply is malformed"),
    ],
)
def test_a_broken_reply_is_explained_in_words(sent, words):
    class Broken(StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(sent)

    with TCPServer(("127.0.0.1", 0), Broken) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with (
                Client(f"http://127.0.0.1:{server.server_address[1]}", clock=ManualClock()) as client,
                pytest.raises(Unavailable, match=words),
            ):
                client.public_keys()
        finally:
            server.shutdown()


def test_the_openapi_document_is_valid_and_has_every_route(tmp_path):
    with closing(World(str(tmp_path / "state.db"), tmp_path)) as world:
        reply = handle(world.engine, "runs", Request("GET", "/v1/tenants/a/openapi.json", actor="local:a"))
    document = json.loads(reply.body)
    validate(document)
    described = {each["operationId"]: each for path in document["paths"].values() for each in path.values()}
    assert described.keys() == {route.name for route in ROUTES}
    assert described["resolve"]["requestBody"]["content"]["application/json"]["schema"]["required"] == [
        "action"
    ]


@on_sqlite
def test_a_vote_names_its_request(stack, client):
    run = stack.world.start({"a": step("t.pay@1"), "b": step("t.pay@1")})
    stack.world.tick()
    a, b = (each.request for each in client.approvals().items)
    with Client(stack.url, caller=LEAD) as lead:
        with pytest.raises(Conflict, match="not the open request"):
            lead.approve(run, "a", request=b)
        with pytest.raises(Conflict, match="not the open request"):
            lead.reject_many(run, ["b"], requests=[a])
        assert lead.approve(run, "a", request=a).verdict == "approved"
        assert lead.reject_many(run, ["b"], requests=[b])[0].verdict == "rejected"


@on_sqlite
def test_a_map_keeps_its_order_both_ways(stack, client):
    given = {"z": 1, "10": {"b": 1, "a": 2}, "2": 3}
    ask = step("core.value@1", ["w"], {"approval": {}}, value="${{ [input, steps.w.output.payload] }}")
    client.publish({"name": "flow", "steps": {"w": wait("go"), "a": ask}})
    run = client.start("flow", given)
    client.signal(run, "go", given)
    stack.world.tick()
    seen = [client.approvals().items[0].input, client.audit_show(run, "a")[0].input]
    assert json.dumps(seen) == json.dumps([{"value": [given, given]}] * 2)
    assert json.dumps(client.status(run).steps["w"].output["payload"]) == json.dumps(given)
