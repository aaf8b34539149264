"""Describes a run to a person: its steps, and why it waits or failed."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tickseal.base.durations import format_instant
from tickseal.base.values import Json, copied
from tickseal.errors import InvalidInput
from tickseal.journal.journal import Journal, Ledger
from tickseal.operations.advice import why_stopped, why_waiting
from tickseal.operations.effects import Effects
from tickseal.operations.models import Failure, StepDetail, StepExecution, Usage, Wait, WorkflowRun
from tickseal.run.facts import no_such_step
from tickseal.run.refs import Values
from tickseal.run.rules import undo
from tickseal.run.state import Run, RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn
from tickseal.store.port import Head

WHY_MAX = 20
INSTANCES_MAX = 200


def status_of(ledger: Ledger, journal: Journal, skip: int, limit: int | None, *, brief: bool) -> WorkflowRun:
    state, run = journal.state, journal.state.run
    steps = list(_every_step(state))
    waits = [
        (step, step.reason)
        for step in steps
        if step.reason and step.reason != "items" and step.answer is None
    ]
    if run.blocked and run.blocked["step"] in state.steps:
        waits.insert(0, (state.steps[run.blocked["step"]], run.blocked["reason"]))
    if run.queued and not run.stopping and run.state != "pending":
        waits.append((steps[0], "capacity"))
    effects = Effects(ledger, journal)
    waiting = [(step, _wait(step, reason, effects)) for step, reason in waits]
    unclaimed = effects.unclaimed()
    if brief:
        steps = [step for step in steps if step.name == step.node]
    end = len(steps) if limit is None else skip + limit
    return WorkflowRun(
        run_id=run.id,
        workflow=run.started["workflow"],
        version=run.started["version"],
        seal=run.started["seal"],
        state=run.state,
        waiting_for=[wait for _, wait in waiting],
        why=[
            *why_stopped(state, journal.head, unclaimed),
            *(why_waiting(state, *wait) for wait in islice(waiting, WHY_MAX)),
        ],
        steps={
            step.name: _execution(state, step, None if brief else journal.values) for step in steps[skip:end]
        },
        cursor=str(end) if end < len(steps) else None,
        output=copied(journal.values.get(run.output)),
        error=run.error,
        usage=_usage(run),
        actor=run.started["actor"],
        origin=run.started.get("origin"),
        redrive_of=run.started.get("redrive_of"),
        redriven_as=run.redriven_as,
        unclaimed=unclaimed,
        uncompensated=run.uncompensated,
        started_at=format_instant(run.started_at),
    )


def _wait(step: Step, reason: str, effects: Effects) -> Wait:
    attempt = step.attempts if reason in ("outcome_unknown", "changed") else None
    return Wait(
        step=step.name,
        reason=reason,
        attempt=attempt,
        change=effects.change_of(step) if reason == "changed" else None,
    )


def status_of_corrupt(head: Head, cause: str) -> WorkflowRun:
    return WorkflowRun(
        run_id=head.key.run_id,
        workflow=head.workflow,
        version=head.version,
        seal=None,
        state=head.state,
        why=[f"{cause} Nothing runs until it is restored. See: tickseal audit verify {head.key.run_id}"],
        error=Failure(kind="corrupt", message=cause),
        started_at=format_instant(head.started_at),
    )


def detail_of(journal: Journal, name: str) -> StepDetail:
    """All but its attempts, which only the history has."""
    state, node_id = journal.state, journal.state.node_named(name).id
    family = {step.name: step for step in _every_step(state) if step.node == node_id}
    if name not in family and not _may_come(state, family[node_id], name):
        raise no_such_step(state, name)
    step = family.get(name) or _unreached(state, name, node_id)
    within = (other for other in family if other.startswith((f"{name}[", f"{name}.")))
    return StepDetail(
        name=name,
        execution=_execution(state, step, journal.values),
        input=copied(_input(state, step, journal.values)),
        attempts=[],
        instances=list(islice(within, INSTANCES_MAX)),
    )


def _may_come(state: RunState, whole: Step, name: str) -> bool:
    """Whether it names an item or a compensation that the run has not made so far."""
    node = state.node(whole)
    found = re.fullmatch(rf"\w+(?:\[(0|[1-9][0-9]{{0,5}})\])?({re.escape(undo.SUFFIX)})?", name)
    if not found or (found[2] and not node.undo) or bool(found[1]) != bool(node.for_each):
        return False
    return not found[1] or whole.items is None or int(found[1]) < whole.count


def _input(state: RunState, step: Step, values: Values) -> Json:
    """The log keeps no input, but all that it was made from."""
    node = state.node(step)
    if step.borrowed:
        return values.get(step.given_input)
    if node.for_each and step.index < 0:
        return values.get(step.items)
    if step.is_counted or step.state not in ("pending", "skipped", "cancelled"):
        with suppress(InvalidInput):  # which is then the step's own error
            return node.bindings(Turn(state, values, state.run.started_at).scope_of(step, node))
    return None


def _unreached(state: RunState, name: str, node_id: str) -> Step:
    return Step({"name": name, "node": node_id, "state": "cancelled" if state.run.stopping else "pending"})


def _every_step(state: RunState) -> Iterator[Step]:
    """In an order in which they could run, with those that the run has not reached."""
    known = state.every_step()
    compensations = [step for step in known.values() if step.phase == "undo"]
    undoing = {step.undoes: step for step in compensations if step.undoes}
    for node in state.program.in_order:
        whole = known.get(node.id) or _unreached(state, node.id, node.id)
        for step in (whole, *state.items(whole)):
            compensation = undoing.get(step.name)
            # One that was undone by an earlier version's `compensate` may have left the fold before that.
            is_undone = compensation and compensation.state == step.state == "succeeded"
            yield Step(vars(step) | {"state": "compensated"}) if is_undone else step
            if compensation:
                yield compensation
    yield from (step for step in compensations if not step.undoes)


def _execution(state: RunState, step: Step, values: Values | None) -> StepExecution:
    """Without values, it has no output."""
    counts = None
    if step.items is not None:
        unmade = "pending" if step.state == "waiting" else "cancelled"
        counts = Counter(item.state for item in state.items(step)) + Counter(
            {unmade: step.count - step.made_items}
        )
    return StepExecution(
        state=step.state if counts is None else _group_state(step, counts),
        port=step.port,
        attempts=step.attempts,
        output=None if values is None else copied(values.get(step.output)),
        output_hash=step.output["hash"] if step.output else None,
        error=step.error,
        until=_instant(step.until),
        child=step.child,
        items=counts,
        inherited=step.is_inherited,
    )


def _group_state(group: Step, counts: Counter[str]) -> str:
    if counts["ready"] or counts["running"]:
        return "running"
    return "compensated" if group.state == "succeeded" and counts["compensated"] else group.state


def _usage(run: Run) -> Usage:
    steps, cost, ends_at = map(run.limits.get, ("steps", "cost", "ends_at"))
    spent = round(run.cost, 9)  # as the limit sees it
    return Usage(steps=run.steps_used, cost=spent, steps_max=steps, cost_max=cost, ends_at=_instant(ends_at))


def _instant(at: int | None) -> str | None:
    return None if at is None else format_instant(at)
