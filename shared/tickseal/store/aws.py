"""Calls to one AWS service: a client made on first use, bounded retries, and failures put in words."""

import os
import random
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tickseal.errors import Unavailable

Reply = dict[str, Any]

# The SDK's defaults wait for minutes, which is longer than a tick has to spare.
_CONFIG = Config(
    retries={"mode": "standard", "total_max_attempts": 3},
    connect_timeout=2,
    read_timeout=5,
    max_pool_connections=64,
)
_BUSY_ATTEMPTS_MAX = 8
_BUSY_SECONDS_MAX = 5
_BUSY = {
    "TransactionConflict",
    "TransactionConflictException",
    "TransactionInProgressException",
    "ThrottlingError",
    "ThrottlingException",
    "ProvisionedThroughputExceeded",
    "ProvisionedThroughputExceededException",
    "RequestLimitExceeded",
    "TooManyUpdates",
}
_CREDENTIALS_FIX = "Check your AWS credentials and what they may do."
_FIXES = dict.fromkeys(_BUSY, "It is busy, so try again.") | {
    "AccessDenied": _CREDENTIALS_FIX,
    "AccessDeniedException": _CREDENTIALS_FIX,
    "ExpiredTokenException": _CREDENTIALS_FIX,
    "UnrecognizedClientException": _CREDENTIALS_FIX,
    "NoCredentialsError": _CREDENTIALS_FIX,
    "NoRegionError": "Set AWS_DEFAULT_REGION.",
    "NoSuchBucket": "Check the bucket's name.",
    "ResourceNotFoundException": "Check its name and the region, and that the stack is deployed.",
}

_session_lock = threading.Lock()  # clients are thread-safe, but the session that makes them is not


def _renew_session_lock() -> None:
    """A forked child has none of its parent's other threads, so one that held the lock never frees it."""
    global _session_lock
    _session_lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_session_lock)


def parameter_prefix(table: str) -> str:
    return f"/tickseal/{table}/"


class Refused(Exception):
    """The service gave the answer that the caller named as `refusal`."""

    def __init__(self, reply: Reply, repeated: bool) -> None:
        self.reply = reply
        self.repeated = repeated  # an earlier try of this request may have landed


class Service:
    def __init__(self, name: Any, subject: str) -> None:
        self._name = name
        self._subject = subject
        self._client: Any = None

    def call(self, operation: str, refusal: str | None = None, **request: Any) -> Reply:
        """Call one operation. Raises `Refused` for the error code `refusal`, and Unavailable for any other.

        It retries conflicts and throttles, which the SDK does not when they happen inside a transaction.
        """
        give_up_at = time.monotonic() + _BUSY_SECONDS_MAX
        attempt, repeated = 0, False
        with self.explaining():
            send = getattr(self._connected(), operation)
            while True:
                attempt += 1
                try:
                    return dict(send(**request))
                except ClientError as error:
                    repeated |= bool(error.response.get("ResponseMetadata", {}).get("RetryAttempts"))
                    codes = _codes(error)
                    if codes == {refusal}:
                        raise Refused(dict(error.response), repeated) from None
                    if not codes & _BUSY or attempt == _BUSY_ATTEMPTS_MAX or time.monotonic() > give_up_at:
                        raise
                time.sleep(random.uniform(0, min(0.02 * 2**attempt, 1)))

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            raise self._unavailable(error, _codes(error)) from error
        except BotoCoreError as error:
            raise self._unavailable(error, [type(error).__name__]) from error

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _connected(self) -> Any:
        with _session_lock:
            try:
                self._client = self._client or boto3.client(self._name, config=_CONFIG)
            except ValueError as error:  # a malformed endpoint or region
                raise self._unavailable(error, []) from error
            return self._client

    def _unavailable(self, error: Exception, codes: Collection[str]) -> Unavailable:
        default = "Check the network and your AWS settings, then try again."
        fix = next((_FIXES[code] for code in sorted(codes) if code in _FIXES), default)
        return Unavailable(f"Cannot use {self._subject}: {str(error).rstrip('.')}. {fix}")


def _codes(error: ClientError) -> set[str]:
    """The error's code or, for a cancelled transaction, those of the actions that failed."""
    reasons = {reason.get("Code", "None") for reason in error.response.get("CancellationReasons", ())}
    return reasons - {"None"} or {error.response.get("Error", {}).get("Code", "")}
