"""Makes the smallest runs take snapshots and store pages, as only long ones do by themselves."""

from contextlib import contextmanager
from unittest.mock import patch

from tickseal.journal import chain
from tickseal.run import lists, signals, values


@contextmanager
def eager_paging(tail_bytes=1):
    with (
        patch.object(chain, "TAIL_BYTES_MIN", tail_bytes),
        patch.multiple(lists, STORED_AT_ONCE_MIN=1, PAGE_BYTES_MIN=2),
        patch.multiple(signals, KEYS_STORED_AT_ONCE_MIN=1, BUCKET_KEYS_MIN=1),
        patch.object(values, "COPIED_BYTES_MAX", 0),
    ):
        yield
