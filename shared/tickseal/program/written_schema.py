"""Checks a JSON Schema that a program's author wrote, for a run's input or a signal's payload."""

from functools import cache, reduce
from operator import getitem

from jsonschema_rs import Validator

from tickseal.base.values import Json
from tickseal.catalog.subschemas import FROM_EARLIER_DRAFTS, HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS, walk
from tickseal.errors import InvalidInput
from tickseal.program.inputs import Acceptor
from tickseal.program.problems import Problems
from tickseal.program.source import Path, cause_and_fix
from tickseal.program.types import referent, validator

_KEYWORDS = dict.fromkeys(
    [
        *("type", "required", "default", "enum", "const", "description", "title", "examples", "format"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"),
        *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
        *("minProperties", "maxProperties", "dependentRequired", "contentEncoding", "contentMediaType"),
        *("deprecated", "readOnly", "writeOnly", "discriminator", "$schema", "$id", "$ref", "$comment"),
        *sorted((HOLD_NAMED_SCHEMAS | HOLD_SCHEMAS) - FROM_EARLIER_DRAFTS),
    ]
)
_TYPES = ["string", "integer", "number", "boolean", "object", "array", "null"]


def check_schema(schema: Json, at: Path, problems: Problems) -> bool:
    """Whether the schema is sound. An unknown keyword is a fault, as a validator would silently ignore it."""
    before = len(problems)
    parts = list(walk(schema))
    for path, part in parts:
        _check_part(schema, part, (*at, *path), problems)
    for path, message in {
        tuple(e.instance_path): e.message for e in _meta_validator().iter_errors(schema)
    }.items():
        _refuse_value(schema, path, message, at, problems)
    if len(problems) > before:
        return False
    try:
        acceptor = Acceptor(schema)
    except InvalidInput as error:
        problems.add(at, *cause_and_fix(str(error)))
        return False
    for path, part in parts:
        if "default" in part:
            _check_default(acceptor, part, (*at, *path, "default"), problems)
    return len(problems) == before


@cache
def _meta_validator() -> Validator:
    return validator({"$ref": "https://json-schema.org/draft/2020-12/schema"})  # built in, so not fetched


def _refuse_value(schema: Json, path: Path, message: str, at: Path, problems: Problems) -> None:
    value = reduce(getitem, path, schema)
    if path[-1] == "type" and not isinstance(value, dict):
        words = value if isinstance(value, list) else [value]
        word = next((word for word in words if word not in _TYPES), value)
        fix = 'Write "null" in quotes.' if word is None else problems.choose(str(word), _TYPES)
        problems.add((*at, *path), f"{word!r:.60} is not a JSON Schema type.", fix)
    elif path[-1] == "required":
        fix = "Write `required: [name]` beside `properties`, with each name once."
        problems.add((*at, *path), "This is not a list of field names.", fix)
    else:
        fix = "Write a schema like {type: string}." if "object" in message else "Follow JSON Schema 2020-12."
        problems.add((*at, *path), f"This is not valid in a JSON Schema: {message:.200}.", fix)


def _check_part(root: Json, part: Json, at: Path, problems: Problems) -> None:
    for key in part:
        if key not in _KEYWORDS and not key.startswith("x-"):
            fix = "Put a field under `properties`, or start a note of your own with `x-`."
            cause = "This is not a JSON Schema keyword."
            problems.add((*at, key), cause, problems.suggest(key, _KEYWORDS, fix))
    if "$ref" in part and referent(root, part["$ref"]) is None:
        problems.add(
            (*at, "$ref"),
            f"{part['$ref']!r:.100} is not a part of this schema, and remote references are not followed.",
            'Put the schema under `$defs`, and refer to it as "#/$defs/NAME".',
        )


def _check_default(acceptor: Acceptor, part: Json, at: Path, problems: Problems) -> None:
    """A default that its own schema refuses would refuse every value that leaves it out."""
    try:
        acceptor.check_default(part)
    except InvalidInput as error:
        problems.add(at, *cause_and_fix(str(error).partition("\n")[0]))
