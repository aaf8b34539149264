"""What the fold of a run's log holds.

Only what the rest of the run needs is kept. A finished step is dropped once its last reader has ended, and
a finished item at once. So the state grows with what is open, and not with what has been done.

Every change can be rolled back until `commit`, because a writer applies its events before it knows whether
it will win the append. So a step or a table's value is replaced by a changed copy, and the old one is noted.
"""

import json
from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from tickseal.errors import Corrupt
from tickseal.program.compiled import Node, Program
from tickseal.run.events import ChildEnded, RunBlocked, RunStarted, StepEvent
from tickseal.run.fields import Called, Check, Finished, Identity, Limits, MarkName, Number, RunError, Signal
from tickseal.run.messages import Envelope
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref
from tickseal.run.step import Step
from tickseal.run.tables import RUN_ENDS, RunStateName

K = TypeVar("K")
V = TypeVar("V")

Programs: TypeAlias = Callable[[str, str, int, str], Program]  # by tenant, workflow, version and seal
Doubt: TypeAlias = Literal["outcome_unknown", "changed"]
SignalSource: TypeAlias = Literal["own", "inherited"]
_Changes: TypeAlias = list[tuple["Table[Any, Any]", Any, Any]]  # a table, a key and its value before


class Table(dict[K, V]):
    """A map that notes each change, so that it can be rolled back. No value is None."""

    __slots__ = ("_changes",)

    def __init__(self, changes: _Changes) -> None:
        self._changes = changes

    def put(self, key: K, value: V) -> None:
        self._changes.append((self, key, self.get(key)))
        self[key] = value

    def drop(self, key: K) -> None:
        if key in self:
            self._changes.append((self, key, self.pop(key)))


class Join(Struct, array_like=True):
    """Of the steps that a step waits for: how many have ended, and what became of their edges to it."""

    ended: int = 0
    taken: int = 0
    dead: int = 0


class Run(Struct, array_like=True):
    """The run's own fields."""

    id: str
    tenant: str
    started: RunStarted
    started_at: int
    identity: Identity
    first_hash: str = ""  # of the first record, which ties a vote to this very run
    state: RunStateName = "pending"
    is_queued: bool = False  # for its concurrency key
    is_stopping: bool = False
    keeps_work: bool = False  # it was cancelled without compensation
    blocked: RunBlocked | None = None
    open_steps: int = 0
    running_steps: int = 0
    ready_steps: int = 0
    open_lists: int = 0
    stopping_lists: int = 0  # those of them that an item has stopped
    messages_sent: int = 0
    has_acted: bool = False  # it, or a child, has called an external handler or started a run

    signal_buckets: list[Ref] = []  # the keys of earlier signals, which have left `signal_keys`

    # Limits.
    limits: Limits | None = None
    steps_used: int = 0
    cost: Number = 0
    is_resting: bool = False  # it has given back what it has not used of its share of its parent's limits
    wants: int | None = None  # if it has asked its parent for more: how many steps it needs at least
    last_grant: int = 0  # the number of the last message from its parent that raised its share

    # Compensation.
    compensable_stored: Ref | None = None  # the newest `Page` of the steps before those in `compensable`
    compensation_error: RunError | None = None  # of the first that failed
    child_compensation_failed: bool = False

    # In a redrive.
    has_asked_for_inheritance: bool = False
    inheritance: Ref | None = None
    is_lineage_unreadable: bool = False  # one of its logs is damaged, so the inheritance is empty
    arbiter: str | None = None  # the redrive that this run is a descendant of
    watched: dict[str, bool] = {}  # what `holds.watched` gave in its parent when this child was called
    asks_again: list[str] = []  # the approvals that it may not inherit
    has_listed_inherited_work: bool = False

    # At its end, and after.
    output: Ref | None = None
    error: RunError | None = None
    uncompensated: list[str] = []  # the work that it should have compensated, and could not
    is_dismissed: bool = False
    redriven_as: str | None = None

    @property
    def caller(self) -> Called | None:
        """The step that called this run and waits for it."""
        origin = self.started.origin
        return origin if isinstance(origin, Called) else None

    @property
    def parent(self) -> str | None:
        return self.caller.run if self.caller else None

    @property
    def starters(self) -> list[str]:
        """Whoever started it or redrove it, or did either to the run that started it."""
        return self.started.starters or [self.started.actor]


class RunState:
    def __init__(self, run: Run, programs: Programs, *, archive: bool = False) -> None:
        """The state of a run, as its events so far leave it.

        With `archive`, the steps that leave the state are kept aside, for readers of the whole run such as
        `status`.
        """
        self.run = run
        self.program = programs(run.tenant, run.started.workflow, run.started.version, run.started.seal)
        self.programs = programs  # the fold must not use it, as an export holds no other versions
        self.archive: dict[StepPath, Step] | None = {} if archive else None
        self._committed = replace(run)
        changes: _Changes = []
        self._changes = changes

        self.steps: Table[StepPath, Step] = Table(changes)
        self.joins: Table[str, Join] = Table(changes)  # by the id of a step that is not yet reached
        self.reads: Table[str, int] = Table(changes)  # by step id, how many of its readers have ended
        self.outbox: Table[int, Envelope] = Table(changes)
        self.to_resolve: Table[StepPath, Doubt] = Table(changes)  # the steps that wait to be resolved
        # Lists: the results of finished items, by their list and the order in which they finished.
        self.results: Table[tuple[StepPath, int], Finished] = Table(changes)
        # Signals.
        self.early_signals: Table[str, list[Signal]] = Table(changes)  # by name, those that no step has taken
        self.signal_keys: Table[str, SignalSource] = Table(changes)  # of those that were sent with an id
        self.listeners: Table[StepPath, str] = Table(changes)  # the name that each step waits for
        # Limits, by the step that waits for the child.
        self.shares: Table[StepPath, Limits] = Table(changes)
        self.resting: Table[StepPath, bool] = Table(changes)  # the child holds only what it has used
        self.wanting: Table[StepPath, int] = Table(changes)  # how many steps the child needs at least
        # Compensation.
        self.compensable: Table[int, Finished] = Table(changes)  # a stack, numbered from 0
        self.uncompensated: Table[str, bool] = Table(changes)  # work that may have happened, with no output
        # In a redrive. Most are by the id of an entry: see `inheritance.marks`.
        self.marks: Table[str, MarkName] = Table(changes)
        self.tallies: Table[str, int] = Table(changes)  # counts of the marks, for each handler
        self.claimers: Table[str, StepPath] = Table(changes)  # the step that took or resumed it
        self.promises: Table[str, str] = Table(changes)  # the run and step that a person gave it to
        self.gifts: Table[str, Ref] = Table(changes)  # the entries that a person gave to this run's steps
        self.checks: Table[str, Check] = Table(changes)  # of the descendants' steps that this run holds up
        self.owed: Table[int, str] = Table(changes)  # a stack of the entries to compensate
        # Each compensation that has begun, with its key in `borrowed`, or "" if it uses this version's
        # `compensate`.
        self.compensations: Table[StepPath, str] = Table(changes)
        self.borrowed: Table[str, Raw] = Table(changes)  # earlier versions' `compensate`, as sealed

        # Heaps over `steps`. An entry that no longer matches its step is discarded when it comes to the top.
        self._ready: list[tuple[tuple[str, int], StepPath]] = []
        self._timers: list[tuple[int, StepPath]] = []
        self._throttled: dict[str, list[tuple[tuple[str, int], StepPath]]] = {}  # by throttle

    @property
    def ended(self) -> bool:
        return self.run.state in RUN_ENDS

    @property
    def has_more_to_wait_for(self) -> bool:
        run = self.run
        return run.open_steps > 0 or (run.is_queued and not run.is_stopping) or self.awaits_inheritance

    @property
    def lacks_inheritance(self) -> bool:
        """Whether it is a redrive that does not yet know what its lineage has done.

        Until it does, it starts no step and does not end.
        """
        return self.run.inheritance is None and self.run.started.redrive_of is not None

    @property
    def awaits_inheritance(self) -> bool:
        return self.run.has_asked_for_inheritance and self.run.inheritance is None

    @property
    def compensates(self) -> bool:
        """Whether it compensates its finished work, now that it is stopping."""
        if self.run.state == "cancelling":
            return not self.run.keeps_work
        return self.program.compensates_on_failure

    @property
    def has_stopping_work(self) -> bool:
        """Whether `is_winding_down` may be true of any step."""
        return self.run.is_stopping or self.run.stopping_lists > 0

    def is_winding_down(self, step: Step) -> bool:
        """Whether the run, or the list that this step is in, starts nothing new."""
        path = step.path
        if path.is_compensation:
            return False
        items = self.steps[path.block].items if path.block else None
        return self.run.is_stopping or (items is not None and items.stopped_by is not None)

    def node(self, path: StepPath) -> Node:
        """What the program says that this step, item or compensation does."""
        if path.is_compensation and (borrowed := self.compensations.get(path)):
            sealed = json.loads(bytes(self.borrowed[borrowed]))
            contracts = {sealed["step"]["uses"]: sealed["contract"]}
            return Node(borrowed.partition(" ")[2], sealed["step"], contracts)
        node = self.program.nodes[path.id]
        if path.is_compensation:
            return node.compensation or node
        return node.body if path.block and node.body else node

    def child_program(self, node: Node) -> Program:
        assert node.child is not None
        return self.programs(self.run.tenant, node.child.workflow, node.child.version, node.child.seal)

    def step_of(self, event: StepEvent | ChildEnded) -> Step:
        step = self.steps.get(event.step)
        if step is None:
            raise Corrupt(f"The event {event.tag} names step {event.step}, which is not open.")
        return step

    def find(self, path: StepPath) -> Step:
        """A step that is in the state or the archive."""
        return self.steps.get(path) or (self.archive or {})[path]

    def every_step(self) -> dict[StepPath, Step]:
        return {**(self.archive or {}), **self.steps}

    def items_of(self, block: Step) -> list[Step]:
        """The items that a list has made so far. The finished ones are only in the archive."""
        return [self.find(block.path.item(index)) for index in range(block.items.made if block.items else 0)]

    def put(self, step: Step) -> None:
        self.steps.put(step.path, step)
        self._index(step)

    def edit(self, step: Step) -> Step:
        """Put a copy of the step in its place, and return that for the caller to change.

        Its `state` is changed by `graph.move`, and its `due_at` by `set_due`, which keep the heaps right.
        """
        step = step.copy()
        self.steps.put(step.path, step)
        return step

    def mark_ready(self, edited: Step) -> None:
        heappush(self._ready, (edited.path.order, edited.path))

    def set_throttle(self, edited: Step, name: str) -> None:
        edited.throttle = name
        heappush(self._throttled.setdefault(name, []), (edited.path.order, edited.path))

    def set_due(self, edited: Step, at: int | None) -> None:
        edited.due_at = at
        if at is not None:
            heappush(self._timers, (at, edited.path))

    def forget(self, step: Step) -> None:
        self.steps.drop(step.path)
        if self.archive is not None:
            self.archive[step.path] = step

    def next_ready(self) -> Step | None:
        while self._ready:
            step = self.steps.get(self._ready[0][1])
            if step is not None and step.state == "ready":
                return step
            heappop(self._ready)
        return None

    def first_throttled(self) -> dict[str, Step]:
        """For each throttle that some step waits for, the first such step."""
        firsts = {}
        for name, heap in self._throttled.items():
            while heap:
                step = self.steps.get(heap[0][1])
                if step is not None and step.throttle == name:
                    firsts[name] = step
                    break
                heappop(heap)
        return firsts

    def next_timer(self) -> Step | None:
        """The step with the earliest `due_at`."""
        while self._timers:
            due_at, path = self._timers[0]
            step = self.steps.get(path)
            if step is not None and step.due_at == due_at:
                return step
            heappop(self._timers)
        return None

    def next_due(self, now: int) -> Step | None:
        """The step with the earliest `due_at`, if that has come."""
        step = self.next_timer()
        return step if step is not None and (step.due_at or 0) <= now else None

    def commit(self) -> None:
        self._changes.clear()
        self._committed = replace(self.run)

    def rollback(self) -> None:
        while self._changes:
            table, key, old = self._changes.pop()
            if old is None:
                del table[key]
                continue
            table[key] = old
            if table is self.steps:
                self._index(old)
        self.run = replace(self._committed)

    def _index(self, step: Step) -> None:
        if step.state == "ready":
            self.mark_ready(step)
        if step.throttle:
            self.set_throttle(step, step.throttle)
        self.set_due(step, step.due_at)
