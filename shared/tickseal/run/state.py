"""What the fold of a run's log holds.

Only what the rest of the run needs is kept: a finished step is dropped once its last reader has ended.
So a snapshot follows the width of a run and not its length.

Every change can be undone until `commit`, because a writer applies its events before it knows whether
it will win the append. Steps and table values are therefore replaced, never changed in place.
"""

from collections.abc import Callable
from heapq import heappop, heappush
from typing import Any, TypeVar

from tickseal.base.values import Json, digest
from tickseal.errors import Corrupt
from tickseal.program.compiled import Node, Program
from tickseal.run.events import Event
from tickseal.run.refs import Ref
from tickseal.run.step import Step, item_name
from tickseal.run.tables import RUN_ENDS

V = TypeVar("V")
Programs = Callable[[str, str, int, str], Program]  # tenant, workflow, version, seal

RECHECK_MS = 15 * 60_000
SNAPSHOT_FORMAT = 3  # raise it with any change to what a snapshot holds


class Table(dict[str, V]):
    """A map that notes how to undo each change."""

    def __init__(self, undo: list[tuple["Table[Any]", str, Any]]) -> None:
        self._undo = undo

    def put(self, key: str, value: V) -> None:
        self._undo.append((self, key, self.get(key)))
        self[key] = value

    def drop(self, key: str) -> None:
        if key in self:
            self._undo.append((self, key, self.pop(key)))


class Run:
    """The run's own fields."""

    id: str
    tenant: str
    started: Event
    started_at: int
    identity: Json  # what expressions see as `run`
    first_hash: str = ""  # of the first record, which ties a vote to this very run
    state: str = "pending"
    queued: bool = False  # for its concurrency key
    stopping: bool = False
    keeps_work: bool = False  # cancelled without compensation
    blocked: Json = None
    open_steps: int = 0
    running_steps: int = 0
    ready_steps: int = 0
    open_groups: int = 0
    messages_sent: int = 0
    limits: Json = {}  # those that it has, of `steps`, `cost` and `ends_at`
    steps_used: int = 0
    cost: float = 0
    is_resting: bool = False  # it has given back the rest of its share of its parent's limits
    wants: int | None = None  # if it has asked for more: how many steps it needs at least
    heard: int = 0  # the number of the last message from its parent that raised its share
    has_asked_for_inheritance: bool = False
    inheritance: Ref | None = None
    is_lineage_unread: bool = False  # a log of it was damaged, so the inheritance is empty
    arbiter: str | None = None  # the redrive that this is a descendant of
    watched: dict[str, bool] = {}  # as `holds.watched` was when this child began
    asks_again: list[str] = []  # the approvals that it may not inherit
    has_listed_inherited_work: bool = False
    output: Ref | None = None
    error: Json = None
    undo_error: Json = None  # of the first compensation that failed
    child_undo_failed: bool = False
    has_acted: bool = False  # whether it, or a child, has called an external handler or started a run
    uncompensated: list[str] = []  # the work that it should have undone and could not
    dismissed: bool = False
    redriven_as: str | None = None

    @property
    def parent(self) -> str | None:
        """The run that called this one and waits for it."""
        origin = self.started.get("origin")
        return origin["run"] if origin and origin["kind"] == "call" else None

    @property
    def starters(self) -> list[str]:
        """Whoever started it, or redrove it, or did either to the run that started it."""
        return list(self.started.get("starters", [self.started["actor"]]))


class RunState:
    def __init__(
        self, program: Program, programs: Programs, tenant: str, run_id: str, *, archive: bool = False
    ) -> None:
        self.program = program
        self.programs = programs  # for decisions alone, as an export has no other versions to give the fold
        self.run = Run()
        self.run.tenant, self.run.id = tenant, run_id
        self._committed = dict(vars(self.run))
        self._undo: list[tuple[Table[Any], str, Any]] = []
        self.steps: Table[Step] = Table(self._undo)
        self.joins: Table[list[int]] = Table(self._undo)  # node: [ancestors ended, edges taken, edges dead]
        self.reads: Table[int] = Table(self._undo)  # node: readers ended
        self.signals: Table[list[Json]] = Table(self._undo)  # payload and id of those that came early
        self.signal_ids: Table[str] = Table(self._undo)  # "own" or "inherited"
        self.listeners: Table[str] = Table(self._undo)  # step: the signal that it waits for
        self.in_doubt: Table[str] = Table(self._undo)  # step: why it waits to be resolved
        self.undoable: Table[str] = Table(self._undo)  # the steps to compensate, numbered as they succeeded
        self.shares: Table[Json] = Table(self._undo)  # step: the part of the limits that its child holds
        self.resting: Table[bool] = Table(self._undo)  # the steps whose child holds only what it has used
        self.wanting: Table[int] = Table(self._undo)  # step: how many steps its child needs at least
        self.uncompensated: Table[bool] = Table(self._undo)  # work that may have happened, and has no undoing
        # In a redrive. See `inheritance.marks`.
        self.marks: Table[str] = Table(self._undo)  # by entry
        self.tallies: Table[int] = Table(self._undo)  # of the marks, by handler
        self.claimers: Table[str] = Table(self._undo)  # entry: the step that took or resumed it
        self.promises: Table[str] = Table(self._undo)  # entry: the run and step that a person gave it to
        self.gifts: Table[Ref] = Table(self._undo)  # the entries that a person gave to its steps
        self.checks: Table[Json] = Table(self._undo)  # those of descendants' steps that it holds up
        self.owed: Table[str] = Table(self._undo)  # the entries to compensate, numbered from the oldest
        self.compensations: Table[str] = Table(self._undo)  # each so far: what it borrowed, or ""
        self.borrowed: Table[Json] = Table(self._undo)  # earlier versions' `compensate`, as sealed
        self.outbox: Table[Event] = Table(self._undo)  # by number
        # Dropped steps, for readers who want the whole run.
        self.archive: dict[str, Step] | None = {} if archive else None
        # Heaps over `steps`. An entry that no longer matches its step is discarded when it surfaces.
        self._ready: list[tuple[str, int, str]] = []
        self._timers: list[tuple[int, str]] = []

    @property
    def ended(self) -> bool:
        return self.run.state in RUN_ENDS

    @property
    def has_more_to_wait_for(self) -> bool:
        run = self.run
        return run.open_steps > 0 or (run.queued and not run.stopping) or self._awaits_inheritance

    @property
    def lacks_inheritance(self) -> bool:
        """A redrive starts no step, and does not end, until it knows what its lineage has done."""
        return self.run.inheritance is None and "redrive_of" in self.run.started

    @property
    def _awaits_inheritance(self) -> bool:
        return self.run.has_asked_for_inheritance and self.run.inheritance is None

    @property
    def compensates(self) -> bool:
        """Whether it undoes its finished work, now that it is stopping."""
        if self.run.state == "cancelling":
            return not self.run.keeps_work
        return bool(self.program.sealed["on_failure"] == "compensate")

    def node(self, step: Step) -> Node:
        if step.borrowed:
            return self._borrowed_node(step.borrowed)
        node = self.program.nodes[step.node]
        return node if step.phase == "do" or node.undo is None else node.undo

    def node_named(self, name: str) -> Node:
        """That of a step, item or compensation, open or not."""
        borrowed = self.compensations.get(name)
        return self._borrowed_node(borrowed) if borrowed else self.program.node_of(name)

    def child_program(self, node: Node) -> Program:
        return self.programs(
            self.run.tenant, node.child["workflow"], node.child["version"], node.child["seal"]
        )

    def _borrowed_node(self, borrowed: str) -> Node:
        sealed = self.borrowed[borrowed]
        return Node(borrowed.partition(" ")[2], sealed["step"], {sealed["step"]["uses"]: sealed["contract"]})

    def open_step(self, event: Event) -> Step:
        step = self.steps.get(event["step"])
        if step is None:
            raise Corrupt(f"The event {event['type']} names step {event['step']}, which is not open.")
        return step

    def find(self, name: str) -> Step:
        return self.steps.get(name) or (self.archive or {})[name]

    def every_step(self) -> dict[str, Step]:
        return {**(self.archive or {}), **self.steps}

    def items(self, group: Step) -> list[Step]:
        return [self.find(item_name(group.name, index)) for index in range(group.made_items)]

    def is_winding_down(self, step: Step) -> bool:
        """Whether the run, or the `for_each` that this is an item of, starts nothing new."""
        if step.phase == "undo":
            return False
        return self.run.stopping or (step.index >= 0 and self.steps[step.node].spoiled_by is not None)

    def key_for(self, step: Step, input_hash: str) -> str:
        """The same for every attempt. A redrive hands a key on by `step.key`."""
        if step.key:
            return step.key
        started = self.run.started
        generation = 0
        if generations := started.get("generations"):  # a redrive of format 1 kept the nonce
            names = {step.node, step.node if step.index < 0 else item_name(step.node, step.index)}
            generation = sum(generations.get(name, 0) for name in names)
        return digest(f"{started['nonce']} {step.name} {step.phase} {input_hash} {generation}".encode())[-64:]

    def binding(self, step: Step) -> Json:
        """What a vote signs, so that it cannot be moved to another run, step, item, request or input."""
        return {
            "first_hash": self.run.first_hash,
            "seal": self.program.seal,
            "step": step.name,
            "phase": step.phase,
            "request": step.request["id"],
            "input_hash": step.request["input"]["hash"],
        }

    def forget(self, step: Step) -> None:
        self.steps.drop(step.name)
        if self.archive is not None:
            self.archive[step.name] = step

    def put(self, step: Step) -> None:
        self.steps.put(step.name, step)
        self._index(step)

    def next_ready(self) -> Step | None:
        while self._ready:
            step = self.steps.get(self._ready[0][2])
            if step is not None and step.state == "ready":
                return step
            heappop(self._ready)
        return None

    def next_timer(self) -> Step | None:
        while self._timers:
            due_at, name = self._timers[0]
            step = self.steps.get(name)
            if step is not None and step.due_at == due_at:
                return step
            heappop(self._timers)
        return None

    def due_at(self, now: int) -> int | None:
        """When a tick could next move this run, leaving aside its outbox."""
        run = self.run
        if self.ended:
            return None
        can_start = run.ready_steps and not (run.blocked or self._awaits_inheritance)
        if run.state == "pending" or not self.has_more_to_wait_for or can_start:
            return now
        timer = self.next_timer()
        times = [] if timer is None or timer.due_at is None else [max(timer.due_at, now)]
        if run.blocked or run.running_steps:
            times.append(now + RECHECK_MS)
        if "ends_at" in run.limits and not run.stopping:
            times.append(max(run.limits["ends_at"], now))
        return min(times, default=None)

    def review(self) -> str | None:
        """Why a person should look at this run."""
        run = self.run
        # A child's failure is its parent's to handle, but only a person can finish a compensation.
        error = run.undo_error or (run.error if run.state == "failed" and not run.parent else None)
        if self.ended and not (run.dismissed or run.redriven_as):
            if error:
                return f"Step {error['step']}: {error['message']}" if error["step"] else str(error["message"])
            if run.uncompensated:
                return f"It could not compensate {', '.join(run.uncompensated[:5])}."
        if not self.in_doubt:
            return None
        name = min(self.in_doubt)
        if self.in_doubt[name] == "changed":
            return f"Step {name} could repeat an effect of an earlier run."
        return f"The outcome of step {name} is unknown."

    def commit(self) -> None:
        self._undo.clear()
        self._committed = dict(vars(self.run))

    def rollback(self) -> None:
        while self._undo:
            table, key, old = self._undo.pop()
            if old is None:
                del table[key]
                continue
            table[key] = old
            if table is self.steps:
                self._index(old)
        self.run.__dict__ = dict(self._committed)

    def snapshot(self) -> Json:
        tables = {name: table for name, table in self._tables().items() if table}
        return {
            **tables,
            "steps": [vars(self.steps[name]) for name in sorted(self.steps)],
            "run": vars(self.run),
        }

    def restore(self, snapshot: Json) -> None:
        self.run.__dict__ = dict(snapshot["run"])
        for name, table in self._tables().items():
            table.update(snapshot.get(name, {}))
        for fields in snapshot["steps"]:
            self.put(Step(fields))
        self.commit()

    def _tables(self) -> dict[str, Table[Any]]:
        return {
            name: table
            for name, table in vars(self).items()
            if isinstance(table, Table) and table is not self.steps
        }

    def _index(self, step: Step) -> None:
        if step.state == "ready":
            heappush(self._ready, (step.node, step.index, step.name))
        if step.due_at is not None:
            heappush(self._timers, (step.due_at, step.name))
