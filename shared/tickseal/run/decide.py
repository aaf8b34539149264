"""What a tick does next with one run: record results, act on whatever is due, then start ready steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from tickseal.base.durations import format_duration
from tickseal.base.values import checked, value_hash
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run import attempts, ending, gate, groups, limits
from tickseal.run.attempts import Job, Result
from tickseal.run.builtins import BUILTINS
from tickseal.run.events import CONCURRENCY, error
from tickseal.run.inheritance import holds
from tickseal.run.inheritance import steps as inheritance
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn


class Deployment(Protocol):
    def obstacle(self, state: RunState, node: Node) -> str | None:
        """Why this step may not run here now, with the fix."""

    def is_idempotent(self, node: Node) -> bool: ...

    def code_digest(self, node: Node) -> str: ...


class Allowance(NamedTuple):
    """The part of its tick that a run may use in one turn."""

    worker: str
    steps: int
    processes: int
    ends_at: int
    timeout_ms_max: int  # a longer attempt would not fit even at the start of such a tick


@dataclass
class Decision:
    jobs: list[Job] = field(default_factory=list)
    steps: int = 0
    lacks: Literal["time", "steps", "processes"] | None = None  # what kept the next ready step from starting


def decide(turn: Turn, results: Sequence[Result], deployment: Deployment, allowance: Allowance) -> Decision:
    state, run, decision = turn.state, turn.state.run, Decision()
    for result in results:
        attempts.record(turn, result)
    if run.queued and run.state == "pending":
        turn.emit("run_queued")
        turn.emit("message_sent", to=CONCURRENCY, news="asked", ticket=run.started["ticket"])
    if run.limits and (run.open_steps or run.queued):
        limits.stop_if_late(turn)
    noted = 0
    while not state.ended:
        if run.inheritance:
            noted, events = len(turn.events), turn.events[noted:]
            inheritance.note_orphans(turn, events)
        if not (_advance(turn, deployment, allowance, decision) or answer_waiting(turn)):
            break
    return decision


def answer_waiting(turn: Turn) -> bool:
    """Answer the steps and children that wait for this run's word. True if that may have made work."""
    run = turn.state.run
    return bool(run.inheritance and holds.review(turn)) or bool(run.limits and limits.balance(turn))


def _advance(turn: Turn, deployment: Deployment, allowance: Allowance, decision: Decision) -> bool:
    """Do the one thing that comes next. False if nothing can be done now."""
    state = turn.state
    timer = state.next_timer()
    if timer is not None and (timer.due_at or 0) <= turn.now:
        _wake(turn, timer)
    elif state.lacks_inheritance:
        inheritance.ask_for_inheritance(turn)
        return False
    elif step := state.next_ready():
        return _try_to_start(turn, step, deployment, allowance, decision)
    elif state.run.blocked:
        turn.emit("run_unblocked")
    elif state.has_more_to_wait_for:
        return False
    else:
        ending.finish(turn)
    return True


def _wake(turn: Turn, step: Step) -> None:
    node = turn.state.node(step)
    if step.state == "pending":
        turn.emit("step_skipped", step=step.name)
    elif step.is_interruptible and turn.state.is_winding_down(step):
        _interrupt(turn, step, node)
    elif step.reason == "approval":
        gate.wake(turn, step, node)
    elif step.reason == "changed":
        inheritance.act_on_resolution(turn, step, node)
    elif step.reason == "items":
        groups.gather(turn, step, node)
    elif node.is_builtin:
        BUILTINS[node.uses].wake(turn, step, node)
    else:
        attempts.wake(turn, step)


def _interrupt(turn: Turn, step: Step, node: Node) -> None:
    if step.reason == "child":
        BUILTINS[node.uses].interrupt(turn, step, node)
        return
    if step.reason == "approval":
        gate.close(turn, step, "cancelled")
    turn.emit("step_cancelled", step=step.name)


def _try_to_start(
    turn: Turn, step: Step, deployment: Deployment, allowance: Allowance, decision: Decision
) -> bool:
    """False if this step cannot start now. Then none after it may, so that the order holds."""
    state = turn.state
    node = state.node(step)
    if state.is_winding_down(step) and step.is_interruptible:
        _interrupt(turn, step, node)
        return True
    if attempts.fail_if_overdue(turn, step, node):
        return True
    if state.run.inheritance and step.phase == "do" and not (step.is_checked or step.lease or step.iteration):
        decision.lacks = _lack(turn, node, False, allowance, decision)
        if decision.lacks:
            return False
        if inheritance.take_up(turn, step, node, is_idempotent=deployment.is_idempotent(node)):
            decision.steps += 1
            return True
        step = state.steps[step.name]
    is_work = not (node.for_each and step.index < 0)
    short_of = limits.lacking(state, step) if is_work and state.run.limits else None
    if short_of and limits.is_reached(state, short_of):
        limits.stop(turn, short_of)
        return True
    needs_process = is_work and not node.is_builtin and (node.approval is None or step.approved is not None)
    cause = (
        (deployment.obstacle(state, node) or _too_long(turn, node, needs_process, allowance))
        if is_work
        else None
    )
    if _is_held(turn, step, cause, short_of):
        return False
    decision.lacks = _lack(turn, node, needs_process, allowance, decision)
    if decision.lacks:
        return False
    decision.steps += 1
    if job := _start(turn, step, node, deployment, allowance.worker):
        decision.jobs.append(job)
    return True


def _lack(
    turn: Turn, node: Node, needs_process: bool, allowance: Allowance, decision: Decision
) -> Literal["time", "steps", "processes"] | None:
    if needs_process and turn.now + (node.timeout_ms or 0) > allowance.ends_at:
        return "time"
    if needs_process and len(decision.jobs) >= allowance.processes:
        return "processes"
    return "steps" if decision.steps >= allowance.steps else None


def _start(turn: Turn, step: Step, node: Node, deployment: Deployment, worker: str) -> Job | None:
    try:
        if node.for_each and step.index < 0:
            groups.expand(turn, step, node)
            return None
        scope = {} if step.borrowed else turn.scope_of(step, node)
        arguments = turn.values.get(step.given_input) if step.borrowed else node.bindings(scope)
        input_data = checked(arguments, f"The input of step {step.name}")
        input_hash = value_hash(arguments)
        if node.approval is not None and step.approved != input_hash:
            message = step.given_message if step.borrowed else gate.message_for(node, scope, arguments)
            gate.ask(turn, step, node, message, input_data)
        elif node.is_builtin:
            BUILTINS[node.uses].start(turn, step, node, arguments)
        else:
            inheritance.before_lease(turn, step)
            code, idempotent = deployment.code_digest(node), deployment.is_idempotent(node)
            return attempts.lease(
                turn, step, node, input_data, input_hash, worker=worker, code=code, idempotent=idempotent
            )
    except InvalidInput as fault:
        turn.fail(step, error("input", str(fault)))
    return None


def _too_long(turn: Turn, node: Node, needs_process: bool, allowance: Allowance) -> str | None:
    timeout_ms = node.timeout_ms or 0
    if not needs_process or timeout_ms <= max(allowance.timeout_ms_max, allowance.ends_at - turn.now):
        return None
    return (
        f"Its timeout of {format_duration(timeout_ms)} does not fit in a tick. "
        "Run a tick with more seconds, or publish the step with a shorter timeout."
    )


def _is_held(turn: Turn, step: Step, cause: str | None, short_of: str | None) -> bool:
    if cause is None and short_of is None:
        if turn.state.run.blocked:
            turn.emit("run_unblocked")
        return False
    reason = "blocked" if cause else "capacity"
    held = {
        "step": step.name,
        "reason": reason,
        "cause": cause or limits.why_short(turn.state, str(short_of)),
    }
    if turn.state.run.blocked != held:
        turn.emit("run_blocked", **held)
    return True
