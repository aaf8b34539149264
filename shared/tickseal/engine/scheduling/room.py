"""The places for calls, and the permits, that the turns of one round take from.

On DynamoDB those turns go side by side, and any turn may be taken again after it has lost its append.
"""

import threading
from collections import Counter

from tickseal.engine.execution.executor import CALLS_IN_A_PROCESS_MAX, Vacancy
from tickseal.engine.scheduling.throttle import Throttles
from tickseal.run.attempts import Group, Job, Need
from tickseal.store.port import RunKey


class Room:
    def __init__(self, vacancy: Vacancy, throttles: Throttles) -> None:
        self.throttles = throttles
        self.lock = threading.Lock()
        self.turns = 1  # how many the round has
        self._vacancy = vacancy
        self._calls, self._processes = vacancy.calls, vacancy.processes
        self._places = dict(vacancy.places)

    def has(self, group: Group | None) -> bool:
        return self._calls > 0 and bool(self._processes or (group and self._places.get(group)))

    def take(self, group: Group | None) -> bool:
        if not self.has(group):
            return False
        if group and self._places.get(group):
            self._places[group] -= 1
        else:
            self._processes -= 1
            if group:
                self._places[group] = CALLS_IN_A_PROCESS_MAX - 1
        self._calls -= 1
        return True

    def give_back(self, group: Group | None) -> None:
        self._calls += 1
        if group:
            self._places[group] += 1
        else:
            self._processes += 1

    def each(self, group: Group | None) -> int:
        """How many places one turn may take, beyond those reserved for it."""
        return max(1, (self._vacancy.calls if group else self._vacancy.processes) // self.turns)


class RunRoom:
    """One run's part of a round's room. It is what `decide` knows as `Room`."""

    def __init__(self, room: Room, key: RunKey) -> None:
        self._room = room
        self._key = key
        self._spare: list[Group | None] = []  # places that it has, and has not used
        self._used: list[Group | None] = []
        self._unreserved = 0  # how many it has taken in its turn
        self._permits: list[str] = []  # all that it has taken
        self._spare_permits: list[str] = []

    @property
    def has_reserved(self) -> bool:
        return bool(self._spare)

    def reserve(self, group: Group | None) -> bool:
        if is_taken := self._room.take(group):
            self._spare.append(group)
        return is_taken

    def begin_turn(self) -> None:
        """What an earlier try of this turn took is at its disposal again."""
        self._spare, self._used = self._spare + self._used, []
        self._spare_permits = self._permits.copy()

    def has_permit(self, throttle: str, timeout_ms: int) -> bool:
        throttles = self._room.throttles
        if throttle in self._spare_permits or throttle not in throttles:
            return True
        with self._room.lock:
            taken, is_called = self._permits.count(throttle), throttles.has_called(self._key)
            if not throttles[throttle].take(self._key, taken, timeout_ms, is_called=is_called):
                return False
        self._permits.append(throttle)
        self._spare_permits.append(throttle)
        return True

    def take(self, need: Need) -> bool:
        if need.group in self._spare:
            self._spare.remove(need.group)
        elif not self._take_unreserved(need.group):
            return False
        self._used.append(need.group)
        for name in need.throttles:
            self._spare_permits.remove(name)
        return True

    def end_turn(self, jobs: list[Job]) -> None:
        """Give back the permits that none of these jobs has."""
        if self._permits:
            used = Counter(name for job in jobs for name in job.need.throttles)
            for name in (Counter(self._permits) - used).elements():
                self._room.throttles[name].give_back()

    def _take_unreserved(self, group: Group | None) -> bool:
        with self._room.lock:
            if self._spare:  # reserved for a call of another kind
                self._room.give_back(self._spare.pop())
            elif self._unreserved >= self._room.each(group):
                return False
            else:
                self._unreserved += 1
            return self._room.take(group)
