"""A throttle's document, in which each worker notes what it holds, and the sums that say what is left.

A worker only ever replaces its own entry, so a write that is repeated changes nothing. Every part of an entry
lapses at a time that the entry itself gives, so a dead worker's permits come back.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tickseal.settings.throttles import ThrottleSettings

LAPSE_MS = 5_000  # a call begins within this of the date of its permit, or not at all
# A call counts against the rate for this much longer than the window, as the provider sees it a little later.
MARGIN_MS = 30
AHEAD_MS_MAX = 60_000  # an entry that is dated further ahead is from a wrong clock
_NEVER = 2**62


@dataclass
class Holding:
    """One worker's entry."""

    worker: str
    at: int  # the date of its permits
    unused: int = 0  # at that time. The worker uses them without saying so.
    starting: int = 0  # used, for calls that are not yet known to have begun
    calls: int = 0  # in flight, with those that are starting
    calls_until: int = 0  # by when those have all been ended
    begun: list[tuple[int, int]] = field(default_factory=list)  # by when, and how many
    paused_until: int = 0


class Supply(NamedTuple):
    permits: int
    more_at: int  # when some of what is held lapses
    is_full: bool = False  # what it lacks is a place among the calls in flight
    depends_on_others: bool = False  # another worker may give some back before then


def window_ms(settings: ThrottleSettings) -> int:
    return settings.parsed_rate.window_ms + MARGIN_MS if settings.parsed_rate else 0


def counts_yet(holding: Holding, settings: ThrottleSettings, now: int) -> bool:
    until = max(holding.at + LAPSE_MS + window_ms(settings), holding.calls_until, holding.paused_until)
    return holding.at <= now + AHEAD_MS_MAX and now < until


def supply(
    settings: ThrottleSettings,
    own: Holding,
    others: Mapping[str, Holding],
    now: int,
    is_dead: Callable[[str], bool],
) -> Supply:
    """How many more permits may be taken now, beyond all that these entries hold."""
    holdings = [own, *others.values()]
    if (paused_until := max(each.paused_until for each in holdings)) > now:
        return Supply(0, paused_until)
    by_rate = by_places = Supply(_NEVER, _NEVER)
    if rate := settings.parsed_rate:
        window = window_ms(settings)
        held = [(at + window, count) for each in holdings for at, count in each.begun]
        held += [(each.at + LAPSE_MS + window, each.unused + each.starting) for each in holdings]
        by_rate = _left(rate.calls, held, now)
        by_rate = by_rate._replace(
            depends_on_others=any(each.unused or each.starting for each in others.values())
        )
    if settings.in_flight:
        alive = [own, *(each for each in others.values() if not is_dead(each.worker))]
        held = [(each.calls_until, each.calls + each.unused) for each in alive]
        by_places = _left(settings.in_flight, held, now)._replace(
            is_full=True, depends_on_others=len(alive) > 1
        )
    return by_rate if by_rate.permits <= by_places.permits else by_places


def _left(limit: int, held: list[tuple[int, int]], now: int) -> Supply:
    """`held` has pairs of until when and how many."""
    held = [(until, count) for until, count in held if count and until > now]
    return Supply(max(0, limit - sum(count for _, count in held)), min(held, default=(now,))[0])
