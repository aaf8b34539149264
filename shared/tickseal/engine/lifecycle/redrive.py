"""Starts the one run that takes up a failed run's work, and links the two."""

from typing import NamedTuple

from tickseal.base.advice import advice
from tickseal.engine.lifecycle.disabling import require_enabled
from tickseal.engine.lifecycle.start import NewRun, create
from tickseal.errors import Conflict
from tickseal.journal.journal import Journal, Ledger
from tickseal.run.events import Redriven
from tickseal.run.fields import Pin
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey


class Redrive(NamedTuple):
    """A redrive that may be made, or has been."""

    old: Journal
    key: RunKey
    pin: Pin
    asked_version: int | None


def prepare(ledger: Ledger, key: RunKey, number: int | None) -> Redrive:
    """Work out the redrive of a run on that version, or refuse it. This changes nothing."""
    old = Journal(ledger, key).refresh()
    _require_redrivable(ledger, old)
    run = old.state.run
    new = RunKey(key.tenant, f"{run.identity.id}~r{run.started.redrives + 1}")
    made = ledger.store.head(new)
    if made and number not in (None, made.version):
        raise Conflict(f"Run {run.id} is already redriven as {new.run_id}, on version {made.version}.")
    version = made.version if made else run.started.version if number is None else number
    pin = ledger.versions.get(key.tenant, run.started.workflow, version).pin
    if not made:
        require_enabled(ledger.store, key.tenant, pin)
    return Redrive(old, new, pin, number)


def start_redrive(ledger: Ledger, prepared: Redrive, actor: str) -> Journal:
    """Start the new run. Asking again gives the same one, and adds the link if a crash left that out."""
    old, new_key, pin, _ = prepared
    run, journal = old.state.run, Journal(ledger, new_key)
    if run.redriven_as is None:
        new = NewRun(
            pin,
            old.values.get(run.started.input),
            run.started.actor,
            starters=tuple(sorted({*run.starters, actor})),
            redrive_of=run.id,
            redrives=run.started.redrives + 1,
            identity=run.identity,  # so that an input made from `run.id` is unchanged
        )
        is_new = create(ledger, journal, new)
        link(old, Redriven(to=new_key.run_id, actor=actor))
        if not is_new:  # someone was first, perhaps with another version
            prepare(ledger, old.key, prepared.asked_version)
    return journal.refresh()


def link(old: Journal, event: Redriven) -> None:
    """Point a run that has ended to the one that takes it up."""

    def add_link(turn: Turn) -> None:
        if turn.state.ended and turn.state.run.redriven_as is None:
            turn.emit(event)

    old.update(event.signer, add_link)


def _why_not_redrivable(journal: Journal) -> str | None:
    """Why a run that is no child cannot be redriven, if it cannot."""
    run = journal.state.run
    if run.state != "failed":
        return advice(
            f"Run {run.id} is {run.state}. Only a failed run can be redriven. See", f"status {run.id}"
        )
    if run.compensation_error or run.child_compensation_failed:
        return advice(
            f"A compensation of run {run.id} failed, so what it has done is in doubt. "
            f"Put that right by hand, start a new run, and then",
            f"dismiss {run.id}",
        )
    return None


def _require_redrivable(ledger: Ledger, journal: Journal) -> None:
    top = journal
    while parent := top.state.run.parent:
        top = Journal(ledger, RunKey(journal.key.tenant, parent)).refresh()
    if top is not journal:
        while later := top.state.run.redriven_as:
            top = Journal(ledger, RunKey(journal.key.tenant, later)).refresh()
        way_forward = _why_not_redrivable(top) or advice("Type", f"redrive {top.key.run_id}")
        raise Conflict(
            f"Run {journal.key.run_id} is a child, and is redriven only with the run at its top. "
            + way_forward
        )
    if refusal := _why_not_redrivable(journal):
        raise Conflict(refusal)
