"""A value reaches the next step as it was made, or the step stops and names the field."""

import io
import math
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any

import pytest
from pydantic import (
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    Secret,
    SecretBytes,
    SecretStr,
    create_model,
)
from typing_extensions import TypedDict

from support.world import Args, on_sqlite, step
from tickseal import Pending, Permanent, RetryAfter
from tickseal.errors import InvalidInput
from tickseal.testing import Project


@dataclass
class Point:
    x: Any


class Frozen(BaseModel, frozen=True):
    x: Any


class Odd(Enum):
    NAN = math.nan


def returning(world, kind, make):
    """How a step ends whose output has the one field `v`."""
    model = create_model("Output", v=(kind, ...))

    @world.registry.handler("t.own", version=1, effect="pure")
    def own(args: Args, ctx) -> model:
        return model.model_construct(v=make())

    return world.run({"a": step("t.own@1")}).steps["a"]


def raising(fault):
    raise fault


def for_json(convert):
    return PlainSerializer(convert, when_used="json")


class Loose(BaseModel):
    x: Any


DAMAGED = {
    "nan passed on": (Annotated[float, for_json(lambda v: v)], lambda: math.nan, "at v holds NaN"),
    "nan in model in any": (Any, lambda: [Loose(x=math.nan)], "at v[0].x holds NaN"),
    "nan": (float, lambda: math.nan, "at v holds NaN"),
    "nan in any": (Any, lambda: {"rows": [1, math.inf]}, "at v.rows[1] holds NaN"),
    "nan in deque": (Any, lambda: deque([math.nan]), "at v[0] holds NaN"),
    "nan in dataclass": (Any, lambda: Point([math.nan]), "at v.x[0] holds NaN"),
    "nan in set": (Any, lambda: {1, math.nan}, "at v holds NaN"),
    "nan in set of models": (set[Frozen], lambda: {Frozen(x=math.nan)}, "at v.x holds NaN"),
    "nan in enum": (Any, lambda: Odd.NAN, "at v holds NaN"),
    "nan in iterator": (Any, lambda: iter([1, {"a": iter([math.nan])}]), "at v[1].a[0] holds NaN"),
    "nan as key": (dict[float, int], lambda: {math.nan: 1}, "at v has a key that holds NaN"),
    "nans as keys": (Any, lambda: {math.nan: 1, math.inf: 2}, "at v has a key that holds NaN"),
    "decimal nan": (Any, lambda: [Decimal("sNaN")], "at v[0] holds NaN"),
    "secret": (SecretStr, lambda: SecretStr("a"), "at v holds a SecretStr"),
    "secret bytes": (Any, lambda: [SecretBytes(b"a")], "at v[0] holds a SecretBytes"),
    "secret number": (Secret[int], lambda: Secret[int](1), "at v holds a Secret"),
    "secret key": (Any, lambda: {SecretStr("a"): 1}, "at v has a key that holds a SecretStr"),
    "keys collide": (Any, lambda: [{1: "a", "1": "b"}], "at v[0] has two keys that are both '1'"),
    "surrogate key": (dict[str, int], lambda: {"\ud800": 1}, "at v has a key that holds a lone surrogate"),
    "bytes": (list[bytes], lambda: [b"a", b"\xff"], "at v[1] holds bytes that are not UTF-8"),
    "rounded": (float, lambda: 2**53 + 1, "at v holds a whole number that a float would round"),
    "too many digits": (int, lambda: 10**5000, "at v holds a number of over 4,300 digits"),
    "offset": (datetime, lambda: datetime.now(timezone(timedelta(seconds=61))), "at v holds a time"),
    "flags": (re.Pattern, lambda: re.compile("a", re.I), "at v holds a pattern"),
    "object": (Any, lambda: {"a": object()}, "at v.a does not fit JSON"),
    "iterator in tuple": (Any, lambda: (iter([math.nan]),), "at v[0] holds an iterator"),
    "late Permanent": (Any, lambda: map(raising, [Permanent("closed")]), "closed"),
    "late RetryAfter": (Annotated[int, PlainSerializer(lambda _: raising(RetryAfter(1)))], int, "again"),
}


@on_sqlite
@pytest.mark.parametrize("case", DAMAGED)
def test_an_output_that_would_be_altered_stops_its_step_and_names_the_field(world, case):
    kind, make, cause = DAMAGED[case]
    ended = returning(world, kind, make)
    assert (ended.state, ended.attempts, ended.error.kind) == ("failed", 1, "output")
    assert cause in ended.error.message


REVEALED = PlainSerializer(lambda secret: secret.get_secret_value(), when_used="json")
WHOLE = {
    "nan made null": (list[Annotated[float, for_json(lambda _: None)]], lambda: [math.nan], [None]),
    "buffer": (Annotated[Any, PlainSerializer(lambda v: v.getvalue())], lambda: io.StringIO("a\n"), "a\n"),
    "file": (Annotated[Any, PlainSerializer(lambda v: v.read())], lambda: io.StringIO("a\n"), "a\n"),
    "look-alikes": (
        Any,
        lambda: (None, "NaN", "**********", {1: None}),
        [None, "NaN", "**********", {"1": None}],
    ),
    "iterator": (Iterable[Point], lambda: (Point(x) for x in (1, None)), [{"x": 1}, {"x": None}]),
    "set of models": (set[Frozen], lambda: {Frozen(x=None)}, [{"x": None}]),
    "revealed": (Annotated[SecretStr, REVEALED], lambda: SecretStr("a"), "a"),
    "no secret": (SecretStr | None, lambda: None, None),
    "converted": (Annotated[float, PlainSerializer(str)], lambda: math.inf, "inf"),
    "numbers": (Any, lambda: [10**30 + 1, Decimal("1.10")], [10**30 + 1, "1.10"]),
}


@on_sqlite
@pytest.mark.parametrize("case", WHOLE)
def test_an_output_that_loses_nothing_is_stored(world, case):
    kind, make, stored = WHOLE[case]
    assert returning(world, kind, make).output == {"v": stored}


@on_sqlite
@pytest.mark.parametrize(
    ("kind", "given", "cause"),
    [
        (list[float], [1, 2**53 + 1], "at given[1] is a whole number"),
        (dict[int, float], {"1": 10**400}, "at given.1 is a whole number"),
        (dict[int, str], {"1": "a", "01": "b"}, "at given has the keys '1' and '01'"),
        (list[float], [2**60, 12345678901234567000], None),
        (dict[int, str], {"1": "a", "2": "b"}, None),
    ],
)
def test_an_input_that_its_model_would_alter_stops_its_step(world, kind, given, cause):
    model = create_model("Input", v=(kind, Field(alias="given")))

    @world.registry.handler("t.own", version=1, effect="pure")
    def own(args: model, ctx) -> None: ...

    ended = world.run({"a": step("t.own@1", given="${{ input.v }}")}, {"v": given}).steps["a"]
    if cause:
        assert (ended.error.kind, cause in ended.error.message) == ("input", True)
    else:
        assert ended.state == "succeeded"


@on_sqlite
@pytest.mark.parametrize(
    ("given", "cause"),
    [({"a": [0, math.nan]}, r"at a\[1\] holds NaN"), ({"a": {1: 0, "1": 0}}, "in the map at a")],
)
def test_a_runs_input_is_refused_with_the_place_of_its_fault(world, given, cause):
    with pytest.raises(InvalidInput, match=cause):
        world.start({"a": step()}, given)


class Row(BaseModel):
    row: dict[str, Any]


def test_a_map_keeps_its_order_through_inputs_memos_and_outputs(world):
    @world.registry.handler("t.own", version=1, effect="pure")
    def own(args: Row, ctx) -> Row | Pending:
        return Row(row=ctx.memo) if ctx.memo else Pending(0, args.row)

    steps = {
        "a": step("t.own@1", row="${{ input }}"),
        "b": step("t.own@1", ["a"], row="${{ steps.a.output.row }}"),
    }
    row = world.run(steps, {"z": {"y": 1, "b": 2}, "a": 3}).steps["b"].output["row"]
    assert (list(row), list(row["z"])) == (["z", "a"], ["y", "b"])


@on_sqlite
def test_recording_a_call_in_a_test_does_not_use_up_its_iterator(world, tmp_path):
    model = create_model("Input", v=(Iterable[int], ...))

    @world.registry.handler("t.own", version=1, effect="pure")
    def own(args: model, ctx) -> Row:
        return Row(row={"sum": sum(args.v)})

    with Project(tmp_path, world.registry) as project:
        project.publish({"name": "w", "steps": {"a": step("t.own@1", v=[1, 2])}})
        assert project.run("w").steps["a"].output == {"row": {"sum": 3}}
        assert project.calls("t.own")[0].input == {"v": [1, 2]}


def passed_on(world, kind, answer, config=None):
    """A run in which one step returns this dict for the field `v`, and the next takes it with that model."""
    model = create_model("Both", __config__=config, v=(kind, ...))

    @world.registry.handler("t.make", version=1, effect="pure")
    def make(args: Args, ctx) -> model:
        return {"v": answer}

    @world.registry.handler("t.take", version=1, effect="pure")
    def take(args: model, ctx) -> Loose:
        return Loose(x=args == model(v=answer))

    taking = {"uses": "t.take@1", "needs": ["a"], "with": {"v": "${{ steps.a.output.v }}"}}
    return world.run({"a": step("t.make@1"), "b": taking})


def cents(config=None, **names):
    return create_model("Cents", __config__=config, cents=(int, Field(0, **names)))


@dataclass
class Price:
    cents: Annotated[int, Field(serialization_alias="amount")] = 0


class Line(TypedDict, total=False):
    cents: Annotated[int, Field(serialization_alias="amount")]


@on_sqlite
@pytest.mark.parametrize(
    ("kind", "answer", "config", "cause"),
    [
        (cents(serialization_alias="amount"), {"cents": 5}, None, "take@1 at v.amount would be dropped"),
        (cents(validation_alias="amount"), {"amount": 5}, None, "take@1 at v.cents would be dropped"),
        (cents(validation_alias=AliasPath("a", 0)), {"a": [5]}, None, "take@1 at v.cents would be dropped"),
        (cents(alias="amount"), {"cents": 5}, None, "make@1 at v.cents would be dropped"),
        (list[Price], [Price(5)], None, "take@1 at v[0].amount would be dropped"),
        (
            set[cents(ConfigDict(frozen=True), serialization_alias="amount")],
            [{"cents": 5}],
            None,
            "v[0].amount",
        ),
        (Line, {"cents": 5}, None, "take@1 at v.amount would be dropped"),
        (list[bytes], [b"\xff"], ConfigDict(ser_json_bytes="base64"), "at v[0] would be read as plain text"),
        (float, 2**53 + 1, None, "make@1 at v is a whole number that a float would round"),
        (float, Decimal("12345678901234567.89"), None, "make@1 at v is a Decimal that a float would round"),
    ],
)
def test_a_value_that_its_own_model_would_lose_stops_a_step(world, kind, answer, config, cause):
    assert cause in passed_on(world, kind, answer, config).error.message


@on_sqlite
@pytest.mark.parametrize(
    ("kind", "answer", "config"),
    [
        (cents(alias="amount"), {"amount": 5, "other": 1}, None),
        (cents(ConfigDict(populate_by_name=True), validation_alias="amount"), {"amount": 5}, None),
        (cents(serialization_alias="amount"), {}, None),
        (bytes, b"\xff", ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")),
        (float, Decimal("0.10"), None),
    ],
)
def test_a_value_that_its_model_reads_back_arrives(world, kind, answer, config):
    assert passed_on(world, kind, answer, config).steps["b"].output == {"x": True}
