"""One tick's slow deliveries, which are made in the background.

A run has one delivery in the background at a time, which keeps its messages in order. One that the tick
gives up on stays in the run's outbox, and is sent again.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tickseal.engine.delivery.background import PATIENCE_MS, STALL_MS, Background
from tickseal.engine.delivery.outbox import Delivery, Outbox, Receiver, attempt
from tickseal.journal.journal import Journal
from tickseal.run.messages import LINEAGE, Envelope
from tickseal.store.port import RunKey

DELIVERIES_AT_ONCE = 8  # each on a thread


class Report(NamedTuple):
    """What came of a run's messages to one receiver."""

    sender: RunKey
    to: str
    delivery: Delivery | None  # None if the tick ended before the receiver answered


class Patience(NamedTuple):
    """How long the tick can go on waiting for its slow deliveries."""

    tick_ms: int  # the whole length of the tick
    is_over: bool  # that time has passed
    is_stopping: bool  # the tick has been told to stop
    lacks_room: bool  # other runs wait for a place in the tick


@dataclass
class _Slow:
    sender: RunKey
    envelopes: list[Envelope]
    added_at: int  # in real time
    future: Future[Delivery] | None = None  # once it has a thread

    @property
    def to(self) -> str:
        return self.envelopes[0].to


class Deliveries:
    def __init__(self, background: Background, slow_receivers: Mapping[str, Receiver]) -> None:
        self._background = background
        self._receivers = slow_receivers
        self._slow: dict[Outbox, _Slow] = {}

    @property
    def is_pending(self) -> bool:
        return bool(self._slow)

    def add(self, journal: Journal, outbox: Outbox) -> None:
        """Send the run's next slow messages, if it has any. The report comes later, from `collect`."""
        if envelopes := outbox.take_slow(journal.state):
            self._slow[outbox] = _Slow(journal.key, envelopes, self._background.now_ms())
            self.dispatch()

    def dispatch(self) -> None:
        """Start the slow deliveries whose runs have none under way, while there are threads for them."""
        if not self._slow:
            return
        busy = set(self._under_way())
        for slow in self._slow.values():
            if slow.future is None and slow.sender not in busy and len(busy) < DELIVERIES_AT_ONCE:
                call = partial(attempt, self._receivers[slow.to], slow.sender, slow.envelopes)
                slow.future = self._background.start(slow.sender, call)
                busy.add(slow.sender)

    def collect(self, patience: Patience) -> Iterator[Report]:
        """Report the slow deliveries that have ended, and give up on those that have taken too long."""
        now = self._background.now_ms()
        wait_ms_max = min(patience.tick_ms, STALL_MS if patience.is_stopping else PATIENCE_MS)
        is_stalled = now - max(self._under_way().values(), default=now) >= STALL_MS
        # While all threads hang, the runs that wait for one must not keep healthy runs out of the tick.
        makes_way = is_stalled and patience.lacks_room
        for outbox, slow in list(self._slow.items()):
            if slow.future and slow.future.done():
                delivery = slow.future.result()
            elif patience.is_over:
                delivery = None
            elif slow.to == LINEAGE and slow.future and not patience.is_stopping:
                continue  # reading logs cannot hang, and giving up would only mean reading them again
            elif now - slow.added_at >= wait_ms_max or (makes_way and slow.future is None):
                delivery = Delivery(fault="It did not answer in time.")
            else:
                continue
            del self._slow[outbox]
            outbox.settle_slow(delivery)
            yield Report(slow.sender, slow.to, delivery)

    def _under_way(self) -> dict[RunKey, int]:
        """Each run whose delivery has a thread, perhaps from an earlier tick, and since when."""
        return {lane: at for lane, at in self._background.lanes().items() if isinstance(lane, RunKey)}
