"""Delivers the messages whose receivers are in the store: other runs, and concurrency keys.

Those of many senders share one commit on SQLite, and go side by side on DynamoDB.
"""

from functools import partial
from typing import NamedTuple

from tickseal.engine.delivery import to_runs
from tickseal.engine.delivery.outbox import Delivery, Parcel, attempt, undelivered
from tickseal.engine.lifecycle import concurrency
from tickseal.errors import Unavailable
from tickseal.journal.cache import JournalCache
from tickseal.journal.journal import Ledger
from tickseal.run.messages import CONCURRENCY, run_named
from tickseal.store.port import RunKey


class Delivered(NamedTuple):
    deliveries: list[tuple[Parcel, Delivery]]
    left: list[Parcel]
    in_doubt: list[RunKey]  # the runs to which a write may have failed, so their journals cannot be trusted


def deliver(ledger: Ledger, journals: JournalCache, parcels: list[Parcel], stop_at: float) -> Delivered:
    """Of the receivers after the first, those whose turn comes only after `stop_at` are left for later."""
    by_receiver: dict[tuple[str, str], list[Parcel]] = {}
    for parcel in parcels:
        by_receiver.setdefault((parcel.sender.tenant, parcel.to), []).append(parcel)
    batches = by_receiver.values()

    def receive(batch: list[Parcel]) -> list[Delivery]:
        is_late = batch[0] is not parcels[0] and ledger.clock.now_ms() >= stop_at
        return [] if is_late else _receive(ledger, journals, batch)

    try:
        results = ledger.store.gather([partial(receive, batch) for batch in batches])
    except Unavailable as outage:
        results = [[undelivered(outage)] * len(batch) for batch in batches]
    delivered = Delivered([], [], [])
    for ((tenant, to), batch), deliveries in zip(by_receiver.items(), results, strict=True):
        if not deliveries:
            delivered.left.extend(batch)
            continue
        delivered.deliveries.extend(zip(batch, deliveries, strict=True))
        if to != CONCURRENCY and deliveries[0].fault is not None:
            delivered.in_doubt.append(RunKey(tenant, run_named(to)))
            journals.drop(delivered.in_doubt[-1])
    return delivered


def _receive(ledger: Ledger, journals: JournalCache, parcels: list[Parcel]) -> list[Delivery]:
    """Whatever the receiver raises only delays these messages."""
    if parcels[0].to == CONCURRENCY:
        return [attempt(partial(concurrency.receive, ledger), *parcel) for parcel in parcels]
    try:
        return to_runs.receive(ledger, journals, parcels)
    except Exception as fault:
        return [undelivered(fault)] * len(parcels)
