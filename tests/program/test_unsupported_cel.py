"""Valid CEL that expressions leave out is named as such."""

import pytest

from tickseal.program.expressions import check_template, compile_template


def faults(template):
    return check_template(template, {"input": {}}, {}).faults


@pytest.mark.parametrize(
    ("source", "name"),
    [
        (r"r'\d+\'", "raw strings"),
        ('input.a == R"x"', "raw strings"),
        ("'''it's'''", "triple-quoted"),
        ('"""a"""', "triple-quoted"),
        ("b'abc'", "bytes"),
        ("br'abc'", "bytes"),
        ("1u + 2u", "unsigned"),
        ("0xFFU", "unsigned"),
        ("input.?a.orValue(1)", "optional values"),
        ("input[?'a']", "optional values"),
        ("[1, ?input.a]", "optional values"),
        ("{?'a': input.a}", "optional values"),
        ("1 // it's one\n", "comments"),
        ("input.`a-b`", "backquoted"),
        (".input.a", "leading dot"),
        ("google.protobuf.Duration{seconds: 1}", "messages"),
        ("input.all(k, v, v > 0)", "two variables"),
        ("input.kind == int", "type values"),
        ("input.a.matches('^a')", '"matches"'),
        ("input.a.exists_one(x, x > 0)", '"exists_one"'),
        ("timestamp(input.at).getFullYear()", '"getFullYear"'),
        ("duration('1h')", '"duration"'),
        ("uint(1)", '"uint"'),
        ("input.a.lowerAscii()", '"lowerAscii"'),
        ("math.greatest(1, 2)", '"math.greatest"'),
        ("optional.of(1)", '"optional.of"'),
    ],
)
def test_it_is_named_once_with_a_fix(source, name):
    [fault] = faults("${{ " + source + " }}")
    assert name in fault.cause and "not supported" in fault.cause and fault.fix


@pytest.mark.parametrize(
    ("template", "result"),
    [
        ("${{ 'http://a.?b' + '' + \"r'\" }}//", "http://a.?br'//"),
        ("${{ input.b?.5:1 }}", 0.5),
        ("${{ ['', ''].map(r, r) }}", ["", ""]),
        ("${{ [{'a': 1}].map(math, math.size()) }}", [1]),
    ],
)
def test_what_only_looks_like_it_still_works(template, result):
    assert faults(template) == []
    assert compile_template(template)({"input": {"b": True}}) == result


def test_an_expression_that_is_never_closed_is_not_taken_for_a_comment():
    [fault] = faults("${{ input.a is at https://a.test")
    assert "never closed" in fault.cause
