"""The rules for what arrives from outside a tick: signals, resolutions, votes and children's ends."""

from tickseal.base.values import Json
from tickseal.errors import Corrupt
from tickseal.run import graph
from tickseal.run.events import Event
from tickseal.run.rules import shares
from tickseal.run.state import RunState
from tickseal.run.step import AT_ONCE, Step


def signal_key(name: str, signal_id: str) -> str:
    """Senders of different signals may well choose the same id, such as that of an order."""
    return f"{name} {signal_id}"


def signalled(state: RunState, event: Event, at: int) -> None:
    name, signal = event["name"], {"payload": event["payload"]}
    if "id" in event:
        signal["id"] = signal_key(name, event["id"])
        state.signal_ids.put(signal["id"], "own")
    waits = (state.steps[step] for step, signal in state.listeners.items() if signal == name)
    waiting = [step for step in waits if step.is_listening("event", at)]
    if waiting:
        hand_over(state, min(waiting, key=lambda step: (step.node, step.index)), signal)
    else:
        early = state.signals.get(name, [])
        state.signals.put(name, [signal, *early] if "is_older" in event else [*early, signal])


def hand_over(state: RunState, step: Step, signal: Json) -> None:
    graph.amend(state, step, answer=signal, signal_id=signal.get("id"), due_at=AT_ONCE)


def resolved(state: RunState, event: Event, at: int) -> None:
    step = state.open_step(event)
    if step.name not in state.in_doubt:
        raise Corrupt(f"Step {step.name} is resolved, but its outcome was not in doubt.")
    fields: dict[str, bool] = {}
    if (
        step.reason == "outcome_unknown" and event["action"] != "output"
    ):  # a person says that nothing happened
        fields = {"may_have_acted": False, "is_polling": step.is_polling and event["action"] == "retry"}
        if step.resumes:
            state.marks.put(step.resumes, "settled")
    graph.amend(state, step, answer=event, due_at=AT_ONCE, was_resolvable=True, **fields)
    state.in_doubt.drop(step.name)


def request_signed(state: RunState, event: Event, at: int) -> None:
    """The policy may bring the expiry forward, and never put it off."""
    step = _asking_step(state, event, at)
    until = min((time for time in (step.until, event["until"]) if time is not None), default=None)
    signed = {key: event[key] for key in ("quorum", "shown") if key in event}
    graph.amend(state, step, request=step.request | signed, until=until, due_at=until)


def voted(state: RunState, event: Event, at: int) -> None:
    step = _asking_step(state, event, at)
    votes = step.request["votes"]
    if any(vote["approver"] == event["approver"] for vote in votes):
        raise Corrupt(f"{event['approver']} votes twice on step {step.name}.")
    votes = [*votes, {key: event[key] for key in ("approver", "verdict", "comment")}]
    step = graph.amend(state, step, request=step.request | {"votes": votes})
    if event["verdict"] != "approved":
        graph.amend(state, step, answer="rejected", due_at=AT_ONCE)
    elif len(votes) >= event["quorum"]:
        graph.amend(state, step, answer="approved", due_at=AT_ONCE, approved=event["binding"]["input_hash"])


def child_heard(state: RunState, event: Event, at: int) -> None:
    graph.amend(state, state.open_step(event), heard=event["number"])


def child_ended(state: RunState, event: Event, at: int) -> None:
    run, step = state.run, state.open_step(event)
    if not step.awaits(event["child"]):
        raise Corrupt(f"Step {step.name} does not wait for the run {event['child']}.")
    run.steps_used += event["steps"]
    run.cost += event["cost"]
    run.child_undo_failed |= event["undo_failed"]
    if event["state"] == "completed":
        step = graph.amend(state, step, has_completed_child=True)
    if event.get("has_acted", True):  # format 1 did not say
        run.has_acted = True
        step = graph.amend(state, step, has_acted=True)
    answer(state, step, event)


def answer(state: RunState, step: Step, news: Event) -> None:
    """What a child has not used of its share is free again."""
    shares.forget(state, step.name)
    graph.amend(state, step, answer=news, due_at=AT_ONCE, settling=True)


def _asking_step(state: RunState, event: Event, at: int) -> Step:
    step = state.open_step(event)
    if not step.is_listening("approval", at) or event["binding"] != state.binding(step):
        raise Corrupt(f"What the gateway signed for step {step.name} matches no open request.")
    return step
