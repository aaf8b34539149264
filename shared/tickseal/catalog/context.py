"""What a handler is given, and the ways in which it can answer other than with its output."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol

from tickseal.base.values import Json


@dataclass(frozen=True)
class Connection:
    """What this deployment means by the name in a step's `config.connection`."""

    name: str
    url: str
    credential: str | None = field(repr=False)
    headers: dict[str, str] = field(repr=False)  # for each request: lower-case names, with the credential
    deduplicates: bool
    key_header: str  # where the provider looks for the idempotency key
    options: dict[str, Json]


class Watch(Protocol):
    """What joins a call that is under way to its worker."""

    def is_cancelled(self) -> bool: ...

    def left_s(self) -> float: ...

    def charged(self, cost: float) -> None:
        """The call has charged this much in all."""


@dataclass
class Context:
    idempotency_key: str
    attempt: int
    run_id: str
    step_id: str
    tenant: str
    actor: str
    config: Any
    secrets: Mapping[str, str] = field(repr=False)
    deadline: datetime  # when this attempt is killed
    memo: Json  # what the last `Pending` of this step carried
    log: logging.LoggerAdapter[logging.Logger]
    timeout_s: float = 60  # of one attempt of this step
    connection: Connection | None = None
    private_hosts: Sequence[str] = ()  # those that a URL from a run's data may name
    _watch: Watch | None = field(default=None, repr=False)
    _cost: float = field(default=0, init=False, repr=False)

    @property
    def cancelled(self) -> bool:
        """Whether the run, or the list that this step is in, is stopping, or a shared call's time is up."""
        return self._watch is not None and self._watch.is_cancelled()

    @property
    def left_s(self) -> float:
        """The seconds until this attempt is ended."""
        return self.timeout_s if self._watch is None else self._watch.left_s()

    @property
    def cost(self) -> float:
        """What this attempt has charged so far."""
        return self._cost

    @cost.setter
    def cost(self, cost: float) -> None:
        self._cost = _amount(cost, "The sum of the costs")
        if self._watch:
            self._watch.charged(self._cost)

    def charge(self, cost: float) -> None:
        """Add to what this run has spent. It counts even if the attempt then raises."""
        self.cost += _amount(cost, "A cost")


class Permanent(Exception):
    """The step failed, and trying again would not help.

    Nothing is in doubt, unless `may_have_acted` says that the work may be done but has no usable output.
    """

    may_have_acted = False

    def __init__(self, *args: object, may_have_acted: bool = False) -> None:
        super().__init__(*args)
        self.may_have_acted = may_have_acted


class RetryAfter(Exception):
    """Try again after this many seconds or, with none, after the step's backoff.

    Nothing happened, unless `may_have_acted` says otherwise.
    """

    may_have_acted = False

    def __init__(
        self, seconds: float | None = None, message: str = "", *, may_have_acted: bool = False
    ) -> None:
        self.may_have_acted = may_have_acted
        self.seconds = None if seconds is None else _amount(seconds, "RetryAfter's seconds")
        when = "later" if seconds is None else f"after {seconds:g} s"
        super().__init__(message or f"The handler asked to be tried again {when}.")


@dataclass(frozen=True)
class Pending:
    """The work goes on elsewhere. Call the handler again after this many seconds, with `ctx.memo`."""

    after: float = 60
    memo: Json = None

    def __post_init__(self) -> None:
        _amount(self.after, "Pending's after")


def _amount(number: float, what: str) -> float:
    if not math.isfinite(number) or number < 0:
        raise ValueError(f"{what} must be a finite number that is not negative, not {number!r}.")
    return float(number)
