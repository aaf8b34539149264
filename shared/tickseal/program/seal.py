"""Turns a definition into the sealed document that `compiled` describes, or reports all its faults."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

from tickseal.base.durations import duration_ms
from tickseal.base.values import Json, canonical, digest
from tickseal.catalog.registry import Registry
from tickseal.program.bindings import Bindings
from tickseal.program.children import Children, Lookup, depth, steps_max
from tickseal.program.compiled import PROGRAM_FORMAT
from tickseal.program.definition import Approval, Defaults, ForEach, Limits, Retry, read_definition
from tickseal.program.graph import Graph
from tickseal.program.outline import outline
from tickseal.program.problems import Problems
from tickseal.program.resolve import Resolver
from tickseal.program.schedule_rules import sealed_schedule
from tickseal.program.source import Source
from tickseal.program.step import Step
from tickseal.program.written_schema import check_schema

DEFAULT_RETRY = {"attempts": 3, "backoff_ms": 1000, "max_backoff_ms": 300_000}
DEFAULT_TIMEOUT_MS = 60_000
DEFAULT_DEADLINE_MS = 7 * 86_400_000


@dataclass(frozen=True)
class Sealed:
    """`document` shares objects with the source and the catalog: never mutate it."""

    name: str
    document: Json
    data: bytes
    seal: str


def seal(
    source: Source,
    registry: Registry,
    may_read: Callable[[str, str], bool],
    lookup: Lookup,
    is_published: Callable[[Sealed], bool] | None = None,
) -> Sealed:
    """`may_read(handler_name, secret_reference)` says whether the deployment grants that secret.

    `lookup` finds the workflows that steps call or start. A program that `is_published` may keep an ambiguous
    division: `tickseal run` publishes before it resumes, and an edit would make it start a second run.
    """
    problems = Problems(source)
    salvage = read_definition(source.data, problems)
    definition = salvage.definition
    input_schema = {"type": "object"} if definition.input is None else definition.input
    input_is_sound = "input" not in salvage.lost and check_schema(input_schema, ["input"], problems)

    steps = {
        step_id: Step(step_id, ("steps", step_id), step, salvage.lost_by_step.get(step_id, set()))
        for step_id, step in definition.steps.items()
    }
    resolver = Resolver(registry, may_read, problems)
    children = Children(definition.name, lookup, problems)
    for step in steps.values():
        resolver.resolve(step)
        children.pin(step)
    graph = Graph(steps, problems)
    input_type = input_schema if input_is_sound else {}
    bindings = Bindings(input_type, steps, graph, problems)
    for step in graph.order:
        bindings.check_step(step)
    output_reads, output_type = bindings.check_output(definition.output)
    if definition.concurrency:
        bindings.check_concurrency_key(definition.concurrency.key)
    schedule = definition.schedule and sealed_schedule(definition.schedule, input_type, problems)
    if problems:
        raise problems.error()

    actions = [action for step in steps.values() for action in (step, step.compensation) if action]
    contracts = {action.uses: action.contract for action in actions if action.contract}
    defaults, limits = definition.defaults or Defaults(), definition.limits or Limits()
    document = {
        "format": PROGRAM_FORMAT,
        "name": definition.name,
        "description": definition.description or "",
        "input": input_schema,
        "output": definition.output,
        "output_reads": output_reads,
        "output_type": outline(output_type),
        "on_failure": definition.on_failure,
        "schedule": schedule,
        "limits": {"steps": limits.steps, "duration_ms": _ms(limits.duration), "cost": limits.cost},
        "concurrency": definition.concurrency and dict(definition.concurrency),
        "depth": depth(steps.values()),
        "steps_max": steps_max(steps.values()),
        "contracts": {
            uses: {"fingerprint": one.fingerprint, **asdict(one)} for uses, one in contracts.items()
        },
        "steps": {step_id: _sealed_step(steps[step_id], defaults) for step_id in sorted(steps)},
    }
    data = canonical(document)
    sealed = Sealed(definition.name, document, data, digest(data))
    if problems.unless_published and not (is_published and is_published(sealed)):
        raise problems.error()
    return sealed


def _sealed_step(step: Step, defaults: Defaults) -> Json:
    written = step.definition
    return {
        "uses": step.uses,
        "needs": [list(edge) for edge in step.needs],
        "join": written.join,
        "with": written.bindings,
        "reads": step.reads,
        "config": step.config,
        "secrets": written.secrets,
        "optional": written.optional,
        "approval": _sealed_approval(step),
        "for_each": _sealed_for_each(written.for_each),
        "compensate": step.compensation and _sealed_step(step.compensation, defaults),
        "child": step.child and step.child.pin,
        **_sealed_limits(step, defaults),
    }


def _sealed_for_each(for_each: ForEach | None) -> Json:
    """`key` is sealed only if it was written, so that the programs that have none keep their seals."""
    return for_each and {name: value for name, value in for_each if value is not None}


def _sealed_approval(step: Step) -> Json:
    if not (tier := step.approval_tier):
        return None
    approval = step.definition.approval or Approval()
    expiry = step.definition.timeout if step.uses == "core.approval@1" else approval.timeout
    return {"tier": tier, "message": approval.message, "timeout_ms": _ms(expiry)}


def _sealed_limits(step: Step, defaults: Defaults) -> dict[str, Json]:
    """The step's own word beats the program's `defaults`, then the handler's, then ours."""
    written, handler = step.definition, step.handler
    if handler is None:
        timeout_ms = None if step.uses == "core.approval@1" else _ms(written.timeout)
        return {"retry": None, "timeout_ms": timeout_ms, "deadline_ms": None}
    retry = dict(DEFAULT_RETRY)
    for layer in (handler.retry, _retry_ms(defaults.retry), _retry_ms(written.retry)):
        # A cap that was inherited must not cut short a backoff that was asked for.
        retry["max_backoff_ms"] = max(retry["max_backoff_ms"], layer.get("backoff_ms", 0))
        retry.update(layer)
    return {
        "retry": retry,
        "timeout_ms": _ms(written.timeout)
        or _ms(defaults.timeout)
        or handler.timeout_ms
        or DEFAULT_TIMEOUT_MS,
        "deadline_ms": _ms(written.deadline) or handler.deadline_ms or DEFAULT_DEADLINE_MS,
    }


def _retry_ms(retry: Retry | None) -> dict[str, int]:
    if retry is None:
        return {}
    given = {
        "attempts": retry.attempts,
        "backoff_ms": _ms(retry.backoff),
        "max_backoff_ms": _ms(retry.max_backoff),
    }
    return {key: value for key, value in given.items() if value is not None}


def _ms(duration: str | float | None) -> int | None:
    return None if duration is None else duration_ms(duration)
