"""Shows what a redrive would do."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tickseal.cli.terminal import Line

if TYPE_CHECKING:
    from tickseal.operations.models import RedrivePlan

NAMED_MAX = 20


def summary_of(plan: "RedrivePlan") -> str:
    return (
        f"{len(plan.inherited):,} inherited, {len(plan.runs):,} to run, "
        f"{len(plan.held):,} held, {len(plan.unknown):,} unknown"
    )


def plan_lines(plan: "RedrivePlan") -> Iterator[Line]:
    from tickseal.operations.explanations import about_change, about_effect, some_of

    lists = {
        "Inherited": plan.inherited,
        "To run": plan.runs,
        "Unknown until earlier steps have run": plan.unknown,
    }
    for label, names in lists.items():
        if names:
            yield f"{label}: {some_of(names, NAMED_MAX)}"
    for wait in plan.held[:NAMED_MAX]:
        doubt = "is held, as it may have had its effect and is not idempotent."
        yield f"Step {wait.step} {about_change(wait.change) if wait.change else doubt}"
    for effect in plan.unclaimed[:NAMED_MAX]:
        yield f"Unclaimed: {about_effect(effect)}."
    is_cut = max(*map(len, lists.values()), len(plan.held), len(plan.unclaimed)) > NAMED_MAX
    yield f"{summary_of(plan)}. Nothing was changed.{' Add --json for every step.' if is_cut else ''}"
