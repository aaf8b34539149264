"""How runs look to a person. These are shared by several commands, and write nothing themselves."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tickseal.base.advice import advice
from tickseal.base.values import Json
from tickseal.cli.invocation import Invocation
from tickseal.cli.terminal import Line, Span, table

if TYPE_CHECKING:
    from tickseal.operations.models import RunSummary, StepExecution, Usage, WorkflowRun

STEP_ROWS_MAX = 40
VALUE_CHARS_MAX = 72
MOVE_ON = "It moves on at the next tick or run"

_STYLES = {
    **dict.fromkeys(["completed", "succeeded", "approved"], "green"),
    **dict.fromkeys(["failed", "rejected", "blocked"], "red"),
    **dict.fromkeys(["waiting", "cancelling"], "yellow"),
    "running": "cyan",
}


def state(name: str) -> Span:
    return Span(name, _STYLES.get(name, "dim"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def brief(value: Json, chars_max: int = VALUE_CHARS_MAX) -> str:
    """The start of the value as JSON. The rest is never encoded, as a list's output can be vast."""
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False).iterencode(value):
        text += piece
        if len(text) > chars_max:
            return f"{text[: chars_max - 3]}..."
    return text


def pretty(value: Json) -> list[str]:
    """The whole value. Only JSON's own line breaks split it."""
    return json.dumps(value, ensure_ascii=False, indent=2).split("\n")


def listing(header: str, rows: Sequence[Sequence[str | Span]], otherwise: str) -> Iterator[Line]:
    if rows:
        yield from table([[Span(title, "bold") for title in header.split()], *rows])
    else:
        yield otherwise


def run_row(run: "RunSummary") -> list[str | Span]:
    return [run.run_id, f"{run.workflow}@{run.version}", state(run.state), run.started_at]


def status_lines(run: "WorkflowRun", call: Invocation, *, every_step: bool = False) -> Iterator[Line]:
    yield [Span(run.run_id, "bold"), Span(f"  {run.workflow}@{run.version}  "), state(run.state)]
    yield from _links(run)
    is_cut = len(run.steps) > STEP_ROWS_MAX and not every_step
    steps = _notable(run.steps) if is_cut else list(run.steps.items())
    reasons = {wait.step: wait.reason for wait in run.waiting_for}
    yield from table(
        [[name, state(step.state), _detail(step, reasons.get(name))] for name, step in steps], "  "
    )
    if is_cut:
        summary = _tally(Counter(step.state for step in run.steps.values()))
        label = f"The first {len(run.steps):,} steps" if run.cursor else "Steps"
        yield call.hint(advice(f"  {label}: {summary}. To list them", f"status {run.run_id} --all"))
    if run.usage and (used := _used(run.usage)):
        yield f"Usage: {used}"
    if run.output is not None:
        yield f"Output: {brief(run.output, 2000)}"
    for explanation in run.explanations:
        yield call.hint((explanation.for_a_stack() if call.is_remote else explanation).sentence())
    if "blocked" in reasons.values():
        yield call.moving_on(
            "When that is mended, move it on with", on_a_stack="When that is mended, the stack moves it on."
        )
    elif not run.why and run.state in ("running", "waiting", "cancelling"):
        yield call.moving_on("If no worker is running, move it on with")


def _links(run: "WorkflowRun") -> Iterator[str]:
    origin = run.origin or {}
    if "slot" in origin:
        missed = f", and {counted(origin['missed'], 'missed slot')}" if origin["missed"] else ""
        yield f"Started by its schedule, for {origin['slot']}{missed}."
    elif origin:
        verb = "Called" if origin["kind"] == "call" else "Started"
        yield f"{verb} by step {origin['step']} of run {origin['run']}."
    if run.redrive_of:
        yield f"A redrive of run {run.redrive_of}."


def _notable(steps: "Mapping[str, StepExecution]") -> "list[tuple[str, StepExecution]]":
    """Some of those that run, wait or failed and, if the program is short, all that are not items."""
    names = [name for name, step in steps.items() if step.state in ("running", "waiting", "failed")]
    wholes = [name for name in steps if "[" not in name]
    shown = {*names[:STEP_ROWS_MAX], *(wholes if len(wholes) <= STEP_ROWS_MAX else ())}
    return [pair for pair in steps.items() if pair[0] in shown]


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items())


def _used(usage: "Usage") -> str:
    """Nothing for a run that has neither limits nor a cost."""
    if not usage.cost and (usage.steps_max, usage.cost_max, usage.ends_at) == (None, None, None):
        return ""
    parts = [
        counted(usage.steps, "step")
        if usage.steps_max is None
        else f"{usage.steps:,} of {counted(usage.steps_max, 'step')}",
        f"cost {usage.cost:.10g}" + ("" if usage.cost_max is None else f" of {usage.cost_max:.10g}"),
        usage.ends_at and f"time until {usage.ends_at}",
    ]
    return ", ".join(filter(None, parts))


def _detail(step: "StepExecution", reason: str | None) -> str:
    parts = [
        step.inherited and "inherited",
        reason != "child" and reason,
        step.child and f"run {step.child}",
        step.items is not None and f"items: {_tally(step.items) or 'none'}",
        step.port != "success" and step.port,
        step.attempts > 1 and f"{step.attempts} attempts",
        step.error.message if step.state == "failed" and step.error else step.output and brief(step.output),
    ]
    return "  ".join(part for part in parts if part)
