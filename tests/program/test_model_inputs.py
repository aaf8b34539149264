"""Publishing accepts what a handler's models accept, and refuses what they refuse."""

import re
from typing import Annotated, Literal

import pytest
from jsonschema_rs import validator_for
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass
from typing_extensions import TypedDict

from tickseal import Context, Registry
from tickseal.errors import InvalidFile
from tickseal.testing import Project


class Choices(BaseModel):
    model_config = ConfigDict(extra="forbid")
    user: str = Field(validation_alias=AliasChoices("user", "login", AliasPath("who", 0)))
    size: int = Field(1, validation_alias=AliasChoices("size", "n"))
    tags: list[str] = Field(default_factory=list, validation_alias=AliasChoices("tags", "labels"))


class ByName(BaseModel):
    model_config = ConfigDict(populate_by_name=True, alias_generator=to_camel)
    order_id: str = "none"


@dataclass(config=ConfigDict(validate_by_name=True))
class Point:
    x_mm: int = Field(alias="x")


class Row(TypedDict):
    sku: Annotated[str, Field(validation_alias=AliasChoices("sku", "code"))]


class Cat(BaseModel):
    kind: Literal["cat"]
    name: str = Field(pattern=r"^\w+$", validation_alias=AliasChoices("name", "nick"))


class Dog(BaseModel):
    kind: Literal["dog"]


class Nested(BaseModel):
    orders: list[ByName] = []
    point: Point | None = None
    row: Row | None = None
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None
    by_alias: int = Field(0, alias="byAlias")


class Texts(BaseModel):
    word: str = Field("a", pattern=r"^\w+$", max_length=3)
    letters: list[Annotated[str, Field(pattern=r"^\p{Lu}\d$")]] = []
    code: str = Field("a", pattern=re.compile("^[a-z]+$", re.IGNORECASE))
    trimmed: Annotated[str, StringConstraints(strip_whitespace=True, max_length=2)] = ""


class Lookahead(BaseModel):
    model_config = ConfigDict(regex_engine="python-re", str_strip_whitespace=True)
    word: str = Field(pattern=r"^(?!x)\w+\Z")


class Seen(BaseModel):
    text: str


def project_for(model, key, folder):
    """Its one handler says what it was given, in `with` or in `config`."""

    def look(args, ctx: Context) -> Seen:
        return Seen(text=repr(args if key == "with" else ctx.config))

    look.__annotations__["args"] = model if key == "with" else ByName
    registry = Registry()
    registry.handler("t.look", version=1, effect="pure", config=model if key == "config" else None)(look)
    return Project(folder, registry)


def flow(key, given):
    steps = {"a": {"uses": "t.look@1", key: given}}
    return {"name": "flow", "steps": steps, "output": "${{ steps.a.output.text }}"}


@pytest.mark.parametrize("key", ["with", "config"])
@pytest.mark.parametrize(
    ("model", "given"),
    [
        (Choices, {"login": "ada"}),
        (Choices, {"who": ["ada"], "n": 5, "labels": ["a"]}),
        (ByName, {"order_id": "A1"}),
        (ByName, {"orderId": "A1"}),
        (Nested, {"orders": [{"order_id": "A1"}, {}], "point": {"x_mm": 2}, "row": {"code": "x"}}),
        (Nested, {"pet": {"kind": "cat", "nick": "é1"}}),
        (Texts, {"word": "é1", "letters": ["É٣"], "code": "ABC", "trimmed": " ab "}),
        (Lookahead, {"word": " é "}),
    ],
)
def test_what_the_model_accepts_is_published_and_arrives(tmp_path, model, given, key):
    with project_for(model, key, tmp_path) as project:
        project.publish(flow(key, given))
        assert project.run("flow").output == repr(model.model_validate(given))
        assert validator_for(project.engine.schema()).is_valid(flow(key, given))


@pytest.mark.parametrize("key", ["with", "config"])
@pytest.mark.parametrize(
    ("model", "given", "cause"),
    [
        (Choices, {}, 'required key "user"'),
        (Choices, {"login": 1}, "Expected text"),
        (Choices, {"logni": "ada"}, 'Did you mean "login"'),
        (Choices, {"user": "ada", "size": 1, "n": 2}, "name the same field"),
        (Nested, {"by_alias": 1}, "not expected here"),
        (Nested, {"pet": {"kind": "cat", "nick": "a b"}}, "pattern|not allowed"),
        (Texts, {"word": "a b"}, "pattern"),
        (Texts, {"word": "abcd"}, "maxLength: 3"),
        (Texts, {"trimmed": " abc "}, "maxLength: 2"),
        (Lookahead, {"word": "xy"}, "pattern"),
    ],
)
def test_what_the_model_refuses_or_would_drop_is_refused(tmp_path, model, given, cause, key):
    with project_for(model, key, tmp_path) as project, pytest.raises(InvalidFile, match=cause):
        project.publish(flow(key, given))
