"""When a sealed schedule fires. A slot is one such instant, in milliseconds since 1970."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime
from itertools import islice, takewhile

from tickseal.base.values import Json

MISSED_COUNTED_MAX = 1000


def next_slot(schedule: Json, after_ms: int) -> int | None:
    """The first slot later than `after_ms`, or None if fifty years hold none."""
    return next(_slots(schedule, after_ms), None)


def slots_due(schedule: Json, after_ms: int, now_ms: int) -> tuple[int, int] | None:
    """The last slot in (after, now], and how many earlier ones were missed, counted up to a cap."""
    due = list(islice(takewhile(now_ms.__ge__, _slots(schedule, after_ms)), MISSED_COUNTED_MAX + 1))
    if len(due) <= MISSED_COUNTED_MAX:
        return (due[-1], len(due) - 1) if due else None

    def is_past_the_last(at_ms: int) -> bool:
        slot_ms = next_slot(schedule, at_ms)
        return slot_ms is None or slot_ms > now_ms

    # By halving, as a walk backwards places the slots of a changeover day differently.
    return due[-1] + bisect_left(range(due[-1], now_ms), True, key=is_past_the_last), MISSED_COUNTED_MAX


def _slots(schedule: Json, after_ms: int) -> Iterator[int]:
    from zoneinfo import ZoneInfo

    from cronsim import CronSim

    start = datetime.fromtimestamp(after_ms // 1000, ZoneInfo(schedule["timezone"]))
    for time in CronSim(schedule["cron"], start):
        # From within a repeated hour, cronsim also gives the times of that hour's first pass.
        if (slot_ms := int(time.timestamp()) * 1000) > after_ms:
            after_ms = slot_ms
            yield slot_ms
