"""Starts the one run that takes up a failed run's work, and links the two."""

from collections.abc import Callable

from tickseal.engine.start import Pin, create, pin_of, require_enabled
from tickseal.errors import Conflict
from tickseal.journal.journal import Journal, Ledger
from tickseal.run.events import signer_of
from tickseal.run.legacy import legacy_of
from tickseal.run.state import Run
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey
from tickseal.values import Json, encoded


def require_redrivable(run: Run) -> None:
    if run.parent:
        raise Conflict(
            f"Run {run.id} is a child, and is redriven with its parent: tickseal redrive {run.parent}"
        )
    if run.state != "failed":
        raise Conflict(
            f"Run {run.id} is {run.state}. Only a failed run can be redriven. See: tickseal status {run.id}"
        )
    if run.undo_error or run.child_undo_failed:
        raise Conflict(
            f"A compensation of run {run.id} failed, so what it has done is in doubt. "
            f"Put that right by hand, start a new run, and then: tickseal dismiss {run.id}"
        )


def redrive(ledger: Ledger, key: RunKey, number: int | None, actor: str, *, dry_run: bool = False) -> Journal:
    """The new run. Asking again gives the same one, and makes good a link that a crash left out."""
    old = Journal(ledger, key, whole=True).refresh()
    run = old.state.run
    require_redrivable(run)
    count = run.started.get("redrives", 0) + 1
    new = Journal(ledger, RunKey(key.tenant, f"{run.identity['id']}~r{count}"))
    pin = pin_of(
        ledger, key.tenant, run.started["workflow"], run.started["version"] if number is None else number
    )
    if run.redriven_as is None:
        require_enabled(ledger, key.tenant, pin)
        if dry_run:
            return new
        fields = {
            "actor": run.started["actor"],
            "starters": sorted({*run.starters, actor}),
            "redrives": count,
        }
        succeed(ledger, old, new, pin, old.values.get(run.started["input"]), fields, {"actor": actor})
    version = new.refresh().state.run.started["version"]
    if number not in (None, version):
        raise Conflict(f"Run {run.id} is already redriven as {new.key.run_id}, on version {version}.")
    return new


def succeed(
    ledger: Ledger,
    old: Journal,
    new: Journal,
    pin: Pin,
    value: Json,
    fields: Json,
    by: Json,
    then: Callable[[Turn], object] = bool,
) -> None:
    """Create `new` with what `old` leaves it. `by` is the actor, or the origin of a child."""
    state, run = old.state, old.state.run
    program = ledger.versions.program(new.key.tenant, *pin)
    legacy = legacy_of(Turn(state, old.values, ledger.clock.now_ms()), program)
    inherited = {
        "redrive_of": run.id,
        "nonce": run.started["nonce"],
        "identity": run.identity,  # so that an input made from `run.id` is unchanged
        "legacy": new.values.put_encoded(encoded(legacy.steps)),
        "generations": legacy.generations,
        "signal_ids": sorted(state.signal_ids),
    }

    def pass_on_signals(turn: Turn) -> None:
        for name, unread in sorted(state.signals.items()):
            for payload in unread:
                turn.emit("signalled", name=name, payload=payload, **{"actor": run.started["actor"], **by})
        then(turn)

    def link(turn: Turn) -> None:
        if turn.state.run.redriven_as is None:
            turn.emit("redriven", to=new.key.run_id, **by)

    create(ledger, new, pin, value, fields | inherited, pass_on_signals)
    old.update(signer_of({"type": "redriven", **by}), link)
