"""`http.get` and `http.send` against a scripted server."""

import base64
import gzip
import json

import pytest

from support.world import on_sqlite

pytestmark = on_sqlite
LIMIT = 5 * 2**20


def test_a_read_goes_below_the_base_url_and_returns_parsed_json(attempt, server):
    server.reply(200, gzip.compress(b'{"n": 1}'), {"content-encoding": "gzip", "Set-Cookie": "a=b"})
    output = attempt("http.get", path=["é", "a/b?c", 7], query={"q": "x&y", "on": [True, 2]}).step.output
    assert server.seen[0].path == "/v1/%C3%A9/a%2Fb%3Fc/7?on=true&on=2&q=x%26y"
    assert (output["body"], "set-cookie" in output["headers"]) == ({"n": 1}, False)


def test_a_write_keeps_its_key_and_body_when_it_is_retried(world, attempt, server):
    server.reply(429)
    done = attempt("http.send", {"method": "PUT"}, path="/mail", body={"to": "é"})
    assert world.after("3s", done.run).state == "completed"
    first, second = server.seen
    assert (
        first.headers["idempotency-key"]
        and first.headers["idempotency-key"] == second.headers["idempotency-key"]
    )
    assert (second.method, second.path, json.loads(second.body)) == ("PUT", "/v1/mail", {"to": "é"})


@pytest.mark.parametrize(
    ("status", "read", "write"),
    [
        (201, "completed", "completed"),
        (303, "failed", "outcome_unknown"),
        (307, "failed", "failed"),
        (404, "failed", "failed"),
        (408, "retry", "outcome_unknown"),
        (409, "failed", "failed"),
        (429, "retry", "retry"),
        (503, "retry", "outcome_unknown"),
        ("drop", "retry", "outcome_unknown"),
    ],
)
def test_a_write_is_repeated_only_if_nothing_happened(attempt, server, status, read, write):
    server.reply(status)
    assert attempt("http.send").end == write
    server.reply(status)
    assert attempt("http.get").end == read


def test_a_refused_connection_proves_that_nothing_was_sent(attempt, deploy):
    deploy(url="http://down.test/")
    assert attempt("http.send").end == "retry"


def test_retry_after_does_not_make_a_failed_write_safe(attempt, server):
    server.reply(503, headers={"retry-after": "1"})
    assert attempt("http.send").end == "outcome_unknown"


@pytest.mark.parametrize("status", [409, 500, "drop"])
def test_a_write_is_retried_where_the_provider_deduplicates(attempt, deploy, server, status):
    deploy(deduplicates=True)
    server.reply(status)
    assert attempt("http.send").end == "retry"


@pytest.mark.parametrize("wait", ["120", "Sun, 06 Nov 1994 08:02:00 GMT", "Sun Nov  6 08:02:00 1994"])
def test_retry_after_sets_the_wait(world, attempt, server, wait):
    server.reply(429, headers={"retry-after": wait, "date": "Sun, 06 Nov 1994 08:00:00 GMT"})
    run = attempt("http.send").run
    assert world.after("119s", run).state != "completed"
    assert world.after("1s", run).state == "completed"


def test_an_accepted_status_is_an_answer(attempt, server):
    server.reply(404)
    assert attempt("http.get", {"accept": [404]}).step.output["status"] == 404


@pytest.mark.parametrize(
    "bindings",
    [{"path": path} for path in ("../a", "a/%2e%2e/%2E./b", "%252e%252e/a", "..\\a", "..;/a", "a\r\nb")]
    + [{"path": path} for path in ("//public.test/", "http://public.test/", "a?b", [".."], ["a", ""])]
    + [{"headers": {name: "a"}} for name in ("Host", "Authorization", "X_Original_URL", "Idempotency-Key")]
    + [{"headers": {"a": "b\r\nHost: c"}}, {"query": {"_method": "DELETE"}}],
    ids=str,
)
def test_no_input_leads_off_the_base_url(attempt, network, bindings):
    assert attempt("http.get", **bindings).step.error.kind == "permanent"
    assert network.connected() == []


@pytest.mark.parametrize(
    "to", ["//public.test/v1/", "/v10", "/v1/%2e%2e/a", "http://api.test:81/v1/", "https://api.test/v1/"]
)
def test_a_redirect_is_followed_only_within_the_base_url(attempt, server, network, to):
    server.reply(302, headers={"location": "moved"})
    server.reply(302, headers={"location": to})
    assert "off its base URL" in attempt("http.get").said
    assert [request.path for request in server.seen] == ["/v1/", "/v1/moved"]
    assert len(network.connected()) == 2


@pytest.mark.parametrize("compressed", [False, True])
def test_a_reply_is_bounded_also_after_decompression(attempt, server, compressed):
    data = b"0" * (LIMIT + 1)
    for handler, end in (("http.get", "failed"), ("http.send", "outcome_unknown")):
        server.reply(200, *((gzip.compress(data), {"content-encoding": "gzip"}) if compressed else (data,)))
        assert attempt(handler).end == end


def test_half_a_reply_is_no_reply(attempt, server):
    server.reply(200, b"12", {"content-length": 4})
    assert attempt("http.get").end == "retry"


@pytest.mark.parametrize("text", ["{", "[NaN]", "[1e999]", '{"a":1,"a":2}', '"\\ud800"', "[" * 70 + "]" * 70])
def test_a_write_succeeds_whatever_its_reply_holds(attempt, server, text):
    server.reply(200, text.encode())
    assert attempt("http.send").step.output["body"] == text


def test_a_number_that_no_float_holds_arrives_as_text(attempt, server):
    floats = ["0.10000000000000001", "0.1000000000000000055511", "2.5000000000000000000", "1e23", "-0.0"]
    others = ["1.000000000000000001", "9007199254740993.0", "1e-999"]
    server.reply(200, f"[{','.join(floats + others)}]".encode())
    assert attempt("http.get").step.output["body"] == [*map(float, floats), *others]


def test_a_dripping_reply_ends_at_the_timeout(attempt, server):
    server.reply("drip")
    assert attempt("http.get", keys={"timeout": "300ms", "retry": {"attempts": 1}}).step.port == "timeout"


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("application/pdf", b"%PDF\xe2\xe3\xff"),
        ("image/png; charset=iso-8859-1", b"\x89PNG"),
        ("text/csv", "é".encode("latin-1")),
        ("text/plain; charset=unheard-of", b"abc"),
        ("application/json", b'"\xff"'),
    ],
)
def test_a_reply_that_is_not_text_arrives_as_base64(attempt, server, kind, data):
    for handler in ("http.get", "http.send"):
        server.reply(200, data, {"content-type": kind})
        assert attempt(handler).step.output["body"] == {"base64": base64.b64encode(data).decode()}


def test_a_credential_is_found_in_a_binary_reply(attempt, server):
    server.reply(200, b"\xffs3cret-credential\xff", {"content-type": "application/zip"})
    assert "at body.base64 holds the secret" in attempt("http.get").step.error.message


def test_text_goes_both_ways_in_its_charset(attempt, server):
    kind = {"content-type": "text/plain; charset=shift_jis"}
    server.reply(200, "返事".encode("shift_jis"), kind)
    assert attempt("http.send", body="質問", headers=kind).step.output["body"] == "返事"
    assert attempt("http.send", body="😀", headers=kind).step.error.kind == "permanent"
    assert [request.body for request in server.seen] == ["質問".encode("shift_jis")]


@pytest.mark.parametrize(("field", "sent"), [("body", b'{"z":1,"a":2}'), ("form", b"z=1&a=2")])
def test_maps_keep_their_order_in_requests_and_replies(world, deploy, server, field, sent):
    server.reply(200, b'{"z": 1, "a": 2}', {"x-z": "1", "x-a": "2"})
    read, config = "${{ steps.a.output.body }}", {"connection": "api"}
    send = {"uses": "http.send@1", "needs": "a", "config": config, "with": {field: read, "query": read}}
    run = world.start({"a": {"uses": "http.get@1", "config": config}, "b": send})
    assert list(world.ticked(run).steps["a"].output["headers"])[2:] == ["x-z", "x-a"]
    world.approve(run, "b")
    world.tick()
    assert (server.seen[1].path, server.seen[1].body) == ("/v1/?z=1&a=2", sent)


def test_headers_that_differ_only_in_case_are_refused(attempt):
    assert "one name" in attempt("http.get", headers={"X-A": "1", "x-a": "2"}).step.error.message


@pytest.mark.parametrize(
    ("handler", "deduplicates", "connections"),
    [("http.get", False, 1), ("http.send", True, 1), ("http.send", False, 2)],
)
def test_only_an_idempotent_call_shares_its_process_and_reuses_a_connection(
    world, attempt, deploy, server, network, monkeypatch, handler, deduplicates, connections
):
    monkeypatch.setattr(server.RequestHandlerClass, "protocol_version", "HTTP/1.1")
    deploy(deduplicates=deduplicates)
    runs = [attempt(handler).run for _ in range(2)]
    assert len(network.connected()) == connections
    assert world.events(runs[0], "step_leased")[0].details.get("shared", False) == (connections == 1)


def test_a_request_that_crosses_the_close_of_an_old_connection_is_sent_again(attempt, server, monkeypatch):
    answer = server.RequestHandlerClass.answer

    def answer_once(request):
        request.close_connection = hasattr(request, "has_answered")
        request.has_answered = request.close_connection or answer(request)

    monkeypatch.setattr(server.RequestHandlerClass, "protocol_version", "HTTP/1.1")
    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", answer_once)
    assert [attempt("http.get", keys={"retry": {"attempts": 1}}).end for _ in range(3)] == ["completed"] * 3


def test_being_turned_away_uses_no_attempt_and_backs_off(world, attempt, server):
    for _ in range(6):
        server.reply(429)
    run, began_at = attempt("http.get", keys={"retry": {"attempts": 1}}).run, world.clock.now_ms()
    assert world.settle(run, every="1s").state == "completed"
    assert 47_000 < world.clock.now_ms() - began_at < 70_000  # 1, 2, 4, 8, 16 and 32 s, less their jitter


@pytest.mark.parametrize(("status", "outcome"), [(503, "raised"), (409, "raised"), (429, "deferred")])
def test_a_write_in_doubt_never_claims_that_nothing_happened(world, attempt, deploy, server, status, outcome):
    deploy(deduplicates=True)
    server.reply(status, headers={"retry-after": "5"})
    done = attempt("http.send")
    assert (done.end, world.engine.attempts(done.run, "s")[0].outcome) == ("retry", outcome)
