"""Signals, and the `core.wait` steps that take them. A signal that comes before its wait is kept for it."""

import zlib

from tickseal.base.values import Json, checked
from tickseal.errors import Conflict, InvalidInput
from tickseal.program.compiled import Node
from tickseal.program.inputs import accepted
from tickseal.run import graph, lookup
from tickseal.run.events import SignalKeysStored, Signalled, StepWaiting
from tickseal.run.fields import SIGNAL, Sender, Signal, error
from tickseal.run.refs import Ref
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn
from tickseal.run.values import Values
from tickseal.run.view import View

EARLY_SIGNALS_MAX = 1000
SIGNAL_ID_CHARS_MAX = 256
# A repeated signal is recognised by its key. The keys are stored in buckets, so that checking a new signal
# reads one bucket, however many signals came before it.
KEYS_STORED_AT_ONCE_MIN = 256
BUCKET_KEYS_MIN = 512
BUCKETS_MAX = 64


# Deciding.


def send(turn: Turn, name: str, payload: Json, actor: str, signal_id: str | None) -> None:
    """Record a signal, unless one with this name and id has been recorded already."""
    state = turn.state
    if signal_id is not None:
        _check_id(signal_id)
        if _was_sent(turn, Signal.key_of(name, signal_id)):
            return
    lookup.require_live(state, "take a signal")
    schemas = state.program.signals
    if name not in schemas:
        known = f"Send one of: {', '.join(sorted(schemas))}." if schemas else "It has no core.wait step."
        raise InvalidInput(f"Workflow {state.program.name} waits for no signal named {name!r}. {known}")
    if len(state.early_signals.get(name, ())) >= EARLY_SIGNALS_MAX:
        raise Conflict(
            f"Run {state.run.id} already holds the limit of {EARLY_SIGNALS_MAX:,} unread {name!r} signals. "
            "Send more when it has read some."
        )
    what = f"The data of signal {name!r}"
    payload = accepted(schemas[name], payload, what, state.program.converts_integers)
    checked({"payload": payload}, what)  # the wait's output must be within the limits too
    turn.emit(Signalled(name=name, payload=turn.values.put(payload, what), actor=actor, id=signal_id))


def start_wait(turn: Turn, step: Step, node: Node, arguments: Json) -> None:
    until = step.expires_at or turn.after(node.timeout_ms)
    turn.emit(StepWaiting(step.path, SIGNAL, until, signal=node.config["signal"]))


def wake(turn: Turn, step: Step, node: Node) -> None:
    """The wait has been given a signal, or has run out."""
    if isinstance(step.answer, Signal):
        turn.succeed(step, {"payload": turn.values.get(step.answer.payload)})
    else:
        turn.fail(
            step, error("timeout", f"The signal {node.config['signal']!r} did not come in time."), "timeout"
        )


def unread(state: RunState) -> list[Signal]:
    """The signals that no step has taken. They go on to a redrive, or to a loop's next round."""
    return [signal for name in sorted(state.early_signals) for signal in state.early_signals[name]]


def stored(values: Values, signals: list[Signal]) -> Ref | None:
    return values.put_declared(signals) if signals else None


def loaded(values: Values, ref: Ref | None) -> list[Signal]:
    return values.get_declared(ref, list[Signal]) if ref else []


def pass_on(turn: Turn, signals: list[Signal], sender: str) -> None:
    """Give this run the signals that another left unread, ahead of any that it has been sent itself."""
    actor, origin = turn.state.run.started.actor, Sender(sender)
    for each in reversed(signals):
        turn.emit(
            Signalled(
                name=each.name, payload=each.payload, actor=actor, id=each.id, origin=origin, is_older=True
            )
        )


def own_keys(view: View) -> set[str]:
    """The keys of all the signals that this run itself was sent."""
    stored_keys = (key for bucket in view.state.run.signal_buckets for key in view.values.get(bucket))
    return {*stored_keys, *_unstored_keys(view.state)}


def store_keys(turn: Turn) -> None:
    """Move the keys of this run's signals out of the state. It is done just before a snapshot."""
    if len(_unstored_keys(turn.state)) < KEYS_STORED_AT_ONCE_MIN or turn.state.lacks_inheritance:
        return
    keys = sorted(own_keys(turn))
    buckets: list[list[str]] = [[] for _ in range(max(1, min(len(keys) // BUCKET_KEYS_MIN, BUCKETS_MAX)))]
    for key in keys:
        buckets[_bucket_of(key, len(buckets))].append(key)
    turn.emit(SignalKeysStored([turn.values.put_declared(bucket) for bucket in buckets]))


def _was_sent(turn: Turn, key: str) -> bool:
    buckets = turn.state.run.signal_buckets
    if key in turn.state.signal_keys:
        return True
    return bool(buckets) and key in turn.values.get(buckets[_bucket_of(key, len(buckets))])


def _unstored_keys(state: RunState) -> list[str]:
    return [key for key, source in state.signal_keys.items() if source == "own"]


def _bucket_of(key: str, buckets: int) -> int:
    return zlib.crc32(key.encode()) % buckets


def _check_id(signal_id: object) -> None:
    if not isinstance(signal_id, str) or not 0 < len(signal_id) <= SIGNAL_ID_CHARS_MAX:
        raise InvalidInput(
            f"{signal_id!r:.80} cannot be a signal's id. Give text of 1 to {SIGNAL_ID_CHARS_MAX} characters."
        )
    checked(signal_id, "The signal's id")


# Folding.


def signalled(state: RunState, event: Signalled, at: int) -> None:
    signal = Signal(event.name, event.payload, event.id)
    if signal.key:
        state.signal_keys.put(signal.key, "own")
    waits = (state.steps[path] for path, name in state.listeners.items() if name == signal.name)
    if listening := [step for step in waits if step.is_listening(SIGNAL, at)]:
        _hand_over(state, min(listening, key=lambda step: step.path.order), signal)
    else:
        early = state.early_signals.get(signal.name, [])
        state.early_signals.put(signal.name, [signal, *early] if event.is_older else [*early, signal])


def signal_keys_stored(state: RunState, event: SignalKeysStored, at: int) -> None:
    for key in _unstored_keys(state):
        state.signal_keys.drop(key)
    state.run.signal_buckets = event.buckets


def listen(state: RunState, step: Step, name: str) -> None:
    """Give a step that has begun to wait the oldest signal that came early, or else note it as a listener."""
    if early := state.early_signals.get(name):
        state.early_signals.put(name, early[1:])
        _hand_over(state, step, early[0])
    else:
        state.listeners.put(step.path, name)


def give_back(state: RunState, cancelled: Step, signal: Signal) -> None:
    """The step was cancelled before it read its signal, so keep that for a redrive."""
    state.early_signals.put(signal.name, [signal, *state.early_signals.get(signal.name, ())])
    cancelled.signal_key = None


def _hand_over(state: RunState, step: Step, signal: Signal) -> None:
    graph.answer(state, step, signal).signal_key = signal.key
