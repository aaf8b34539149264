"""Delivers what a run has to tell others, in order for each receiver and at least once."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from heapq import nsmallest
from typing import NamedTuple

from tickseal.base.values import Json
from tickseal.errors import TicksealError, Unavailable
from tickseal.journal.cache import JournalCache
from tickseal.journal.journal import Journal
from tickseal.run.events import GATEWAY, LINEAGE, Event
from tickseal.run.state import RECHECK_MS, RunState
from tickseal.store.port import RunKey, Store

MESSAGES_AT_ONCE = 64
RETRY_MS_MIN = 5_000
SLOW_RECEIVERS = (GATEWAY, LINEAGE)  # one may hang, and the other reads many logs


class Delivery(NamedTuple):
    answers: Mapping[int, Json] = {}  # by the message's number
    woken: Sequence[RunKey] = ()  # the runs that it may have given work


# Takes one run's messages for one receiver. It may be given the same ones again.
Receiver = Callable[[RunKey, list[Event]], Delivery | None]


class Outbox:
    """One tick's progress with one run's messages."""

    def __init__(self, store: Store, receivers: dict[str, Receiver], recent: JournalCache) -> None:
        self._recent = recent
        self._store = store
        self._receivers = receivers
        self.delivered: dict[int, Json] = {}  # with any answer, and not yet recorded in the log
        self.faults: dict[str, str] = {}  # receivers not to try again in this tick
        self.with_courier: list[Event] = []  # on their way to a slow receiver

    def has_work(self, state: RunState) -> bool:
        return any(message["to"] not in self.faults for message in state.outbox.values())

    def deliver(self, journal: Journal) -> list[RunKey]:
        """Deliver to the receivers in the store. Returns the runs that may now have work."""
        batches: dict[str, list[Event]] = {}
        for message in self._next(journal.state, by_courier=False):
            batches.setdefault(message["to"], []).append(message)
        if not batches:
            return []
        calls = [partial(attempt, self._receive, journal.key, messages) for messages in batches.values()]
        outcomes: Sequence[Delivery | str]
        try:
            outcomes = self._store.gather(calls)
        except Unavailable as outage:
            self._recent.clear()
            outcomes = [str(outage)] * len(calls)
        return [
            run
            for messages, outcome in zip(batches.values(), outcomes, strict=True)
            for run in self._note(messages, outcome)
        ]

    def take_for_courier(self, state: RunState) -> list[Event]:
        """The caller sends these to their slow receiver. There are no more until `settle_courier`."""
        if self.with_courier:
            return []
        messages = self._next(state, by_courier=True)
        self.with_courier = [message for message in messages if message["to"] == messages[0]["to"]]
        return self.with_courier

    def settle_courier(self, outcome: Delivery | str | None) -> Sequence[RunKey]:
        """Note how they fared, or with None that nobody knows. Returns the runs that may now have work."""
        messages, self.with_courier = self.with_courier, []
        return () if outcome is None else self._note(messages, outcome)

    def due_at(self, state: RunState, now: int) -> int | None:
        """A failed message is tried again after half its age, which makes a backoff with no state."""
        if not state.outbox:
            return None
        if self.has_work(state):
            return now
        age_ms: int = now - min(message["sent_at"] for message in state.outbox.values())
        return now + min(max(age_ms // 2, RETRY_MS_MIN), RECHECK_MS)

    def _next(self, state: RunState, *, by_courier: bool) -> list[Event]:
        waiting = (
            message
            for message in state.outbox.values()
            if (message["to"] in SLOW_RECEIVERS) == by_courier
            and message["to"] not in self.faults
            and message["number"] not in self.delivered
        )
        return nsmallest(MESSAGES_AT_ONCE, waiting, key=lambda message: message["number"])

    def _receive(self, sender: RunKey, messages: list[Event]) -> Delivery | None:
        return self._receivers[messages[0]["to"].partition(":")[0]](sender, messages)

    def _note(self, messages: list[Event], outcome: Delivery | str) -> Sequence[RunKey]:
        if isinstance(outcome, str):
            self.faults[messages[0]["to"]] = outcome
            return ()
        self.delivered |= {each["number"]: outcome.answers.get(each["number"]) for each in messages}
        return outcome.woken


def attempt(receiver: Receiver, sender: RunKey, messages: list[Event]) -> Delivery | str:
    """The delivery, or why it failed. Whatever a receiver raises, it only delays these messages."""
    try:
        delivery = receiver(sender, messages)
    except TicksealError as fault:
        return str(fault)
    except Exception as fault:
        return f"It failed with {type(fault).__name__}: {fault}"
    return delivery if isinstance(delivery, Delivery) else Delivery()
