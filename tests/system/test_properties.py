"""What holds for all values, expressions and programs. The examples are the same on every run."""

import json
import re

import pytest
import yaml
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from fuzz import targets
from tickseal.base.durations import DURATION_MS_MAX, duration_ms, format_duration
from tickseal.base.values import canonical, digest, parse_json
from tickseal.errors import InvalidFile
from tickseal.program.expressions import compile_template
from tickseal.program.source import parse_source, source_of

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)

texts = st.text(st.characters(codec="utf-8"), max_size=8) | st.sampled_from(
    ["<<", "null", "010", "1e3", "a: b"]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=10,
)
documents = st.dictionaries(texts, values, max_size=3)
encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])


def reordered(value, keys=reversed):
    if isinstance(value, dict):
        return {key: reordered(value[key], keys) for key in keys(value)}
    return [reordered(item, keys) for item in value] if isinstance(value, list) else value


def exactly(value):
    """Unlike ==, this tells 1 from 1.0 and from True."""
    return repr(reordered(value, sorted))


@seeded
@given(values)
def test_canonical_json_loses_nothing_and_ignores_key_order(value):
    assert exactly(json.loads(canonical(value))) == exactly(value)
    assert canonical(reordered(value)) == canonical(value)


@seeded
@given(documents, st.sampled_from([None, 2, "\t"]), st.booleans(), encodings)
def test_json_reads_the_same_however_it_was_written(value, indent, is_ascii, encoding):
    data = json.dumps(value, indent=indent, ensure_ascii=is_ascii).replace("\n", "\r\n").encode(encoding)
    assert canonical(parse_json(data, "It")) == canonical(value)
    assert exactly(parse_source(data, "f.yaml").data) == exactly(value)


class Quoting(yaml.SafeDumper):
    """PyYAML writes YAML 1.1, in which 1e3 is text."""


Quoting.add_representer(str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"'))


@seeded
@given(documents, st.booleans(), st.booleans(), st.sampled_from(["\n", "\r\n"]), encodings)
def test_yaml_reads_back_what_another_library_wrote(value, is_flow, is_unicode, newline, encoding):
    text = yaml.dump(
        value, Dumper=Quoting, default_flow_style=is_flow, allow_unicode=is_unicode, line_break=newline
    )
    assert exactly(parse_source(text.encode(encoding), "f.yaml").data) == exactly(value)


@st.composite
def programs(draw):
    steps = {}
    for number in range(draw(st.integers(1, 4))):
        needs = draw(st.lists(st.sampled_from(list(steps)), unique=True)) if steps else []
        steps[f"s{number}"] = {"uses": "core.value@1", "needs": needs, "with": {"value": draw(values)}}
    timeout_ms = draw(st.integers(1, DURATION_MS_MAX))
    steps["get"] = {"uses": "shop.get_order@1", "needs": [], "timeout": f"{timeout_ms}ms"}
    assume("${{" not in json.dumps(steps))
    return {"name": "flow", "steps": steps}


def seal_of(program):
    return targets.sealed(source_of(program)).seal


@seeded
@given(programs())
def test_the_seal_ignores_order_spelling_and_written_defaults(program):
    other = reordered(program) | {"on_failure": "compensate"}
    for step in other["steps"].values():
        step.update(needs=[f"{parent}.success" for parent in reversed(step["needs"])], join="all")
    other["steps"]["get"]["timeout"] = format_duration(duration_ms(program["steps"]["get"]["timeout"]))
    sealed = targets.sealed(
        parse_source("# A note\n" + yaml.dump(other, Dumper=Quoting, sort_keys=False), "f.yaml")
    )
    assert sealed.seal == seal_of(program) == digest(canonical(json.loads(sealed.data)))


@seeded
@given(
    programs(),
    values,
    st.sampled_from([{"needs": ["s0"]}, {"optional": True}, {"approval": {}}, {"retry": {"attempts": 4}}]),
)
def test_the_seal_moves_with_any_change_of_meaning(program, value, change):
    first, steps = seal_of(program), program["steps"]
    assert seal_of(program | {"steps": steps | {"get": steps["get"] | change}}) != first
    assume("${{" not in json.dumps(value))
    is_same = exactly(value) == exactly(steps["s0"]["with"]["value"])
    steps["s0"]["with"]["value"] = value
    assert (seal_of(program) == first) == is_same


@seeded
@given(st.lists(st.tuples(st.sampled_from(["+", "-", "*", "- -"]), st.integers(0, 99)), max_size=8))
def test_arithmetic_has_the_precedence_that_python_gives_it(terms):
    text = "7" + "".join(f" {operator} {number}" for operator, number in terms)
    assert compile_template(f"${{{{ {text} }}}}")({}) == eval(text)


@seeded
@given(values)
def test_json_is_an_expression_for_itself(value):
    assume(not re.search(r"\d{19}", json.dumps(value)))  # past 64 bits
    assert exactly(compile_template(f"${{{{ {json.dumps(value, ensure_ascii=False)} }}}}")({})) == exactly(
        value
    )


@seeded
@given(texts)
def test_data_is_never_evaluated(text):
    text = f"${{{{ {text} }}}}"
    assert compile_template("<${{ input }}>")({"input": text}) == f"<{text}>"


@st.composite
def damaged(draw, samples):
    words = re.findall(r"\w+|.", draw(st.sampled_from(samples)), re.DOTALL)
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(words)))
        words[at : at + draw(st.integers(0, 2))] = [draw(st.sampled_from(words) | texts)]
    return "".join(words)


@settings(seeded, max_examples=300)
@given(damaged(targets.EXPRESSIONS))
def test_a_damaged_expression_is_refused_or_keeps_its_checked_type(text):
    targets.expression(text)


@settings(seeded, max_examples=200)
@given(damaged(targets.PROGRAMS))
def test_a_damaged_program_is_refused_with_its_line_or_seals(text):
    targets.program(text.encode())


@pytest.mark.parametrize("text", ["i", "7", '"text"'])
def test_a_program_that_is_one_scalar_is_refused_with_its_line(text):
    with pytest.raises(InvalidFile, match=r"flow\.yaml:1: This cannot be"):
        targets.sealed(parse_source(text, "flow.yaml"))
