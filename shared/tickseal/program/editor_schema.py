"""A JSON Schema of programs, for editors. It knows shapes and step types; only `seal` knows meaning."""

from collections.abc import Mapping

from tickseal.base.values import Json
from tickseal.catalog.builtins import BUILTINS
from tickseal.catalog.contract import Contract
from tickseal.catalog.subschemas import rewritten
from tickseal.program.definition import WorkflowDefinition
from tickseal.program.types import standalone

_EXPRESSION = {"type": "string", "pattern": r"\$\{\{"}
_MAY_BE_BLANK = {"type": ["object", "null"]}


def editor_schema(handlers: Mapping[str, Contract], descriptions: Mapping[str, str]) -> Json:
    schema = WorkflowDefinition.model_json_schema()
    definitions = schema["$defs"]
    contracts = {**BUILTINS, **handlers}
    for name, known in (("StepDefinition", contracts), ("Action", handlers)):
        fields = definitions[name]["properties"]
        fields["uses"] = {"enum": list(known)} if known else False
        for key in ("with", "config", "secrets"):
            fields[key] |= _MAY_BE_BLANK
        definitions[name]["allOf"] = [{"$ref": "#/$defs/ByType"}]
    definitions["ByType"] = {
        "allOf": [_rule(uses, contract, descriptions[uses]) for uses, contract in contracts.items()]
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "A tickseal program",
    }


def _rule(uses: str, contract: Contract, description: str) -> Json:
    slots = {"properties": {slot: {} for slot in contract.secrets}, "required": contract.secrets}
    parts = {"with": contract.input, "config": contract.config, "secrets": slots}
    written = {key: _as_written(standalone(part), key == "with") for key, part in parts.items()}
    for part in written.values():
        part.pop("type", None)  # so that it may be blank
    return {
        "if": {"properties": {"uses": {"const": uses}}, "required": ["uses"]},
        "then": {
            "properties": {"uses": {"description": description}, **written},
            "required": [key for key, part in parts.items() if part.get("required")],
        },
    }


def _as_written(schema: Json, is_template: bool) -> Json:
    """Closed to unlisted keys, as publishing is. In a template, any member may be an expression."""
    if not isinstance(schema, dict):
        return schema

    def member(inner: Json) -> Json:
        written = _as_written(inner, is_template)
        return {"anyOf": [written, _EXPRESSION]} if is_template and written else written

    result: Json = {"additionalProperties": False} if "properties" in schema else {}
    for key, value in schema.items():
        if key in ("properties", "patternProperties", "additionalProperties", "items", "prefixItems"):
            result[key] = rewritten(key, value, member)
        elif key in ("anyOf", "oneOf"):  # an expression may fit several of the options
            result["anyOf"] = rewritten(key, value, lambda option: _as_written(option, is_template))
        elif key != "allOf":
            result[key] = value
    return result
