"""What a tick is given, and what it reports."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from tickseal.base.values import Json
from tickseal.engine.delivery.background import Background
from tickseal.engine.delivery.outbox import Receiver
from tickseal.engine.execution.deployment import Deployment
from tickseal.engine.execution.executor import Executor
from tickseal.engine.scheduling.rechecks import Rechecks
from tickseal.engine.scheduling.throttle import Throttles
from tickseal.journal.journal import Ledger
from tickseal.run.fields import ObstacleKind
from tickseal.store.port import RunKey

NOTES_MAX = 100

Observer = Callable[[RunKey, list[dict[str, Json]]], None]


@dataclass(frozen=True)
class Runtime:
    """What all the ticks of one engine work with."""

    ledger: Ledger
    deployment: Deployment
    executor: Executor
    gateway: Receiver
    throttles: Throttles
    rechecks: Rechecks
    background: Background = field(default_factory=Background)


@dataclass(frozen=True)
class TickOptions:
    max_steps: int
    max_ms: int
    only: Iterable[RunKey] | None = None  # take these runs, and do not look in the index of due runs
    sweeps: bool = False  # look in the index too, after `only`
    helpers: Mapping[RunKey, int] = field(default_factory=dict)  # how many more ticks each run may call in
    sweeps_while_waiting: bool = False  # and even without `sweeps`, while a call of this tick is slow
    recheck_at: int | None = 0  # from then on, also look at parked runs that may move before they are due
    is_watchdog: bool = False  # it is the tick that a stack runs every 15 minutes, whatever else happens
    observe: Observer | None = None  # is given the events of each record, once that is durable
    should_stop: Callable[[], bool] = bool  # once it gives true, nothing new starts


@dataclass
class TickResult:
    steps: int = 0
    records: int = 0
    more: bool = False  # another tick would get further at once
    notes: list[str] = field(default_factory=list)
    parked: dict[RunKey, int] = field(default_factory=dict)  # when each is next due
    permit_at: int | None = None  # when a throttle may next let a parked run go on
    recheck_at: int | None = None  # as the next tick of the same worker should have it
    blocked: dict[RunKey, ObstacleKind | None] = field(default_factory=dict)
    dead_letters: set[RunKey] = field(default_factory=set)  # the runs that it left for review
    unwritten: set[RunKey] = field(default_factory=set)  # the runs that it let go because the store failed

    def note(self, text: str) -> None:
        if len(self.notes) < NOTES_MAX and text not in self.notes:
            self.notes.append(text)

    def note_run(self, key: RunKey, text: str) -> None:
        self.note(f"Run {key.run_id} " + text)


@dataclass(frozen=True)
class Bounds:
    """How far one tick may go, and how far it has come."""

    options: TickOptions
    ends_at: int
    result: TickResult

    def is_open(self, now: int) -> bool:
        """Whether the tick may still start steps."""
        options = self.options
        return self.result.steps < options.max_steps and now < self.ends_at and not options.should_stop()
