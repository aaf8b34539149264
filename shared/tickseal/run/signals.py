"""The signals that a run was sent and did not read, which go on to its redrive or to a loop's next round."""

from tickseal.base.values import Json
from tickseal.run.state import RunState
from tickseal.run.turn import Turn


def unread(state: RunState) -> list[Json]:
    """Each has its `name`, `payload` and any `id`, oldest first for each name."""
    return [{"name": name, **signal} for name, early in sorted(state.signals.items()) for signal in early]


def pass_on(turn: Turn, signals: list[Json], sender: str) -> None:
    """They go ahead of any that this run has been sent itself."""
    for signal in reversed(signals):
        turn.emit(
            "signalled",
            name=signal["name"],
            payload=signal["payload"],
            actor=turn.state.run.started["actor"],
            origin={"run": sender},
            is_older=True,
            **({"id": signal["id"].partition(" ")[2]} if "id" in signal else {}),
        )
