"""A pydantic model's JSON Schema, reduced to its meaning.

A fingerprint that moved would block every waiting run. So the result holds no prose, no class names, no
order that means nothing, and one spelling of each thing that pydantic's releases have spelled in several.
"""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue

from tickseal.base.values import Json, canonical
from tickseal.catalog.subschemas import (
    CHOICES,
    DEFINITIONS,
    FROM_EARLIER_DRAFTS,
    HOLD_NAMED_SCHEMAS,
    HOLD_SCHEMAS,
    rewritten,
)

# Keywords that only `accepting` writes, so no contract has them.
FIELD_NAMES, TEXT_RULES = "ticksealFieldNames", "ticksealTextRules"

_DEFS = "#/$defs/"
_SCHEMAS = (HOLD_SCHEMAS | HOLD_NAMED_SCHEMAS) - DEFINITIONS - FROM_EARLIER_DRAFTS
_VALUE_SETS = {"required", "enum"}
_VALUES = {"type", "const", "default", "format", "pattern", "minLength", "maxLength", "contentEncoding"}
_VALUES |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "contentMediaType"}
_VALUES |= {"minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "dependentRequired"}
_VALUES |= {FIELD_NAMES, TEXT_RULES}


class Generator(GenerateJsonSchema):
    def field_is_required(self, field: Any, total: bool) -> bool:
        # A model's dump has every field, whether or not the field has a default.
        if self.mode == "serialization" and field["type"] != "typed-dict-field":
            return field.get("serialization_exclude_if") is None
        return super().field_is_required(field, total)

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().default_schema(schema)
        # An output's default is the handler's own business, and JSON has no infinity.
        if self.mode == "serialization" or not _is_json(result.get("default")):
            result.pop("default", None)
        return result

    def encode_default(self, dft: Any) -> Any:
        # The order of a set differs from one process to the next.
        if isinstance(dft, set | frozenset):
            return sorted(map(self.encode_default, dft), key=canonical)
        if isinstance(dft, dict):
            dft = {key: self.encode_default(item) for key, item in dft.items()}
        elif isinstance(dft, list | tuple):
            dft = [self.encode_default(item) for item in dft]
        return super().encode_default(dft)

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        # The pattern is pydantic's own invention, and its releases differ on it.
        result = super().decimal_schema(schema)
        for option in result.get("anyOf", [result]):
            option.pop("pattern", None)
        return result | {"format": f"decimal({schema.get('max_digits')},{schema.get('decimal_places')})"}


def schema_of(model: type[BaseModel], mode: JsonSchemaMode) -> Json:
    return normalised_schema(model.model_json_schema(by_alias=True, mode=mode, schema_generator=Generator))


def normalised_schema(schema: Json) -> Json:
    definitions = schema.get("$defs", {})
    if "$ref" in schema:  # a recursive model: its fields belong at the top, like those of any other
        schema = definitions[schema["$ref"].removeprefix(_DEFS)]
    names = _names_by_content(definitions)
    result = _reduced(schema, names)
    if definitions:
        result["$defs"] = {names[name]: _reduced(body, names) for name, body in definitions.items()}
    return json.loads(canonical(result))


def _names_by_content(definitions: Json) -> dict[str, str]:
    """Name each definition by a hash of its content, so that no class name reaches a fingerprint.

    Definitions refer to one another, so the names are refined in rounds, each of which sees one reference
    deeper. It stops when a round tells no more definitions apart.
    """
    names = dict.fromkeys(definitions, "")
    while True:
        refined = {
            name: hashlib.sha256(canonical(_reduced(body, names))).hexdigest()[:16]
            for name, body in definitions.items()
        }
        if len(set(refined.values())) == len(set(names.values())):
            return refined
        names = refined


def _reduced(schema: Json, names: Mapping[str, str]) -> Json:
    if not isinstance(schema, dict):
        return schema
    reduced = partial(_reduced, names=names)
    result = {key: schema[key] for key in schema.keys() & _VALUES}
    for key, value in schema.items():
        if key in CHOICES:
            result[key] = sorted(rewritten(key, value, reduced), key=canonical)
        elif key == "items" and isinstance(value, list):
            result[key] = value  # an earlier draft's tuple, which fingerprints hold as it is
        elif key in _SCHEMAS:
            result[key] = rewritten(key, value, reduced)
        elif key in _VALUE_SETS:
            result[key] = sorted(value, key=canonical)
        elif key == "$ref":
            result[key] = _DEFS + names[value.removeprefix(_DEFS)]
    return _respelled(result)


def _respelled(schema: Json) -> Json:
    if len(schema.get("allOf", ())) == 1:
        schema = schema.pop("allOf")[0] | schema
    if len(schema.get("enum", ())) == 1:
        [schema["const"]] = schema.pop("enum")
    if TEXT_RULES in schema:  # they hold the pattern, which a JSON Schema validator would read otherwise
        schema.pop("pattern", None)
    if schema.get("items") == {}:
        del schema["items"]
    # Beside `properties` it stays: there it says that unlisted keys are wanted, not merely dropped.
    if schema.get("additionalProperties") in (True, {}) and "properties" not in schema:
        del schema["additionalProperties"]
    for key in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"):
        if isinstance(schema.get(key), float) and schema[key].is_integer():
            schema[key] = int(schema[key])
    return schema


def _is_json(value: Json) -> bool:
    try:
        canonical(value)
    except ValueError:
        return False
    return True
