"""What a tick does next with one run: record results, wake the steps that are due, and start ready ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from tickseal.base.advice import command_of
from tickseal.base.durations import format_duration
from tickseal.base.values import checked, value_hash
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node
from tickseal.run import approvals, attempts, children, lifecycle, limits, lists, resolutions, signals
from tickseal.run.attempts import Caller, Group, Job, Need, Result
from tickseal.run.builtins import BUILTINS
from tickseal.run.events import Resolved, RunBlocked, RunUnblocked, StepCancelled, StepSkipped, StepWoken
from tickseal.run.fields import SIGNAL, ObstacleKind, error
from tickseal.run.inheritance import holds, take_up
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn

INPUT_BYTES_MAX = 2**20  # once the calls of a turn have this much input, the rest wait for the next turn

Lack: TypeAlias = Literal["time", "steps", "room"]


class Obstacle(NamedTuple):
    """Why a step may not run in this deployment now."""

    kind: ObstacleKind
    message: str  # with the fix


class Deployment(Protocol):
    """What `decide` must know of the handlers and settings that the tick has."""

    def obstacle(self, state: RunState, node: Node) -> Obstacle | None: ...

    def is_idempotent(self, node: Node) -> bool: ...

    def code_digest(self, node: Node) -> str: ...

    def need_of(self, tenant: str, node: Node) -> Need: ...


class Room(Protocol):
    """The places for calls, and the throttles' permits, that one turn may take."""

    def has_permit(self, throttle: str, timeout_ms: int) -> bool:
        """Whether this turn has a permit for a call with that timeout. If so, it is kept for `take`."""

    def take(self, need: Need) -> bool:
        """Take a place for one call, and use its permits. False if there is no place."""


class Allowance(Struct):
    """The part of its tick that a run may use in one turn."""

    worker: str
    steps: int
    room: Room
    ends_at: int
    timeout_ms_max: int  # a longer attempt would not fit even at the start of such a tick


@dataclass
class Decision:
    """What is left for the tick to do, once the turn's events are durable."""

    jobs: list[Job] = field(default_factory=list)
    steps: int = 0  # how many it started
    lacks: Lack | None = None  # what the allowance lacked for the next ready step
    group: Group | None = None  # of the step that lacked room


def decide(turn: Turn, results: Sequence[Result], deployment: Deployment, allowance: Allowance) -> Decision:
    """Take one turn at a run: record these results, then wake and start steps until none can move.

    It only emits events. The tick calls the handlers of the returned jobs once those events are durable.
    """
    state, run = turn.state, turn.state.run
    for result in results:
        attempts.record_result(turn, result)
    lifecycle.ask_for_key(turn)
    if run.open_steps or run.is_queued:
        limits.stop_if_late(turn)
    starter, noted = _Starter(turn, deployment, allowance), 0
    while not state.ended:
        if run.inheritance:
            noted, events = len(turn.events), turn.events[noted:]
            take_up.note_orphans(turn, events)
        if not (_advance(turn, starter) or answer_waiting(turn)):
            break
    return starter.decision


def answer_waiting(turn: Turn) -> bool:
    """Release the steps that need no longer wait as `changed`, and answer children's requests for limits.

    True if the run may now have more to do.
    """
    run = turn.state.run
    return bool(run.inheritance and holds.review(turn)) or bool(run.limits and limits.balance(turn))


def _advance(turn: Turn, starter: "_Starter") -> bool:
    """Do the one thing that comes next. False if nothing can be done now."""
    state = turn.state
    if step := state.next_due(turn.now):
        _wake(turn, step)
    elif state.lacks_inheritance:
        take_up.ask_for_inheritance(turn)
        return False
    elif step := starter.next_with_permit():
        turn.emit(StepWoken(step.path))
    elif step := state.next_ready():
        return starter.try_to_start(step)
    elif state.run.blocked:
        turn.emit(RunUnblocked())
    elif state.has_more_to_wait_for:
        return False
    else:
        lifecycle.finish(turn)
    return True


def _wake(turn: Turn, step: Step) -> None:
    """Act on a step that is due: what it waited for has come, or its timer or lease has run out."""
    node = turn.state.node(step.path)
    if step.state == "pending":
        turn.emit(StepSkipped(step.path))
    elif step.is_interruptible and turn.state.is_winding_down(step):
        _interrupt(turn, step)
    elif isinstance(step.answer, Resolved):
        resolutions.wake(turn, step, node, step.answer)
    elif step.reason == "approval":
        approvals.wake(turn, step, node)
    elif step.reason == SIGNAL:
        signals.wake(turn, step, node)
    elif step.reason == "child":
        children.wake(turn, step, node)
    elif step.reason == "items":
        lists.gather(turn, step, node)
    elif node.uses == "core.sleep@1":
        turn.succeed(step, {})
    else:
        attempts.wake(turn, step)


def _interrupt(turn: Turn, step: Step) -> None:
    if step.reason == "child":
        children.interrupt(turn, step)
        return
    if step.reason == "approval":
        approvals.withdraw(turn, step)
    turn.emit(StepCancelled(step.path))


class _Starter:
    """Starts ready steps within one turn's allowance."""

    def __init__(self, turn: Turn, deployment: Deployment, allowance: Allowance) -> None:
        self.decision = Decision()
        self._turn = turn
        self._deployment = deployment
        self._allowance = allowance
        self._input_bytes = 0

    def next_with_permit(self) -> Step | None:
        """A throttled step that now has a permit, and would be the next to start."""
        state = self._turn.state
        for name, step in state.first_throttled().items():
            ready = state.next_ready()
            is_next = ready is None or step.path.order < ready.path.order
            if is_next and self._allowance.room.has_permit(name, state.node(step.path).timeout_ms or 0):
                return step
        return None

    def try_to_start(self, step: Step) -> bool:
        """Start a ready step, or end it or make it wait if it must not run.

        False if it stays ready, because it is blocked or the allowance is used up. No later step may start
        then either, so that steps start in order.
        """
        turn, state = self._turn, self._turn.state
        node = state.node(step.path)
        if step.is_interruptible and state.is_winding_down(step):
            _interrupt(turn, step)
            return True
        if attempts.fail_if_overdue(turn, step, node):
            return True
        if take_up.must_check(state, step):
            if not self._is_in_bounds(node, is_call=False):
                return False
            if take_up.compare(turn, step, node, is_idempotent=self._deployment.is_idempotent(node)):
                self.decision.steps += 1
                return True
            step = state.steps[step.path]
        short_of = None if node.is_list else limits.lacking(state, step)
        if short_of and limits.is_reached(state, short_of):
            limits.stop(turn, short_of)
            return True
        is_cleared = node.approval is None or step.approved_input is not None
        is_call = is_cleared and not (node.is_list or node.is_builtin)
        if self._is_blocked(step, node, short_of, is_call) or not self._is_in_bounds(node, is_call):
            return False
        if is_call:
            return self._try_to_call(step, node)
        self._start(step, node, None)
        return True

    def _try_to_call(self, step: Step, node: Node) -> bool:
        """Start a step that calls its handler, or make it wait for a permit. False if there is no room."""
        need, room = self._deployment.need_of(self._turn.state.run.tenant, node), self._allowance.room
        if step.attempts.goes_alone:
            need = replace(need, group=None)
        for name in need.throttles:
            if not room.has_permit(name, node.timeout_ms or 0):
                attempts.wait_for_permit(self._turn, step, node, name)
                return True
        if not room.take(need):
            self.decision.lacks, self.decision.group = "room", need.group
            return False
        self._start(step, node, need)
        return True

    def _start(self, step: Step, node: Node, need: Need | None) -> None:
        self.decision.steps += 1
        try:
            self._begin_work(step, node, need)
        except InvalidInput as fault:
            self._turn.fail(step, error("input", str(fault)))

    def _begin_work(self, step: Step, node: Node, need: Need | None) -> None:
        """Expand the step's list, ask for approval, run a built-in or lease its handler."""
        turn = self._turn
        borrowed = step.compensating if step.compensating and step.compensating.borrowed else None
        if node.is_list:
            lists.expand(turn, step, node)
            return
        scope = {} if borrowed else turn.scope_of(step, node)
        arguments = turn.values.get(borrowed.input) if borrowed else node.bindings(scope)
        input_data = checked(arguments, f"The input of step {step.path}")
        input_hash = value_hash(arguments) if node.approval or not node.is_builtin else ""
        if node.approval is not None and step.approved_input != input_hash:
            message = borrowed.message if borrowed else approvals.message_for(node, scope, arguments)
            approvals.ask(turn, step, node.approval, message, input_data)
        elif need is None:
            BUILTINS[node.uses](turn, step, node, arguments)
        else:
            take_up.before_lease(turn, step)
            self._input_bytes += len(input_data)
            deployment = self._deployment
            caller = Caller(
                self._allowance.worker, deployment.code_digest(node), deployment.is_idempotent(node), need
            )
            self.decision.jobs.append(attempts.lease(turn, step, node, input_data, input_hash, caller))

    def _is_in_bounds(self, node: Node, is_call: bool) -> bool:
        """Whether the allowance has the time and a step for this one. If not, the decision says which."""
        decision, allowance = self.decision, self._allowance
        if is_call and self._turn.now + (node.timeout_ms or 0) > allowance.ends_at:
            decision.lacks = "time"
        else:
            is_full = decision.steps >= allowance.steps or self._input_bytes >= INPUT_BYTES_MAX
            decision.lacks = "steps" if is_full else None
        return decision.lacks is None

    def _is_blocked(self, step: Step, node: Node, short_of: limits.Shared | None, is_call: bool) -> bool:
        """Whether the deployment or a limit keeps the step from starting.

        Emits `RunBlocked` or `RunUnblocked` if the answer differs from what the log says.
        """
        state, blocked = self._turn.state, None
        obstacle = None if node.is_list else self._deployment.obstacle(state, node)
        if obstacle := obstacle or (self._too_long(node) if is_call else None):
            blocked = RunBlocked(
                step.path, "blocked", obstacle.message, command_of(obstacle.message), obstacle.kind
            )
        elif short_of:
            blocked = RunBlocked(step.path, "capacity", limits.why_short(state, short_of))
        if blocked != state.run.blocked:
            self._turn.emit(blocked or RunUnblocked())
        return blocked is not None

    def _too_long(self, node: Node) -> Obstacle | None:
        timeout_ms, allowance = node.timeout_ms or 0, self._allowance
        if timeout_ms <= max(allowance.timeout_ms_max, allowance.ends_at - self._turn.now):
            return None
        return Obstacle(
            "timeout",
            f"Its timeout of {format_duration(timeout_ms)} does not fit in a tick. "
            "Run a tick with more seconds, or publish the step with a shorter timeout.",
        )
