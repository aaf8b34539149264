"""Delivers what a run has to tell others, in order for each receiver and at least once."""

from collections.abc import Callable, Mapping, Sequence
from heapq import nsmallest
from typing import NamedTuple

from tickseal.errors import TicksealError
from tickseal.run.fields import StartOutcome
from tickseal.run.messages import GATEWAY, LINEAGE, Envelope
from tickseal.run.outlook import RECHECK_MS
from tickseal.run.state import RunState
from tickseal.store.port import RunKey

MESSAGES_AT_ONCE = 64
RETRY_MS_MIN = 5_000
# The gateway may hang on a chat tool, and a lineage has many logs to read.
SLOW_RECEIVERS = (GATEWAY, LINEAGE)


class Delivery(NamedTuple):
    """What came of giving one run's messages to one receiver."""

    answers: Mapping[int, StartOutcome] = {}  # by the message's number
    woken: Sequence[RunKey] = ()  # the runs that it may have given work
    fault: str | None = None  # why none of the messages counts as delivered


# Takes one run's messages for one receiver. It may be given the same ones again.
Receiver = Callable[[RunKey, list[Envelope]], Delivery]


class Parcel(NamedTuple):
    """One run's next messages for one receiver."""

    sender: RunKey
    envelopes: list[Envelope]

    @property
    def to(self) -> str:
        return self.envelopes[0].to


class Outbox:
    """One tick's progress with one run's messages."""

    def __init__(self) -> None:
        self._unreachable: set[str] = set()  # the receivers not to try again in this tick
        # With any answer, those that have arrived and are not yet recorded as such in the log.
        self.delivered: dict[int, StartOutcome | None] = {}
        self.in_background: list[Envelope] = []  # on their way to a slow receiver

    def has_work(self, state: RunState) -> bool:
        return bool(state.outbox) and any(each.to not in self._unreachable for each in state.outbox.values())

    def quick_parcels(self, key: RunKey, state: RunState) -> list[Parcel]:
        """The next messages for the receivers in the store, for the caller to deliver and `settle`."""
        batches: dict[str, list[Envelope]] = {}
        for envelope in self._next(state, are_slow=False):
            batches.setdefault(envelope.to, []).append(envelope)
        return [Parcel(key, envelopes) for envelopes in batches.values()]

    def take_slow(self, state: RunState) -> list[Envelope]:
        """The next messages for one slow receiver, for the caller to send.

        No more come until `settle_slow`.
        """
        if self.in_background:
            return []
        envelopes = self._next(state, are_slow=True)
        self.in_background = [envelope for envelope in envelopes if envelope.to == envelopes[0].to]
        return self.in_background

    def settle_slow(self, delivery: Delivery | None) -> None:
        """Note what came of those messages, or with None that the tick has stopped waiting to know."""
        envelopes, self.in_background = self.in_background, []
        if delivery is not None:
            self.settle(envelopes, delivery)

    def due_at(self, state: RunState, now: int) -> int | None:
        """When the run is next due for its outbox, or None if that is empty.

        After a failure it waits for half the age of its oldest message, which is a backoff that needs no
        state.
        """
        if not state.outbox:
            return None
        if self.has_work(state):
            return now
        age_ms = now - min(envelope.sent_at for envelope in state.outbox.values())
        return now + min(max(age_ms // 2, RETRY_MS_MIN), RECHECK_MS)

    def _next(self, state: RunState, *, are_slow: bool) -> list[Envelope]:
        waiting = (
            envelope
            for envelope in state.outbox.values()
            if (envelope.to in SLOW_RECEIVERS) == are_slow
            and envelope.to not in self._unreachable
            and envelope.number not in self.delivered
        )
        return nsmallest(MESSAGES_AT_ONCE, waiting, key=lambda envelope: envelope.number)

    def settle(self, envelopes: list[Envelope], delivery: Delivery) -> None:
        if delivery.fault is None:
            self.delivered |= {each.number: delivery.answers.get(each.number) for each in envelopes}
        else:
            self._unreachable.add(envelopes[0].to)


def attempt(receiver: Receiver, sender: RunKey, envelopes: list[Envelope]) -> Delivery:
    """Call a receiver. Whatever it raises only delays these messages."""
    try:
        return receiver(sender, envelopes)
    except Exception as fault:
        return undelivered(fault)


def undelivered(fault: Exception) -> Delivery:
    if isinstance(fault, TicksealError):
        return Delivery(fault=fault.message)
    return Delivery(fault=f"It failed with {type(fault).__name__}: {fault}")
