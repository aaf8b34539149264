"""A map that is passed on keeps its order, and nothing else depends on that order."""

import json

import pytest

from support.world import on_sqlite, step, value
from tickseal.errors import InvalidInput
from tickseal.program.expressions import ExpressionError, compile_template
from tickseal.program.inputs import accepted

ROW = {"sku": "x", "amount": {"net": 1, "gross": 2}}
SORTED_ROW = {"amount": {"gross": 2, "net": 1}, "sku": "x"}


def result(template, row):
    try:
        return json.dumps(compile_template(template)({"row": row}))
    except ExpressionError as error:
        return str(error)


def test_a_run_passes_a_map_on_in_its_order_and_sorts_the_maps_that_it_spells_out(world):
    steps = {"a": value({"z": "${{ input }}", "y": "${{ {'n': [input][0], 'm': 1} }}"})}
    output = world.run(steps, ROW, output="${{ steps.a.output.value }}").output
    assert json.dumps(output) == json.dumps({"y": {"m": 1, "n": ROW}, "z": ROW})


def test_a_template_that_was_never_sealed_sorts_its_maps_too():
    assert result({"z": 1, "y": 2}, ROW) == '{"y": 2, "z": 1}'


@pytest.mark.parametrize(
    "template",
    [
        "text ${{ row }}",
        "${{ row.map(key, key) }}",
        "${{ row.amount.filter(key, true) }}",
        "${{ row.all(key, row[key] > 0) }}",
        "${{ row.missing }}",
        "${{ row.amount['a' + 'b'] }}",
    ],
)
def test_visiting_a_map_gives_the_same_in_any_order(template):
    assert result(template, ROW) == result(template, SORTED_ROW)


def test_a_refusal_of_an_input_is_the_same_in_any_order():
    def refusal(row):
        with pytest.raises(InvalidInput) as caught:
            accepted({"maxProperties": 1, "additionalProperties": {"type": "null"}}, row, "The input")
        return str(caught.value)

    assert refusal(ROW) == refusal(SORTED_ROW)


def test_defaults_follow_what_was_given():
    schema = {"properties": {"z": {"default": 1}, "a": {"default": 2}, "sku": {}, "amount": {}}}
    assert json.dumps(accepted(schema, ROW, "The input")) == json.dumps(ROW | {"a": 2, "z": 1})


@on_sqlite
def test_a_seal_does_not_depend_on_the_order_of_a_dict(world):
    def seal(row):
        schedule = {"cron": "0 9 * * *", "input": row}
        return world.engine.validate({"name": "flow", "steps": {"a": value(row)}, "schedule": schedule}).seal

    assert seal(ROW) == seal(SORTED_ROW)


def test_two_orders_of_one_map_share_a_concurrency_key(world):
    steps = {"a": step("core.wait@1", keys={"config": {"signal": "go"}})}
    world.ticked(world.start(steps, ROW, concurrency={"key": "row ${{ input }}"}))
    second = world.ticked(world.engine.start("flow", SORTED_ROW))
    assert [wait.reason for wait in second.waiting_for] == ["capacity"]
