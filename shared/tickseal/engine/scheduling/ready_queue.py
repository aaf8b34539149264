"""The runs that are due and wait for a place in a tick, in a lane for each workflow."""

from collections import deque
from collections.abc import Callable, Iterable, KeysView
from typing import TypeAlias

from tickseal.base.clock import has_come
from tickseal.store.port import DocumentKey, Due, RunKey, Store

DUE_AT_ONCE_MAX = 10_000
RECHECK_EVERY_MS = 2_000

_END_OF_TIME = 2**62

# A tenant and a workflow. A run that another run has woken is in that one's lane, as children are.
Lane: TypeAlias = tuple[str, str]


class ReadyQueue:
    def __init__(
        self,
        store: Store,
        first: Iterable[RunKey],
        recheck_at: int | None,
        worth_reading: Callable[[list[Due]], list[Due]],
    ) -> None:
        """The queue starts with the `first` runs.

        From `recheck_at` on, `fill` also adds the blocked, leased and throttled runs that are not due yet,
        as far as they are `worth_reading`.
        """
        self._store = store
        self._worth_reading = worth_reading
        self.recheck_at = recheck_at
        self._waiting: dict[Lane, deque[RunKey]] = {}  # the lane whose turn is next comes first
        self._present: set[RunKey] = set()  # waiting, or taken and not yet released
        self._barred: dict[RunKey, float] = {}  # until when
        self._lanes: dict[RunKey, Lane] = {}  # of those in `parked`
        self.parked: dict[RunKey, int] = {}  # when each run that this tick let go is next due
        for key in first:
            self.add(key)

    @property
    def lanes(self) -> KeysView[Lane]:
        """Those in which a run waits."""
        return self._waiting.keys()

    def add(self, key: RunKey, lane: Lane | None = None) -> None:
        if self.claim(key):
            self.send_back(key, lane or self._lanes.get(key) or (key.tenant, ""))

    def claim(self, key: RunKey) -> bool:
        """Note that this tick has the run, until `release`. False if it has already, or the run is barred."""
        if key in self._present or key in self._barred:
            return False
        self._present.add(key)
        return True

    def take(self, lane: Lane) -> RunKey:
        """The lane's first run. The lane then has its next turn after all the others."""
        waiting = self._waiting.pop(lane)
        key = waiting.popleft()
        if waiting:
            self._waiting[lane] = waiting
        return key

    def send_back(self, key: RunKey, lane: Lane) -> None:
        self._waiting.setdefault(lane, deque()).append(key)

    def release(self, key: RunKey, lane: Lane, due_at: int | None, barred_until: float | None = None) -> None:
        """The tick has let this run go. Until `barred_until` it is not queued again, even if it is due."""
        self._present.discard(key)
        self.parked.pop(key, None)
        self._lanes.pop(key, None)
        if due_at is not None:
            self.parked[key], self._lanes[key] = due_at, lane
        if barred_until is not None:
            self._barred[key] = barred_until

    def fill(self, now: int, *, reads_index: bool) -> dict[DocumentKey, int]:
        """Add the runs that are due. Returns the documents that are, such as schedules, and since when."""
        self._barred = {key: until for key, until in self._barred.items() if until > now}
        for key, due_at in self.parked.items():
            if due_at <= now:
                self.add(key)
        if not reads_index:
            return {}
        due = self._store.due(now, DUE_AT_ONCE_MAX)
        if self.recheck_at is not None and has_come(self.recheck_at, now, RECHECK_EVERY_MS):
            self.recheck_at = now + RECHECK_EVERY_MS
            # Whatever their `due_at`, as the clock that parked them may have been ahead.
            due += self._worth_reading(self._store.due(_END_OF_TIME, DUE_AT_ONCE_MAX, recheck_only=True))
        for entry in due:
            if entry.key not in self._present and isinstance(entry.key, RunKey):
                self.add(entry.key, (entry.key.tenant, entry.workflow))
        return {entry.key: entry.due_at for entry in due if isinstance(entry.key, DocumentKey)}
