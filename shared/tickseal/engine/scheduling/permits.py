"""A throttle's document, and the sums that say how many permits are left.

It has when calls began, and an entry for each worker that holds something. A worker replaces only its own
entry. Every part of an entry lapses at a time that the entry gives, so a dead worker holds nothing for long.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tickseal.settings.throttles import ThrottleSettings

LAPSE_MS = 5_000  # a call begins within this of the date of its permit, or not at all
# A call counts against the rate for this much longer than the window, as the provider sees it a little later.
MARGIN_MS = 30
PATIENCE_MS = 1_000  # after this long without a place in flight, a worker has one left for it
AHEAD_MS_MAX = 60_000  # what is dated further ahead is from a wrong clock
_TIMES_IN_A_WINDOW = 200  # times of calls are rounded up to one of so many, which bounds the document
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
    paused_until: int = 0
    wants_since: int | None = None  # a place in flight

    def until(self) -> int:
        """When nothing is left of it."""
        has_permits = self.unused or self.starting or self.wants_since is not None
        has_places = self.unused or self.calls
        return max(
            self.at + LAPSE_MS if has_permits else 0, self.calls_until if has_places else 0, self.paused_until
        )


@dataclass
class Sheet:
    begun: list[tuple[int, int]] = field(default_factory=list)  # by when, and how many calls
    holdings: dict[str, Holding] = field(default_factory=dict)


class Supply(NamedTuple):
    permits: int
    more_at: int  # when some of what is held lapses
    is_full: bool = False  # what it lacks is a place among the calls in flight
    depends_on_others: bool = False  # another worker may give some back before then


def window_ms(settings: ThrottleSettings) -> int:
    return settings.parsed_rate.window_ms + MARGIN_MS if settings.parsed_rate else 0


def brought_up_to_date(sheet: Sheet, settings: ThrottleSettings, begun_at: Iterable[int], now: int) -> Sheet:
    """The sheet with these calls added, and without what no longer counts.

    The permits of an entry that has lapsed count as used, since its worker may have died before it said so.
    """
    window, begun, holdings = window_ms(settings), Counter(dict(sheet.begun)), {}
    step_ms = max(1, window // _TIMES_IN_A_WINDOW)
    begun.update(at + -at % step_ms for at in begun_at)
    for name, holding in sheet.holdings.items():
        if holding.at > now + AHEAD_MS_MAX:
            continue
        if now < holding.until():
            holdings[name] = holding
        else:
            at = holding.at + LAPSE_MS
            begun[at + -at % step_ms] += holding.unused + holding.starting
    latest = now + step_ms + AHEAD_MS_MAX
    counts = [(at, count) for at, count in begun.items() if window and count and now - window < at <= latest]
    return Sheet(sorted(counts), holdings)


def supply(
    settings: ThrottleSettings, others: Sheet, own: Holding, now: int, is_dead: Callable[[str], bool]
) -> Supply:
    """How many more permits may be taken now, beyond all that is held."""
    holdings = [own, *others.holdings.values()]
    if (paused_until := max(each.paused_until for each in holdings)) > now:
        return Supply(0, paused_until)
    by_rate = by_places = Supply(_NEVER, _NEVER)
    if rate := settings.parsed_rate:
        window = window_ms(settings)
        held = [(at + window, count) for at, count in others.begun]
        held += [(each.at + LAPSE_MS + window, each.unused + each.starting) for each in holdings]
        is_open = any(each.unused or each.starting for each in others.holdings.values())
        by_rate = _left(rate.calls, held, now)._replace(depends_on_others=is_open)
    if settings.in_flight:
        alive = [each for each in others.holdings.values() if not is_dead(each.worker)]
        held = [(each.calls_until, each.calls + each.unused) for each in (own, *alive)]
        first_since = min(now - PATIENCE_MS, own.wants_since or now)
        held += [(each.at + 2 * PATIENCE_MS, 1) for each in alive if (each.wants_since or now) < first_since]
        by_places = _left(settings.in_flight, held, now)._replace(is_full=True, depends_on_others=bool(alive))
    return by_rate if by_rate.permits <= by_places.permits else by_places


def _left(limit: int, held: list[tuple[int, int]], now: int) -> Supply:
    """`held` has pairs of until when and how many."""
    held = [(until, count) for until, count in held if count and until > now]
    return Supply(max(0, limit - sum(count for _, count in held)), min(held, default=(now,))[0])
