"""The journals that one tick has loaded, so that it need not read again what it has itself written."""

import threading

from tickseal.journal.journal import Journal, Ledger
from tickseal.store.port import RunKey

SPARE_MIN = 32
SPARE_STEPS_MAX = 4_000  # beyond `SPARE_MIN` journals: in their states together, with one more for each run


class JournalCache:
    """Has at most one journal for a run: that of each run that the tick holds, and some spare ones.

    A journal may be behind the store, which it finds out when it appends. It must never be ahead, so one is
    forgotten after a write that may have failed.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._held: dict[RunKey, Journal] = {}
        self._spare: dict[RunKey, tuple[Journal, int]] = {}  # with its size, the oldest first
        self._spare_steps = 0
        self._lock = threading.Lock()  # deliveries go side by side

    def take(self, key: RunKey) -> Journal:
        """The run's journal, which has read nothing if it is new. `keep` it after use."""
        return self._held.get(key) or self._take_spare(key) or Journal(self._ledger, key)

    def hold(self, key: RunKey) -> Journal:
        journal = self._held[key] = self.take(key)
        return journal

    def release(self, journal: Journal) -> None:
        del self._held[journal.key]
        self.keep(journal)

    def keep(self, journal: Journal) -> None:
        """Keep the journal if its run is new or waits for a child, and so may soon be needed again."""
        if journal.key in self._held or not journal.is_loaded:
            return
        state = journal.state
        if not (state.run.state == "pending" or state.run.open_lists or _waits_for_child(journal)):
            return
        if not state.run.open_lists:
            journal.values.drop_parsed()
        with self._lock:
            self._spare[journal.key] = journal, len(state.steps) + 1
            self._spare_steps += len(state.steps) + 1
            while len(self._spare) > SPARE_MIN and self._spare_steps > SPARE_STEPS_MAX:
                self._spare_steps -= self._spare.pop(next(iter(self._spare)))[1]

    def drop(self, key: RunKey) -> None:
        """Drop the run's journal if it is a spare one."""
        self._take_spare(key)

    def _take_spare(self, key: RunKey) -> Journal | None:
        with self._lock:
            journal, steps = self._spare.pop(key, (None, 0))
            self._spare_steps -= steps
        return journal


def _waits_for_child(journal: Journal) -> bool:
    return any(step.reason == "child" for step in journal.state.steps.values())
