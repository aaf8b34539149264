"""What differs between two sealed programs, field by field."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tickseal.base.values import Json, canonical

# These follow from other fields, or are compared with the steps.
_NOT_COMPARED = {"format", "steps", "contracts", "output_reads", "output_type", "depth", "steps_max"}


class Change(NamedTuple):
    path: list[str]
    kind: Literal["added", "removed", "changed"]
    before: Json
    after: Json


def top_level_changes(before: Json, after: Json) -> list[Change]:
    one, other = ({key: each[key] for key in each.keys() - _NOT_COMPARED} for each in (before, after))
    return list(_changes(one, other, []))


def step_changes(before: Json, after: Json) -> dict[str, list[Change]]:
    """Of the steps that both have. A step's contract is compared as its field `contract`."""
    changed = {}
    for step_id in sorted(before["steps"].keys() & after["steps"].keys()):
        one, other = (_with_contract(each["steps"][step_id], each["contracts"]) for each in (before, after))
        if changes := list(_changes(one, other, [])):
            changed[step_id] = changes
    return changed


def _with_contract(step: Json, contracts: Json) -> Json:
    whole = step | {"contract": contracts[step["uses"]]}
    del whole["reads"]
    return whole | {"compensate": step["compensate"] and _with_contract(step["compensate"], contracts)}


def _changes(before: Json, after: Json, path: list[str]) -> Iterator[Change]:
    if canonical(before) == canonical(after):  # as 1 == True in Python
        return
    if not (isinstance(before, dict) and isinstance(after, dict)):
        yield Change(path, "changed", before, after)
        return
    for key in sorted(before.keys() | after.keys()):
        if key not in after:
            yield Change([*path, key], "removed", before[key], None)
        elif key not in before:
            yield Change([*path, key], "added", None, after[key])
        else:
            yield from _changes(before[key], after[key], [*path, key])
