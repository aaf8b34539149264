import os
import subprocess
import sys
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from tickseal.base.values import canonical, digest
from tickseal.catalog.builtins import BUILTINS
from tickseal.catalog.registry import Registry
from tickseal.catalog.schemas import normalised_schema


def handler_of(model, output=None, **options):
    def function(args: model, ctx) -> output: ...

    registry = Registry()
    options = {"effect": "external", "tier": "T1", "idempotent": True} | options
    registry.handler("a.b", version=1, **options)(function)
    return registry.get("a.b@1")


def fingerprint(*args, **options):
    return handler_of(*args, **options).contract.fingerprint


class Line(BaseModel):
    title: str
    price: Decimal
    parts: list["Line"] = []


class Note(BaseModel):
    description: str | None = None


class Basket(BaseModel):
    entries: list[Line | Note]
    kind: Literal["gift", "own"] = "own"


def test_fingerprints_are_pinned():
    """If this fails, an upgrade would block every waiting run. Mend the normalisation, not these values."""
    assert fingerprint(Basket, Basket) == (
        "sha256:c5c8ffcbb3f422ca5b0ea4276a2720c899b18f82cfefd7b903d154f7f8bb0647"
    )
    builtins = {uses: one.fingerprint for uses, one in BUILTINS.items()}
    assert digest(canonical([builtins.pop(f"core.{name}@1") for name in ("call", "loop", "start")])) == (
        "sha256:90b47e520561eff8c0945d67fa35a905000882ad758384907e872939a75b47b5"
    )
    assert digest(canonical(builtins)) == (
        "sha256:53cccd628ba59b6f9047e2ba9082009c7afdd4bd67c921dd2a4afcd312229e8d"
    )


def test_prose_names_and_order_do_not_move_a_fingerprint():
    class Row(BaseModel):
        """One row."""

        parts: list["Row"] = []
        price: Decimal = Field(description="In euros", examples=["1.50"], json_schema_extra={"x-ui": 1})
        title: str = Field(title="Name")

    class Cart(BaseModel):
        kind: Literal["own", "gift"] = "own"
        entries: list[Note | Row]

    assert fingerprint(Cart, Cart, timeout="5s") == fingerprint(Basket, Basket)


def test_every_change_of_meaning_moves_it():
    def model(**fields):
        return create_model("Model", **fields)

    base = model(title=str)
    inputs = [model(), base, model(description=str), model(title=int), model(title=str | None)]
    inputs += [model(title=(str, "a")), model(title=(str, "b")), model(title=(str, Field(min_length=1)))]
    inputs += [model(title=(dict, {"title": word})) for word in "ab"]
    inputs += [model(title=model(inner=model(leaf=kind))) for kind in (str, int)]
    inputs += [model(title=tuple[int, str]), model(title=tuple[str, int])]
    changes = [
        {"output": base},
        {"config": base},
        {"secrets": ["key"]},
        {"tier": "T2"},
        {"idempotent": False},
    ]
    changes += [{"ports": {"found": base}}, {"effect": "pure", "tier": "T0"}]
    found = [*map(fingerprint, inputs), *(fingerprint(base, **change) for change in changes)]
    assert len(set(found)) == len(found)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"allOf": [{"type": "string"}], "default": "a"}, {"type": "string", "default": "a"}),
        ({"enum": ["a"], "const": "a"}, {"const": "a"}),
        ({"type": "object", "additionalProperties": True}, {"type": "object"}),
        ({"type": "number", "minimum": 1.0}, {"type": "number", "minimum": 1}),
    ],
)
def test_other_spellings_of_one_schema_agree(one, other):
    assert canonical(normalised_schema(one)) == canonical(normalised_schema(other))


def test_an_output_is_described_as_it_is_dumped():
    model = create_model("Model", sender=(str, Field("me", serialization_alias="from")))
    assert handler_of(Note, model).contract.ports["success"] == {
        "type": "object",
        "properties": {"from": {"type": "string"}},
        "required": ["from"],
    }


SCRIPT = """
from pydantic import BaseModel
from tickseal.catalog.registry import Registry
class In(BaseModel):
    tags: set[str] = {"a", "b", "c", "d"}
    limit: float = float("inf")
registry = Registry()
@registry.handler("a.b", version=1, effect="pure")
def function(args: In, ctx) -> None:
    assert [tag for tag in args.tags if tag in {"w", "x", "y", "%s"}]
print(registry.get("a.b@1").contract.fingerprint, registry.get("a.b@1").code_digest)
"""


def test_digests_agree_across_processes_and_only_the_code_digest_follows_the_code():
    def digests(word, hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-c", SCRIPT % word], env=environment).split()

    first, again, edited = digests("z", "1"), digests("z", "2"), digests("q", "3")
    assert first == again
    assert (first[0] == edited[0], first[1] == edited[1], len(first[1])) == (True, False, 16)
