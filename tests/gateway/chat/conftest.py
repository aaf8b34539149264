"""A loopback server that records what a channel sends, and channels that point at it."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest
from nacl.signing import SigningKey

from tickseal.base.clock import SystemClock
from tickseal.gateway.channel import Notice
from tickseal.gateway.chat import open_channel
from tickseal.settings import Settings

ACCEPTED = {"ok": True, "channel": "C1", "ts": "1.2", "id": "77", "result": {"message_id": 7}}


class Recorder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.sent.append(
            SimpleNamespace(
                line=f"{self.command} {self.path}", headers=headers, body=body, json=json.loads(body)
            )
        )
        status, reply, headers = self.server.reply
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_PATCH = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.sent, server.reply = [], (200, ACCEPTED, {})
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("TICKSEAL_CHAT_URL", server.url)
        Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def discord_key():
    return SigningKey(b"k" * 32)


@pytest.fixture
def secrets(discord_key):
    return {
        "bot-token": "123:hush",
        "signing-secret": "slack-secret",
        "public-key": bytes(discord_key.verify_key).hex(),
        "secret-token": "telegram-secret",
        "secret": "whsec_" + "A" * 32,
        "callback-secret": "whsec_" + "B" * 32,
    }


@pytest.fixture
def channel(service, secrets):
    """On the system's clock by default, as the providers' libraries read no other."""

    def opened(tool, clock=None, **settings):
        return open_channel(tool, Settings(**settings), secrets.__getitem__, clock or SystemClock())

    return opened


@pytest.fixture
def notice():
    return Notice(
        request="ab" * 16,
        tenant="default",
        workflow="refund",
        version=3,
        run_id="A1",
        step="pay",
        uses="shop.pay",
        tier="T2",
        message="Refund Ada",
        input={"to": "ada", "amount": 2**64 + 1},
        input_hash="sha256:" + "0" * 64,
        config={"currency": "EUR"},
        quorum=1,
        expires_at=1893456000000,
    )
