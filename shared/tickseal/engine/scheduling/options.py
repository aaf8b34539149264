"""What a tick is given, and what it reports."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from tickseal.engine.delivery.background import Background
from tickseal.engine.delivery.outbox import Receiver
from tickseal.engine.execution.deployment import Deployment
from tickseal.engine.execution.executor import Executor
from tickseal.journal.journal import Ledger
from tickseal.run.events import Event
from tickseal.store.port import RunKey

NOTES_MAX = 100

Observer = Callable[[RunKey, list[Event]], None]


@dataclass(frozen=True)
class Machinery:
    ledger: Ledger
    deployment: Deployment
    executor: Executor
    gateway: Receiver
    courier: Background = field(default_factory=Background)


@dataclass(frozen=True)
class Orders:
    max_steps: int
    max_ms: int
    only: Iterable[RunKey] | None = None  # these runs, read without the index
    sweeps: bool = False  # after `only`, the runs in the index too
    helpers: Mapping[RunKey, int] = field(default_factory=dict)  # as the runs' wake-ups allow
    rechecks: bool = True  # also look at blocked and leased runs that are not due yet
    is_watchdog: bool = False  # it is the tick of the 15-minute rule
    observe: Observer | None = None  # told of each record, once it is durable
    should_stop: Callable[[], bool] = bool  # once true, nothing new starts


@dataclass
class Outcome:
    steps: int = 0
    records: int = 0
    more: bool = False
    notes: list[str] = field(default_factory=list)
    parked: dict[RunKey, int] = field(default_factory=dict)
    blocked: set[RunKey] = field(default_factory=set)
    dead_letters: set[RunKey] = field(default_factory=set)  # the runs that it left for review
    unwritten: set[RunKey] = field(default_factory=set)  # let go because the store failed

    def note(self, text: str) -> None:
        if len(self.notes) < NOTES_MAX and text not in self.notes:
            self.notes.append(text)
