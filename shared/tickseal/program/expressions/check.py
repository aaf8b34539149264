"""What can be known of a template before it runs: its type, its faults and the steps that it reads."""

from collections.abc import Mapping
from typing import NamedTuple

from tickseal.base.values import Json
from tickseal.program.expressions.division import AmbiguousDivision
from tickseal.program.expressions.faults import shown, within
from tickseal.program.expressions.fit import Fault, Fitter, literal, literal_list
from tickseal.program.expressions.infer import Inference
from tickseal.program.expressions.syntax import Expression, levels, parse
from tickseal.program.expressions.template import TOO_DEEP, Path, expressions_in, flaw
from tickseal.program.expressions.tokens import OPEN
from tickseal.program.types import ANY

__all__ = ["Checked", "Fault", "check_template", "steps_read", "variables_read"]


class Checked(NamedTuple):
    type: Json
    faults: list[Fault]


def steps_read(template: Json) -> dict[str, Path]:
    """Each step that the template names, with the path of the first string to name it."""
    found: dict[str, Path] = {}
    for path, expression in expressions_in(template):
        for step in expression.steps:
            found.setdefault(step, path)
    return found


def variables_read(template: Json) -> set[str]:
    """The variables that the template names, such as `input` and `item`."""
    trees = (expression.tree for _, expression in expressions_in(template))
    return {node[1] for tree in trees for level in levels(tree) for node in level if node[0] == "variable"}


def check_template(template: Json, scope: Mapping[str, Json], expected: Json) -> Checked:
    """`scope` gives each variable's type. Every schema must have been through `standalone`."""
    inference = Inference(scope, Fitter())
    faults: list[Fault] = []
    inferred = ANY
    try:
        inferred = _type_of(template, (), inference, faults)
        faults += [_placed(fault, template) for fault in inference.fitter.misfits(inferred, expected)]
    except RecursionError:
        faults.append(Fault((), *TOO_DEEP))
    return Checked(inferred, list(dict.fromkeys(faults)))


def _type_of(template: Json, path: Path, inference: Inference, faults: list[Fault]) -> Json:
    if type(template) is str and OPEN in template:
        found = []
        for part in parse(template):
            found.append(inference.type_of(part.tree) if isinstance(part, Expression) else ANY)
            if inference.failures and isinstance(part, Expression):
                faults += [
                    Fault(path, within(part.source, one.cause), one.fix, isinstance(one, AmbiguousDivision))
                    for one in inference.failures
                ]
                inference.failures.clear()
        return found[0] if len(found) == 1 else {"type": "string"}
    if wrong := flaw(template, len(path)):
        faults.append(Fault(path, *wrong))
        return ANY
    if type(template) is dict:
        fields = {key: _type_of(child, (*path, key), inference, faults) for key, child in template.items()}
        return inference.fitter.literal_map(fields)
    if type(template) is list:
        return literal_list(
            [_type_of(item, (*path, at), inference, faults) for at, item in enumerate(template)]
        )
    return literal(template)


def _placed(fault: Fault, template: Json) -> Fault:
    """A misfit's path may run on into an expression's result, where the template has no place for it."""
    depth = 0
    while depth < len(fault.path) and type(template) in (dict, list):
        template = template[fault.path[depth]]
        depth += 1
    if type(template) is not str or OPEN not in template:
        return fault
    inside = "".join("[*]" if key == "*" else f"[{shown(key)}]" for key in fault.path[depth:])
    cause = (f"at {inside}, " if inside else "") + fault.cause[0].lower() + fault.cause[1:]
    first, *rest = parse(template)
    cause = within(first.source, cause) if isinstance(first, Expression) and not rest else fault.cause
    return Fault(fault.path[:depth], cause, fault.fix)
