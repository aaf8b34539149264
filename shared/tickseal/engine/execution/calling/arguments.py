"""Reads a step's input or config into its model, and refuses what pydantic would alter in silence."""

import json
import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, TypeAdapter

from tickseal.base.values import Json, Place, at
from tickseal.engine.execution.calling.aliases import UnreadKeys, dropped, unread_keys
from tickseal.errors import InvalidInput

_EXACT_MAX = 2**53  # a float holds every whole number up to this


def parsed(model: type[BaseModel], data: bytes, what: str) -> BaseModel:
    arguments = model.model_validate_json(data)
    _Reading(what, unread_keys(model)).compare(json.loads(data.decode()), arguments, (), {})
    return arguments


def validated(model: type[BaseModel], answer: dict[Any, Any], what: str) -> BaseModel:
    """The same for a dict of Python's own values, which a handler may return in place of its model."""
    output = model.model_validate(answer)
    _Reading(what, unread_keys(model), is_json=False).compare(answer, output, (), {})
    return output


class _Reading(NamedTuple):
    what: str
    unread: UnreadKeys
    is_json: bool = True

    def compare(self, given: Any, taken: Any, place: Place, config: ConfigDict) -> None:
        """Raise InvalidInput if the model dropped, rounded or misread a part of what it was given.

        Other differences are the model's own doing, such as its validators', and are left alone.
        """
        if given is taken or type(taken) is int:
            return
        if hasattr(type(taken), "__pydantic_root_model__"):  # any model; far quicker than isinstance()
            config = taken.model_config
            taken = taken.root if taken.__pydantic_root_model__ else taken
        if isinstance(given, dict):
            self._check_names(given, taken, place)
            for key, member in _members(given, taken, self.what, place).items():
                if key in given and type(member) is not str:
                    self.compare(given[key], member, (*place, key), config)
        elif isinstance(given, list | tuple):
            self._compare_items(given, taken, place, config)
        elif loss := _rounding(given, taken) or (self.is_json and _misreading(given, taken, config)):
            raise InvalidInput(f"{at(self.what, place)} {loss}")

    def _compare_items(self, given: Sequence[Any], taken: Any, place: Place, config: ConfigDict) -> None:
        if isinstance(taken, (list, tuple, deque)) and len(given) == len(taken):
            for index, (one, other) in enumerate(zip(given, taken, strict=True)):
                self.compare(one, other, (*place, index), config)
        elif self.unread and isinstance(taken, set | frozenset) and len(set(map(type, taken))) == 1:
            for index, one in enumerate(given):  # a set has no order, so one member stands for all
                if isinstance(one, dict):
                    self._check_names(one, next(iter(taken)), (*place, index))

    def _check_names(self, given: dict[Any, Any], taken: Any, place: Place) -> None:
        if self.unread and (lost := dropped(given, taken, self.unread.get(type(taken), []))):
            raise InvalidInput(
                f"{at(self.what, (*place, lost.key))} would be dropped, as the field `{lost.field}` is read "
                f"from `{lost.read[0]}`. Give it there, or add `{lost.key}` to the field's AliasChoices."
            )


def _rounding(given: Any, taken: Any) -> str | None:
    if isinstance(taken, float):
        if type(given) is int and abs(given) > _EXACT_MAX and _is_rounded(given, taken):
            return "is a whole number that a float would round. Make the field an int or a Decimal."
        if isinstance(given, Decimal) and _is_rounded(given, taken):
            return "is a Decimal that a float would round. Make the field a Decimal, or call float() on it."
    return None


def _misreading(given: Json, taken: Any, config: ConfigDict) -> str | None:
    """The error text if these bytes were read as plain text by a model that writes them as Base64 or hex."""
    written = config.get("ser_json_bytes", "utf8")
    if isinstance(taken, bytes) and written != "utf8" and given and given == taken.decode(errors="replace"):
        return f'would be read as plain text, but is written as {written}. Set val_json_bytes="{written}".'
    return None


def _is_rounded(given: int | Decimal, taken: float) -> bool:
    try:
        return taken == float(given) and given not in (Decimal.from_float(taken), Decimal(repr(taken)))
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
