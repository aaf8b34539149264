"""What a tick needs from whatever calls the handlers."""

from typing import Any, Protocol


class Executor(Protocol):
    capacity: int

    @property
    def worker(self) -> str:
        """The name on this executor's leases."""

    def submit(self, token: Any, request: bytes, timeout_ms: int) -> None: ...

    def collect(self, wait_ms: int) -> list[tuple[Any, bytes]]:
        """The tokens and replies of finished calls, waiting up to that long for the first."""

    def is_dead(self, worker: str) -> bool:
        """Whether it is proven that another worker and all its handlers are gone."""

    def abort(self) -> None:
        """End the calls that are running. Their replies never come."""

    def close(self) -> None: ...
