"""Starts the one run that takes up a failed run's work, and links the two."""

from typing import NamedTuple

from tickseal.base.values import Json
from tickseal.engine.lifecycle.start import Pin, create, pin_of, require_enabled
from tickseal.errors import Conflict
from tickseal.journal.journal import Journal, Ledger
from tickseal.run.events import signer_of
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey


class Redrive(NamedTuple):
    """A redrive that may be made, or has been."""

    old: Journal
    key: RunKey
    pin: Pin


def prepare(ledger: Ledger, key: RunKey, number: int | None) -> Redrive:
    """Refuses a run that cannot be redriven on that version, and changes nothing."""
    old = Journal(ledger, key).refresh()
    _require_redrivable(ledger, old)
    run = old.state.run
    new = RunKey(key.tenant, f"{run.identity['id']}~r{run.started.get('redrives', 0) + 1}")
    made = ledger.store.head(new)
    if made and number not in (None, made.version):
        raise Conflict(f"Run {run.id} is already redriven as {new.run_id}, on version {made.version}.")
    version = made.version if made else run.started["version"] if number is None else number
    pin = pin_of(ledger, key.tenant, run.started["workflow"], version)
    if not made:
        require_enabled(ledger, key.tenant, pin)
    return Redrive(old, new, pin)


def redrive(ledger: Ledger, key: RunKey, number: int | None, actor: str) -> Journal:
    """The new run. Asking again gives the same one, and makes good a link that a crash left out."""
    old, new_key, pin = prepare(ledger, key, number)
    run, new = old.state.run, Journal(ledger, new_key)
    if run.redriven_as is None:
        fields = {
            "actor": run.started["actor"],
            "starters": sorted({*run.starters, actor}),
            "redrives": run.started.get("redrives", 0) + 1,
            "redrive_of": run.id,
            "identity": run.identity,  # so that an input made from `run.id` is unchanged
        }
        is_new = create(ledger, new, pin, old.values.get(run.started["input"]), fields)
        link(old, new_key.run_id, {"actor": actor})
        if not is_new:
            prepare(ledger, key, number)  # someone else was first, perhaps with another version
    return new.refresh()


def link(old: Journal, new_id: str, by: Json) -> None:
    """Point a run to the one that takes it up. `by` is the actor, or a child's origin."""

    def add_link(turn: Turn) -> None:
        if turn.state.ended and turn.state.run.redriven_as is None:
            turn.emit("redriven", to=new_id, **by)

    old.update(signer_of({"type": "redriven", **by}), add_link)


def _why_not_redrivable(journal: Journal) -> str | None:
    """For a run that is no child."""
    run = journal.state.run
    if run.state != "failed":
        return (
            f"Run {run.id} is {run.state}. Only a failed run can be redriven. See: tickseal status {run.id}"
        )
    if run.undo_error or run.child_undo_failed:
        return (
            f"A compensation of run {run.id} failed, so what it has done is in doubt. "
            f"Put that right by hand, start a new run, and then: tickseal dismiss {run.id}"
        )
    return None


def _require_redrivable(ledger: Ledger, journal: Journal) -> None:
    top = journal
    while parent := top.state.run.parent:
        top = Journal(ledger, RunKey(journal.key.tenant, parent)).refresh()
    if top is not journal:
        while later := top.state.run.redriven_as:
            top = Journal(ledger, RunKey(journal.key.tenant, later)).refresh()
        advice = _why_not_redrivable(top) or f"Type: tickseal redrive {top.key.run_id}"
        raise Conflict(
            f"Run {journal.key.run_id} is a child, and is redriven only with the run at its top. {advice}"
        )
    if refusal := _why_not_redrivable(journal):
        raise Conflict(refusal)
