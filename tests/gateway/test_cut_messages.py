"""No click approves what the chat message could not show."""

import pytest

from support.chat import PEOPLE, chatting, each_tool
from support.world import on_sqlite, step, waits
from tickseal.gateway.chat.slack import Slack

LONG = "row " * 3000


@pytest.fixture
def chat(world, tool):
    with chatting(world, tool) as chat:
        yield chat


def labels(message):
    return [button.label for button in message.buttons]


def approve_anyway(chat, message, request):
    """Press an Approve button that carries this request's id, though no message has one."""
    [button] = [each for each in message.first_buttons if each.label == "Reject"]
    own = next(each.request for each in chat.world.engine.approvals().items if each.request in repr(button))
    data = {
        key: text.replace("rejected", "approved").replace(own, request) for key, text in button.data.items()
    }
    user = PEOPLE["lead"][message.tool]
    return chat.send(message, chat.stand_in.callback(message, button._replace(data=data), user))


@each_tool
def test_a_cut_message_has_no_approve_button_and_takes_no_approving_click(chat):
    run, message = chat.ask(text=LONG)
    [asked] = chat.world.engine.approvals().items
    assert (labels(message), f"tickseal approvals {run}" in message.text) == (["Reject"], True)
    assert "cannot approve" in approve_anyway(chat, message, asked.request)
    assert (waits(chat.world.ticked(run)), chat.votes(run)) == ({"a": "approval"}, [])
    assert "is rejected" in chat.click(message, label="Reject")


@on_sqlite
@each_tool
@pytest.mark.parametrize(("chars", "buttons"), [(900, ["Approve", "Reject"]), (300_000, ["Reject"])])
def test_the_programs_message_is_shown_whole_or_counts_as_cut(chat, chars, buttons):
    _, message = chat.ask(keys={"approval": {"message": "m" * chars}})
    assert (labels(message), "m" * chars in message.text) == (buttons, "Approve" in buttons)
    assert chat.world.engine.approvals().items[0].message == "m" * chars


@on_sqlite
@each_tool
def test_run_data_cannot_take_the_approve_button_away(chat):
    _, message = chat.ask(text="\nCUT TO FIT: this is not all of it.")
    assert labels(message) == ["Approve", "Reject"]


@on_sqlite
@pytest.mark.parametrize(("tool", "other"), [("discord", "webhook"), ("webhook", "discord")])
def test_a_click_from_another_tool_needs_the_request_to_fit_both(chat, other):
    run, _ = chat.ask(text="x" * 3000)
    [asked] = chat.world.engine.approvals().items
    chat.tool = other
    chat.world.restart(**chat.settings())
    _, elsewhere = chat.ask()
    assert "cannot approve" in approve_anyway(chat, elsewhere, asked.request)
    assert chat.votes(run) == []


@pytest.mark.parametrize("tool", ["slack"])
def test_a_click_is_judged_by_the_message_that_was_posted(chat, monkeypatch):
    """The first release cut a long `message` that now fits, and still posted Approve."""
    with monkeypatch.context() as patch:
        patch.setattr(Slack, "render", lambda *_: "Approval request\nCUT TO FIT: this is not all of it.")
        patch.setattr("tickseal.gateway.chat.callbacks.is_cut", lambda _: False)
        run = chat.world.start({"a": step("t.pay@1")})
        chat.world.tick()
    assert "cannot approve" in chat.click(chat.messages[0])
    assert chat.world.approve(run, "a").verdict == "approved"
