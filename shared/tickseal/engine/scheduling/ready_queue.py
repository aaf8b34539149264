"""The runs that are due and wait for a place in a tick, in a fair order."""

from collections import Counter, deque
from collections.abc import Iterable

from tickseal.base.clock import has_come
from tickseal.store.port import DocumentKey, Due, RunKey, Store

DUE_AT_ONCE_MAX = 10_000
RECHECK_EVERY_MS = 2_000

_END_OF_TIME = 2**62


class ReadyQueue:
    def __init__(self, store: Store, first: Iterable[RunKey], *, reads_index: bool, rechecks: bool) -> None:
        """The queue starts with the `first` runs.

        With `reads_index`, `fill` adds the runs that the store's index shows as due. With `rechecks`, it also
        adds blocked and leased runs that are not due yet.
        """
        self._store = store
        self._reads_index = reads_index
        self._recheck_at = 0 if rechecks else None
        self._waiting: deque[RunKey] = deque()
        self._present: set[RunKey] = set()  # waiting, or taken and not yet released
        self._barred: dict[RunKey, float] = {}  # until when
        self.parked: dict[RunKey, int] = {}  # when each run that this tick let go is next due
        for key in first:
            self.add(key)

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: RunKey) -> None:
        if key not in self._present and key not in self._barred:
            self._present.add(key)
            self._waiting.append(key)

    def take(self) -> RunKey:
        return self._waiting.popleft()

    def send_back(self, key: RunKey) -> None:
        self._waiting.append(key)

    def release(self, key: RunKey, due_at: int | None, barred_until: float | None = None) -> None:
        """The tick has let this run go. Until `barred_until` it is not queued again, even if it is due."""
        self._present.discard(key)
        self.parked.pop(key, None)
        if due_at is not None:
            self.parked[key] = due_at
        if barred_until is not None:
            self._barred[key] = barred_until

    def fill(self, now: int) -> dict[DocumentKey, int]:
        """Add the runs that are due. Returns the documents that are, such as schedules, and since when."""
        self._barred = {key: until for key, until in self._barred.items() if until > now}
        for key, due_at in self.parked.items():
            if due_at <= now:
                self.add(key)
        if not self._reads_index:
            return {}
        due = self._store.due(now, DUE_AT_ONCE_MAX)
        if self._recheck_at is not None and has_come(self._recheck_at, now, RECHECK_EVERY_MS):
            self._recheck_at = now + RECHECK_EVERY_MS
            # Take the blocked and leased runs whatever their `due_at`, as the clock that parked them may have
            # been ahead.
            due += self._store.due(_END_OF_TIME, DUE_AT_ONCE_MAX, recheck_only=True)
        for entry in _round_robin(due):
            if isinstance(entry.key, RunKey):
                self.add(entry.key)
        return {entry.key: entry.due_at for entry in due if isinstance(entry.key, DocumentKey)}


def _round_robin(due: list[Due]) -> list[Due]:
    """The oldest run of each workflow, then the second of each, so that no backlog fills a tick."""
    seen: Counter[tuple[str, str]] = Counter()

    def rank(entry: Due) -> int:
        workflow = entry.key.tenant, entry.workflow
        seen[workflow] += 1
        return seen[workflow]

    return sorted(due, key=rank)
