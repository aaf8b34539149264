"""`llm.complete` on both protocols. Prices are 1 for a token in and 10 for a token out."""

import json

import pytest

from support.world import on_sqlite
from tickseal import TicksealError

pytestmark = on_sqlite
CONFIG = {"system": "Be brief.", "max_tokens": 50, "schema": {"type": "object", "required": ["good"]}}


@pytest.fixture(params=["openai", "anthropic"])
def protocol(request, deploy):
    deploy(protocol=request.param, model="m", prices={"input": 1_000_000, "output": 10_000_000})
    return request.param


def said(protocol, text, cut=False):
    if protocol == "openai":
        choice = {"message": {"content": text}, "finish_reason": "length" if cut else "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    return {
        "content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": text}],
        "stop_reason": "max_tokens" if cut else "end_turn",
        "usage": {"input_tokens": 3, "output_tokens": 2},
    }


def charged(world, run):
    return sum(entry.details.get("cost", 0) for entry in world.engine.history(run).items)


def test_a_reply_is_checked_and_charged(world, attempt, server, protocol):
    server.reply(200, said(protocol, '```json\n{"good": true}\n```'))
    done = attempt("llm.complete", CONFIG, prompt="Well?")
    assert (done.step.output["value"], done.step.output["cost"]) == ({"good": True}, 23)
    [request] = server.seen
    body = json.loads(request.body)
    assert (body["model"], body["messages"][-1]) == ("m", {"role": "user", "content": "Well?"})
    if protocol == "openai":
        assert (request.path, body["max_completion_tokens"]) == ("/v1/chat/completions", 50)
        assert "required" in body["messages"][0]["content"] and request.headers["authorization"]
    else:
        assert (request.path, body["max_tokens"]) == ("/v1/messages", 50)
        assert "required" in body["system"] and request.headers["x-api-key"]
        assert request.headers["anthropic-version"] == "2023-06-01"


@pytest.mark.parametrize(
    ("text", "cut", "end"), [("{}", False, "retry"), ("Sure!", False, "retry"), ("{", True, "failed")]
)
def test_an_unusable_reply_is_charged_too(world, attempt, server, protocol, text, cut, end):
    server.reply(200, said(protocol, text, cut))
    done = attempt("llm.complete", CONFIG, prompt="Well?")
    assert (done.end, charged(world, done.run)) == (end, 23)


@pytest.mark.parametrize(("status", "billed"), [(200, True), ("drop", True), ("drip", True), (429, False)])
def test_unreported_usage_is_charged_at_its_most(world, attempt, server, protocol, status, billed):
    server.reply(status, b"<html>")
    done = attempt("llm.complete", CONFIG, {"timeout": "3s"} if status == "drip" else {}, prompt="Well?")
    assert (done.end, charged(world, done.run)) == ("retry", billed * (len(server.seen[0].body) + 500))


@pytest.mark.parametrize("schema", [{"type": "wrong"}, {"$ref": "elsewhere.json"}])
def test_a_faulty_schema_is_refused_at_sealing(attempt, schema):
    with pytest.raises(TicksealError, match="no usable JSON Schema"):
        attempt("llm.complete", {"schema": schema}, prompt="Well?")


def ended(protocol, reason):
    reply = said(protocol, "Do not refund unless")
    if protocol == "openai":
        reply["choices"][0]["finish_reason"] = reason
    else:
        reply["stop_reason"] = reason
    return reply


def test_only_a_finished_reply_succeeds(attempt, server, protocol):
    ends = dict.fromkeys(("stop_sequence", "eos"), "completed")
    ends |= dict.fromkeys(("model_length", "content_filter", "pause_turn", "tool_calls", "new"), "failed")
    ends |= dict.fromkeys((None, "error", "insufficient_system_resource"), "retry")
    for reason, end in ends.items():
        server.reply(200, ended(protocol, reason))
        done = attempt("llm.complete", prompt="Well?")
        assert done.end == end, reason
        assert end != "failed" or done.step.error.kind == "output"


def test_content_may_be_a_list_of_parts(attempt, deploy, server):
    deploy(protocol="openai", model="m", prices={"input": 0, "output": 0})
    parts = [
        {"type": "thinking", "thinking": []},
        {"type": "text", "text": "a "},
        {"type": "text", "text": "b"},
    ]
    server.reply(200, said("openai", parts))
    assert attempt("llm.complete", prompt="Well?").step.output["text"] == "a b"
    server.reply(200, said("openai", [*parts, {"type": "refusal", "refusal": "No."}]))
    assert "refused" in attempt("llm.complete", prompt="Well?").step.error.message


def test_a_reply_that_cannot_be_read_is_neither_garbled_nor_taken_for_no_work(attempt, server, protocol):
    server.reply(200, b"not gzip", {"content-encoding": "gzip"})
    assert attempt("llm.complete", prompt="Well?").step.error.kind == "output"
    server.reply(200, json.dumps(said(protocol, "é"), ensure_ascii=False).encode("latin-1"))
    assert attempt("llm.complete", prompt="Well?").end == "retry"


def test_only_a_reply_of_one_line_is_trimmed(attempt, server, protocol):
    for reply, text in (("    a()\n    b()\n", "    a()\n    b()\n"), (" yes\n", "yes")):
        server.reply(200, said(protocol, reply))
        assert attempt("llm.complete", prompt="Well?").step.output["text"] == text
