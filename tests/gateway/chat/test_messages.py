"""What each channel sends, read by the provider's own library where it has one."""

import re
import socket
import subprocess
import sys
import traceback
from pathlib import Path

import pytest
import standardwebhooks
import telegram
import yaml
from slack_sdk.models.blocks import Block

from tickseal.errors import Unavailable
from tickseal.gateway.chat import calls

TOOLS = ["slack", "discord", "telegram", "webhook"]
HOSTILE = "``` <!channel> @everyone :tada: /start 😀 " * 999


@pytest.fixture
def exchange(channel, service, notice):
    def post_and_close(tool):
        opened, hostile = channel(tool), notice._replace(input={"note": HOSTILE})
        text = opened.render(hostile)
        opened.close("55", opened.post("55", hostile, text), text, HOSTILE)
        return text, *service.sent[-2:]

    return post_and_close


def test_slack_gets_literal_text_and_loses_its_buttons(exchange, notice):
    text, posted, closed = exchange("slack")
    assert (posted.line, closed.line) == ("POST /slack/chat.postMessage", "POST /slack/chat.update")
    assert posted.headers["authorization"] == "Bearer 123:hush"
    assert (closed.json["channel"], closed.json["ts"]) == ("C1", "1.2")
    for sent in (posted, closed):
        blocks = Block.parse_all(sent.json["blocks"])
        assert [block.to_dict() for block in blocks] == sent.json["blocks"]  # to_dict validates
        [literal] = sent.json["blocks"][0]["elements"]
        assert literal["type"] == "rich_text_preformatted"
        assert literal["elements"][0]["text"].startswith(text)
        assert "channel" not in sent.json["text"]
    values = [button["value"] for button in posted.json["blocks"][1]["elements"]]
    assert values == [f"rejected:{notice.request}"]  # as the input is cut
    assert len(closed.json["blocks"]) == 1


def test_discord_gets_one_code_block_and_loses_its_buttons(exchange):
    text, posted, closed = exchange("discord")
    assert posted.line == "POST /discord/channels/55/messages"
    assert closed.line == "PATCH /discord/channels/55/messages/77"
    assert posted.json["content"] == f"```\n{text}\n```"
    for sent in (posted, closed):
        assert re.fullmatch("```\n[^`]+\n```", sent.json["content"])
        assert len(sent.json["content"].encode("utf-16-le")) <= 4000
        assert sent.json["allowed_mentions"] == {"parse": []}
    assert (len(posted.json["components"][0]["components"]), closed.json["components"]) == (1, [])


def test_telegram_gets_all_its_text_preformatted_and_loses_its_buttons(exchange):
    text, posted, closed = exchange("telegram")
    assert posted.line == "POST /telegram/bot123:hush/sendMessage"
    assert (closed.line, closed.json["message_id"]) == ("POST /telegram/bot123:hush/editMessageText", 7)
    for sent, count in ((posted, 1), (closed, 0)):
        envelope = {"message_id": 7, "date": 1, "chat": {"id": 55, "type": "group"}}
        message = telegram.Message.de_json(sent.json | envelope)
        assert list(message.parse_entities(["pre"]).values()) == [message.text]
        assert message.text.startswith(text)
        assert message.entities[0].length <= telegram.constants.MessageLimit.MAX_TEXT_LENGTH
        buttons = [button for row in message.reply_markup.inline_keyboard for button in row]
        assert [len(one.callback_data) <= one.MAX_CALLBACK_DATA for one in buttons] == [True] * count


def test_webhook_events_verify_and_keep_their_ids(exchange, secrets, notice):
    text, *events = exchange("webhook")
    receiver = standardwebhooks.Webhook(secrets["secret"])
    asked, closed = (receiver.verify(event.body, event.headers) for event in events)
    assert (asked["type"], closed["type"]) == ("approval.requested", "approval.closed")
    assert (asked["data"]["text"], asked["data"]["input"]) == (text, {"note": HOSTILE})
    assert asked["data"]["request"] == closed["data"]["request"] == notice.request
    ids = [event.headers["webhook-id"] for event in (*events, *exchange("webhook")[1:])]
    assert ids[:2] == ids[2:]
    assert ids[0] != ids[1]


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize(("status", "cause"), [(429, "rate limited for 7 s"), (500, "500"), (307, "307")])
def test_a_refusal_names_its_cause_and_no_credential(channel, service, notice, tool, status, cause):
    echo = dict.fromkeys(["error", "message", "description"], "bad 123:hush or 123%3Ahush")
    service.reply = (status, echo, {"Retry-After": "7", "Location": service.url})
    with pytest.raises(Unavailable, match=cause) as raised:
        channel(tool).post("55", notice, "text")
    assert "hush" not in str(raised.value)
    assert len(service.sent) == 1


@pytest.mark.parametrize("tool", TOOLS[:3])
@pytest.mark.parametrize("body", [{"ok": False}, {"ok": True}, [], None])
def test_a_200_that_names_no_message_is_a_failure(channel, service, notice, tool, body):
    service.reply = (200, body, {})
    with pytest.raises(Unavailable):
        channel(tool).post("55", notice, "text")


def test_an_oversized_reply_is_not_believed(channel, service, notice):
    service.reply = (200, {"id": "7" * calls.REPLY_BYTES_MAX}, {})
    with pytest.raises(Unavailable):
        channel("discord").post("55", notice, "text")


@pytest.mark.parametrize(
    ("tool", "status", "body"),
    [
        ("slack", 200, {"ok": False, "error": "message_not_found"}),
        ("discord", 404, {"code": 10008}),
        ("telegram", 400, {"ok": False, "description": "Bad Request: message to edit not found"}),
        ("webhook", 410, {}),
    ],
)
def test_a_message_that_is_gone_is_closed_but_an_outage_is_not(channel, service, notice, tool, status, body):
    reference = channel(tool).post("55", notice, "text")
    service.reply = (status, body, {})
    channel(tool).close("55", reference, "text", "Expired")
    service.reply = (503, {}, {})
    with pytest.raises(Unavailable):
        channel(tool).close("55", reference, "text", "Expired")


@pytest.mark.parametrize(("token", "cause"), [("123:hush", "timed out"), ("123:hush now", "malformed")])
def test_a_silent_tool_or_a_bad_token_leaks_nothing(channel, secrets, notice, monkeypatch, token, cause):
    secrets["bot-token"] = token
    monkeypatch.setattr(calls, "TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("TICKSEAL_CHAT_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(Unavailable, match=cause) as raised:
            channel("telegram").post("55", notice, "text")
    assert "hush" not in "".join(traceback.format_exception(raised.value))


def test_the_variable_beats_the_settings_which_beat_the_target(channel, service, notice, monkeypatch):
    chat, target = {"webhook": {"url": f"{service.url}/set"}}, f"{service.url}/target?a=1"
    channel("webhook", chat=chat).post(target, notice, "text")
    monkeypatch.delenv("TICKSEAL_CHAT_URL")
    channel("webhook", chat=chat).post(target, notice, "text")
    channel("webhook").post(target, notice, "text")
    assert [sent.line for sent in service.sent] == ["POST /webhook", "POST /set", "POST /target?a=1"]


@pytest.mark.parametrize(
    "url", ["http://chat.invalid/a", "ftp://127.0.0.1", "https://", "http://a:b@127.0.0.1"]
)
def test_an_unsafe_address_is_refused_before_connecting(channel, notice, monkeypatch, url):
    monkeypatch.delenv("TICKSEAL_CHAT_URL")
    monkeypatch.setattr(socket, "create_connection", lambda *_: pytest.fail("It connected."))
    with pytest.raises(Unavailable, match="must be https"):
        channel("webhook").post(url, notice, "text")


def test_no_tool_is_imported_until_it_is_used():
    script = "import sys, tickseal.gateway.chat; print([m for m in sys.modules if '.chat.' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_the_slack_manifest_asks_for_one_scope_and_for_clicks():
    page = (Path(__file__).parents[3] / "docs/chat/slack.md").read_text()
    manifest = yaml.safe_load(re.search("```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert manifest["oauth_config"]["scopes"] == {"bot": ["chat:write"]}
    assert manifest["settings"]["interactivity"]["request_url"].endswith("/callbacks/slack")
