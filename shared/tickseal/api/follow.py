"""Follows a run that a stack's ticks drive, for as long as `Engine.drive` would drive it."""

from collections.abc import Callable
from contextlib import suppress
from itertools import groupby

from tickseal.base.clock import Clock
from tickseal.base.values import Json
from tickseal.engine.scheduling.options import Observer
from tickseal.errors import NotFound
from tickseal.operations.models import WorkflowRun
from tickseal.operations.protocol import Operations
from tickseal.run.messages import run_named
from tickseal.run.tables import RUN_ENDS
from tickseal.store.port import RunKey

POLL_MS_MIN = 200
POLL_MS_MAX = 2_000
DELIVERY_MS_MAX = 5_000  # a request is listed only once the gateway has its message


def follow(
    client: Operations, clock: Clock, run_id: str, observe: Observer | None, should_stop: Callable[[], bool]
) -> None:
    watch, quiet_ms = _Watch(client, run_id, observe), 0
    while not should_stop():
        if has_news := watch.read():
            quiet_ms = 0
        if watch.has_ended:
            return
        if watch.rests(is_patient=quiet_ms < DELIVERY_MS_MAX):
            if not has_news:
                return
            continue  # the runs were read one after another, and one may have woken another meanwhile
        pause_ms = min(max(quiet_ms // 2, POLL_MS_MIN), POLL_MS_MAX)
        clock.sleep_ms(pause_ms)
        quiet_ms += pause_ms


class _Watch:
    """What has been seen of one run, and of the children that it waits for."""

    def __init__(self, client: Operations, run_id: str, observe: Observer | None) -> None:
        self._client, self._run_id, self._observe = client, run_id, observe
        self._status: WorkflowRun | None = None  # until the run exists
        self._children: dict[str, _Watch] = {}  # by step
        self._next_seq = self._undelivered = 0

    @property
    def has_ended(self) -> bool:
        return self._status is not None and self._status.state in RUN_ENDS

    def read(self) -> bool:
        """Whether there was anything new."""
        client, first = self._client, self._next_seq
        # The status is read first, so that the history holds all that led to it.
        self._status = client.status(self._run_id, limit=1)
        for seq, entries in groupby(client.history(self._run_id, str(first)).items, lambda entry: entry.seq):
            events = [
                {"type": each.type, **({"step": each.step} if each.step else {}), **each.details}
                for each in entries
            ]
            for event in events:
                self._note(event)
            self._next_seq = seq + 1
            if self._observe:
                self._observe(RunKey(client.tenant, self._run_id), events)
        has_news = self._next_seq > first
        for child in self._children.values():
            with suppress(NotFound):  # its start is still in the outbox
                has_news |= child.read()
        return has_news

    def rests(self, *, is_patient: bool) -> bool:
        """Whether the run and its children are all at rest.

        A child that has ended is about to move its parent.
        """
        if self._status is None or self.has_ended:
            return False
        return (
            self._status.at_rest
            and not (self._undelivered and is_patient)
            and all(child.rests(is_patient=is_patient) for child in self._children.values())
        )

    def _note(self, event: dict[str, Json]) -> None:
        kind = event["type"]
        self._undelivered += (kind == "message_sent") - (kind == "message_delivered")
        if kind == "message_sent" and event["news"] == "call":
            self._children[event["step"]] = _Watch(self._client, run_named(event["to"]), self._observe)
        elif kind.startswith("step_") and kind != "step_waiting":
            child = self._children.pop(event["step"], None)
            if child and child._status:  # one that has been shown is shown to its end
                child.read()
