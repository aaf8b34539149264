"""What a model accepts at run time, as a JSON Schema for publishing to check a step against.

A contract's schema gives each field one name and reads patterns as JSON Schema does. pydantic accepts more.
This schema is never sealed or fingerprinted, so it can say so, with the two keywords that `schemas` names:

    FIELD_NAMES  [{"names": [the contract's first], "required", "exclusive"}], for each field with several
    TEXT_RULES   the arguments of pydantic's own check of a text
"""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import SchemaValidator, ValidationError, core_schema

from tickseal.base.values import Json
from tickseal.catalog.contract import Contract
from tickseal.catalog.handler import Empty, Handler
from tickseal.catalog.schemas import FIELD_NAMES, TEXT_RULES, Generator, normalised_schema

_TEXT_ERRORS = {
    "string_too_short": ("minLength", "min_length"),
    "string_too_long": ("maxLength", "max_length"),
}


def accepting_contract(handler: Handler) -> Contract:
    """The handler's contract, with these schemas for its input and config."""
    config_model = handler.config_model or Empty
    return replace(handler.contract, input=_schema_of(handler.input_model), config=_schema_of(config_model))


@lru_cache(maxsize=1024)
def _schema_of(model: type[BaseModel]) -> Json:
    return normalised_schema(model.model_json_schema(by_alias=True, schema_generator=_AcceptingGenerator))


def names_given_otherwise(schema: Json, value: Json) -> set[str]:
    """The contract's names of the fields that a map gives under another name."""
    fields = (field["names"] for field in schema.get(FIELD_NAMES, ()))
    return {first for first, *others in fields if any(name in value for name in others)}


def field_paths(name: str, field: Any, *, by_alias: bool, by_name: bool) -> list[list[Any]]:
    """Each place in a map where pydantic looks for a field of a core schema."""
    alias = field.get("validation_alias")
    if alias is None or not by_alias:
        return [[name]]
    paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return [*paths, [name]] if by_name else paths


def broken_text_rule(rules: Json, text: str) -> tuple[str, Json] | None:
    """The rule that the text breaks, as a JSON Schema keyword and its value."""
    arguments = dict(rules)
    if "flags" in arguments:
        arguments["pattern"] = re.compile(arguments["pattern"], arguments.pop("flags"))
    try:
        SchemaValidator(core_schema.str_schema(**arguments)).validate_python(text)
    except ValidationError as error:
        keyword, name = _TEXT_ERRORS.get(error.errors()[0]["type"], ("pattern", "pattern"))
        return keyword, rules.get(name)
    return None


class _AcceptingGenerator(Generator):
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        result = super().str_schema(schema)
        strips = schema.get("strip_whitespace", self._config.str_strip_whitespace)
        if "pattern" not in result and not strips:
            return result
        rules = {
            "pattern": result.get("pattern"),
            "flags": getattr(schema.get("pattern"), "flags", None),
            "regex_engine": schema.get("regex_engine", self._config.regex_engine),
            "strip_whitespace": strips,
            "min_length": result.pop("minLength", None),
            "max_length": result.pop("maxLength", None),
        }
        return result | {TEXT_RULES: {name: value for name, value in rules.items() if value is not None}}

    def tagged_union_schema(self, schema: Any) -> JsonSchemaValue:
        # The tag picks one option, so a value may fit several.
        result = super().tagged_union_schema(schema)
        return {"anyOf" if key == "oneOf" else key: value for key, value in result.items()}

    def _named_required_fields_schema(self, named_required_fields: Any) -> JsonSchemaValue:
        result = super()._named_required_fields_schema(named_required_fields)
        properties, listed = result["properties"], set(result["properties"])
        for name, is_required, field in named_required_fields:
            first = self._get_alias_name(field, name)
            others = [path for path in self._paths(name, field) if path[0] != first]
            if first not in listed or not others:
                continue
            if is_required:
                result["required"].remove(first)
            for head, *rest in others:
                own = {key: value for key, value in properties[first].items() if key != "default"}
                properties.setdefault(head, {} if rest else own)
            heads = list(dict.fromkeys(path[0] for path in others))
            if listed.isdisjoint(heads):  # or the key may be there for another field
                is_plain = all(len(path) == 1 for path in others)
                entry = {"names": [first, *heads], "required": is_required, "exclusive": is_plain}
                result.setdefault(FIELD_NAMES, []).append(entry)
        return result

    def _paths(self, name: str, field: Any) -> list[list[Any]]:
        by_name = bool(self._config.validate_by_name or self._config.populate_by_name)
        return field_paths(name, field, by_alias=self._config.validate_by_alias, by_name=by_name)
