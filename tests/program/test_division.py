"""No result depends on whether a number was written 7 or 7.0."""

import json

import pytest

from support.world import on_sqlite, step, value, wait
from tickseal import TicksealError
from tickseal.errors import InvalidFile
from tickseal.journal.versions import Versions
from tickseal.program.expressions import infer
from tickseal.settings import load_settings

NUMBER, INTEGER = {"type": "number"}, {"type": "integer"}
INPUT = {
    "type": "object",
    "properties": {
        "price": NUMBER,
        "count": INTEGER,
        "either": {"anyOf": [INTEGER, NUMBER, {"type": "null"}]},
        "two": {"const": 2.0},
        "prices": {"type": "array", "items": NUMBER},
        "free": {},
    },
}
HALF = "${{ input.price / 2 }}"
REFUSED = "drops the fraction if a number arrives written as 7"


def flow(expression):
    steps = {
        "raw": value("${{ input.price }}"),
        "real": value("${{ double(input.price) }}"),
        "add": step(n=6),
        "result": value("${{ " + expression + " }}", ["raw", "real", "add"]),
    }
    return {"name": "flow", "input": INPUT, "steps": steps, "output": "${{ steps.result.output.value }}"}


@on_sqlite
@pytest.mark.parametrize(
    "expression",
    [
        "input.price / 2",
        "14 / input.price",
        "input.count / input.two",
        "input.either / 2",
        "input.free.x / 2",
        "-(input.price * 3 + 1) / 2",
        "(input.count > 0 ? 7 : 7.5) / 2",
        "input.prices.map(p, p / 2)",
        "steps.raw.output.value / 2",
        "double(input.price / 2)",
        "int(input.price / 2 * 10)",
    ],
)
def test_a_division_that_depends_on_spelling_is_refused_with_both_fixes(world, expression):
    with pytest.raises(InvalidFile) as caught:
        world.engine.publish(flow(expression))
    [problem] = caught.value.problems
    assert REFUSED in problem.cause
    assert "double(a) / b" in problem.fix and "int(a / b)" in problem.fix
    assert world.engine.workflows() == []


@on_sqlite
@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("double(input.price) / 2", 3.5),
        ("input.price / 2.0", 3.5),
        ("-(input.price * 1.0) / 2", -3.5),
        ("steps.real.output.value / 2", 3.5),
        ("int(input.price / 2)", 3),
        ("int(-input.price / 2)", -3),
        ("int(input.price) / 2", 3),
        ("steps.add.output.n / 2", 3),
        ("input.price % 2", 1),
        ("9 % input.price", 2),
    ],
)
def test_what_is_published_gives_one_result_for_both_spellings(world, expression, result):
    world.engine.publish(flow(expression))
    for price in (7, 7.0):
        output = world.settle(world.engine.start("flow", {"price": price})).output
        assert json.dumps(output) == json.dumps(result)


@on_sqlite
@pytest.mark.parametrize(
    "parts",
    [
        {"output": HALF},
        {"concurrency": {"key": "k" + HALF}},
        {"steps": {"a": value("${{ item / 2 }}", keys={"for_each": {"items": "${{ input.prices }}"}})}},
        {"steps": {"a": value(1, keys={"for_each": {"items": [HALF]}})}},
        {"steps": {"a": step(keys={"approval": {"message": "Pay " + HALF}})}},
        {"steps": {"a": step(keys={"compensate": {"uses": "t.add@1", "with": {"n": HALF}}})}},
        {"steps": {"a": wait("go"), "b": value("${{ steps.a.output.payload / 2 }}", ["a"])}},
        {
            "steps": {"a": step("core.call@1", keys={"config": {"workflow": "kid"}})},
            "output": "${{ steps.a.output / 2 }}",
        },
    ],
)
def test_every_template_is_held_to_it(world, parts):
    world.engine.publish(
        {"name": "kid", "input": INPUT, "steps": {"a": step()}, "output": "${{ input.price }}"}
    )
    with pytest.raises(InvalidFile, match=REFUSED):
        world.engine.publish({"name": "flow", "input": INPUT, "steps": {"a": step()}} | parts)


def test_a_hook_is_held_to_it(tmp_path):
    hook = '[hooks.paid]\nsecret = "a/webhook"\nstart = "flow"\ninput = {half = "${{ body.price / 2 }}"}'
    (tmp_path / "tickseal.toml").write_text(hook)
    with pytest.raises(TicksealError, match=REFUSED):
        load_settings(tmp_path / "tickseal.toml")


@on_sqlite
def test_a_faulty_operand_is_reported_alone(world):
    with pytest.raises(InvalidFile) as caught:
        world.engine.publish(flow("input.cuont / 2"))
    assert len(caught.value.problems) == 1


def test_a_version_that_was_sealed_with_one_keeps_its_seal_and_meaning(world, monkeypatch):
    program = flow("input.price / 2")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(infer, "is_ambiguous", lambda operands: False)
        version = world.engine.publish(program)
    assert world.engine.publish(program) == version
    assert [world.settle(world.engine.start("flow", {"price": n})).output for n in (7, 7.0)] == [3, 3.5]
    with pytest.raises(InvalidFile, match=REFUSED):
        world.engine.validate(program)
    with pytest.raises(InvalidFile, match=REFUSED):
        world.engine.publish(program | {"description": "edited"})


def test_a_declared_integer_is_one_however_it_arrives(world):
    counts = {
        "type": "object",
        "properties": {"n": {"type": "array", "items": {"anyOf": [INTEGER, {"type": "null"}]}}},
    }
    world.engine.publish(
        {"name": "kid", "input": INPUT, "steps": {"a": step()}, "output": "${{ input.count / 2 }}"}
    )
    steps = {
        "kid": step("core.call@1", keys={"config": {"workflow": "kid"}}, count="${{ input.price }}"),
        "told": step("core.wait@1", keys={"config": {"signal": "go", "schema": counts}}),
    }
    halves = ["input.count / 2", "steps.kid.output", "steps.told.output.payload.n[0] / 2", "input.price"]
    output = ["${{ " + each + " }}" for each in halves]
    world.engine.publish({"name": "flow", "input": INPUT, "steps": steps, "output": output})
    run = world.engine.start("flow", {"count": 7.0, "price": 7.0})
    world.engine.signal(run, "go", {"n": [7.0, None]})
    assert json.dumps(world.settle(run).output) == "[3, 3, 3, 7.0]"
    assert world.engine.audit_verify(run).ok


def test_an_earlier_version_takes_an_integer_as_it_was_written(world, monkeypatch):
    add = Versions.add

    def add_as_earlier(self, tenant, workflow, number, fields):
        del fields["converts_integers"]
        return add(self, tenant, workflow, number, fields)

    monkeypatch.setattr(Versions, "add", add_as_earlier)
    world.engine.publish(flow("input.count / 2"))
    assert world.settle(world.engine.start("flow", {"count": 7.0, "price": 1})).output == 3.5
