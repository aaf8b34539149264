"""Gathers the faults in one file, pydantic's among them, and words each as a place, a cause and a fix."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from difflib import get_close_matches
from functools import reduce
from operator import getitem
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from tickseal.base.advice import command_of
from tickseal.base.values import Json, dotted
from tickseal.errors import InvalidFile, Problem
from tickseal.program.places import listed
from tickseal.program.source import Path, Source, cause_and_fix

Model = TypeVar("Model", bound=BaseModel)

_COMPARISONS_MAX = 100_000
_KINDS = {
    dict: "a map",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
}
_TYPE_FIXES = {
    "dict_type": "Write a map, as in {key: value}.",
    "model_type": "Write a map, as in {key: value}.",
    "list_type": "Write a list, as in [one, two].",
    "string_type": "Write text, in quotes if it looks like something else.",
    "bool_type": "Write true or false.",
    "int_type": "Write a whole number, without quotes.",
    "float_type": "Write a number, without quotes.",
}


# One may go without the brackets of a list.
Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Strict(BaseModel):
    """A part of a file that people write: no unknown keys, and no value changed into another type."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)


def validated(model: type[Model], source: Source) -> Model:
    """The source's data as a model, or InvalidFile with every fault.

    A validator's ValueError should end with a sentence that gives the fix.
    """
    try:
        return model.model_validate(source.data)
    except ValidationError as error:
        problems = Problems(source)
        problems.add_invalid(model, error)
        raise problems.error() from None


class Problems:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._found: list[Problem] = []
        self.unless_published: list[Problem] = []  # these do not count in len()
        self._comparisons = 0

    def __len__(self) -> int:
        return len(self._found)

    def add(self, path: Path, cause: str, fix: str) -> None:
        self._found.append(self._problem(path, cause, fix))

    def add_unknown_type(self, path: Path, uses: str, fix: str) -> None:
        problem = self._problem(path, f"There is no step type {uses!r:.80}.", fix)
        self._found.append(replace(problem, unknown_type=uses))

    def add_unless_published(self, path: Path, cause: str, fix: str) -> None:
        """Note a fault that refuses a new version, but not one that is already published."""
        self.unless_published.append(self._problem(path, cause, fix))

    def _problem(self, path: Path, cause: str, fix: str) -> Problem:
        place = f"{dotted(path)}: " if path else ""
        step = str(path[1]) if len(path) > 1 and path[0] == "steps" else None
        return Problem(self._source.file, self._source.line(path), place + cause, fix, step, command_of(fix))

    def error(self) -> InvalidFile:
        found = dict.fromkeys(self._found + self.unless_published)
        return InvalidFile(sorted(found, key=lambda problem: problem.line or 0))

    def nearest(self, word: str, options: Collection[str]) -> str | None:
        # Thousands of misspellings among thousands of steps would take minutes, so only the first get hints.
        if len(options) > 100:
            self._comparisons += len(options)
            if self._comparisons > _COMPARISONS_MAX:
                return None
        lowered = {option.lower(): option for option in options}
        return next((lowered[match] for match in get_close_matches(word[:100].lower(), lowered, 1)), None)

    def suggest(self, word: str, options: Collection[str], otherwise: str) -> str:
        nearest = self.nearest(word, options)
        return f"Did you mean {nearest!r}?" if nearest else otherwise

    def choose(self, word: str, options: Collection[str]) -> str:
        """The fix for a word that should have been one of `options`."""
        return self.suggest(word, options, f"Use one of: {listed(options)}." if options else "Remove it.")

    def add_invalid(self, model: type[BaseModel], error: ValidationError, at: Path = ()) -> list[Path]:
        """Returns the paths that cannot be trusted, with the keys that misspelt ones probably stood for."""
        schema = model.model_json_schema()
        details = error.errors(include_url=False)
        meant: set[Path] = set()
        for detail in details:
            if detail["type"] == "extra_forbidden":
                *parent, key = detail["loc"]
                keys = _keys_at(schema, parent)
                self.add([*at, *parent, key], "This key is unknown.", self.choose(str(key), keys))
                if (nearest := self.nearest(str(key), keys)) and not self._has([*at, *parent, nearest]):
                    meant.add((*parent, nearest))
        for detail in details:
            if detail["type"] != "extra_forbidden" and not (
                detail["type"] == "missing" and detail["loc"] in meant
            ):
                self.add([*at, *(key for key in detail["loc"] if key != "[key]")], *_worded(detail))
        return [*meant, *(detail["loc"] for detail in details)]

    def _has(self, path: Path) -> bool:
        try:
            reduce(getitem, path, self._source.data)
        except (LookupError, TypeError):
            return False
        return True


def _worded(detail: ErrorDetails) -> tuple[str, str]:
    kind, message = detail["type"], detail["msg"]
    if kind == "missing":
        return "This key is missing.", "Add it."
    if kind == "value_error":
        return cause_and_fix(message.removeprefix("Value error, "))
    if kind in _TYPE_FIXES:  # by kind and not by value, as the value could be a secret
        return f"This cannot be {_KINDS.get(type(detail['input']), 'empty')}.", _TYPE_FIXES[kind]
    return "This value is not allowed.", re.sub(r"^\w+ should", "It should", message) + "."


def _keys_at(root: Json, path: Iterable[str | int]) -> list[str]:
    """The keys that a model's JSON Schema allows at a path."""
    schema = _resolved(root, root)
    for key in path:
        child = (
            schema.get("properties", {}).get(key) or schema.get("items") or schema.get("additionalProperties")
        )
        schema = _resolved(root, child if isinstance(child, dict) else {})
    return list(schema.get("properties", ()))


def _resolved(root: Json, schema: Json) -> Json:
    schema = schema.get("anyOf", [schema])[0]
    return root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
