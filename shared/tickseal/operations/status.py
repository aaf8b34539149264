"""Describes a run to a person: its steps, and why it waits or failed."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from tickseal.base.durations import format_instant
from tickseal.base.values import Json, copied
from tickseal.errors import InvalidInput
from tickseal.journal.journal import Journal
from tickseal.operations.effects import Effects
from tickseal.operations.explanations import is_set_aside, why_stopped, why_waiting
from tickseal.operations.models import (
    Explanation,
    Failure,
    StepDetail,
    StepExecution,
    Usage,
    Wait,
    WorkflowRun,
)
from tickseal.operations.session import Session
from tickseal.program.compiled import ITEMS_MAX
from tickseal.run import outlook
from tickseal.run.encoding import encode
from tickseal.run.fields import Error, Limits, RunError
from tickseal.run.lookup import no_such_step
from tickseal.run.paths import StepPath
from tickseal.run.state import Run, RunState
from tickseal.run.step import Step
from tickseal.run.values import Values
from tickseal.run.view import View
from tickseal.store.port import Head

WHY_MAX = 20
INSTANCES_MAX = 200


def status_of(
    session: Session, journal: Journal, skip: int, limit: int | None, *, brief: bool
) -> WorkflowRun:
    state, run, now = journal.state, journal.state.run, session.clock.now_ms()
    steps, values = list(_every_step(state)), journal.values.unshared()
    effects = Effects(session.ledger, journal)
    # A wait of the run as a whole is shown at its first step.
    waiting = [(step or steps[0], reason) for step, reason in outlook.waits(state, steps)]
    waits = [(step, _wait(step, reason, effects)) for step, reason in waiting]
    unclaimed = effects.unclaimed()
    explanations = [
        *why_stopped(state, journal.head, unclaimed),
        *(why_waiting(state, *wait) for wait in islice(waits, WHY_MAX)),
    ]
    if session.stack_tick_ms is not None:
        explanations = [each.for_a_stack() for each in explanations]
    if brief:
        steps = [step for step in steps if not (step.path.block or step.path.is_compensation)]
    end = len(steps) if limit is None else skip + limit
    return WorkflowRun(
        run_id=run.id,
        workflow=run.started.workflow,
        version=run.started.version,
        seal=run.started.seal,
        state=run.state,
        waiting_for=[wait for _, wait in waits],
        why=[each.sentence() for each in explanations],
        explanations=explanations,
        at_rest=outlook.is_at_rest(moves_at(journal, now), now),
        steps={step.path: _execution(state, step, None if brief else values) for step in steps[skip:end]},
        cursor=str(end) if end < len(steps) else None,
        output=values.get(run.output),
        error=_failure(run.error),
        usage=_usage(run),
        actor=run.started.actor,
        origin=json.loads(encode(run.started.origin)),
        redrive_of=run.started.redrive_of,
        redriven_as=run.redriven_as,
        unclaimed=unclaimed,
        uncompensated=run.uncompensated,
        started_at=format_instant(run.started_at),
    )


def moves_at(journal: Journal, now: int) -> int | None:
    """When the run will next move by itself.

    One that is set aside will not, however ready its log says it is.
    """
    if is_set_aside(journal.state, journal.head):
        return None
    return outlook.moves_at(journal.state, now, journal.head.due_at)


def status_of_corrupt(head: Head, cause: str) -> WorkflowRun:
    why = Explanation(
        statement=f"{cause} Nothing runs until it is restored.",
        how="See",
        command=f"audit verify {head.key.run_id}",
    )
    return WorkflowRun(
        run_id=head.key.run_id,
        workflow=head.workflow,
        version=head.version,
        seal=None,
        state=head.state,
        why=[why.sentence()],
        explanations=[why],
        at_rest=True,
        error=Failure(kind="corrupt", message=cause),
        started_at=format_instant(head.started_at),
    )


def detail_of(journal: Journal, path: StepPath) -> StepDetail:
    """All that there is to say of one step, but for its attempts, which only the history has."""
    state, values = journal.state, journal.values.unshared()
    instances = {step.path: step for step in _every_step(state) if step.path.id == path.id}
    if path not in instances and not _may_come(state, instances[StepPath.of(path.id)], path):
        raise no_such_step(state, path)
    step = instances.get(path) or _unreached(state, path)
    within = (other for other in instances if other.startswith((f"{path}[", f"{path}.")))
    return StepDetail(
        name=path,
        execution=_execution(state, step, values),
        input=copied(_input(View(state, values), step)),
        attempts=[],
        instances=list(islice(within, INSTANCES_MAX)),
    )


def _wait(step: Step, reason: str, effects: Effects) -> Wait:
    return Wait(
        step=step.path,
        reason=reason,
        attempt=step.attempts.count if reason in ("outcome_unknown", "changed") else None,
        change=effects.change_of(step) if reason == "changed" else None,
    )


def _may_come(state: RunState, whole: Step, path: StepPath) -> bool:
    """Whether this is an item or a compensation of that step, which the run has yet to make."""
    node = state.node(whole.path)
    if (path.is_compensation and not node.compensation) or (path.block is not None) != node.is_list:
        return False
    return path.index_in_block < (whole.items.count if whole.items else ITEMS_MAX)


def _input(view: View, step: Step) -> Json:
    node = view.state.node(step.path)
    if node.is_list:
        return view.all_items(step.path) if step.items else None
    if step.is_counted or step.state not in ("pending", "skipped", "cancelled"):
        with suppress(InvalidInput):  # which is then the step's own error
            return view.input_of(step, node)
    return None


def _unreached(state: RunState, path: StepPath) -> Step:
    return Step(path, state="cancelled" if state.run.is_stopping else "pending")


def _every_step(state: RunState) -> Iterator[Step]:
    """All steps, even those that the run has not reached, in an order in which they could run."""
    known = state.every_step()
    compensations = [(step, step.compensating.step) for step in known.values() if step.compensating]
    by_subject = {subject: step for step, subject in compensations if subject}
    for node in state.program.in_order:
        path = StepPath.of(node.id)
        whole = known.get(path) or _unreached(state, path)
        for step in (whole, *state.items_of(whole)):
            yield step
            if compensation := by_subject.get(step.path):
                yield compensation
    yield from (step for step, subject in compensations if not subject)


def _execution(state: RunState, step: Step, values: Values | None) -> StepExecution:
    """With no `values`, the output is left out."""
    counts = None
    if step.items:
        counts = Counter[str](item.state for item in state.items_of(step))
        counts += Counter(
            {"pending" if step.state == "waiting" else "cancelled": step.items.count - step.items.made}
        )
    return StepExecution(
        state=step.state if counts is None else _list_state(step, counts),
        port=step.port,
        attempts=step.attempts.count,
        output=values and values.get(step.output),
        output_hash=step.output.hash if step.output else None,
        error=_failure(step.error),
        until=_instant(step.until),
        child=step.call.child,
        items=counts,
        inherited=step.inheriting.has_result,
    )


def _list_state(block: Step, counts: Counter[str]) -> str:
    if counts["ready"] or counts["running"]:
        return "running"
    is_compensated = block.state == "succeeded" and counts["compensated"] and not counts["succeeded"]
    return "compensated" if is_compensated else block.state


def _failure(error: Error | None) -> Failure | None:
    if error is None:
        return None
    return Failure(
        kind=error.kind, message=error.message, step=error.step if isinstance(error, RunError) else None
    )


def _usage(run: Run) -> Usage:
    limits, spent = run.limits or Limits(), round(run.cost, 9)  # rounded as it is for the limit
    return Usage(
        steps=run.steps_used,
        cost=spent,
        steps_max=limits.steps,
        cost_max=limits.cost,
        ends_at=_instant(limits.ends_at),
    )


def _instant(at: int | None) -> str | None:
    return None if at is None else format_instant(at)
