"""Compiles a whole template to one function of the scope."""

from collections.abc import Callable, Iterator, Mapping
from math import isfinite
from typing import TypeAlias

from tickseal.base.values import VALUE_DEPTH_MAX, Json
from tickseal.program.expressions.budget import Frame
from tickseal.program.expressions.closures import Closure, closure, is_path
from tickseal.program.expressions.faults import ExpressionError, Failure, within
from tickseal.program.expressions.operations import as_text
from tickseal.program.expressions.syntax import Expression, parse
from tickseal.program.expressions.tokens import OPEN
from tickseal.program.types import kind_of

Template: TypeAlias = Callable[[Mapping[str, Json]], Json]
Path: TypeAlias = tuple[str | int, ...]

TOO_DEEP = ("The template or its data is nested too deeply.", "Flatten it.")


def compile_template(template: Json) -> Template:
    """The result shares parts with the scope, so treat both as read-only."""
    try:
        found = [expression for _, expression in expressions_in(template)]
        # One plain path only passes on a stored value, which is already within the limits.
        build = _compile(template, 0, measured=not (len(found) == 1 and is_path(found[0].tree)))
    except RecursionError:
        raise ExpressionError(" ".join(TOO_DEEP)) from None

    def evaluate(scope: Mapping[str, Json]) -> Json:
        try:
            return build(Frame(scope))
        except RecursionError:
            raise ExpressionError(" ".join(TOO_DEEP)) from None

    return evaluate


def expressions_in(template: Json, path: Path = ()) -> Iterator[tuple[Path, Expression]]:
    if type(template) is str:
        if OPEN in template:
            yield from ((path, part) for part in parse(template) if isinstance(part, Expression))
    elif type(template) in (dict, list) and len(path) < VALUE_DEPTH_MAX:
        for key, child in template.items() if type(template) is dict else enumerate(template):
            yield from expressions_in(child, (*path, key))


def flaw(template: Json, depth: int) -> tuple[str, str] | None:
    """The cause and fix, if this level of a template is not JSON."""
    kind = type(template)
    if kind is dict and not all(type(key) is str for key in template):
        return "A map's key is not text.", "Put it in quotes."
    if kind is dict or kind is list:
        return TOO_DEEP if depth >= VALUE_DEPTH_MAX else None
    if not kind_of(template) or (kind is float and not isfinite(template)):
        return f"This {kind.__name__} is not a JSON value.", "Put it in quotes."
    return None


def _compile(template: Json, depth: int, measured: bool) -> Closure:
    if found := flaw(template, depth):
        raise ExpressionError(" ".join(found))
    if type(template) is dict:
        # Sorted, as a sealed program's maps are, even if the template is a hook's.
        entries = [(key, _compile(template[key], depth + 1, measured)) for key in sorted(template)]

        def build(frame: Frame) -> Json:
            built = {}
            for key, child in entries:
                built[key] = child(frame)
            return built

        return build
    if type(template) is list:
        items = [_compile(child, depth + 1, measured) for child in template]
        return lambda frame: [item(frame) for item in items]
    if type(template) is not str or OPEN not in template:
        return lambda frame: template
    parts = parse(template)
    if len(parts) == 1 and isinstance(parts[0], Expression):
        return _expression(parts[0], measured)
    pieces = [part if isinstance(part, str) else _expression(part, measured, is_text=True) for part in parts]
    return lambda frame: "".join([piece if isinstance(piece, str) else piece(frame) for piece in pieces])


def _expression(expression: Expression, measured: bool, is_text: bool = False) -> Closure:
    def error(cause: str, fix: str) -> ExpressionError:
        return ExpressionError(f"{within(expression.source, cause)} {fix}")

    try:
        compute = closure(expression.tree)
    except Failure as failure:
        raise error(failure.cause, failure.fix) from None

    def evaluate(frame: Frame) -> Json:
        try:
            value = compute(frame)
            if measured and type(value) in (str, list, dict):
                frame.emit(value)
            return as_text(value) if is_text else value
        except Failure as failure:
            raise error(failure.cause, failure.fix) from None
        except (TypeError, ValueError, OverflowError) as problem:
            raise error("it read a value that is not JSON.", "Give it only JSON values.") from problem

    return evaluate
