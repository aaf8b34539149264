"""What a tick needs from whatever calls the handlers."""

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

from msgspec import Struct

from tickseal.run.attempts import Group

CALLS_IN_A_PROCESS_MAX = 500  # each may have a connection, and Lambda allows a process 1,024 descriptors
CANCELLED_MS = 500  # how long a call that is to be ended has to return by itself

BEGUN = b""  # in place of a reply: the handler has been called, and its reply is still to come


class Terms(Struct):
    timeout_ms: int
    group: Group | None = None
    secrets: list[str] = []  # to mask in what its process writes
    # If it has a permit: how long that lasts. It does not begin later, and `collect` says when it has begun.
    permit_ms: int | None = None
    delay_ms: int = 0  # how late it may begin and still have its whole timeout
    is_cancelled: bool = False  # already


class Vacancy(Struct):
    """How many more calls an executor can take now."""

    calls: int  # of all kinds together
    processes: int  # each for one call that goes alone, or for the calls of one group
    places: Mapping[Group, int] = {}  # in the processes that are in use


class Executor(Protocol):
    @property
    def worker(self) -> str:
        """The name on this executor's leases."""

    def vacancy(self) -> Vacancy: ...

    def submit(self, token: Hashable, request: bytes, terms: Terms) -> None:
        """The call may be kept back until `send` or `collect`, so that many travel together."""

    def send(self) -> None: ...

    def collect(self, wait_ms: int) -> list[tuple[Any, bytes]]:
        """The tokens and replies of finished calls, waiting up to that long for the first."""

    def cancel(self, token: Hashable, *, ends_it: bool) -> None:
        """Turn the call's `ctx.cancelled` true. With `ends_it`, it then has only a moment to return."""

    def make_room(self, group: Group | None) -> None:
        """A call of this group lacks a process. See that one comes free, however busy the others are."""

    def is_dead(self, worker: str) -> bool:
        """Whether it is proven that another worker and all its handlers are gone."""

    def abort(self) -> None:
        """End the calls that are running. Their replies never come."""

    def close(self) -> None: ...
