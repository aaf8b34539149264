"""Google's build of CEL gives the same value, or also fails, wherever we claim CEL's behaviour."""

import random

import pytest
from cel_expr_python import cel

from tickseal.base.values import canonical
from tickseal.program.expressions import ExpressionError, check_template, compile_template
from tickseal.program.types import validator

DATA = {"n": 7, "f": 2.5, "s": "héllo", "t": True, "z": None, "l": [3, 0, -2], "m": {"a": {"b": 1}}}
ORACLE = cel.NewEnv(variables={"input": cel.Type.DYN})
FAILS = b"fails"

CASES = r"""
1 + 2 * 3 - 4 ; 10 - 3 - 2 ; -7 / 2 ; 7 / -2 ; -7 / -2 ; -7 % 2 ; 7 % -2 ; 1 / 0 ; 1 % 0 ; 7.5 % 2.0 ; --1
1 -1 ; 9223372036854775807 + 1 ; -9223372036854775808 ; -9223372036854775808 / -1 ; 9223372036854775808
-input.n ; -(-9223372036854775807 - 1) ; 0x1F ; 007 ; .5 ; 1e3 ; 1. ; 0.1 + 0.2 ; [1,] ; {"a": 1,}
{"a": 1, "a": 2} ; 1 == 1.0 ; 1 < 1.5 ; true == 1 ; [true] == [1] ; {"a": false} == {"a": 0} ; [1] == [1.0]
null == null ; true in [1] ; 1 in [true] ; 0.0 in [false] ; 1.0 in [1] ; [1] in [[true]] ; null in [null]
"a" in input.m ; "a" in "abc" ; false < true ; "a" < "B" ; "\uffff" < "\U00010000" ; [1] < [2] ; null < 1
true < 2 ; 1 == 1 == true ; false && input.no ; input.no && false ; input.no && true ; input.no || true
input.no || false ; 1 && false ; 1 && true ; !1 ; !!true ; !true == false ; true || false && false
true ? 1 : 1 / 0 ; false ? 1 : true ? 2 : 3 ; has(input.n) ; has(input.z) ; has(input.no) ; has(input.no.b)
has(input.m.a.b) ; has(input.z.b) ; has(input) ; has(input.l.b) ; input.l[3] ; input.l[-1] ; input.l[1.0]
input.l[0.5] ; input.l[true] ; input.s[0] ; input["s"] ; size(input.s) ; size("\U0001F600") ; input.m.size()
size(1) ; size() ; "\x41\101\u0041\?\`\n" ; "\q" ; 'a"b' ; int("+5") ; int(" 5") ; int("-007") ; int("0")
int("5.0") ; int("") ; int(-2.9) ; int(1e19) ; int(true) ; int(null) ; double(" 1.5") ; double(".5")
double("5.") ; double("x") ; double(1) ; double(true) ; string(true) ; string(-1) ; string(null) ; string([1])
string(2.5) ; bool("True") ; bool("t") ; bool("0") ; bool("yes") ; bool(1) ; input.s.contains("é")
input.s.startsWith("") ; input.s.endsWith("lo") ; input.l.contains(3) ; "a" + 1 ; [1] + ["a"]
input.l.map(x, x > 0, x * 2) ; input.l.filter(x, x) ; input.l.all(x, 6 / x > 0) ; input.l.exists(x, 6 / x < 0)
input.l.all(x, 6 / x != 9) ; [].all(x, false) ; input.m.map(k, k) ; input.s.map(x, x) ; input.l.map(1, 2)
input.l.map(x, input.l.map(x, x)) ; input.l.map(x, input.l.map(y, x * y))
[[1], [2]].map(x, x.map(x, x + 1) + x)
"""


def theirs(source):
    try:
        result = ORACLE.compile(source, disable_check=True).eval(data={"input": DATA})
    except RuntimeError:
        return FAILS
    return FAILS if result.type() == cel.Type.ERROR else canonical(result.plain_value())


def ours(source):
    try:
        return canonical(compile_template("${{ " + source + " }}")({"input": DATA}))
    except ExpressionError:
        return FAILS


@pytest.mark.parametrize("source", CASES.strip().replace("\n", " ; ").split(" ; "))
def test_a_listed_case_agrees_with_cel(source):
    assert ours(source) == theirs(source)


# For each type, its leaves and its compound forms. A capital letter stands for an expression of that type.
GRAMMAR = {
    "I": (
        "0;1;-3;12;input.n;4611686018427387904",
        "I + I;I - I;I * I;I / I;I % I;-(I);(I);size(L);size(S);int(D);(L)[I];(B ? I : I);{'k': I}.k",
    ),
    "D": ("0.5;-2.25;input.f", "D + D;D * D;D - D;(D) / 4.0;double(I)"),
    "S": ("'';'l';input.s", "S + S;string(I);string(B);(B ? S : S)"),
    "L": ("[];[1, 2];input.l", "L + L;[I, I];(L).map(x, x + I);(L).filter(x, x > I);(L).map(x, B, x * x)"),
    "B": (
        "true;false;input.t;has(input.no);input.no",
        "B && B;B || B;!(B);(B);I < I;I >= D;S <= S;(A) == (A);(A) != (A);(A) in [A, A];I in L;"
        "(S).contains(S);(L).all(x, 6 / x > I);(L).exists(x, x == I || B)",
    ),
    "A": ("null;1;true;1.0;input.m", "I;D;S;L;B;[A];{'a': A}"),
}


def generated(chance, symbol, depth):
    form = chance.choice(GRAMMAR[symbol][depth > 0 and chance.random() < 0.85].split(";"))
    return "".join(generated(chance, part, depth - 1) if part in GRAMMAR else part for part in form)


def test_generated_expressions_agree_with_cel_and_with_their_inferred_types():
    chance = random.Random(2)
    values = 0
    for _ in range(3000):
        source = generated(chance, chance.choice("IDSLBBA"), 4)
        result = ours(source)
        assert result == theirs(source), source
        if result != FAILS:
            values += 1
            template = "${{ " + source + " }}"
            inferred = check_template(template, {"input": {}}, {}).type
            assert validator(inferred).is_valid(compile_template(template)({"input": DATA})), source
    assert 1500 < values < 2900
