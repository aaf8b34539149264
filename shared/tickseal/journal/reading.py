"""Reads a run's head and log, and retries briefly if one seems to be behind the other.

On DynamoDB, a reader can see one item of a transaction before the other. For a moment, that looks like a log
that was cut off, or a run with no head. Whatever is still missing after the store's `settle_ms` is really
missing.
"""

from collections.abc import Iterator

from tickseal.base.clock import Clock
from tickseal.store.port import Head, Record, RunKey, Store

REREADS_MAX = 6


def read_head(store: Store, clock: Clock, key: RunKey) -> Head | None:
    head = store.head(key)
    if head is None and next(store.read(key, 0), None):
        for _ in _pauses(store, clock):
            if head := store.head(key):
                break
    return head


def read_log(store: Store, clock: Clock, head: Head, seq: int) -> Iterator[list[Record]]:
    """Pages from that record on. A gap or an early end that lasts is passed on, for the caller to judge."""
    pauses = _pauses(store, clock)
    while True:
        for page in store.read(head.key, seq):
            has_gap = page[-1].seq != seq + len(page) - 1
            if has_gap and next(pauses, False):
                break
            seq = page[-1].seq + 1
            yield page
        else:
            if seq > head.tip_seq or not next(pauses, False):
                return


def _pauses(store: Store, clock: Clock) -> Iterator[bool]:
    """Each is twice as long as the last, and together they take almost `settle_ms`."""
    for halvings in range(REREADS_MAX, 0, -1):
        clock.sleep_ms(store.settle_ms // 2**halvings)
        yield True
