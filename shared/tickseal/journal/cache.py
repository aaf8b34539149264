"""The journals that a tick used last, so that a parent is not loaded anew for each of its children."""

from tickseal.journal.journal import Journal, Ledger
from tickseal.store.port import RunKey

JOURNALS_MAX = 32


class JournalCache:
    """Keeps a few loaded journals for reuse. Refresh one after `take`, as it may be behind the store.

    None may be ahead of the store, so `clear` them all after a commit that may have failed.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._journals: dict[RunKey, Journal] = {}  # the oldest first

    def take(self, key: RunKey) -> Journal:
        return self._journals.pop(key, None) or Journal(self._ledger, key)

    def keep(self, journal: Journal) -> None:
        """Keep the journal if its run has an open list. Other runs load quickly, and have few children."""
        if journal.state.run.open_lists:
            self._journals[journal.key] = journal
            for oldest in list(self._journals)[:-JOURNALS_MAX]:
                self._journals.pop(oldest, None)

    def clear(self) -> None:
        self._journals.clear()
