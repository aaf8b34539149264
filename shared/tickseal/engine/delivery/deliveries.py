"""One tick's deliveries. Those within the store are made at once, and slow ones go by courier.

A run has one delivery with the courier at a time, which keeps its messages in order. One that the
tick gives up on stays in the run's outbox, and is sent again.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from tickseal.engine.delivery.background import PATIENCE_MS, STALL_MS
from tickseal.engine.delivery.outbox import Delivery, Receiver, attempt
from tickseal.engine.lifecycle import lineage
from tickseal.engine.scheduling.held_run import Drive
from tickseal.engine.scheduling.options import Machinery, Orders, Outcome
from tickseal.engine.scheduling.scheduler import Roster
from tickseal.run.events import GATEWAY, LINEAGE, Event
from tickseal.store.port import RunKey

DELIVERIES_AT_ONCE = 8  # each on a thread


@dataclass
class _Parcel:
    messages: list[Event]
    added_at: int  # by the courier's time
    future: Future[Delivery | str] | None = None  # once it is on its way

    @property
    def to(self) -> str:
        return str(self.messages[0]["to"])


class Deliveries:
    def __init__(
        self, machinery: Machinery, orders: Orders, ends_at: int, roster: Roster, outcome: Outcome
    ) -> None:
        self._courier = machinery.courier
        self._receivers: dict[str, Receiver] = {
            GATEWAY: machinery.gateway,
            LINEAGE: partial(lineage.receive, machinery.ledger),
        }
        self._clock = machinery.ledger.clock
        self._orders = orders
        self._ends_at = ends_at
        self._roster = roster
        self._outcome = outcome
        self._parcels: dict[Drive, _Parcel] = {}

    @property
    def is_pending(self) -> bool:
        return bool(self._parcels)

    def deliver(self, drive: Drive) -> None:
        """The run's next messages. However they fare, it gets another turn, to record that or be parked."""
        if not drive.can_deliver:
            return
        if self._clock.now_ms() >= self._ends_at:
            drive.is_stale = True
            return
        if messages := drive.outbox.take_for_courier(drive.journal.state):
            self._parcels[drive] = _Parcel(messages, self._courier.now_ms())
            self.dispatch()
        self._settle(drive, partial(drive.outbox.deliver, drive.journal))

    def dispatch(self) -> None:
        """Give the courier those that have a free lane, while there are threads for them."""
        if not self._parcels:
            return
        busy = set(self._under_way())
        for drive, parcel in self._parcels.items():
            key = drive.journal.key
            if parcel.future is None and key not in busy and len(busy) < DELIVERIES_AT_ONCE:
                call = partial(attempt, self._receivers[parcel.to], key, parcel.messages)
                parcel.future = self._courier.start(key, call)
                busy.add(key)

    def collect(self, *, is_open: bool) -> None:
        """Take the outcomes that have come, and give up on the deliveries that have taken too long."""
        now, is_over = self._courier.now_ms(), self._clock.now_ms() >= self._ends_at
        patience_ms = min(self._orders.max_ms, STALL_MS if self._orders.should_stop() else PATIENCE_MS)
        is_stalled = now - max(self._under_way().values(), default=now) >= STALL_MS
        # The runs that wait for a thread must not keep healthy ones out of the tick.
        makes_way = is_stalled and is_open and self._roster.lacks_room
        for drive, parcel in list(self._parcels.items()):
            outcome: Delivery | str | None
            if parcel.future and parcel.future.done():
                outcome = parcel.future.result()
            elif is_over:
                outcome, drive.is_stale = None, True
                self._note(drive, f"had no answer from the {parcel.to} by the end of this tick.")
            elif parcel.to == LINEAGE and parcel.future and not self._orders.should_stop():
                continue  # it cannot hang, and would only have to begin again
            elif now - parcel.added_at >= patience_ms or (makes_way and parcel.future is None):
                outcome = "It did not answer in time."
            else:
                continue
            del self._parcels[drive]
            self._settle(drive, partial(drive.outbox.settle_courier, outcome))

    def _under_way(self) -> dict[RunKey, int]:
        """Each run whose delivery has a thread, perhaps from an earlier tick, and since when."""
        return {lane: at for lane, at in self._courier.lanes().items() if isinstance(lane, RunKey)}

    def _settle(self, drive: Drive, deliver: Callable[[], Sequence[RunKey]]) -> None:
        faults = len(drive.outbox.faults)
        self._roster.wake(deliver())
        for to, fault in list(drive.outbox.faults.items())[faults:]:
            self._note(drive, f"could not reach the {to} and will try again. {fault}")
            drive.is_stale = True

    def _note(self, drive: Drive, text: str) -> None:
        self._outcome.note(f"Run {drive.journal.key.run_id} {text}")
