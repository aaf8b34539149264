import copy
import json
import random
import re
from datetime import date
from pathlib import Path

import pytest

from tickseal.base.values import canonical
from tickseal.program.expressions import ExpressionError, check_template, compile_template, steps_read


def render(template, data=None, **scope):
    return compile_template(template)({"input": data, **scope})


def evaluate(source, data=None, **scope):
    return render("${{ " + source + " }}", data, **scope)


def test_the_reference_examples_give_their_results():
    page = (Path(__file__).parents[2] / "docs/expressions.md").read_text()
    data = json.loads(re.search(r"```json\n(.*)\n```", page)[1])
    examples = re.findall(r"\| `([^`]*\$\{\{[^`]*)` \| `([^`]*)` \|\n", page)
    assert len(examples) == 15
    for template, result in examples:
        template = template.replace("\\|", "|")
        assert canonical(render(template, data)) == canonical(json.loads(result))
        assert check_template(template, {"input": {}}, {}).faults == []


@pytest.mark.parametrize(
    ("template", "result"),
    [
        ("  ${{\r\n  1 +\r\n  1\n}}\n", 2),
        ("${{ 1 }} ${{ 2 }}", "1 2"),
        ("${{ 1 }}${{ 2 }}\n", "12\n"),
        ("is ${{ true }} ${{ null }} ${{ {'b': 1.5, 'a': 'é'} }}", 'is true null {"a":"é","b":1.5}'),
        ("${{ '}}' }}", "}}"),
        ("${{ 'it\\'s }}' }}!", "it's }}!"),
        ("${{{'a':{'b':1}}}}", {"a": {"b": 1}}),
        ('{"n": ${{ 1 }}}', '{"n": 1}'),
        ("$ {{ 1 }} ${ x } }}", "$ {{ 1 }} ${ x } }}"),
        ({"${{ 1 }}": ["${{ 1 }}", None, {"k": "${{ [] }}"}]}, {"${{ 1 }}": [1, None, {"k": []}]}),
        (None, None),
    ],
)
def test_a_lone_expression_keeps_its_type_and_mixed_text_is_text(template, result):
    assert canonical(render(template)) == canonical(result)


def test_data_is_never_evaluated():
    assert render(["${{ input }}", "a${{ input }}"], "${{ 1 }}") == ["${{ 1 }}", "a${{ 1 }}"]


def test_evaluation_leaves_the_scope_and_the_template_alone():
    data = {"xs": [1], "m": {"b": 1, "a": 2}}
    before = copy.deepcopy(data)
    template = compile_template({"fixed": [], "v": "${{ input.xs + input.m.map(input, input) }}"})
    template({"input": data})["fixed"].append(1)
    assert template({"input": data}) == {"fixed": [], "v": [1, "a", "b"]}
    assert data == before


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("1 + 0.5", 1.5),
        ("9007199254740993 + 2", 9007199254740995),
        ("9007199254740993 == 9007199254740992.0", False),
        ("[string(1.0), string(1234567.5)]", ["1.0", "1234567.5"]),
        ("{'b': 1, 'a': 2}.map(k, k)", ["a", "b"]),
        ("has({'b-c': 1}['b-c']) && {'in': true}.in", True),
        ("true ? false ? 1 : 2 : 3", 2),
        ("'a\nb'", "a\nb"),
        ("input > 1 ? input : 0", 2**80),
    ],
)
def test_the_documented_differences_from_cel_hold(source, result):
    assert canonical(evaluate(source, 2**80)) == canonical(result)


def test_a_skipped_step_has_no_output():
    assert evaluate("has(steps.a.output) && has(steps.a.output.n)", steps={"a": {}}) is False
    with pytest.raises(ExpressionError, match='no field "output"'):
        evaluate("steps.a.output", steps={"a": {}})


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("input.nmae", 'no field "nmae": the map has "name", "huge"'),
        ("input.name.first", 'field "first" of text'),
        ("item", "no variable item"),
        ("1.0 / 0.0", "divides by zero"),
        ("1e308 * 10", "64 bits"),
        ("1e999", "64 bits"),
        ("input.huge * 1.5", "64 bits"),
        ("input.huge - input.huge", "64 bits"),
        ("double(input.huge)", "64 bits"),
        ("double('nan')", "not a number"),
        ("int('1_0')", "not a 64-bit integer"),
        ("true + 1", "a boolean and an integer"),
        ("{1: 2}", "key must be text"),
        ("1 in {'1': 1}", "in does not work"),
        ("[1][-1]", "no item at index -1"),
        ("1 ? 2 : 3", "must be a boolean"),
        ("true and false", "Write &&"),
        ("1 = 1", "Compare with =="),
        ("'\\ud800'", "no character"),
        ("'open", "Add the closing '"),
        ("'a'.matches('a')", 'no function "matches"'),
        ("size(steps)", "steps.ID"),
    ],
)
def test_an_error_quotes_the_expression_and_names_the_cause(source, cause):
    with pytest.raises(ExpressionError) as caught:
        evaluate(source, {"name": "Ada", "huge": 10**400})
    assert cause in str(caught.value)
    assert "${{ " + source + " }}" in str(caught.value)


def test_data_in_an_error_is_short_and_printable():
    with pytest.raises(ExpressionError) as caught:
        evaluate("int(input)", "\x1b[2J\x9b\n" * 100_000)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 250


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize("template", [date(2030, 1, 1), [float("nan")], {1: 2}, nested(5000)], ids=range(4))
def test_a_template_that_is_not_json_is_refused(template):
    with pytest.raises(ExpressionError):
        compile_template(template)
    assert len(check_template(template, {}, {}).faults) == 1
    assert steps_read(template) == {}


LIMITS = {
    "long": ("'" + "a" * 10_000 + "'", "10,000 characters"),
    "digits": ("9" * 9000, "64 bits"),
    "brackets": ("(" * 4000 + "1" + ")" * 4000, "nested deeper"),
    "negations": ("!" * 4000 + "true", "nested deeper"),
    "sums": ("1" + "+1" * 4000, "nested deeper"),
    "fields": ("input" + ".a" * 4000, "nested deeper"),
    "loops": ("input.all(a, input.all(b, input.all(c, true || [" + "1," * 500 + "] == [])))", "operations"),
    "overruled": ("input.all(a, input.all(b, input.all(c, 1 / 0 > 0))) || true", "operations"),
    "searches": ("input.map(a, input.map(b, -1 in input))", "operations"),
    "doubled text": ("['ab']" + ".map(s, s + s)" * 50, "operations"),
    "doubled list": ("[input]" + ".map(s, s + s)" * 50, "operations"),
    "shared tree": ("[1]" + ".map(s, [s, s])" * 50, "32 MiB"),
    "shared list": ("input.map(a, input).map(a, [a, a, a, a, a, a, a, a, a, a])", "32 MiB"),
    "compared trees": ("[[1]]" + ".map(s, [s, s, s, s])" * 40 + ".map(s, s == s)", "operations"),
    "deep result": ("[1]" + ".map(s, [[[[s]]]])" * 20, "nested deeper"),
}


@pytest.mark.parametrize(("source", "cause"), LIMITS.values(), ids=LIMITS)
def test_an_expression_past_a_limit_is_refused(source, cause):
    with pytest.raises(ExpressionError, match=cause):
        evaluate(source, list(range(1000)))


@pytest.mark.parametrize("template", [["${{ input }}"] * 40, "${{ input }}" * 40], ids=["list", "text"])
def test_the_size_limit_covers_the_whole_template(template):
    with pytest.raises(ExpressionError, match="32 MiB"):
        render(template, "a" * 2**20)


def test_large_but_ordinary_work_is_within_the_limits():
    rows = [{"id": n, "name": "row"} for n in range(100_000)]
    source = (
        "input.filter(r, r.id % 2 == 0 || r.name != '').map(r, {'k': r.name + string(r.id), 'v': r.id * 2})"
    )
    assert evaluate(source, rows)[-1] == {"k": "row99999", "v": 199_998}
    text = "a" * 30_000_000
    assert render({"a": "${{ input }}", "b": "${{ size(input + '!') }}"}, text) == {
        "a": text,
        "b": 30_000_001,
    }
    assert evaluate("[" * 60 + "1" + "+1" * 35 + "]" * 60 + " != []") is True


def test_any_jumble_of_tokens_gives_json_or_an_expression_error():
    words = [
        "input",
        "steps",
        "a",
        ".",
        ".",
        ",",
        "(",
        ")",
        "(",
        ")",
        "[",
        "]",
        "{",
        "}",
        "}}",
        "${{",
        "?",
        ":",
        "!",
        "-",
        "+",
        "/",
        "==",
        "in",
        "&&",
        "'",
        "'a'",
        "1",
        ".5",
        "0x",
        "e",
        "has",
        "map",
        "size",
        "é",
        "²",
        "\\",
    ]
    chance = random.Random(1)
    evaluated = 0
    for _ in range(10_000):
        template = "${{" + chance.choice(["", " "]).join(chance.choices(words, k=chance.randint(0, 6))) + "}}"
        faults = check_template(template, {"input": {}}, {}).faults
        try:
            compiled = compile_template(template)
        except ExpressionError:
            assert faults, template
            continue
        try:
            canonical(compiled({"input": {"a": [1]}}))
            evaluated += 1
        except ExpressionError:
            continue
    assert evaluated > 100
