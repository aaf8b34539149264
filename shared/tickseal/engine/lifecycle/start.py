"""Starts a run, once for each id."""

import os
from collections.abc import Callable
from typing import NamedTuple

from tickseal.base.values import Json, value_hash
from tickseal.catalog.names import check_run_id
from tickseal.engine.lifecycle import concurrency
from tickseal.engine.lifecycle.disabling import read_reasons, why_disabled
from tickseal.errors import Conflict, InvalidInput
from tickseal.journal.journal import Journal, Ledger
from tickseal.program.compiled import Program
from tickseal.program.inputs import accepted
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey

_WHAT = "The run's input"


class Pin(NamedTuple):
    workflow: str
    version: int
    seal: str


def pin_of(ledger: Ledger, tenant: str, workflow: str, number: int | None) -> Pin:
    version = ledger.versions.get(tenant, workflow, number)
    return Pin(workflow, version["version"], version["seal"])


def require_enabled(ledger: Ledger, tenant: str, pin: Pin) -> None:
    if refusal := why_disabled(read_reasons(ledger.store, tenant, pin.workflow), pin.workflow, pin.version):
        raise Conflict(refusal)


def start(
    ledger: Ledger,
    tenant: str,
    workflow: str,
    number: int | None,
    value: Json,
    run_id: str | None,
    actor: str,
) -> Journal:
    key = RunKey(tenant, f"{workflow}-{os.urandom(8).hex()}" if run_id is None else check_run_id(run_id))
    journal, pin = Journal(ledger, key), pin_of(ledger, tenant, workflow, number)
    try:
        require_enabled(ledger, tenant, pin)
        if create(ledger, journal, pin, value, {"actor": actor}):
            return journal
    except (InvalidInput, Conflict):
        # A start that is sent again still finds its run, whatever has changed since.
        if ledger.store.head(key) is None:
            raise
    _require_same(journal.refresh(), workflow, number, value)
    return journal


def create(
    ledger: Ledger,
    journal: Journal,
    pin: Pin,
    value: Json,
    fields: Json,
    then: Callable[[Turn], object] = bool,
) -> bool:
    """Write a run's first record, with whatever `then` adds to it. False if the run exists."""
    tenant = journal.key.tenant
    program = ledger.versions.program(tenant, *pin)
    value = _input_for(program, value)
    ref = journal.values.put(value, _WHAT)
    started = {**pin._asdict(), "input": ref, "nonce": os.urandom(16).hex(), **fields}
    if program.sealed["concurrency"]:
        scope = {"input": value, "run": {"tenant": tenant, "actor": fields["actor"]}}
        started["ticket"] = concurrency.ticket_for(ledger, tenant, program, scope)
    if not journal.create(started, then):
        return False
    if "ticket" in started:
        concurrency.take_place(ledger, journal.key, started["ticket"])
    return True


def _input_for(program: Program, value: Json) -> Json:
    return accepted(program.sealed["input"], value, _WHAT, program.converts_integers)


def _require_same(journal: Journal, workflow: str, number: int | None, value: Json) -> None:
    started = journal.state.run.started
    if started["workflow"] != workflow or number not in (None, started["version"]):
        other = f"as {started['workflow']}@{started['version']}"
    elif value_hash(_input_for(journal.state.program, value)) != started["input"]["hash"]:
        other = "with another input"
    else:
        return
    raise Conflict(f"Run {journal.key.run_id} was already started {other}. Choose another id.")
