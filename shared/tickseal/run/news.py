"""What a run does with the messages of its parent, its children and its arbiter. A repeat changes nothing."""

from tickseal.run.decide import answer_waiting
from tickseal.run.events import Event
from tickseal.run.inheritance import holds, marks
from tickseal.run.step import Step
from tickseal.run.turn import Turn

_OF_AN_END = ("step", "state", "output", "error", "steps", "cost", "undo_failed")
_OF_AN_END_IN_SOME_FORMATS = ("has_acted", "unread", "spent_share")


def take(sender: str, messages: list[Event], turn: Turn) -> None:
    state, run = turn.state, turn.state.run
    if state.ended:
        return
    for message in messages:
        step = state.steps.get(message["step"])
        if message["news"] == "cancel":
            if not run.stopping:
                origin = {"run": sender, "step": message["step"]}
                turn.emit("cancel_asked", origin=origin, compensate=message["compensate"])
        elif message["news"] == "granted":
            if message["number"] > run.heard:
                turn.emit("share_raised", share=message["share"], number=message["number"])
        elif message["news"] == "checked":
            holds.take_answer(turn, message["step"], message["cause"])
        elif step is not None and step.awaits(sender) and message["number"] > step.heard:
            _take_from_child(turn, step, sender, message)
    while turn.events and answer_waiting(turn):
        pass


def _take_from_child(turn: Turn, step: Step, child: str, message: Event) -> None:
    if message["news"] == "ended":
        turn.emit(
            "child_ended",
            child=child,
            **{name: message[name] for name in _OF_AN_END + _OF_AN_END_IN_SOME_FORMATS if name in message},
        )
        return
    turn.emit("child_heard", step=step.name, number=message["number"])
    match message["news"]:
        case "rested":
            turn.emit("child_rested", step=step.name, used=message["used"], wants=message["wants"])
        case "marked":
            marks.record(turn, message["marks"])
        case "check":
            holds.take_check(turn, message["check"])
        case "release":
            holds.release(turn, message["handler"])
