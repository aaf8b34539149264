"""Types are JSON Schemas, and `{}` is any value. These helpers take them apart and put them together.

Whatever a helper does not understand, it widens: a type may allow too much, but never too little.
"""

from collections.abc import Iterable
from functools import partial
from types import UnionType
from typing import TYPE_CHECKING, NoReturn, TypeAlias
from urllib.parse import unquote

from tickseal.base.values import Json
from tickseal.catalog.subschemas import CHOICES, HOLD_NAMED_SCHEMAS, rewritten
from tickseal.errors import InvalidInput

if TYPE_CHECKING:
    from jsonschema_rs import Validator

Variant: TypeAlias = tuple[str, Json]  # one kind of value, and the schema that values of that kind meet

ANY: Json = {}
KINDS = ("null", "boolean", "integer", "number", "string", "array", "object")
IS_FLOAT = "isFloat"  # a keyword of inferred types: the number is never held as an integer
INLINED_SCHEMAS_MAX = 5_000
SCHEMA_DEPTH_MAX = 40

_UNION_MAX = 16
_VARIANT_PAIRS_MAX = 2_000
_KIND_OF = dict(zip((type(None), bool, int, float, str, list, dict), KINDS, strict=True))
_ANY_VARIANTS = [(kind, ANY) for kind in KINDS]
_MAY_ADD_FIELDS = frozenset(("if", "dependentSchemas", "dependencies"))

_ANNOTATIONS = frozenset(("title", "description", "default", "examples", "deprecated", "$comment"))
_REFERENCES = frozenset(("$ref", "$dynamicRef", "$recursiveRef"))
_DROPPED = _REFERENCES | {
    "$defs",
    "definitions",
    "$id",
    "$schema",
    "$anchor",
    "$dynamicAnchor",
    "discriminator",
}
# A program's other faults are still sought after its schema is refused, so a malformed keyword is dropped.
_SHAPES: dict[str, type | UnionType] = {
    **dict.fromkeys((*CHOICES, "prefixItems", "enum", "required"), list),
    **dict.fromkeys(HOLD_NAMED_SCHEMAS, dict),
    **dict.fromkeys(("minItems", "maxItems"), int | float),
}
# A wider schema under one of these can refuse more, not less.
_NEED_EXACT_SCHEMAS = ("not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems")


def validator(schema: Json) -> "Validator":
    """A validator that reads no file and no URL. Raises InvalidInput if the schema needs one, or is wrong."""
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(schema, retriever=_refuse_to_fetch)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error).partition("\n")[0][:300]
        raise InvalidInput(
            f"The JSON Schema is not valid: {cause}. Correct it, and keep what it refers to in its own $defs."
        ) from None


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("references to files and URLs are off")


def standalone(schema: Json) -> Json:
    """The schema with its references inlined, so that it means the same inside another.

    A recursive reference becomes any, and so do the deepest ones if inlining them all would be too large.
    """
    for references_max in (16, 8, 4, 2, 1):
        try:
            return _Inliner(references_max).inline(schema, schema, (), 0)
        except _TooLarge:
            continue
    return _Inliner(0).inline(schema, schema, (), 0)


class _TooLarge(Exception):
    pass


class _Inliner:
    def __init__(self, references_max: int) -> None:
        self.references_max = references_max
        self.inlined = 0
        self.cuts = 0

    def inline(self, schema: Json, root: Json, followed: tuple[int, ...], depth: int) -> Json:
        self.inlined += bool(followed)
        if self.inlined > INLINED_SCHEMAS_MAX:
            raise _TooLarge
        if isinstance(schema, list):
            return [self.inline(part, root, followed, depth) for part in schema]
        if not isinstance(schema, dict):
            return schema
        if depth > SCHEMA_DEPTH_MAX:
            return self.cut()
        root = schema if "$id" in schema else root
        cuts = self.cuts
        inline = partial(self.inline, root=root, followed=followed, depth=depth + 1)
        kept = {
            key: value for key, value in schema.items() if not (key in _DROPPED or _is_malformed(key, value))
        }
        result = {key: rewritten(key, value, inline) for key, value in kept.items()}
        if not _REFERENCES.isdisjoint(schema):
            result = _with_target(result, self.follow(schema.get("$ref"), root, followed, depth))
        return result if self.cuts == cuts else _loosened(result)

    def follow(self, reference: Json, root: Json, followed: tuple[int, ...], depth: int) -> Json:
        target = referent(root, reference)
        if target is None or id(target) in followed or len(followed) >= self.references_max:
            return self.cut()
        return self.inline(target, root, (*followed, id(target)), depth + 1)

    def cut(self) -> Json:
        self.cuts += 1
        return {}


def _is_malformed(key: str, value: Json) -> bool:
    if key == "required" and isinstance(value, list):
        return not all(isinstance(name, str) for name in value)
    return not isinstance(value, _SHAPES.get(key, object))


def referent(root: Json, reference: Json) -> Json:
    """The part of a schema that a local `$ref` points to, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    part = root
    for word in unquote(reference).split("/")[1:]:
        members = {str(index): item for index, item in enumerate(part)} if isinstance(part, list) else part
        if not isinstance(members, dict):
            return None
        part = members.get(word.replace("~1", "/").replace("~0", "~"))
    return part if isinstance(part, dict | bool) else None


def _with_target(siblings: Json, target: Json) -> Json:
    if isinstance(target, dict) and siblings.keys() <= _ANNOTATIONS:
        return {**target, **siblings}
    return {**siblings, "allOf": [*siblings.get("allOf", ()), target]}


def _loosened(schema: Json) -> Json:
    loose = {key: value for key, value in schema.items() if key not in _NEED_EXACT_SCHEMAS}
    if "oneOf" in loose:
        loose.setdefault("anyOf", loose.pop("oneOf"))
    return loose


def kind_of(value: Json) -> str:
    """One of KINDS, or "" for what is not JSON."""
    return _KIND_OF.get(type(value), "")


def values_of(schema: Json) -> list[Json] | None:
    """Every value that the schema allows, if it lists them."""
    return [schema["const"]] if "const" in schema else schema.get("enum")


def is_any(schema: Json) -> bool:
    return not schema if isinstance(schema, dict) else schema is not False


def shared_kind(one: str, other: str) -> str | None:
    if one == other:
        return one
    return "integer" if one in ("integer", "number") and other in ("integer", "number") else None


def variants(schema: Json) -> list[Variant]:
    """The schema as a union whose members each have one kind, and no anyOf, oneOf or allOf."""
    if not schema or not isinstance(schema, dict):
        return [] if schema is False else _ANY_VARIANTS
    if CHOICES.isdisjoint(schema):
        named = schema.get("type")
        return [(named, schema)] if named in KINDS else [(kind, schema) for kind in _own_kinds(schema)]
    found = variants({key: value for key, value in schema.items() if key not in CHOICES})
    unions = [schema[key] for key in ("anyOf", "oneOf") if key in schema]
    for members in unions + [[part] for part in schema.get("allOf", ())]:
        others = [variant for member in members for variant in variants(member)]
        if found is _ANY_VARIANTS:
            found = others
        elif len(found) * len(others) > _VARIANT_PAIRS_MAX:
            return _ANY_VARIANTS
        else:
            found = [
                (kind, _both(one, other))
                for one_kind, one in found
                for other_kind, other in others
                if (kind := shared_kind(one_kind, other_kind))
            ]
    return found


def _own_kinds(schema: Json) -> list[str]:
    if isinstance(schema.get("type"), list):
        return [kind for kind in KINDS if kind in schema["type"]]
    values = values_of(schema)
    present = KINDS if values is None else set(map(kind_of, values))
    return [kind for kind in KINDS if kind in present]


def _both(one: Json, other: Json) -> Json:
    both = {**one, **other}
    for key in ("properties", "patternProperties"):
        if key in one and key in other:
            shared = {
                name: {"allOf": [one[key][name], other[key][name]]} for name in one[key] if name in other[key]
            }
            both[key] = {**one[key], **other[key], **shared}
    if "required" in one and "required" in other:
        both["required"] = list(dict.fromkeys([*one["required"], *other["required"]]))
    return both


def kinds(schema: Json) -> set[str]:
    return {kind for kind, _ in variants(schema)}


def of_kind(schema: Json, kind: str) -> list[Json]:
    return [variant for own, variant in variants(schema) if own == kind]


def union(schemas: Iterable[Json]) -> Json:
    """A type for a value of any of these types. A long union keeps only its kinds."""
    members: dict[int, Json] = {}
    for schema in schemas:
        if is_any(schema):
            return ANY
        if schema is not False:
            for member in schema["anyOf"] if schema.keys() == {"anyOf"} else (schema,):
                members[id(member)] = member
    if len(members) <= 1:
        return next(iter(members.values()), ANY)
    whole = {"anyOf": list(members.values())}
    return whole if len(members) <= _UNION_MAX else {"type": sorted(kinds(whole))}


def field_type(schema: Json, name: str) -> Json | None:
    """The type of a field of an object variant, or None if it has no such field.

    A schema that lists properties and says nothing of others is closed, so that typos are caught.
    """
    properties = schema.get("properties")
    if properties is not None and (found := properties.get(name)) is not None:
        return None if found is False else found
    if "patternProperties" in schema:
        return ANY
    others = schema.get("additionalProperties", schema.get("unevaluatedProperties"))
    if others is not None:
        return None if others is False else others
    is_open = (
        properties is None or name in schema.get("required", ()) or not _MAY_ADD_FIELDS.isdisjoint(schema)
    )
    return ANY if is_open else None


def value_type(schema: Json) -> Json:
    """The type of any one field of an object variant."""
    if "patternProperties" in schema:
        return ANY
    others = schema.get("additionalProperties", "properties" not in schema)
    return union([*schema.get("properties", {}).values(), others])


def item_type(schema: Json, index: int | None = None) -> Json:
    """The type of the item at this index of an array variant, or of any one item."""
    first, rest = schema.get("prefixItems", ()), schema.get("items", ANY)
    if isinstance(rest, list):  # a tuple, as drafts before 2020 wrote it
        first, rest = rest, schema.get("additionalItems", ANY)
    if index is not None:
        return first[index] if 0 <= index < len(first) else rest
    return union(first if schema.get("maxItems") == len(first) else [*first, rest])
