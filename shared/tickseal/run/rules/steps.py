"""The rules for what a tick decides about a step."""

from typing import Any

from tickseal.errors import Corrupt
from tickseal.run import graph, tables
from tickseal.run.events import Error, Event
from tickseal.run.rules import facts, items, undo
from tickseal.run.state import RunState
from tickseal.run.step import Step

_OF_CHILDREN = ("child", "iteration", "carried", "expires_at", "settling", "timed_out")
_SILENT_OUTCOMES = ("raised", "timed_out", "crashed", "expired")  # which do not say what the handler did


def step_checked(state: RunState, event: Event, at: int) -> None:
    step = state.open_step(event)
    fields = {
        name: event[name] for name in ("key", "expires_at", "resumes", "may_have_acted") if event.get(name)
    }
    if "resumes" in event:
        state.claimers.put(event["resumes"], step.name)
    if step.state == "ready":
        graph.amend(state, step, is_checked=True, **fields)
    elif step.reason in ("checking", "changed"):
        graph.move(state, step, "ready", is_checked=True, was_resolvable=step.reason == "changed", **fields)
    else:
        raise Corrupt(f"Step {step.name} is checked after it has started.")


def step_leased(state: RunState, event: Event, at: int) -> None:
    step = state.open_step(event)
    if state.node(step).approval and step.approved != event["input_hash"]:
        raise Corrupt(f"Step {step.name} is leased without an approval of its input.")
    if not state.run.has_acted and state.node(step).contract["effect"] == "external":
        state.run.has_acted = True
    graph.move(
        state,
        step,
        "running",
        attempt_state=tables.moved(tables.ATTEMPT, step.name, step.attempt_state, "leased"),
        attempts=step.attempts + 1,
        lease=event["lease"],
        worker=event["worker"],
        is_repeatable=event["idempotent"],
        until=event["until"],
        due_at=event["until"],
        first_leased_at=at if step.first_leased_at is None else step.first_leased_at,
    )


def step_waiting(state: RunState, event: Event, at: int) -> None:
    step = state.open_step(event)
    fields = _attempt_end(state, step, event)
    fields.update(
        reason=event["reason"], until=event["until"], due_at=event["until"], error=event.get("error")
    )
    if "request" in event:
        fields["request"] = event["request"] | {"input": event["input"], "asked_at": at, "votes": []}
    elif "hold" in event:
        fields["hold"] = event["hold"]
    elif "child" in event:
        fields.update({key: event[key] for key in _OF_CHILDREN if key in event})
        if "share" in event:
            state.shares.put(step.name, event["share"])
    step = graph.move(state, step, "waiting", **fields)
    if step.reason in ("outcome_unknown", "changed"):
        state.in_doubt.put(step.name, step.reason)
    elif "signal" in event:
        early = state.signals.get(event["signal"])
        if early:
            state.signals.put(event["signal"], early[1:])
            facts.hand_over(state, step, early[0])
        else:
            state.listeners.put(step.name, event["signal"])


def step_woken(state: RunState, event: Event, at: int) -> None:
    step = state.open_step(event)
    if "carried" in event:  # a loop's next iteration
        fields = {
            "carried": event["carried"],
            "iteration": step.iteration + 1,
            "child": None,
            "settling": False,
            "heard": 0,
            "unread": event.get("unread"),
        }
        graph.move(state, step, "ready", **fields)
    elif step.reason == "approval" and step.is_checked and not (step.was_resolvable or step.resumes):
        graph.move(state, step, "ready", is_checked=False)  # an orphan may have appeared while it waited
    elif step.reason != "outcome_unknown":
        graph.move(state, step, "ready")
    elif step.answer is None:
        raise Corrupt(f"Step {step.name} is repeated while its outcome is unknown.")
    else:
        # An approval covers automatic retries alone, and the deadline starts again.
        graph.move(state, step, "ready", approved=None, first_leased_at=None)


def step_succeeded(state: RunState, event: Event, at: int) -> None:
    step, fields = _ending(state, event)
    node = state.node(step)
    if step.reason == "items":
        if not items.are_done(step):
            raise Corrupt(f"Step {step.name} succeeds before its items have.")
    elif "inherited" not in event:
        resolved = step.reason == "outcome_unknown" and step.answer is not None
        if not (node.is_builtin or fields or resolved):
            raise Corrupt(f"Step {step.name} succeeds without having run.")
        if node.approval and step.approved is None:
            raise Corrupt(f"Step {step.name} succeeds without an approval.")
    if step.error:
        fields["error"] = None
    if step.resumes and node.calls and not step.has_acted:  # its children only took up the earlier work
        fields["entry"] = step.resumes
        state.marks.put(step.resumes, "claimed")
    step = graph.move(state, step, "succeeded", port=event["port"], output=event["output"], **fields)
    if node.undo and step.items is None and step.entry is None:  # what it inherited is undone after its own
        undo.remember(state, step)
        if step.resumes and not node.calls:
            state.marks.put(step.resumes, "settled")
    _ended(state, step, step.port)


def step_failed(state: RunState, event: Event, at: int) -> None:
    step, fields = _ending(state, event)
    if state.is_winding_down(step):
        fields["is_cut_short"] = True
    fields.update(port=event["port"], error=event["error"], output=event.get("output"))
    step = graph.move(state, step, "failed", **fields)
    node = state.node(step)
    route = node.route_for(event["port"])
    if route is None and not (step.index >= 0 and (node.optional or "follows_failure" in event)):
        graph.stop(state, {"step": step.name, **event["error"]})
    _ended(state, step, route)


def step_skipped(state: RunState, event: Event, at: int) -> None:
    _ended(state, graph.move(state, state.open_step(event), "skipped"), None)


def step_cancelled(state: RunState, event: Event, at: int) -> None:
    step = state.open_step(event)
    fields: dict[str, Any] = {}
    # A redrive takes up a signal that this step had yet to read, and the time that it waited for.
    if step.reason == "event" and step.answer:
        name = state.node(step).config["signal"]
        state.signals.put(name, [step.answer, *state.signals.get(name, ())])
        fields["signal_id"] = None
    if step.reason in ("timer", "event"):
        fields["expires_at"] = step.until
    _ended(state, graph.move(state, step, "cancelled", **fields), None)


def late_result(state: RunState, event: Event, at: int) -> None:
    state.run.cost += event.get("cost", 0)


def _ending(state: RunState, event: Event) -> tuple[Step, dict[str, Any]]:
    step = state.open_step(event)
    if "inherited" in event:
        if not state.run.inheritance and "legacy" not in state.run.started:
            raise Corrupt(f"Step {step.name} inherits a result, but the run is no redrive.")
        step = graph.amend(state, step, is_counted=True, is_inherited=True, entry=event.get("entry"))
        if step.entry:
            state.claimers.put(step.entry, step.name)
            if "effect" in event:
                state.gifts.put(step.entry, event["effect"])
    return step, _attempt_end(state, step, event)


def _ended(state: RunState, step: Step, taken: str | None) -> None:
    if step.phase == "undo":
        undo.ended(state, step)
        return
    node = state.node(step)
    may_have_worked = (step.is_in_doubt and node.contract["effect"] == "external") or (
        node.calls and step.has_finished_rounds
    )
    if node.undo and step.state != "succeeded" and step.items is None and may_have_worked:
        state.uncompensated.put(step.name, True)
    if step.index >= 0:
        items.ended(state, step)
    else:
        if step.items is not None:
            items.group_ended(state, step)
        graph.leave(state, node, taken)


def is_silent(outcome: str, error: Error | None) -> bool:
    """Whether an attempt that ended so may have had its effect. One whose output was refused has returned."""
    return outcome in _SILENT_OUTCOMES or (
        outcome == "refused" and error is not None and error["kind"] == "output"
    )


def _attempt_end(state: RunState, step: Step, event: Event) -> dict[str, Any]:
    """The fields that change if this event ends an attempt, as it must if one is leased."""
    if step.attempt_state != "leased" and "lease" not in event:
        return {}
    if event.get("lease") != step.lease:
        raise Corrupt(f"Step {step.name} has a result that is not from its lease {step.lease}.")
    fields: dict[str, Any] = {
        "attempt_state": tables.moved(tables.ATTEMPT, step.name, step.attempt_state, event["outcome"])
    }
    outcome = event["outcome"]
    if outcome == "polled":
        fields.update(attempts=step.attempts - 1, settling=True, is_polling=True, memo=event["memo"])
    elif outcome == "deferred":
        fields["attempts"] = step.attempts - 1
    elif is_silent(outcome, event.get("error")):
        fields["may_have_acted"] = True
    elif step.is_polling and outcome == "refused":
        fields["is_polling"] = False
    state.run.cost += event.get("cost", 0)
    return fields
