"""The life of a handler step: its leases, and what each outcome leads to."""

from typing import Any, NamedTuple

from tickseal.base.durations import format_duration
from tickseal.base.values import Json, value_hash
from tickseal.program.compiled import Node
from tickseal.run.events import Error, error
from tickseal.run.rules.steps import is_silent
from tickseal.run.step import Step
from tickseal.run.turn import Turn

# Time for a killed attempt to be reported, and for clocks that differ a little.
GRACE_MS = 10_000
WORKER_LOST = "worker_lost"
DEFERRAL_MS_MIN = 1_000  # once it has been asked for a few times


class Job(NamedTuple):
    """The one command: call a handler, once the record that leases it is durable."""

    step: str
    lease: int
    node: Node
    attempt: int
    idempotency_key: str
    input_data: bytes
    memo: Json
    kill_at: int


class Result(NamedTuple):
    step: str
    lease: int
    outcome: str  # a state of the attempt table
    port: str = ""
    data: bytes = b""  # encoded: the output, or the memo of a poll
    error: Error | None = None
    after_ms: int = 0
    cost: float = 0


def lease(turn: Turn, step: Step, node: Node, input_data: bytes, input_hash: str, **fields: Json) -> Job:
    kill_at = min(turn.now + (node.timeout_ms or 0), _deadline(turn, step, node))
    turn.emit(
        "step_leased",
        step=step.name,
        lease=step.lease + 1,
        until=kill_at + GRACE_MS,
        input_hash=input_hash,
        **fields,
    )
    key = turn.state.key_for(step, input_hash)
    memo = turn.values.get(step.memo)
    return Job(step.name, step.lease + 1, node, step.attempts + 1, key, input_data, memo, kill_at)


def fail_if_overdue(turn: Turn, step: Step, node: Node) -> bool:
    if step.first_leased_at is None or turn.now < _deadline(turn, step, node):
        return False
    why = f"The step did not finish within its deadline of {format_duration(node.deadline_ms or 0)}."
    last = f" The last error: {step.error['message']}" if step.error else ""
    turn.fail(step, error("deadline", why + last), "timeout")
    return True


def record(turn: Turn, result: Result) -> None:
    fields: dict[str, Any] = {"lease": result.lease, "outcome": result.outcome}
    if result.cost:
        fields["cost"] = result.cost
    if result.outcome == "succeeded":
        fields.update(port=result.port, output=turn.values.put_encoded(result.data))
    elif result.outcome == "polled":
        fields["memo"] = turn.values.put_encoded(result.data)
    else:
        fields["error"] = result.error

    step = turn.state.steps.get(result.step)
    if step is None or not holds_lease(step, result.lease):
        turn.emit("late_result", step=result.step, **fields)
    elif result.outcome == "succeeded":
        turn.emit("step_succeeded", step=step.name, **fields)
    else:
        _go_on(turn, step, result, fields)


def holds_lease(step: Step, number: int) -> bool:
    return step.attempt_state == "leased" and step.lease == number


def wake(turn: Turn, step: Step) -> None:
    """A lease or a backoff has run out, or an operator has resolved the step."""
    if step.state == "running":
        why = error("lease_expired", "The worker did not report before its lease ran out.")
        record(turn, Result(step.name, step.lease, "expired", error=why))
    elif step.reason != "outcome_unknown" or step.answer["action"] == "retry":
        turn.emit("step_woken", step=step.name)
    elif step.answer["action"] == "output":
        inherited = {} if step.lease else {"inherited": True}  # the attempt was an earlier run's
        turn.emit(
            "step_succeeded",
            step=step.name,
            port=step.answer["port"],
            output=step.answer["output"],
            **inherited,
        )
    else:
        fail_as_resolved(turn, step)


def fail_as_resolved(turn: Turn, step: Step) -> None:
    turn.fail(step, error("resolved", f"{step.answer['actor']} resolved the step as failed."))


def _go_on(turn: Turn, step: Step, result: Result, fields: dict[str, Any]) -> None:
    node = turn.state.node(step)
    outcome, deadline = result.outcome, _deadline(turn, step, node)
    if outcome == "polled":
        turn.wait(step, "timer", min(turn.now + result.after_ms, deadline), **fields)
    elif is_silent(outcome, result.error) and not step.is_repeatable:
        turn.wait(step, "outcome_unknown", None, **fields)
    elif (
        outcome == "refused"
        or (outcome != "deferred" and step.attempts >= node.retry["attempts"])
        or (turn.state.is_winding_down(step) and not step.settling)
    ):
        turn.fail(step, port="timeout" if outcome == "timed_out" else "error", **fields)
    else:
        turn.wait(step, "retry", min(turn.now + _delay_ms(turn, step, node, result), deadline), **fields)


def _delay_ms(turn: Turn, step: Step, node: Node, result: Result) -> int:
    if result.outcome == "deferred":  # it uses no attempt, so RetryAfter(0) must not spin until the deadline
        return max(result.after_ms, min(DEFERRAL_MS_MIN, (step.lease - 1) * 100))
    # A restart is no sign that the step is in trouble, the first time.
    if step.attempts == 1 and result.error and result.error["kind"] == WORKER_LOST:
        return 0
    doublings = min(step.attempts - 1, 64)
    ceiling: int = min(node.retry["backoff_ms"] << doublings, node.retry["max_backoff_ms"])
    # The run's random nonce is all the randomness that jitter needs.
    draw = int(value_hash([turn.state.run.started["nonce"], step.name, step.lease])[-4:], 16)
    return max(result.after_ms, ceiling - ceiling * draw // (4 * 0xFFFF))


def _deadline(turn: Turn, step: Step, node: Node) -> int:
    return (turn.now if step.first_leased_at is None else step.first_leased_at) + (node.deadline_ms or 0)
