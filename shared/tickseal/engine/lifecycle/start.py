"""Starts a run, once for each id."""

import os
from collections.abc import Callable
from typing import NamedTuple

from tickseal.base.values import Json, value_hash
from tickseal.catalog.names import check_run_id
from tickseal.engine.lifecycle import concurrency
from tickseal.engine.lifecycle.disabling import require_enabled
from tickseal.errors import Conflict, InvalidInput
from tickseal.journal.journal import Journal, Ledger
from tickseal.program.compiled import Program
from tickseal.program.inputs import accepted
from tickseal.run.events import RunStarted
from tickseal.run.fields import Identity, Limits, Origin, Pin
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey

_WHAT = "The run's input"


class NewRun(NamedTuple):
    """What a run is to be started with. `RunStarted` says what the fields mean."""

    pin: Pin
    input: Json
    actor: str
    starters: tuple[str, ...] = ()
    origin: Origin | None = None
    nonce: str | None = None  # a random one, unless it is given
    share: Limits | None = None
    redrive_of: str | None = None
    redrives: int = 0
    identity: Identity | None = None


def start(
    ledger: Ledger,
    tenant: str,
    workflow: str,
    number: int | None,
    value: Json,
    run_id: str | None,
    actor: str,
) -> Journal:
    """Start a run for a caller. If the id is taken, that must be by a run with this workflow and input."""
    key = RunKey(tenant, f"{workflow}-{os.urandom(8).hex()}" if run_id is None else check_run_id(run_id))
    journal, pin = Journal(ledger, key), ledger.versions.get(tenant, workflow, number).pin
    try:
        require_enabled(ledger.store, tenant, pin)
        if create(ledger, journal, NewRun(pin, value, actor)):
            return journal
    except (InvalidInput, Conflict):
        # A start that is sent again still finds its run, whatever has changed since.
        if ledger.store.head(key) is None:
            raise
    _require_same(journal.refresh(), workflow, number, value)
    return journal


def create(ledger: Ledger, journal: Journal, new: NewRun, then: Callable[[Turn], object] = bool) -> bool:
    """Write a run's first record, with whatever `then` adds to it. False if the run exists."""
    tenant, pin = journal.key.tenant, new.pin
    program = ledger.versions.program(tenant, pin.workflow, pin.version, pin.seal)
    value = _input_for(program, new.input)
    started = RunStarted(
        workflow=pin.workflow,
        version=pin.version,
        seal=pin.seal,
        input=journal.values.put(value, _WHAT),
        nonce=new.nonce or os.urandom(16).hex(),
        actor=new.actor,
        origin=new.origin,
        starters=list(new.starters),
        ticket=concurrency.ticket_for(ledger, tenant, program, value, new.actor),
        share=new.share,
        redrive_of=new.redrive_of,
        redrives=new.redrives,
        identity=new.identity,
    )
    if not journal.create(started, then):
        return False
    if started.ticket:
        concurrency.take_place(ledger, journal.key, started.ticket)
    return True


def _input_for(program: Program, value: Json) -> Json:
    return accepted(program.sealed["input"], value, _WHAT, program.converts_integers)


def _require_same(journal: Journal, workflow: str, number: int | None, value: Json) -> None:
    started = journal.state.run.started
    if started.workflow != workflow or number not in (None, started.version):
        other = f"as {started.workflow}@{started.version}"
    elif value_hash(_input_for(journal.state.program, value)) != started.input.hash:
        other = "with another input"
    else:
        return
    raise Conflict(f"Run {journal.key.run_id} was already started {other}. Choose another id.")
