"""A program as its author writes it. These models check its shape; `seal` checks its meaning."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationError

from tickseal.base.durations import duration_ms
from tickseal.base.values import Json
from tickseal.catalog.names import IDENTIFIER_RULE, NAME_RULE, is_identifier, is_name
from tickseal.errors import InvalidInput
from tickseal.program.compiled import ITEMS_MAX
from tickseal.program.problems import Problems, Strict

STEPS_MAX = 10_000


def _spelt(is_valid: Callable[[str], bool], what: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not is_valid(text):
            raise ValueError(f"{text!r:.70} is not {what}. Use {rule}.")
        return text

    return AfterValidator(check)


def _duration(*, may_be_zero: bool) -> PlainValidator:
    def check(value: Json) -> Json:
        try:
            if duration_ms(value) == 0 and not may_be_zero:
                raise ValueError(
                    "A limit of zero leaves no time at all. Give a longer one, or remove the key."
                )
        except InvalidInput as error:
            raise ValueError(str(error)) from None
        return value

    return PlainValidator(check, json_schema_input_type=str | float)


def _as_list(value: Json) -> Json:
    return [] if value is None else [value] if isinstance(value, str) else value


def _as_whole(value: Json) -> Json:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_gate(value: Json) -> Json:
    # An empty `approval:` could mean a gate or none, and the wrong guess would run a step unapproved.
    if not isinstance(value, dict | Approval):
        raise ValueError("This is not a map. Write `approval: {}` to gate the step, or remove the key.")
    return value


def _as_items(value: Json) -> Json:
    if not isinstance(value, list | str):
        raise ValueError("This is not a list. Write one, or an expression that gives one.")
    if isinstance(value, list) and len(value) > ITEMS_MAX:
        raise ValueError(f"There are {len(value):,} items, over the limit of {ITEMS_MAX:,}. Split the list.")
    return value


_MAY_BE_BLANK = BeforeValidator(lambda value: {} if value is None else value)

Delay = Annotated[str | float, _duration(may_be_zero=True)]
Limit = Annotated[str | float, _duration(may_be_zero=False)]
Count = Annotated[int, Field(ge=1, lt=2**53), BeforeValidator(_as_whole)]
StepId = Annotated[str, _spelt(is_identifier, "a step id", IDENTIFIER_RULE)]


class Retry(Strict):
    attempts: Count | None = None
    backoff: Delay | None = None
    max_backoff: Delay | None = None


class Approval(Strict):
    message: str | None = None
    timeout: Limit | None = None


class ForEach(Strict):
    items: Annotated[Json, PlainValidator(_as_items, json_schema_input_type=list[Json] | str)]
    key: str | None = None
    concurrency: Count = 16


class Action(Strict):
    """What a step and a compensation both have."""

    uses: str
    bindings: Annotated[dict[str, Json], _MAY_BE_BLANK] = Field(default_factory=dict, alias="with")
    config: Annotated[dict[str, Json], _MAY_BE_BLANK] = Field(default_factory=dict)
    secrets: Annotated[dict[str, str], _MAY_BE_BLANK] = Field(default_factory=dict)
    retry: Retry | None = None
    timeout: Limit | None = None
    deadline: Limit | None = None
    approval: Annotated[Approval | None, BeforeValidator(_as_gate, json_schema_input_type=Approval)] = None


class StepDefinition(Action):
    needs: Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)] = Field(
        default_factory=list
    )
    join: Literal["all", "merge"] = "all"
    optional: bool = False
    for_each: ForEach | None = None
    compensate: Action | None = None


class Defaults(Strict):
    retry: Retry | None = None
    timeout: Limit | None = None


class Schedule(Strict):
    cron: str
    timezone: str = "UTC"
    input: Annotated[Json, _MAY_BE_BLANK] = Field(default_factory=dict)


class Limits(Strict):
    steps: Count | None = None
    duration: Limit | None = None
    cost: Annotated[float, Field(gt=0)] | None = None


class Concurrency(Strict):
    key: str = ""
    max: Count = 1


class WorkflowDefinition(Strict):
    name: Annotated[str, _spelt(is_name, "a workflow name", NAME_RULE)]
    description: str | None = None
    input: dict[str, Json] | None = None
    steps: dict[StepId, StepDefinition] = Field(min_length=1)
    output: Json = None
    defaults: Defaults | None = None
    on_failure: Literal["compensate", "keep"] = "compensate"
    schedule: Schedule | None = None
    limits: Limits | None = None
    concurrency: Concurrency | None = None


@dataclass
class Salvage:
    """A definition less its misshapen keys, so that the rest of it can still be checked."""

    definition: WorkflowDefinition
    lost: set[str | int] = field(default_factory=set)
    lost_by_step: dict[str | int, set[str | int]] = field(default_factory=dict)


def read_definition(data: Json, problems: Problems) -> Salvage:
    """Raises only where nothing more can be learned from the data."""
    steps = data.get("steps") if isinstance(data, dict) else None
    if isinstance(steps, dict) and len(steps) > STEPS_MAX:
        cause = f"There are {len(steps):,} steps, over the limit of {STEPS_MAX:,}."
        problems.add(["steps"], cause, "Split the workflow.")
        raise problems.error()
    try:
        return Salvage(WorkflowDefinition.model_validate(data))
    except ValidationError as error:
        paths = problems.add_invalid(WorkflowDefinition, error)
    if not isinstance(steps, dict):
        raise problems.error()
    lost = {path[0] for path in paths}
    lost_by_step: dict[str | int, set[str | int]] = defaultdict(set)
    for path in paths:
        if path[0] == "steps" and len(path) > 1:
            lost_by_step[path[1]].update(path[2:3] or ["uses", "needs"])
    stand_in = {"name": "unnamed", "steps": {"none": {"uses": ""}}}
    rest = WorkflowDefinition.model_validate(stand_in | _less(data, lost | {"steps"}))
    rest.steps = {
        step_id: StepDefinition.model_validate({"uses": ""} | _less(step, lost_by_step[step_id]))
        for step_id, step in steps.items()
    }
    return Salvage(rest, lost, lost_by_step)


def _less(data: Json, keys: set[str | int]) -> dict[str, Json]:
    return {key: value for key, value in data.items() if key not in keys} if isinstance(data, dict) else {}
