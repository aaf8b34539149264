"""The one walker of JSON Schema: which keywords hold schemas, and how to visit or rewrite those."""

from collections.abc import Callable, Iterator

from tickseal.base.values import Json, Place

CHOICES = frozenset(("anyOf", "oneOf", "allOf"))
DEFINITIONS = frozenset(("$defs", "definitions"))
FROM_EARLIER_DRAFTS = frozenset(("dependencies", "additionalItems"))  # than 2020-12

# The value of each of these is a map of schemas.
HOLD_NAMED_SCHEMAS = DEFINITIONS | {"properties", "patternProperties", "dependentSchemas", "dependencies"}
# The value of each of these is a schema, or a list of them.
HOLD_SCHEMAS = CHOICES | {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"),
}


def rewritten(keyword: str, value: Json, rewrite: Callable[[Json], Json]) -> Json:
    """A keyword's value, with `rewrite` applied to each schema that it holds.

    Any other value stays as it is.
    """
    if keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
        return {name: rewrite(schema) for name, schema in value.items()}
    if keyword in HOLD_SCHEMAS:
        return [rewrite(schema) for schema in value] if isinstance(value, list) else rewrite(value)
    return value


def walk(schema: Json, place: Place = ()) -> Iterator[tuple[Place, Json]]:
    """The schema and every schema inside it, each with its place. References are not followed."""
    if isinstance(schema, list):
        for index, inner in enumerate(schema):
            yield from walk(inner, (*place, index))
    elif isinstance(schema, dict):
        yield place, schema
        for keyword, value in schema.items():
            if keyword in HOLD_SCHEMAS:
                yield from walk(value, (*place, keyword))
            elif keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                for name, inner in value.items():
                    yield from walk(inner, (*place, keyword, name))
