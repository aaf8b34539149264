"""What must hold of any text given to our two parsers. The fuzzer and the property tests share it."""

import json
import re
from pathlib import Path

from support.shop import registry
from tickseal.base.values import canonical, checked
from tickseal.errors import InvalidFile, NotFound
from tickseal.program.children import Child
from tickseal.program.compiled import Program
from tickseal.program.expressions import ExpressionError, check_template, compile_template, steps_read
from tickseal.program.schedule import next_slot
from tickseal.program.seal import seal
from tickseal.program.source import parse_source, source_of
from tickseal.program.types import standalone, validator

DOCS = Path(__file__).parents[2] / "docs"
NOW_MS = 1_900_000_000_000
SCOPE = {
    "input": {"name": "Ada", "n": 7, "x": 2.5, "tags": ["a", "b"], "lines": [{"sku": "x", "qty": 2}]},
    "steps": {"a": {"port": "success", "output": {"big": 2**70, "none": None, "text": "é😀"}}},
    "item": [1, "a", None, {}],
    "index": 0,
}
EXPRESSIONS = re.findall(r"`(\$\{\{.*\}\})` \|", (DOCS / "expressions.md").read_text().replace("\\|", "|"))
PROGRAMS = [
    *re.findall(r"```yaml\n(.*?)```", (DOCS / "programs.md").read_text(), re.DOTALL),
    """name: all
input: {$defs: {n: {type: integer, minimum: 0}}, properties: {n: {$ref: "#/$defs/n", default: 1},
  s: {anyOf: [{type: string, pattern: "^a+$"}, {enum: [1, null]}], default: a}}}
schedule: {cron: "*/5 1-3 L * FRI#2", timezone: America/New_York, input: {n: 2, s: aa}}
steps:
  a: &a {uses: core.sleep@1, with: {for: 1h30m}}
  b: {<<: *a, needs: a, with: {until: "2030-01-31T09:00:00+01:00"}}
  c: {uses: core.switch@1, config: {cases: [x, y]}, with: {value: "n${{ input.n }}"}}
  d: {uses: core.wait@1, needs: c.x, timeout: 2.5, config: {signal: go, schema: {type: array}}}
  e: {uses: core.approval@1, needs: c.y, config: {tier: T3}, with: {message: !!str 1}}
  f: {uses: core.loop@1, config: {workflow: refund@1, max_iterations: 3}}
  g: {uses: core.start@1, config: {workflow: refund}, with: {id: r1}}
""",
    '{"name": "j", "steps": {"a": {"uses": "core.value@1", "with": {"value": [1e3, "\\u00e9", null]}}}}',
]


def type_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: type_of(child) for key, child in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": {"anyOf": [type_of(child) for child in value]}}
    return {"type": {str: "string", int: "integer", float: "number", type(None): "null"}[type(value)]}


TYPES = {name: standalone(type_of(value)) for name, value in SCOPE.items()}


def expression(text):
    """It is refused, or gives JSON of the type that the checker promised, and changes nothing."""
    before = canonical(SCOPE)
    steps_read(text)
    promised = check_template(text, TYPES, {})
    try:
        value = compile_template(text)(SCOPE)
    except ExpressionError:
        return
    checked(value, "The result")
    assert canonical(SCOPE) == before
    assert promised.faults or validator(promised.type).is_valid(value)


def sealed(source):
    def lookup(name, number):
        if name != "refund" or number not in (None, 1):
            raise NotFound("There is no such workflow. Publish it.")
        return Child(1, CHILD.seal, CHILD.document)

    return seal(source, registry, lambda handler, reference: True, lookup)


CHILD = sealed(
    source_of(
        {
            "name": "refund",
            "steps": {"a": {"uses": "core.value@1", "with": {"value": 1}}},
            "output": {"done": True, "next": {}},
        }
    )
)


def program(data):
    """It is refused with a place, a cause and a fix, or seals as its JSON does, and the engine loads it."""
    try:
        source = parse_source(data, "flow.yaml")
        result = sealed(source)
    except InvalidFile as error:
        assert error.problems and all(one.line and one.cause and one.fix for one in error.problems)
        str(error).encode()
        return
    assert sealed(parse_source(canonical(source.data), "flow.json")).seal == result.seal
    Program(json.loads(result.data), result.seal)
    if schedule := result.document["schedule"]:
        assert (next_slot(schedule, NOW_MS) or NOW_MS + 1) > NOW_MS
