"""A type cut down to kinds, fields and items, so that it is small and stable enough to be sealed."""

from tickseal.base.values import Json, canonical
from tickseal.program.types import ANY, field_type, is_any, item_type, variants

_PARTS_MAX = 2_000
_DEPTH_MAX = 8


def outline(schema: Json, parts_max: int = _PARTS_MAX, depth: int = 0) -> Json:
    """Members share the allowance equally, so that the order of keys cannot change the result."""
    if is_any(schema) or depth > _DEPTH_MAX or not 0 < len(found := variants(schema)) <= parts_max:
        return ANY
    members = [_variant(kind, variant, parts_max // len(found), depth + 1) for kind, variant in found]
    distinct = [member for _, member in sorted({canonical(one): one for one in members}.items())]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _variant(kind: str, schema: Json, parts_max: int, depth: int) -> Json:
    result: Json = {"type": kind}
    if kind == "array":
        result["items"] = outline(item_type(schema), parts_max, depth)
    elif kind == "object" and len(fields := schema.get("properties", {})) < parts_max:
        share = parts_max // (len(fields) + 1)
        result["properties"] = {name: outline(field, share, depth) for name, field in fields.items()}
        result["required"] = sorted(schema.get("required", ()))
        if (others := field_type(schema, "\0")) is not None:
            result["additionalProperties"] = outline(others, share, depth)
        elif "additionalProperties" in schema:
            result["additionalProperties"] = False
    return result
