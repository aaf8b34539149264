"""The runs that wait for one throttle's permits. Workflows take turns, and each one's runs go in order."""

from typing import NamedTuple

from tickseal.engine.scheduling.ready_queue import Lane
from tickseal.store.port import RunKey


class Place(NamedTuple):
    lane: Lane
    number: int  # counts up within its lane
    since: int


class PermitLine:
    def __init__(self) -> None:
        self.places: dict[RunKey, Place] = {}
        self._lanes: dict[Lane, dict[RunKey, Place]] = {}  # the one whose turn is next comes first

    def join(self, key: RunKey, lane: Lane, since: int) -> None:
        """Take the last place, unless the run has one."""
        if key not in self.places:
            waiting = self._lanes.setdefault(lane, {})
            number = next(reversed(waiting.values())).number + 1 if waiting else 0
            self.places[key] = waiting[key] = Place(lane, number, since)

    def leave(self, key: RunKey) -> None:
        if place := self.places.pop(key, None):
            del self._lanes[place.lane][key]
            if not self._lanes[place.lane]:
                del self._lanes[place.lane]

    def take_first(self) -> tuple[RunKey, Place]:
        lane = next(iter(self._lanes))
        self._lanes[lane] = self._lanes.pop(lane)
        key, place = next(iter(self._lanes[lane].items()))
        self.leave(key)
        return key, place

    def ahead_of(self, key: RunKey, lane: Lane) -> int:
        """About how many runs will go before this one, which may have yet to join."""
        place = self.places.get(key)
        waiting = self._lanes.get(place.lane if place else lane, {})
        in_lane = place.number - next(iter(waiting.values())).number if place else len(waiting)
        return min(in_lane * len(self._lanes), len(self.places))
