"""The encoding of a run's state, from which a reader can go on without the records before it.

A snapshot is only a cache. One of another format is passed over, so the state may change shape freely.
"""

from operator import itemgetter
from typing import TypeAlias, TypeVar

from msgspec import Raw, Struct

from tickseal.run.encoding import decode, encode
from tickseal.run.fields import Check, Finished, Limits, MarkName, Signal
from tickseal.run.messages import Envelope
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref
from tickseal.run.state import Doubt, Join, Programs, Run, RunState, SignalSource, Table
from tickseal.run.step import Step

K = TypeVar("K")
V = TypeVar("V")

FORMAT = 5  # raise it with any change to `Snapshot`, or to a type in it. A test notices such a change.

Rows: TypeAlias = list[tuple[K, V]]


class Snapshot(Struct, array_like=True):
    run: Run
    steps: list[Step]
    joins: Rows[str, Join]
    reads: Rows[str, int]
    outbox: Rows[int, Envelope]
    to_resolve: Rows[StepPath, Doubt]
    results: Rows[tuple[StepPath, int], Finished]
    early_signals: Rows[str, list[Signal]]
    signal_keys: Rows[str, SignalSource]
    listeners: Rows[StepPath, str]
    shares: Rows[StepPath, Limits]
    resting: Rows[StepPath, bool]
    wanting: Rows[StepPath, int]
    compensable: Rows[int, Finished]
    uncompensated: Rows[str, bool]
    marks: Rows[str, MarkName]
    tallies: Rows[str, int]
    claimers: Rows[str, StepPath]
    promises: Rows[str, str]
    gifts: Rows[str, Ref]
    checks: Rows[str, Check]
    owed: Rows[int, str]
    compensations: Rows[StepPath, str]
    borrowed: Rows[str, Raw]


def snapshot_of(state: RunState) -> bytes:
    """Equal states give equal bytes, so that an audit can compare a snapshot with its own fold."""
    snapshot = Snapshot(
        run=state.run,
        steps=[step for _, step in _rows(state.steps)],
        joins=_rows(state.joins),
        reads=_rows(state.reads),
        outbox=_rows(state.outbox),
        to_resolve=_rows(state.to_resolve),
        results=_rows(state.results),
        early_signals=_rows(state.early_signals),
        signal_keys=_rows(state.signal_keys),
        listeners=_rows(state.listeners),
        shares=_rows(state.shares),
        resting=_rows(state.resting),
        wanting=_rows(state.wanting),
        compensable=_rows(state.compensable),
        uncompensated=_rows(state.uncompensated),
        marks=_rows(state.marks),
        tallies=_rows(state.tallies),
        claimers=_rows(state.claimers),
        promises=_rows(state.promises),
        gifts=_rows(state.gifts),
        checks=_rows(state.checks),
        owed=_rows(state.owed),
        compensations=_rows(state.compensations),
        borrowed=_rows(state.borrowed),
    )
    return encode(snapshot)


def restored(data: bytes, programs: Programs) -> RunState:
    snapshot = decode(data, Snapshot)
    state = RunState(snapshot.run, programs)
    for step in snapshot.steps:
        state.put(step)
    state.joins.update(snapshot.joins)
    state.reads.update(snapshot.reads)
    state.outbox.update(snapshot.outbox)
    state.to_resolve.update(snapshot.to_resolve)
    state.results.update(snapshot.results)
    state.early_signals.update(snapshot.early_signals)
    state.signal_keys.update(snapshot.signal_keys)
    state.listeners.update(snapshot.listeners)
    state.shares.update(snapshot.shares)
    state.resting.update(snapshot.resting)
    state.wanting.update(snapshot.wanting)
    state.compensable.update(snapshot.compensable)
    state.uncompensated.update(snapshot.uncompensated)
    state.marks.update(snapshot.marks)
    state.tallies.update(snapshot.tallies)
    state.claimers.update(snapshot.claimers)
    state.promises.update(snapshot.promises)
    state.gifts.update(snapshot.gifts)
    state.checks.update(snapshot.checks)
    state.owed.update(snapshot.owed)
    state.compensations.update(snapshot.compensations)
    state.borrowed.update(snapshot.borrowed)
    state.commit()
    return state


def _rows(table: Table[K, V]) -> Rows[K, V]:
    return sorted(table.items(), key=itemgetter(0))
