"""Callbacks are signed or checked by the providers' own libraries wherever those can."""

import json
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import standardwebhooks
import telegram
from discord_interactions import InteractionResponseFlags, InteractionResponseType, verify_key
from slack_sdk.signature import SignatureVerifier

from tickseal.base.clock import ManualClock
from tickseal.errors import Forbidden, Unavailable
from tickseal.gateway.channel import Click, Reply
from tickseal.gateway.chat.standard_webhooks import sign, verify

REQUEST = "ab" * 16
VALUE = f"rejected:{REQUEST}"
PRESSER = telegram.User(2**51, "Ada", is_bot=False)
CLICKS = {
    "slack": {
        "type": "block_actions",
        "team": {"id": "THOST"},
        "user": {"id": "U1", "team_id": "TGUEST"},
        "actions": [{"value": VALUE}],
    },
    "discord": {"type": 3, "data": {"custom_id": VALUE}, "member": {"user": {"id": "42"}}},
    "telegram": telegram.Update(
        1, callback_query=telegram.CallbackQuery("q", PRESSER, "c", data=VALUE)
    ).to_dict(),
    "webhook": {"request": REQUEST, "verdict": "rejected", "approver": "ada"},
}
IDENTITIES = ["slack:TGUEST/U1", "discord:42", f"telegram:{2**51}", "webhook:ada"]


@pytest.fixture
def signed(secrets, discord_key):
    def request(tool, payload, skew_s=0):
        body, at = payload if isinstance(payload, str) else json.dumps(payload), int(time.time()) + skew_s
        if tool == "slack":
            body = urlencode({"payload": body})
            mac = SignatureVerifier(secrets["signing-secret"]).generate_signature(
                timestamp=str(at), body=body
            )
            headers = {"x-slack-request-timestamp": str(at), "x-slack-signature": mac}
        elif tool == "discord":
            signature = discord_key.sign(f"{at}{body}".encode()).signature.hex()
            assert verify_key(body.encode(), signature, str(at), secrets["public-key"])
            headers = {"x-signature-timestamp": str(at), "x-signature-ed25519": signature}
        elif tool == "telegram":
            headers = {"x-telegram-bot-api-secret-token": secrets["secret-token"]}
        else:
            signer = standardwebhooks.Webhook(secrets["callback-secret"])
            signature = signer.sign("e1", datetime.fromtimestamp(at, UTC), body)
            headers = {"webhook-id": "e1", "webhook-timestamp": str(at), "webhook-signature": signature}
        return headers, body.encode()

    return request


@pytest.mark.parametrize(
    ("secret", "event_id", "at", "body", "signature"),
    [
        (  # from the reference library's tests
            "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
            "msg_p5jXN8AQM9LWM0D4loKWxJek",
            1614265330,
            b'{"test": 2432232314}',
            "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
        ),
        (  # from Svix's documentation
            "whsec_plJ3nmyCDGBKInavdOK15jsl",
            "msg_loFOjxBNrRLzqYUf",
            1731705121,
            b'{"event_type":"ping","data":{"success":true}}',
            "v1,rAvfW3dJ/X/qxhsaXPOyyCGmRKsaKWcsNccKXlIktD0=",
        ),
    ],
)
def test_the_published_webhook_vectors_pass(secret, event_id, at, body, signature):
    assert sign(secret, event_id, at, body) == signature
    headers = {"webhook-id": event_id, "webhook-timestamp": str(at)}
    assert (
        verify(secret, headers | {"webhook-signature": f"v1a,x v1,y {signature}"}, body, at * 1000)
        == event_id
    )


def test_slacks_published_vector_passes(channel, secrets):
    secrets["signing-secret"] = "8f742231b10e8888abcd99yyyzzz85a5"
    body = (
        b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
        b"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
        b"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F"
        b"96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c"
    )
    headers = {
        "x-slack-request-timestamp": "1531420618",
        "x-slack-signature": "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
    }
    assert channel("slack", ManualClock("2018-07-12T18:36:58Z")).read(headers, body) == Reply()


@pytest.mark.parametrize(("tool", "identity"), list(zip(CLICKS, IDENTITIES, strict=True)))
def test_an_authentic_click_names_who_made_it(channel, signed, tool, identity):
    assert channel(tool).read(*signed(tool, CLICKS[tool]))[:3] == (REQUEST, "rejected", identity)


@pytest.mark.parametrize("tool", CLICKS)
def test_a_wrong_or_missing_header_is_refused(channel, signed, tool):
    headers, body = signed(tool, CLICKS[tool])
    for name, value in headers.items():
        flipped = value[:-1] + ("1" if value.endswith("0") else "0")
        others = {other: headers[other] for other in headers.keys() - {name}}
        for wrong in (None, "", flipped, value[:-2], value + "é", "\udcff", "9" * 5000):
            with pytest.raises(Forbidden):
                channel(tool).read(others if wrong is None else others | {name: wrong}, body)


@pytest.mark.parametrize("tool", ["slack", "discord", "webhook"])
def test_an_edited_or_stale_callback_is_refused(channel, signed, tool):
    headers, body = signed(tool, CLICKS[tool])
    with pytest.raises(Forbidden, match="signature"):
        channel(tool).read(headers, body.replace(b"rejected", b"approved"))
    for skew_s in (-330, 330):
        with pytest.raises(Forbidden, match="300 s"):
            channel(tool).read(*signed(tool, CLICKS[tool], skew_s))


@pytest.mark.parametrize(("tool", "status"), list(zip(CLICKS, [200, 400, 200, 400], strict=True)))
def test_an_authentic_body_that_is_no_click_gets_a_reply(channel, signed, tool, status):
    click = CLICKS[tool]
    bodies = ["", "{", "null", "[]", "[" * 9999, '"\\ud800"', json.dumps(click).replace(REQUEST, "../x")]
    bodies += [json.dumps(click).replace("rejected", "maybe")]
    bodies += [
        click | {key: odd} for key in click.keys() - {"team", "update_id"} for odd in (None, [], {}, 9)
    ]
    for body in bodies:
        reply = channel(tool).read(*signed(tool, body))
        assert (type(reply), reply[0]) == (Reply, status), body


def test_a_webhook_id_with_a_dot_is_refused(secrets):
    signature = sign(secrets["secret"], "a.1", 1, b"")
    headers = {"webhook-id": "a.1", "webhook-timestamp": "1", "webhook-signature": signature}
    with pytest.raises(Forbidden, match="dot"):
        verify(secrets["secret"], headers, b"", 1000)


@pytest.mark.parametrize("secret", ["", "whsec_", "whsec_YQ==", "not base64!" * 4, "é" * 32])
def test_a_malformed_webhook_secret_signs_nothing(secret):
    with pytest.raises(Unavailable, match="whsec_"):
        sign(secret, "a", 1, b"")


def test_a_blank_secret_verifies_nothing(channel, signed, secrets):
    request = signed("slack", CLICKS["slack"])
    secrets["signing-secret"] = " "
    with pytest.raises(Unavailable, match="chat/slack/signing-secret"):
        channel("slack").read(*request)


def test_a_secret_saved_on_windows_works(channel, signed, secrets):
    request = signed("slack", CLICKS["slack"])
    secrets["signing-secret"] = f"\ufeff{secrets['signing-secret']}\r"
    assert channel("slack").read(*request).verdict == "rejected"


def test_our_own_webhook_cannot_be_reflected(channel, service, notice):
    channel("webhook").post("unused", notice, "text")
    with pytest.raises(Forbidden):
        channel("webhook").read(service.sent[0].headers, service.sent[0].body)


def test_a_webhook_decision_carries_its_comment(channel, signed):
    assert channel("webhook").read(*signed("webhook", CLICKS["webhook"] | {"comment": "no"})).comment == "no"


def test_discord_gets_a_pong_and_private_answers(channel, signed):
    discord = channel("discord")
    assert discord.read(*signed("discord", {"type": 1})) == Reply(200, {"type": InteractionResponseType.PONG})
    click = discord.read(*signed("discord", {"type": 3, "data": {"custom_id": VALUE}, "user": {"id": "5"}}))
    assert click.identity == "discord:5"
    answer = discord.answer(click, "```@everyone", is_counted=False).body
    assert answer["type"] == InteractionResponseType.CHANNEL_MESSAGE_WITH_SOURCE
    assert answer["data"]["flags"] & InteractionResponseFlags.EPHEMERAL
    assert answer["data"]["content"].count("`") == 6


def test_telegram_is_answered_in_the_reply(channel, signed):
    click = channel("telegram").read(*signed("telegram", CLICKS["telegram"]))
    answer = channel("telegram").answer(click, "x" * 999, is_counted=False).body
    assert (answer["method"], answer["callback_query_id"]) == ("answerCallbackQuery", "q")
    assert len(answer["text"]) == telegram.CallbackQuery.MAX_ANSWER_TEXT_LENGTH


@pytest.mark.parametrize(
    ("path", "count"),
    [("/slack/r/1", 1), ("/other", 0), ("/slack2/r", 0), ("/slack/../r", 0), ("/slack/%2E./r", 0)],
)
def test_slack_is_answered_only_under_its_own_address(channel, service, path, count):
    service.reply = (500, {}, {})
    click = Click(REQUEST, "approved", "slack:T/U", context=service.url + path)
    assert channel("slack").answer(click, "Thanks", is_counted=True) == Reply()
    assert [sent.json["response_type"] for sent in service.sent] == ["ephemeral"] * count
    assert not any("authorization" in sent.headers for sent in service.sent)
