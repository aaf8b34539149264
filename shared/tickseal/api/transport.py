"""Gets a client's request to a stack and its reply back: signing, safe retries and the gateway's refusals."""

import json
import os
import random
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from tickseal.api.replies import JSON, error_of
from tickseal.base.clock import Clock
from tickseal.errors import Forbidden, InvalidInput, TicksealError, Unavailable
from tickseal.net.client import Failed, Limits, NotSent, NotTrusted, Reply, Sockets, Unreadable, exchange
from tickseal.net.urls import LOOPBACK, BadUrl, Url, parse

CALLER_HEADER = "X-Tickseal-Sandbox-Caller"
CALLER_VARIABLE = "TICKSEAL_SANDBOX_CALLER"
ATTEMPTS_MAX = 4
BACKOFF_MS = 200

# API Gateway itself gives up after 30 s. An export from the bucket may be long, and take long.
_LIMITS = Limits(total_s=3600, reply_bytes=2**40, silence_s=60)
_REGION = re.compile(r".+\.execute-api\.([a-z0-9-]+)\.amazonaws\.com(\.cn)?")
_CHECK_URL = "Check the URL in --api or TICKSEAL_API"
_UNKNOWN = "The change may or may not have been made, so look before you try again."


class Transport:
    def __init__(self, url: str, caller: str | None, clock: Clock) -> None:
        without_user = re.sub("//[^/]*@", "//", url)
        parsed = _safe_url(without_user)
        if without_user != url or re.search(r"[?#].|/v1/tenants", url):
            raise InvalidInput("The API's URL has more than its root. Remove any user, query or /v1/tenants.")
        self.url, self._host = str(parsed).rstrip("/"), parsed.host
        self._caller = (caller or os.environ.get(CALLER_VARIABLE, "")).strip()
        self._clock = clock
        self._sockets = Sockets()

    def close(self) -> None:
        self._sockets.close()

    def call(self, method: str, target: str, body: bytes | None, *, is_repeatable: bool) -> bytes:
        """The result's bytes. Unless it `is_repeatable`, a request that may have landed is not sent again."""
        url = self.url + target
        reply = self._send(method, url, body, lambda: self._headers(method, url, body), is_repeatable)
        if reply.status == 303 and "location" in reply.headers:
            try:
                return self.presigned("GET", reply.headers["location"])
            except TicksealError as fault:
                raise Unavailable(f"The request succeeded, but its result did not arrive. {fault}") from None
        if reply.status == 200 and "json" in reply.headers.get("content-type", ""):
            return reply.data
        raise error_of(reply.data) or self._gateway_error(reply, method, target, is_repeatable)

    def presigned(self, method: str, url: str, body: bytes | None = None) -> bytes:
        """The URL is its own authority, so no identity goes with it."""
        host = _safe_url(url).host
        reply = self._send(method, url, body, dict, True)
        if reply.status != 200:
            code = re.search(rb"<Code>(\w+)</Code>", reply.data)
            raise Unavailable(
                f"{host} refused a large value with status {reply.status}"
                f"{f' ({code[1].decode()})' if code else ''}. Try again, or check the stack's bucket."
            )
        return reply.data

    def _send(
        self, method: str, url: str, body: bytes | None, headers: Callable[[], dict[str, str]], repeats: bool
    ) -> Reply:
        address, attempt = _safe_url(url), 0
        while True:
            attempt += 1
            try:
                reply = exchange(method, address, headers(), body, _LIMITS, sockets=self._sockets)
            except Failed as fault:
                is_harmless = repeats or isinstance(fault, NotSent)
                if attempt == ATTEMPTS_MAX or not is_harmless or isinstance(fault, NotTrusted | Unreadable):
                    raise Unavailable(
                        f"No reply from {address.authority}: {fault.cause}. "
                        + (f"{_CHECK_URL}, and the network." if is_harmless else _UNKNOWN)
                    ) from None
            else:
                is_passing = reply.status in (502, 503, 504) or (
                    reply.status == 500 and not error_of(reply.data)
                )
                if attempt == ATTEMPTS_MAX or not (reply.status == 429 or (repeats and is_passing)):
                    return reply
            self._clock.sleep_ms(round(BACKOFF_MS * 2 ** (attempt - 1) * random.uniform(0.5, 1)))

    def _headers(self, method: str, url: str, body: bytes | None) -> dict[str, str]:
        headers = {"Content-Type": JSON} if body else {}
        if self._host not in LOOPBACK:
            return self._signed(method, url, body, headers)
        if not re.fullmatch(r"(arn:[ -~]+)?", self._caller):
            raise InvalidInput(
                f"The sandbox's caller {self._caller!r:.200} is no ARN. "
                f"Set {CALLER_VARIABLE} like arn:aws:iam::123456789012:user/lead."
            )
        return headers | ({CALLER_HEADER: self._caller} if self._caller else {})

    def _signed(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> dict[str, str]:
        session = self._session
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

        try:
            named = _REGION.fullmatch(self._host)
            region = (
                named[1] if named else os.environ.get("AWS_REGION") or session.get_config_variable("region")
            )
            if not region:
                raise InvalidInput(f"{self.url} names no region to sign for. Set AWS_DEFAULT_REGION.")
            if (credentials := session.get_credentials()) is None:
                raise NoCredentialsError
            request = AWSRequest(method, url, headers, body)
            SigV4Auth(credentials.get_frozen_credentials(), "execute-api", region).add_auth(request)
        except (BotoCoreError, ClientError) as fault:
            raise Forbidden(
                f"Cannot sign the request: {str(fault).rstrip('.')}. Log in to AWS, or set AWS_PROFILE."
            ) from None
        return dict(request.headers.items())

    @cached_property
    def _session(self) -> Any:
        try:
            from botocore.session import Session
        except ModuleNotFoundError:
            raise InvalidInput(
                "Signing a request needs botocore. Install it with: pip install 'tickseal[aws]'"
            ) from None
        return Session()

    def _gateway_error(self, reply: Reply, method: str, target: str, is_repeatable: bool) -> TicksealError:
        """For a reply that did not come from tickseal."""
        try:
            # Its first line only: a refused signature comes back with the request, session token included.
            said = f" ({json.loads(reply.data)['message'].splitlines()[0]:.300})"
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            said = ""
        start = f"{self.url} answered with status {reply.status}{said}."
        if reply.status in (401, 403):
            return Forbidden(
                f"{start} Check that your AWS credentials are current, and are allowed execute-api:Invoke "
                f"on {method} {target.partition('?')[0]}."
            )
        if reply.status == 413:
            return InvalidInput(f"{start} The request is too large. Send less.")
        if reply.status == 429:
            return Unavailable(f"{start} It is busy, so try again.")
        if reply.status >= 500:
            return Unavailable(
                f"{start} The stack's logs have the cause. {'Try again.' if is_repeatable else _UNKNOWN}"
            )
        return Unavailable(f"{start} That is not tickseal's API. {_CHECK_URL}.")


def _safe_url(text: str) -> Url:
    try:
        url = parse(text)
    except BadUrl:
        raise InvalidInput(
            f"{text!r:.200} is not a URL. Write it like https://HOST or http://127.0.0.1:PORT."
        ) from None
    if not url.is_private_in_transit:
        raise InvalidInput(f"Plain http to {url.host} would expose credentials and data. Use https.")
    return url
