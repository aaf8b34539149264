"""What operations return. Each model is also the JSON that `--json` prints. Times are RFC 3339."""

from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from tickseal.base.advice import advice
from tickseal.run.fields import HoldCause, ObstacleKind
from tickseal.run.tables import RunStateName

T = TypeVar("T")


def _if_set() -> Any:
    """The default of a field that is left out of the JSON while it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True)  # a command pays only for the models that it uses


class Page(Model, Generic[T]):
    items: list[T]
    cursor: str | None = None  # pass it back for the next page


class Validated(Model):
    workflow: str
    seal: str
    steps: int


class StepProblem(Model):
    line: int | None
    cause: str
    fix: str
    step: str | None  # None for a fault outside any one step


class Checked(Model):
    problems: list[StepProblem]


class WorkflowVersion(Model):
    workflow: str
    version: int
    seal: str
    published_at: str
    actor: str


class Draft(Model):
    workflow: str
    text: str
    revision: int  # 0 until one is saved, when the text is that of the latest version


class Switches(Model):
    workflow: str
    disabled: dict[str, str]  # the reason for each version, or for `*`


class Stranded(Model):
    workflow: str
    version: int
    run_id: str | None  # None for the latest version itself, whose new runs would be stranded
    causes: list[str]


class Failure(Model):
    kind: str
    message: str
    step: str | None = None


class Effect(Model):
    """Something that an earlier run of a lineage did, or may have done."""

    id: str
    run_id: str
    step: str
    uses: str
    config: Any
    input: Any
    in_doubt: bool


class Change(Model):
    """Why a step waits as `changed`."""

    cause: HoldCause
    effects: list[Effect]  # the first few that hold it up; all orphans, for the first step that they hold
    # What the step would do now. A dry run leaves these out.
    uses: str | None = None
    config: Any = None
    input: Any = None


class Wait(Model):
    step: str
    reason: str
    # Only a step that waits to be resolved has these.
    attempt: int | None = _if_set()
    change: Change | None = _if_set()


class Explanation(Model):
    """One sentence of a run's `why`, as fields, so that a front end need not take it apart."""

    statement: str
    how: str | None = None  # the words that lead to the command
    command: str | None = None  # what follows `tickseal`
    # If it is about a wait.
    step: str | None = None
    reason: str | None = None
    until: str | None = None  # as the statement has it
    request: str | None = None  # the id that a vote names
    signal: str | None = None
    child: str | None = None
    obstacle: ObstacleKind | None = None  # of a step that is blocked

    def sentence(self) -> str:
        if self.command is None:
            return self.statement
        return advice(" ".join(filter(None, (self.statement, self.how))), self.command)

    def for_a_stack(self) -> "Explanation":
        """A stack runs its own ticks, and refuses the commands that would."""
        if self.command not in ("tick", "worker"):
            return self
        return self.saying(f"{self.statement} The stack moves it on.")

    def saying(self, statement: str, how: str | None = None, command: str | None = None) -> "Explanation":
        return self.model_copy(update={"statement": statement, "how": how, "command": command})


class RedrivePlan(Model):
    """What a redrive would do. A child's step is `CALL:STEP`, and one in a loop's round `LOOP#0:STEP`."""

    inherited: list[str]
    runs: list[str]
    held: list[Wait]
    unknown: list[str]  # their inputs come from steps that must run first
    unclaimed: list[Effect]


class StepExecution(Model):
    state: str
    port: str | None = None
    attempts: int = 0
    output: Any = None
    output_hash: str | None = None
    error: Failure | None = None
    until: str | None = None  # the end of its wait or lease
    child: str | None = None  # the run that it called or started
    items: dict[str, int] | None = None  # of a `for_each` step: how many are in each state
    inherited: bool = False  # from the run that this one redrives


class Usage(Model):
    """A child's steps and cost are added when it ends."""

    steps: int = 0
    cost: float = 0.0
    steps_max: int | None = None
    cost_max: float | None = None
    ends_at: str | None = None


class WorkflowRun(Model):
    run_id: str
    workflow: str
    version: int
    seal: str | None
    state: RunStateName
    waiting_for: list[Wait] = []
    why: list[str] = []  # for each wait or failure, a sentence with the command to type next
    explanations: list[Explanation] = []  # the same sentences, in parts
    at_rest: bool = False  # within a minute it will move only if a person, a signal or a child moves it
    steps: dict[str, StepExecution] = {}
    cursor: str | None = None  # of the next page of steps
    output: Any = None
    error: Failure | None = None
    usage: Usage | None = None
    actor: str | None = None
    origin: dict[str, Any] | None = None  # the run and step, or the schedule's slot, that started it
    redrive_of: str | None = None
    redriven_as: str | None = None
    unclaimed: list[Effect] = []  # of a redrive that is over: earlier effects that no step took up
    uncompensated: list[str] = []  # work that may have happened, and that it could not compensate
    started_at: str


class RunSummary(Model):
    run_id: str
    workflow: str
    version: int
    state: RunStateName
    started_at: str
    review: str | None = None  # why it is among the dead letters


class Affected(Model):
    run_id: str
    new_run_id: str | None = None  # of its redrive
    plan: RedrivePlan | None = None
    refusal: str | None = None
    command: str | None = _if_set()  # the one that the refusal ends with, after `tickseal`


class StepAttempt(Model):
    started_at: str
    ended_at: str | None = None
    outcome: str = "leased"
    worker: str
    code: str  # a digest of the handler's code
    error: Failure | None = None


class StepDetail(Model):
    name: str
    execution: StepExecution
    input: Any  # None until it is reached, or if it cannot be evaluated. A `for_each` step's is its items.
    attempts: list[StepAttempt]
    instances: list[str]  # the names of its first 200 items and compensations


class HistoryEntry(Model):
    seq: int
    at: str
    signer: str
    type: str
    step: str | None = None
    details: dict[str, Any]


class TickReport(Model):
    steps: int
    more: bool  # another tick would get further at once
    notes: SkipValidation[list[str]]  # what could not move, and why. Validating would lose their commands.
    obstacles: list[ObstacleKind] = []  # what its runs are blocked by
    next_due_at: str | None  # among the runs that this tick parked
    unwritten: int = 0  # how many runs it let go because the store failed


class Verification(Model):
    ok: bool
    run_id: str | None = None
    state: str | None = None
    records: int = 0  # those that passed
    events: int = 0
    tip: str | None = None
    fault: str | None = None
