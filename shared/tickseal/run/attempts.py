"""Calling a step's handler: the lease that comes before each call, and what each outcome leads to."""

from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import astuple

from tickseal.base.durations import format_duration
from tickseal.base.values import digest, value_hash
from tickseal.errors import Corrupt
from tickseal.program.compiled import Node
from tickseal.run import graph, tables
from tickseal.run.events import AttemptEnd, LateResult, StepLeased, StepSucceeded, StepWaiting, StepWoken
from tickseal.run.fields import Error, Number, Reason, error
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref
from tickseal.run.state import Run, RunState
from tickseal.run.step import Step
from tickseal.run.tables import Outcome
from tickseal.run.turn import Turn

# A lease outlasts its attempt by this much. That leaves time to record that the attempt was killed, and
# allows for clocks that differ.
GRACE_MS = 10_000
WORKER_LOST = "worker_lost"
LEASE_EXPIRED = "lease_expired"
DEFERRAL_MS_MIN = 1_000  # once a handler has raised RetryAfter a few times

# After these, nobody knows whether the handler had its effect.
_SILENT_OUTCOMES = ("raised", "timed_out", "crashed", "expired", "displaced")

# A tenant and the references of a call's secrets. Only calls of one group are ever in a process together.
Group: TypeAlias = tuple[str, ...]


class Need(Struct):
    """What a call takes up while it is in flight."""

    group: Group | None  # None if it needs a process to itself
    throttles: tuple[str, ...] = ()


class Job(Struct):
    """A call of a handler, to be made once the record with its lease is durable."""

    step: StepPath
    lease: int
    node: Node
    attempt: int
    idempotency_key: str
    input_data: bytes
    memo_data: bytes
    kill_at: int
    deadline: int  # of the step, over all its attempts
    need: Need


class Result(Struct):
    """What came of a job."""

    step: StepPath
    lease: int
    outcome: Outcome
    port: str = ""
    data: bytes = b""  # JSON: the output, or the memo of a poll
    error: Error | None = None
    after_ms: int | None = None  # how long the handler asked to wait
    cost: Number = 0
    data_hash: str | None = None  # of the output, if the handler's process has worked it out


class Caller(Struct):
    """Who makes a call, and how."""

    worker: str
    code: str  # a digest of the handler's code
    is_idempotent: bool
    need: Need


# Deciding.


def lease(turn: Turn, step: Step, node: Node, input_data: bytes, input_hash: str, caller: Caller) -> Job:
    """Emit the lease for the step's next attempt, and return the job that will call its handler."""
    attempts, number = step.attempts, step.attempts.lease + 1
    deadline = _deadline(turn, step, node)
    kill_at = min(turn.now + (node.timeout_ms or 0), deadline)
    until, is_shared = kill_at + GRACE_MS, caller.need.group is not None
    turn.emit(
        StepLeased(
            step.path, number, until, input_hash, caller.worker, caller.code, caller.is_idempotent, is_shared
        )
    )
    key, memo_data = idempotency_key(turn.state.run, step, input_hash), turn.values.data(attempts.memo)
    return Job(
        step.path,
        number,
        node,
        attempts.count + 1,
        key,
        input_data,
        memo_data,
        kill_at,
        deadline,
        caller.need,
    )


def wait_for_permit(turn: Turn, step: Step, node: Node, throttle: str) -> None:
    """Make a ready step wait, so that it holds up no other. Its deadline runs only from its first lease."""
    until = None if step.attempts.first_leased_at is None else _deadline(turn, step, node)
    turn.emit(StepWaiting(step.path, "throttled", until, step.error, throttle=throttle))


def idempotency_key(run: Run, step: Step, input_hash: str) -> str:
    """The key that the handler is given, which is the same for every attempt of a step with one input.

    In a redrive, a step may reuse the key that it had in an earlier run.
    """
    if step.inheriting.key:
        return step.inheriting.key
    path, generation = step.path, 0
    # Only a redrive of format 1 has generations. It kept the first run's nonce, and raised a step's
    # generation to give it a new key.
    if generations := run.started.generations:
        names = {path.id, path.block.item(path.index_in_block)} if path.block else {path.id}
        generation = sum(generations.get(name, 0) for name in names)
    return digest(f"{run.started.nonce} {path} {path.phase} {input_hash} {generation}".encode())[-64:]


def fail_if_overdue(turn: Turn, step: Step, node: Node) -> bool:
    """Fail a step that is ready to try again after its deadline. True if it did."""
    if step.attempts.first_leased_at is None or turn.now < _deadline(turn, step, node):
        return False
    why = f"The step did not finish within its deadline of {format_duration(node.deadline_ms or 0)}."
    last = f" The last error: {step.error.message}" if step.error else ""
    turn.fail(step, error("deadline", why + last), "timeout")
    return True


def record_result(turn: Turn, result: Result) -> None:
    """End the step with this result, or make it wait to be called again.

    A result whose lease is over changes no step, and is logged as a `LateResult`.
    """
    path, number, outcome, port, data, why, _, cost, data_hash = astuple(result)
    output = turn.values.put_encoded(data, data_hash) if outcome == "succeeded" else None
    memo = turn.values.put_encoded(data) if outcome == "polled" else None
    step = turn.state.steps.get(path)
    if step is None or not holds_lease(step, number):
        turn.emit(LateResult(path, port or None, output, memo, why, lease=number, outcome=outcome, cost=cost))
    elif output:
        turn.emit(StepSucceeded(path, port, output, lease=number, outcome=outcome, cost=cost))
    else:
        _wait_or_fail(turn, step, result, memo)


def holds_lease(step: Step, number: int) -> bool:
    return step.attempts.state == "leased" and step.attempts.lease == number


def wake(turn: Turn, step: Step) -> None:
    """Record that a running step's lease has expired, or make a step ready for its next attempt or poll."""
    if step.state == "running":
        why = error(LEASE_EXPIRED, "The worker did not report before its lease ran out.")
        record_result(turn, Result(step.path, step.attempts.lease, "expired", error=why))
    else:
        turn.emit(StepWoken(step.path))


def _wait_or_fail(turn: Turn, step: Step, result: Result, memo: Ref | None) -> None:
    node = turn.state.node(step.path)
    outcome, why, deadline = result.outcome, result.error, _deadline(turn, step, node)
    if step.attempts.is_shared and _is_worker_lost(why):  # any call of that worker may have brought it down
        outcome = "displaced"

    def wait(reason: Reason, until: int | None) -> None:
        turn.emit(
            StepWaiting(
                step.path, reason, until, why, memo, lease=result.lease, outcome=outcome, cost=result.cost
            )
        )

    if why is None:  # it was polled
        wait("timer", min(turn.now + (result.after_ms or 0), deadline))
    elif outcome == "displaced":
        wait("retry", turn.now)
    elif outcome == "cancelled":
        wait("retry", turn.now)  # `decide` then cancels it, as it does any step that waits in a stopping run
    elif _is_silent(outcome, why) and not step.attempts.is_idempotent:
        wait("outcome_unknown", None)
    elif (
        outcome == "refused"
        or (outcome != "deferred" and step.attempts.count >= node.retry.attempts)
        or (turn.state.is_winding_down(step) and not step.must_finish)
    ):
        port = "timeout" if outcome == "timed_out" else "error"
        turn.fail(step, why, port, lease=result.lease, outcome=outcome, cost=result.cost)
    else:
        wait("retry", min(turn.now + _delay_ms(turn, step, node, result), deadline))


def _delay_ms(turn: Turn, step: Step, node: Node, result: Result) -> int:
    attempts, is_deferred = step.attempts, result.outcome == "deferred"
    if is_deferred and result.after_ms is not None:
        # It uses no attempt, so RetryAfter(0) must not spin until the deadline.
        return max(result.after_ms, min(DEFERRAL_MS_MIN, (attempts.lease - 1) * 100))
    # A worker that was lost once was probably restarted, which is no reason to back off.
    if attempts.count == 1 and result.error and result.error.kind == WORKER_LOST:
        return 0
    doublings = attempts.deferrals if is_deferred else attempts.count - 1
    ceiling = min(node.retry.backoff_ms << min(doublings, 64), node.retry.max_backoff_ms)
    if is_deferred:
        ceiling = max(ceiling, DEFERRAL_MS_MIN)
    # The jitter is up to a quarter. It is drawn from the run's random nonce, so that this stays pure.
    draw = int(value_hash([turn.state.run.started.nonce, step.path, attempts.lease])[-4:], 16)
    return max(result.after_ms or 0, ceiling - ceiling * draw // (4 * 0xFFFF))


def _deadline(turn: Turn, step: Step, node: Node) -> int:
    first_leased_at = step.attempts.first_leased_at
    return (turn.now if first_leased_at is None else first_leased_at) + (node.deadline_ms or 0)


def _is_worker_lost(why: Error | None) -> bool:
    return why is not None and why.kind in (WORKER_LOST, LEASE_EXPIRED)


def _is_silent(outcome: Outcome, why: Error | None) -> bool:
    """Whether a failed attempt may have had its effect all the same.

    That includes one whose handler returned, but whose output could not be stored.
    """
    return outcome in _SILENT_OUTCOMES or (outcome == "refused" and why is not None and why.kind == "output")


# Folding.


def step_leased(state: RunState, event: StepLeased, at: int) -> None:
    step, node = state.step_of(event), state.node(event.step)
    if node.approval and step.approved_input != event.input_hash:
        raise Corrupt(f"Step {step.path} is leased without an approval of its input.")
    state.run.has_acted |= node.is_external
    attempt_state = tables.moved(tables.ATTEMPT, step.path, step.attempts.state, "leased")
    step = graph.move(state, step, "running")
    step.until = event.until
    state.set_due(step, event.until)
    attempts = step.attempts
    attempts.state, attempts.count, attempts.lease = attempt_state, attempts.count + 1, event.lease
    attempts.worker, attempts.is_idempotent = event.worker, event.idempotent
    attempts.is_shared = event.shared
    if attempts.first_leased_at is None:
        attempts.first_leased_at = at


def end_attempt(
    state: RunState, edited: Step, event: AttemptEnd, why: Error | None, memo: Ref | None
) -> None:
    """Note the outcome of the attempt that this event ends, if it ends one.

    Raises Corrupt if the step is leased and the event has no outcome for that lease.
    """
    attempts, outcome = edited.attempts, event.outcome
    if attempts.state != "leased" and event.lease is None:
        return
    if event.lease != attempts.lease or outcome is None:
        raise Corrupt(f"Step {edited.path} has a result that is not from its lease {attempts.lease}.")
    attempts.state = tables.moved(tables.ATTEMPT, edited.path, attempts.state, outcome)
    state.run.cost += event.cost
    attempts.deferrals = attempts.deferrals + 1 if outcome == "deferred" else 0
    if outcome == "displaced":
        attempts.count -= 1
        # A worker that was lost once was probably restarted, and its calls would be slow to finish alone.
        attempts.goes_alone = attempts.was_displaced or not _is_worker_lost(why)
        attempts.was_displaced = True
    if outcome == "polled":
        attempts.count -= 1
        attempts.is_polling, attempts.memo, edited.must_finish = True, memo, True
    elif outcome == "deferred":
        attempts.count -= 1
    elif _is_silent(outcome, why):
        attempts.may_have_acted = True
    elif outcome == "refused":
        attempts.is_polling = False


def late_result(state: RunState, event: LateResult, at: int) -> None:
    state.run.cost += event.cost
