"""The rules for compensation, which goes one step at a time, newest first."""

from tickseal.errors import Corrupt
from tickseal.program.compiled import id_of
from tickseal.run import graph
from tickseal.run.events import Event
from tickseal.run.state import RunState
from tickseal.run.step import Step

SUFFIX = ".compensate"


def remember(state: RunState, step: Step) -> None:
    state.undoable.put(str(len(state.undoable)), step.name)


def newest(state: RunState) -> str | None:
    return state.undoable.get(str(len(state.undoable) - 1))


def newest_inherited(state: RunState) -> str | None:
    return state.owed.get(str(len(state.owed) - 1))


def inherited_work_listed(state: RunState, event: Event, at: int) -> None:
    state.run.has_listed_inherited_work = True
    for number, entry_id in enumerate(event["entries"]):
        state.owed.put(str(number), entry_id)
    for name in event["uncompensated"]:
        state.uncompensated.put(name, True)


def compensation_begun(state: RunState, event: Event, at: int) -> None:
    stack, expected = (state.owed, event["entry"]) if "entry" in event else (state.undoable, event["step"])
    if not state.run.stopping or state.run.open_steps or stack.get(str(len(stack) - 1)) != expected:
        raise Corrupt(f"Step {event['step']} cannot be compensated here.")
    stack.drop(str(len(stack) - 1))
    name = event.get("name", event["step"] + SUFFIX)
    if state.run.inheritance:
        state.compensations.put(name, event.get("by", ""))
    if "sealed" in event:
        state.borrowed.put(event["by"], event["sealed"])
    if "by" in event:
        fields = {
            "node": id_of(event["step"]),
            "undoes": state.claimers.get(event["entry"]),
            "borrowed": event["by"],
            "given_input": event["input"],
            "given_message": event["message"],
        }
    else:
        done = state.steps[event["step"]]
        fields = {"node": done.node, "index": done.index, "undoes": done.name}
    # No limit holds back an undoing, so it is not counted.
    graph.create(state, name=name, phase="undo", is_counted=True, **fields)


def ended(state: RunState, step: Step) -> None:
    done = state.steps.get(
        step.undoes or ""
    )  # a step with no `compensate` of its own may be forgotten by now
    if step.state != "succeeded":
        state.run.undo_error = state.run.undo_error or {"step": step.name, **(step.error or {})}
    elif done and done.state == "succeeded":
        done = graph.move(state, done, "compensated")
    state.forget(step)
    if done and done.index >= 0:  # another step's compensation may still read a whole step, but never an item
        state.forget(done)
