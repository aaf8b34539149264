"""Turns `7.0` into `7` wherever a schema declares an integer.

JSON Schema counts `7.0` as an integer, but an expression would divide it as a float. This reads a schema just
as the expression checker does, so whatever the checker takes for an integer is one.
"""

import re

from tickseal.base.values import Json, encoded
from tickseal.program.types import field_type, is_any, item_type, kinds, of_kind, standalone, union

_WHOLE_FLOAT = re.compile(rb"\.0[,\]}]|e\+")


def with_integers(schema: Json, value: Json) -> Json:
    # Searching the bytes is far cheaper than the walk, and settles nearly every value.
    return _converted(standalone(schema), value) if _WHOLE_FLOAT.search(encoded([value])) else value


def _converted(schema: Json, value: Json) -> Json:
    if is_any(schema):
        return value
    if type(value) is float:
        is_declared = kinds(schema) & {"integer", "number"} == {"integer"}
        return int(value) if is_declared and value.is_integer() else value
    if type(value) is dict:
        maps = of_kind(schema, "object")
        return {key: _converted(_field(maps, key), child) for key, child in value.items()}
    if type(value) is list:
        lists = of_kind(schema, "array")
        return [
            _converted(union(item_type(one, index) for one in lists), item)
            for index, item in enumerate(value)
        ]
    return value


def _field(maps: list[Json], name: str) -> Json:
    return union(field for one in maps if (field := field_type(one, name)) is not None)
