"""What the client would send to a stack. The pool is replaced, so nothing leaves this process."""

import hashlib
import hmac

import pytest

from tickseal import Client
from tickseal.errors import Forbidden, InvalidInput
from tickseal.net.client import Reply

STACK = "https://abc.execute-api.eu-west-2.amazonaws.com"
JSON = {"content-type": "application/json"}


@pytest.fixture
def sent(monkeypatch):
    requests = []

    def exchange(method, url, headers, body, limits, sockets):
        requests.append((url, {name.lower(): value for name, value in headers.items()}))
        if len(requests) == 1:
            return Reply(303, {"location": "https://bucket.invalid/reply"}, b"")
        return Reply(200, JSON, b"[]")

    monkeypatch.setattr("tickseal.api.transport.exchange", exchange)
    return requests


def test_a_request_is_signed_for_the_region_of_its_url_and_a_presigned_one_is_not(sent):
    assert Client(STACK + "/", caller="arn:aws:iam::1:user/a").attempts("r", "pay[3]") == []
    (url, headers), (_, to_bucket) = sent
    assert url.path == "/v1/tenants/default/runs/r/steps/pay%5B3%5D/attempts"
    assert (headers.keys(), to_bucket) == ({"authorization", "x-amz-date"}, {})
    # Signature Version 4, worked out apart from botocore. Outside S3, the path is encoded twice.
    date = headers["x-amz-date"]
    scope = f"{date[:8]}/eu-west-2/execute-api/aws4_request"
    lines = ["GET", url.path.replace("%", "%25"), "", f"host:{url.host}", f"x-amz-date:{date}", ""]
    request = "\n".join([*lines, "host;x-amz-date", hashlib.sha256().hexdigest()])
    signed = "\n".join(["AWS4-HMAC-SHA256", date, scope, hashlib.sha256(request.encode()).hexdigest()])
    key = b"AWS4testing"
    for part in [*scope.split("/"), signed]:
        key = hmac.digest(key, part.encode(), "sha256")
    assert headers["authorization"].endswith(f"{scope}, SignedHeaders=host;x-amz-date, Signature={key.hex()}")


def test_missing_credentials_are_explained(sent, monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)
    with pytest.raises(Forbidden, match="AWS_PROFILE"):
        Client(STACK).public_keys()
    assert sent == []


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://stack.invalid", "Plain http"),
        ("http://127.0.0.1.invalid", "Plain http"),
        ("http://localhost@stack.invalid", "Plain http"),
        ("stack.invalid", "not a URL"),
        ("https://stack.invalid:port", "not a URL"),
        ("https://stack.invalid/v1/tenants/default", "more than its root"),
    ],
)
def test_an_unsafe_or_mistyped_url_is_refused(sent, url, cause):
    with pytest.raises(InvalidInput, match=cause):
        Client(url)
