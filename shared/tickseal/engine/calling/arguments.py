"""Reads a step's input or config into its model, and refuses what pydantic would alter in silence."""

import json
import math
from collections import deque
from contextlib import suppress
from dataclasses import is_dataclass
from decimal import Decimal
from typing import Any

from pydantic import AliasChoices, BaseModel, RootModel, TypeAdapter

from tickseal.errors import InvalidInput
from tickseal.values import Json, Place, at

_EXACT_MAX = 2**53  # a float holds every whole number up to this


def parsed(model: type[BaseModel], data: bytes, what: str) -> BaseModel:
    arguments = model.model_validate_json(data)
    _compare(json.loads(data.decode()), arguments, what, ())
    return arguments


def _compare(given: Json, taken: Any, what: str, place: Place) -> None:
    """Other differences are the model's own doing, such as its validators', and are left alone."""
    if isinstance(taken, RootModel):
        taken = taken.root
    if type(given) is int:
        if abs(given) > _EXACT_MAX and isinstance(taken, float) and _is_rounded(given, taken):
            raise InvalidInput(
                f"{at(what, place)} is a whole number that a float would round. "
                "Make the field an int or a Decimal."
            )
    elif isinstance(given, list):
        if isinstance(taken, list | tuple | deque) and len(given) == len(taken):
            for index, (one, other) in enumerate(zip(given, taken, strict=True)):
                _compare(one, other, what, (*place, index))
    elif isinstance(given, dict):
        for key, member in _members(given, taken, what, place).items():
            if key in given and type(member) is not str:
                _compare(given[key], member, what, (*place, key))


def _is_rounded(given: int, taken: float) -> bool:
    try:
        return taken == float(given) and taken != given and Decimal(repr(taken)) != given
    except OverflowError:
        return math.isinf(taken)


def _members(given: dict[str, Json], taken: Any, what: str, place: Place) -> dict[Any, Any]:
    """What a map was read into, by the map's own keys."""
    if isinstance(taken, dict):
        if not taken or type(next(iter(taken))) is str:
            return taken
        if len(taken) == len(given):
            return dict(zip(given, taken.values(), strict=True))
        if same := _same_keys(given, type(next(iter(taken)))):
            raise InvalidInput(
                f"{at(what, place)} has the keys {same[0]!r:.70} and {same[1]!r:.70}, "
                "which its model reads as one. Give each key once, or make the keys text."
            )
    elif isinstance(taken, BaseModel) or is_dataclass(taken):
        members = dict(getattr(taken, "__dict__", {}))
        for name, field in getattr(type(taken), "__pydantic_fields__", {}).items():
            if (alias := field.validation_alias) and name in members:
                aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
                members |= {each: members[name] for each in aliases if isinstance(each, str)}
        return members
    return {}


def _same_keys(given: dict[str, Json], kind: type) -> tuple[str, str] | None:
    seen: dict[Any, str] = {}
    with suppress(Exception):  # a validator of the model's own read these keys, and so meant it
        read = TypeAdapter(kind).validate_strings  # type: ignore[var-annotated]
        for key in given:
            if (first := seen.setdefault(read(key), key)) != key:
                return first, key
    return None
