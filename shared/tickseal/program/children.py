"""The workflows that a program calls or starts: pinning them, their types, and how much they can run."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, cached_property

from tickseal.base.values import Json
from tickseal.catalog.builtins import TEXT, record
from tickseal.catalog.names import split_workflow
from tickseal.errors import InvalidInput, NotFound
from tickseal.program.problems import Problems
from tickseal.program.source import cause_and_fix
from tickseal.program.step import Step
from tickseal.program.types import field_type, kinds, of_kind, standalone, variants

CALL, LOOP, START = "core.call@1", "core.loop@1", "core.start@1"
DEPTH_MAX = 16
_COUNT_MAX = 2**53 - 1  # which every store can hold


@dataclass(frozen=True)
class Child:
    """One version of a workflow."""

    version: int
    seal: str
    document: Json

    @property
    def pin(self) -> Json:
        name, steps_max = self.document["name"], self.document["steps_max"]
        return {"workflow": name, "version": self.version, "seal": self.seal, "steps_max": steps_max}

    @cached_property
    def input_type(self) -> Json:
        return _less_defaults(standalone(self.document["input"]), set())


# Given a name and a version, or None for the latest. Raises NotFound.
Lookup = Callable[[str, int | None], Child]


class Children:
    def __init__(self, parent: str, lookup: Lookup, problems: Problems) -> None:
        self._parent = parent
        self._lookup = cache(lookup)  # so that a publish meanwhile cannot give one name two versions
        self._problems = problems

    def pin(self, step: Step) -> None:
        if step.uses not in (CALL, LOOP, START) or step.config is None:
            return
        at = step.at("config", "workflow")
        try:
            name, number = split_workflow(step.config["workflow"])
            if name == self._parent and number is None:
                raise InvalidInput(
                    "A workflow cannot pin its own latest version. Name an earlier one, or use core.loop."
                )
            step.child = child = self._lookup(name, number)
        except (InvalidInput, NotFound) as error:
            self._problems.add(at, *cause_and_fix(error.message))
            return
        if step.uses != START and child.document["depth"] >= DEPTH_MAX:
            cause = f"This makes calls nest deeper than the limit of {DEPTH_MAX}."
            self._problems.add(at, cause, "Flatten them, or use core.start.")
        if step.uses == LOOP and not _may_be_done(child.document["output_type"]):
            cause = f"The output of {name} has no `done` that is true or false, so the loop could not end."
            self._problems.add(at, cause, "Give it an output like {done: CONDITION, next: INPUT}.")


def child_types(uses: str, child: Child) -> tuple[Json, Json]:
    """The types of the step's bindings and of its output."""
    output = child.document["output_type"]
    if uses == START:
        return record({"id": TEXT}, {"input": child.input_type}), record({"run_id": TEXT})
    if uses == LOOP:
        output = record({"last": output, "iterations": {"type": "integer"}})
    return child.input_type, output


def depth(steps: Collection[Step]) -> int:
    called = (step.child for step in steps if step.child and step.uses != START)
    return max((int(child.document["depth"]) + 1 for child in called), default=0)


def steps_max(steps: Collection[Step]) -> int | None:
    """The most instances that a run and its called children can start, or None if no bound is known."""
    total = 0
    for step in steps:
        items = step.definition.for_each.items if step.definition.for_each else [None]
        inner = step.child.document["steps_max"] if step.child and step.uses != START else 0
        if not isinstance(items, list) or inner is None:
            return None
        calls = int(step.config["max_iterations"]) if step.uses == LOOP else 1
        total += len(items) * (1 + calls * inner)
    return total if total <= _COUNT_MAX else None


def _may_be_done(output: Json) -> bool:
    fields = (field_type(variant, "done") for variant in of_kind(output, "object"))
    return any(field is not None and "boolean" in kinds(field) for field in fields)


def _less_defaults(schema: Json, filled: set[str]) -> Json:
    """The schema before its defaults are applied, when a field that has one is not yet required."""
    if isinstance(schema, list):
        return [_less_defaults(part, filled) for part in schema]
    if not isinstance(schema, dict):
        return schema
    filled = filled | {
        name
        for variant in of_kind(schema, "object")
        for name, field in variant.get("properties", {}).items()
        if any("default" in one for _, one in variants(field))
    }
    result = dict(schema)
    for key, value in schema.items():
        if key == "required":
            result[key] = [name for name in value if name not in filled]
        elif key == "properties":
            result[key] = {name: _less_defaults(field, set()) for name, field in value.items()}
        elif key in ("allOf", "anyOf", "oneOf"):
            result[key] = _less_defaults(value, filled)
        elif key in ("items", "prefixItems", "additionalProperties"):
            result[key] = _less_defaults(value, set())
    return result
