"""Whether a shared call's failure may be another call's fault.

If so it is **displaced**: it gets its attempt back, and goes again in a process of its own.
"""

import asyncio
import errno
from collections.abc import Iterator
from dataclasses import dataclass

from tickseal.engine.execution.serving.shared_call import SharedCall

BLOCKED_S = 0.25  # a loop that stands still for this long may make any wait on it time out
LOST_SHARE_MAX = 0.1  # of a call's timeout, what it may lose to a loop that is slow


@dataclass
class Troubles:
    """What has gone wrong in a process that no one call can be blamed for. Times are monotonic."""

    late_s: float = 0  # how far its loop has fallen behind, in all
    blocked_at_s: float = 0  # when it last came out of a standstill
    cut_at_s: float = 0  # when tasks that other calls may depend on were last cancelled


def cause_to_displace(
    call: SharedCall, fault: BaseException | None, troubles: Troubles, lost_s: float
) -> str | None:
    """`fault` is what ended its handler. `lost_s` is how far the loop fell behind during the call."""
    if call.trespass:
        return f"It tried to change {call.trespass} of a shared process."
    if not (fault or call.is_overdue):
        return None
    if isinstance(fault, asyncio.CancelledError) and not call.is_overdue:
        return "It was cancelled by something in the process that it shared."
    if call.began_at_s < troubles.cut_at_s:
        return "It failed after another call's tasks were cancelled in the process that it shared."
    if call.is_overdue:
        was_blocked = troubles.blocked_at_s > call.kill_at_s or lost_s > LOST_SHARE_MAX * call.order.timeout_s
    else:
        was_blocked = troubles.blocked_at_s > call.began_at_s and any(map(_is_timeout, _causes(fault)))
    if was_blocked:
        return "It timed out while the process that it shared was blocked."
    if any(map(_is_shortage, _causes(fault))):
        return "The process that it shared ran out of memory, descriptors or threads."
    return None


def _causes(fault: BaseException | None) -> Iterator[BaseException]:
    """The fault and all that led to it, as libraries wrap errors in their own."""
    waiting, seen = [fault], set()
    for each in waiting:
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            yield each
            waiting += [each.__cause__, each.__context__]
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()


def _is_timeout(fault: BaseException) -> bool:
    return "Timeout" in type(fault).__name__


def _is_shortage(fault: BaseException) -> bool:
    if isinstance(fault, OSError):
        return fault.errno in (errno.ENOMEM, errno.EMFILE)
    return isinstance(fault, MemoryError) or (
        type(fault) is RuntimeError and "start new thread" in str(fault)
    )
