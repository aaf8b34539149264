"""Finds a value that is given under a name of a field which the model does not read, and so is dropped."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel

from tickseal.catalog.accepting import field_paths


class Unread(NamedTuple):
    key: str  # the field's own name or its serialisation alias
    field: str
    read: list[str]  # the keys that the field is read from
    fields: frozenset[str]  # all those of its class


UnreadKeys = Mapping[type, list[Unread]]  # by class, with every `TypedDict` under `dict`


@lru_cache(maxsize=1024)
def unread_keys(model: type[BaseModel]) -> UnreadKeys:
    """Those of the model and of all that it holds. Most models have none."""
    found: dict[type, list[Unread]] = {}
    for owner, fields in _classes(model.__pydantic_core_schema__, {}):
        config = owner.get("config", {})
        by_alias, by_name = config.get("validate_by_alias", True), config.get("validate_by_name", False)
        read = {
            name: [path[0] for path in field_paths(name, field, by_alias=by_alias, by_name=by_name)]
            for name, field in fields.items()
        }
        kind = dict if owner["type"] == "typed-dict" else owner["cls"]
        for name, field in fields.items():
            for key in {name, field.get("serialization_alias", name)}.difference(*read.values()):
                found.setdefault(kind, []).append(Unread(key, name, read[name], frozenset(fields)))
    return found


def dropped(given: dict[Any, Any], taken: Any, candidates: list[Unread]) -> Unread | None:
    """The first key of `given` whose field was left at a default that differs from the key's value."""
    members = taken if isinstance(taken, dict) else getattr(taken, "__dict__", {})
    for each in candidates:
        if each.key not in given:
            continue
        if isinstance(taken, BaseModel):  # a validator may have renamed the key
            is_read = each.field in taken.model_fields_set and each.field not in (taken.model_extra or ())
        else:
            is_other_map = taken is members and (each.key in taken or not each.fields.issuperset(taken))
            is_read = is_other_map or any(key in given for key in each.read)
        if not is_read and members.get(each.field) != given[each.key]:
            return each
    return None


def _classes(schema: Any, owner: dict[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Each model, dataclass and `TypedDict` in a core schema, with its fields by name."""
    parts = schema if isinstance(schema, list | tuple) else ()
    if isinstance(schema, dict):
        kind = schema.get("type")
        owner = schema if kind in ("model", "dataclass", "typed-dict") else owner
        if kind in ("model-fields", "dataclass-args", "typed-dict"):
            fields = schema["fields"]
            fields = fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
            yield owner, fields
            parts = list(fields.values())
        else:
            parts = [part for key, part in schema.items() if key not in ("default", "metadata")]
    for part in parts:
        yield from _classes(part, owner)
