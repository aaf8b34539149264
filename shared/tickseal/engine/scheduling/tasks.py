"""A tick's work on the store besides its runs' turns: their messages, and the documents that are due."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from tickseal.engine.delivery import in_store
from tickseal.engine.delivery.buffered_wakeups import BufferedWakeups
from tickseal.engine.delivery.deliveries import Deliveries, Report
from tickseal.engine.delivery.outbox import MESSAGES_AT_ONCE, Parcel, Receiver
from tickseal.engine.lifecycle import lineage
from tickseal.engine.scheduling import due_documents
from tickseal.engine.scheduling.held_run import HeldRun
from tickseal.engine.scheduling.options import Bounds, Runtime
from tickseal.engine.scheduling.scheduler import Scheduler
from tickseal.journal.cache import JournalCache
from tickseal.run.messages import CONCURRENCY, GATEWAY, LINEAGE
from tickseal.store.port import DocumentKey, RunKey

TASKS_MS_MAX = 500  # the longest that tasks may go on without a look for results, while calls are in flight


class Tasks:
    def __init__(
        self,
        runtime: Runtime,
        bounds: Bounds,
        scheduler: Scheduler,
        journals: JournalCache,
        wakeups: BufferedWakeups,
    ) -> None:
        self._ledger, self._clock = replace(runtime.ledger, wakeups=wakeups), runtime.ledger.clock
        self._bounds, self._result = bounds, bounds.result
        self._scheduler = scheduler
        self._journals = journals
        self._wakeups = wakeups
        slow_receivers: dict[str, Receiver] = {
            GATEWAY: runtime.gateway,
            LINEAGE: partial(lineage.receive, runtime.ledger),
        }
        self.deliveries = Deliveries(runtime.background, slow_receivers)
        # Both are in order.
        self.senders: dict[HeldRun, None] = {}  # the runs with messages to deliver
        self.documents: dict[DocumentKey, int] = {}  # those that are due, and since when

    @property
    def are_waiting(self) -> bool:
        return bool(self.senders or self.documents)

    def do(self, *, has_calls: bool) -> None:
        """Do them all or, while calls are in flight, as many as fit before it is time to look for results."""
        stop_at = self._clock.now_ms() + TASKS_MS_MAX if has_calls else math.inf
        while self.are_waiting:
            if self.senders:
                self._deliver(stop_at)
            if self.documents:
                self._serve(next(iter(self.documents)))
            self._wakeups.dispatch()
            if self._clock.now_ms() >= stop_at:
                return

    def _serve(self, document: DocumentKey) -> None:
        due_at = self.documents.pop(document)
        if self._bounds.is_open(self._clock.now_ms()):
            served = due_documents.serve(self._ledger, document, due_at)
            self._scheduler.wake(served.woken)
            if served.note:
                self._result.note(served.note)

    def _deliver(self, stop_at: float) -> None:
        """Deliver the next messages of the first senders, as many as make one batch.

        Whether or not they arrive, each run gets another turn, in which it records the delivery or parks.
        """
        senders: dict[RunKey, HeldRun] = {}
        parcels: list[Parcel] = []
        while self.senders and not _is_full(parcels):
            del self.senders[held := next(iter(self.senders))]
            if not held.can_deliver:
                continue
            if self._clock.now_ms() >= self._bounds.ends_at:
                self._scheduler.mark_stale(held.key)
                continue
            self.deliveries.add(held.journal, held.outbox)
            senders[held.key] = held
            parcels += held.outbox.quick_parcels(held.key, held.journal.state)
        deliveries, left, in_doubt = in_store.deliver(self._ledger, self._journals, parcels, stop_at)
        self.senders |= {senders[parcel.sender]: None for parcel in left}
        for key in in_doubt:
            self._scheduler.distrust(key)
        for parcel, delivery in deliveries:
            senders[parcel.sender].outbox.settle(parcel.envelopes, delivery)
        self.take_reports(Report(parcel.sender, parcel.to, delivery) for parcel, delivery in deliveries)

    def take_reports(self, reports: Iterable[Report]) -> None:
        now = self._clock.now_ms()
        for sender, to, delivery in reports:
            held = self._scheduler.active.get(sender)
            if delivery is None:
                self._result.note_run(sender, f"had no answer from the {to} by the end of this tick.")
                self._scheduler.mark_stale(sender)
            elif delivery.fault is not None:
                self._result.note_run(
                    sender, f"could not reach the {to} and will try again. " + delivery.fault
                )
                self._scheduler.mark_stale(sender)
            elif held and self._bounds.is_open(now):
                self._scheduler.follow_up(delivery.woken, held.lane, now)
            else:
                self._scheduler.wake(delivery.woken)
            if held:
                self._scheduler.want_turn(held)


def _is_full(parcels: list[Parcel]) -> bool:
    """Passing on a concurrency key takes many requests in series, so one fills a batch."""
    return len(parcels) >= MESSAGES_AT_ONCE or any(parcel.to == CONCURRENCY for parcel in parcels[-1:])
