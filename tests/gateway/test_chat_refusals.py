"""Callbacks and forgeries that must decide nothing. Where it can, a test ends with the click that counts."""

import pytest
from pydantic import BaseModel

from support import tamper
from support.chat import PEOPLE, chatting, each_tool
from support.world import Args, step, wait, waits
from tickseal import Context
from tickseal.api.http import Request, handle
from tickseal.base.values import canonical
from tickseal.errors import Conflict, Forbidden
from tickseal.gateway.hints import HANDLE_KIND
from tickseal.sandbox.chat.stand_in import ChatStandIn
from tickseal.store.port import NO_TENANT, DocumentKey

signing_tools = pytest.mark.parametrize("tool", ["slack", "discord", "webhook"])  # Telegram signs nothing
one_tool = pytest.mark.parametrize("tool", ["slack"])


@pytest.fixture
def chat(world, tool):
    with chatting(world, tool) as chat:
        yield chat


def assert_undecided(chat, run, votes=()):
    assert waits(chat.world.ticked(run)) == {"a": "approval"}
    assert (chat.votes(run), chat.world.calls()) == (list(votes), [])


def assert_a_good_click_counts(chat, run, message, person="lead"):
    chat.click(message, person)
    assert chat.world.ticked(run).state == "completed"
    assert [call["run"] for call in chat.world.calls()] == [run]


def assert_forbidden(chat, callback):
    with pytest.raises(Forbidden):
        chat.world.engine.callback(chat.tool, *callback)
    assert chat.deliver(chat.tool, callback).status == 401


def request_id(world, run, name="a"):
    return tamper.vote(world, run, name)["binding"]["request"]


@each_tool
def test_a_wrong_or_missing_signature_is_refused(chat):
    run, message = chat.ask()
    good = chat.callback(message)
    assert_forbidden(chat, ChatStandIn(chat.world.clock).callback(message, message.buttons[0], "1001"))
    for name in good.headers.keys() - {"content-type"}:
        assert_forbidden(chat, good._replace(headers={k: v for k, v in good.headers.items() if k != name}))
        for wrong in ("", "é", good.headers[name][::-1]):
            assert_forbidden(chat, good._replace(headers=good.headers | {name: wrong}))
    assert_undecided(chat, run)
    assert_a_good_click_counts(chat, run, message)


@signing_tools
def test_a_signed_decision_cannot_be_moved_to_another_run(chat):
    (run, message), (other, _) = chat.ask(), chat.ask()
    good = chat.callback(message)
    moved = good.body.replace(*(request_id(chat.world, each).encode() for each in (run, other)))
    assert moved != good.body
    assert_forbidden(chat, good._replace(body=moved))
    assert_undecided(chat, other)
    assert_a_good_click_counts(chat, run, message)


@signing_tools
def test_a_stale_timestamp_is_refused(chat):
    run, message = chat.ask()
    callback = chat.callback(message)
    chat.world.clock.advance("301s")
    assert_forbidden(chat, callback)
    assert_undecided(chat, run)
    assert_a_good_click_counts(chat, run, message)


@each_tool
def test_a_replay_is_no_second_vote(chat):
    run, message = chat.ask("t.wire@1")
    callback = chat.callback(message)
    assert "Your vote is in" in chat.send(message, callback)
    assert "already voted" in chat.send(message, callback)
    assert_undecided(chat, run, [("lead", "approved")])
    assert_a_good_click_counts(chat, run, message, "oncall")


@each_tool
def test_a_replay_does_not_approve_the_step_when_it_asks_again(chat):
    run, first = chat.ask("t.once@1", {"approval": {}}, script=["crash"])
    callback = chat.callback(first)
    chat.send(first, callback)
    chat.world.tick()
    chat.world.engine.resolve(run, "a", "retry")
    chat.world.tick()
    assert "Nothing was changed" in chat.send(first, callback)
    assert (waits(chat.world.ticked(run)), len(chat.world.calls())) == ({"a": "approval"}, 1)
    chat.click(chat.messages[1])
    assert chat.world.ticked(run).state == "completed"


@one_tool
def test_the_same_user_id_in_another_workspace_is_refused(chat):
    run, message = chat.ask()
    assert "may not decide" in chat.click(message, user=PEOPLE["lead"]["slack"].replace("SANDBOX", "OTHER"))
    assert_undecided(chat, run)
    assert_a_good_click_counts(chat, run, message)


@each_tool
def test_a_stranger_someone_who_is_no_approver_and_the_starter_are_refused(chat):
    run, message = chat.ask()
    stranger = chat.stand_in.services[chat.tool].stranger
    for label in ("Approve", "Reject"):
        assert "may not decide" in chat.click(message, label=label, user=stranger)
        assert "may not decide" in chat.click(message, "intern", label)
    assert "started this run" in chat.click(message, "starter")
    assert_undecided(chat, run)
    assert message.buttons
    assert_a_good_click_counts(chat, run, message)


@each_tool
def test_one_person_has_one_vote_through_any_tools(chat):
    run, message = chat.ask("t.wire@1")
    chat.click(message)
    with pytest.raises(Conflict, match="already voted"):
        chat.world.approve(run, "a")
    # A message of another tool, with its buttons pointed at this request.
    chat.tool = "telegram" if chat.tool == "slack" else "slack"
    chat.world.restart(**chat.settings())
    other, elsewhere = chat.ask()
    ids = request_id(chat.world, other), request_id(chat.world, run)
    elsewhere.first_buttons = [
        button._replace(data={key: text.replace(*ids) for key, text in button.data.items()})
        for button in elsewhere.buttons
    ]
    assert "already voted" in chat.click(elsewhere)
    assert_undecided(chat, run, [("lead", "approved")])
    assert_a_good_click_counts(chat, run, elsewhere, "oncall")


@each_tool
def test_a_button_pointed_at_another_run_step_or_input_in_the_table_decides_nothing(chat):
    world = chat.world
    run = world.start({"a": step("t.pay@1", n="${{ input.n }}"), "b": step("t.pay@1")}, {"n": 1})
    world.tick()
    twin, dearer = (world.engine.start("flow", {"n": n}) for n in (1, 1000))
    world.tick()
    wanted = request_id(world, run)
    [message] = [each for each in chat.messages if wanted in repr(each.buttons)]
    handle = DocumentKey(NO_TENANT, HANDLE_KIND, wanted)

    def point_at(run_id, name):
        body = canonical(["default", run_id, name])
        assert world.store.put_document(handle, body, world.store.document(handle).revision)

    for place in [(twin, "a"), (run, "b"), (dearer, "a")]:
        point_at(*place)
        assert "Nothing was changed" in chat.click(message)
    world.tick()
    assert ([chat.votes(each) for each in (run, twin, dearer)], world.calls()) == ([[], [], []], [])
    point_at(run, "a")
    chat.click(message)
    world.tick()
    assert [(call["run"], call["step"], call["n"]) for call in world.calls()] == [(run, "a", 1)]


@one_tool
def test_a_real_vote_copied_into_another_run_runs_nothing(chat):
    (run, message), (other, _) = chat.ask(), chat.ask()
    chat.click(message)
    copy = tamper.records(chat.world, run)[-1]._replace(seq=tamper.records(chat.world, other)[-1].seq + 1)
    assert b'"voted"' in copy.body
    assert chat.world.store.write(tamper.key_of(other), copy, {"due_at": chat.world.clock.now_ms()})
    chat.world.tick()
    assert list(chat.world.in_review()) == [other]
    assert [call["run"] for call in chat.world.calls()] == [run]


@each_tool
@pytest.mark.parametrize("end", ["timeout", "expiry", "cancel"])
def test_a_click_after_expiry_or_cancel_is_refused_before_and_after_a_tick_notices(chat, end):
    world = chat.world
    if end == "expiry":
        world.restart(**chat.settings(expiry="1h"))
    run, message = chat.ask(keys={"approval": {"timeout": "1h"}} if end == "timeout" else None)
    if end == "cancel":
        world.engine.cancel(run)
    else:
        world.clock.advance("1h")
    assert "Nothing was changed" in chat.click(message)
    assert world.ticked(run).state == ("cancelled" if end == "cancel" else "failed")
    assert "Nothing was changed" in chat.click(message)
    assert (chat.votes(run), world.calls(), message.buttons) == ([], [], [])
    assert ("Cancelled" if end == "cancel" else "Expired") in message.text


@each_tool
def test_get_and_head_decide_nothing_even_when_signed(chat):
    run, message = chat.ask()
    for method in ("GET", "HEAD"):
        headers, body = callback = chat.callback(message)
        assert chat.deliver(chat.tool, callback, method).status == 405
        request = Request(method, f"/callbacks/{chat.tool}", "", body, "local:lead", headers)
        assert handle(chat.world.engine, None, request).status == 404
    assert_undecided(chat, run)
    assert_a_good_click_counts(chat, run, message)


@one_tool
@pytest.mark.parametrize(("role", "key"), [("engine", "engine"), ("gateway", "operator")])
def test_an_approval_written_straight_into_the_table_runs_nothing(chat, role, key):
    run, message = chat.ask()
    tamper.forge(chat.world, run, role, tamper.vote(chat.world, run, "a"), signed_by=key)
    chat.world.tick()
    assert (list(chat.world.in_review()), chat.world.calls()) == ([run], [])
    assert "Approved" not in message.text


@one_tool
def test_an_approval_returned_by_a_handler_is_only_its_output(chat):
    world = chat.world

    class Claim(BaseModel, extra="allow"):
        pass

    @world.registry.handler("t.claim", version=1, effect="pure")
    def claim(args: Args, ctx: Context) -> Claim:
        return Claim(**vote)

    run = world.start({"a": step("t.pay@1"), "w": wait("go"), "claim": step("t.claim@1", ["w"])})
    world.tick()
    vote = tamper.vote(world, run, "a")
    world.restart(**chat.settings())  # so that new workers know the vote
    world.engine.signal(run, "go")
    assert world.ticked(run).steps["claim"].output == vote
    assert_undecided(chat, run)
    assert_a_good_click_counts(chat, run, chat.messages[0])
