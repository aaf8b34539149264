"""What a run does with the messages of its parent, its children and its arbiter.

A message may arrive twice, and the second time changes nothing.
"""

from collections.abc import Sequence

from msgspec.structs import asdict

from tickseal.run.decide import answer_waiting
from tickseal.run.events import CancelAsked, ChildEnded, ChildHeard, ChildRested, ShareRaised
from tickseal.run.fields import Sender
from tickseal.run.inheritance import holds, marks
from tickseal.run.messages import (
    CancelChild,
    CheckAnswered,
    CheckAsked,
    Ended,
    Envelope,
    Marked,
    OrphansReleased,
    Rested,
    ShareGiven,
    ToParent,
)
from tickseal.run.turn import Turn


def take(sender: str, envelopes: Sequence[Envelope], turn: Turn) -> None:
    run = turn.state.run
    if turn.state.ended:
        return
    for envelope in envelopes:
        match message := envelope.message:
            case CancelChild() if not run.is_stopping:
                turn.emit(CancelAsked(origin=Sender(sender, message.step), compensate=message.compensate))
            case ShareGiven() if envelope.number > run.last_grant:
                turn.emit(ShareRaised(message.share, envelope.number))
            case CheckAnswered():
                holds.take_answer(turn, message.step, message.cause)
            case Ended() | Rested() | Marked() | CheckAsked() | OrphansReleased():
                _take_from_child(turn, sender, envelope.number, message)
    while turn.events and answer_waiting(turn):
        pass


def _take_from_child(turn: Turn, child: str, number: int, message: ToParent) -> None:
    step = turn.state.steps.get(message.step)
    if not (step is not None and step.awaits(child) and number > step.call.last_message):
        return
    if isinstance(message, Ended):
        turn.emit(ChildEnded(child=child, **asdict(message)))
        return
    turn.emit(ChildHeard(message.step, number))
    match message:
        case Rested():
            turn.emit(ChildRested(message.step, message.used, message.wants))
        case Marked():
            marks.emit(turn, message.marks)
        case CheckAsked():
            holds.take_check(turn, message.check)
        case OrphansReleased():
            holds.release(turn, message.handler)
