"""The messages that a run has sent, until their delivery is recorded. `Turn.send` adds one."""

from collections.abc import Mapping

from tickseal.errors import Corrupt
from tickseal.run import children
from tickseal.run.events import MessageDelivered, MessageSent
from tickseal.run.fields import StartOutcome
from tickseal.run.messages import CallChild, Envelope, StartRun
from tickseal.run.state import RunState
from tickseal.run.turn import Turn

# Deciding.


def record_deliveries(turn: Turn, answers: Mapping[int, StartOutcome | None]) -> None:
    """The messages with these numbers have arrived. Another tick may have recorded that already."""
    for number, answer in answers.items():
        if number in turn.state.outbox:
            turn.emit(MessageDelivered(number, answer))


# Folding.


def message_sent(state: RunState, event: MessageSent, at: int) -> None:
    run = state.run
    run.messages_sent += 1
    run.has_acted |= isinstance(event.message, StartRun)
    state.outbox.put(run.messages_sent, Envelope(run.messages_sent, at, event.to, event.message))


def message_delivered(state: RunState, event: MessageDelivered, at: int) -> None:
    message = state.outbox[event.number].message
    state.outbox.drop(event.number)
    if event.answer:
        step = state.steps.get(message.step) if isinstance(message, CallChild | StartRun) else None
        if step is None:
            raise Corrupt(f"Message {event.number} has an answer that no step waits for.")
        children.take_answer(state, step, event.answer)
