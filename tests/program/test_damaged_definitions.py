"""A damaged draft, layout or contract pin stops nothing else."""

import pytest

from support.world import Args, Out, step
from tickseal import Registry
from tickseal.errors import Conflict, Corrupt
from tickseal.store import dynamodb
from tickseal.store.port import DocumentKey

FLOW = {"name": "flow", "steps": {"a": step()}}
EDITED = FLOW | {"description": "edited"}


@pytest.fixture(params=[b"", b"\xff{", b"null", b'{"nodes": 5}'])
def damage(request, world):
    def write_over(kind, name):
        key = DocumentKey("default", kind, name)
        assert world.store.put_document(key, request.param, world.store.document(key).revision)

    return write_over


def save_everything(engine):
    engine.publish(FLOW)
    engine.save_draft("flow", "name: flow")
    engine.set_layout("flow", {"nodes": {"a": {"x": 1}}})


def test_a_damaged_draft_is_named_and_a_publish_replaces_it(world, damage):
    engine = world.engine
    save_everything(engine)
    damage("draft", "flow")
    with pytest.raises(Corrupt, match=r"The draft of flow is damaged.*tickseal publish FILE"):
        engine.draft("flow")
    assert engine.layout("flow").nodes["a"].x == 1
    engine.publish(EDITED)
    assert "edited" in engine.draft("flow").text


def test_a_publish_leaves_a_sound_draft_alone(world):
    save_everything(world.engine)
    world.engine.publish(EDITED)
    assert world.engine.draft("flow").text == "name: flow"


def test_a_damaged_layout_is_passed_over_and_can_be_replaced(world, damage):
    engine = world.engine
    save_everything(engine)
    damage("layout", "flow")
    assert engine.publish(EDITED).version == 2
    assert engine.layout("flow").nodes == engine.layout("flow@2").nodes == {}
    engine.set_layout("flow", {"nodes": {"a": {"x": 2}}})
    assert engine.layout("flow").nodes["a"].x == 2


def test_a_damaged_pin_is_rebuilt_from_the_versions_and_still_holds(world, damage):
    def add(args: Args, ctx) -> Out: ...

    changed = Registry()
    changed.handler("t.add", version=1, effect="external", tier="T1", idempotent=True)(add)
    world.engine.publish(FLOW)
    world.engine.publish({"name": "flow", "steps": {"a": step("t.once@1")}})
    damage("contract", "t.add@1")
    with pytest.raises(Conflict, match="differs from the one already published"):
        world.open(changed).publish(EDITED)
    assert world.engine.publish(EDITED).version == 3
    pin = world.store.document(DocumentKey("default", "contract", "t.add@1"))
    assert pin.body.decode() == world.registry.fingerprints()["t.add@1"]


@pytest.mark.parametrize("location", ["dynamodb"], indirect=True)
def test_bodies_that_are_lost_from_the_bucket_count_as_damage(world, aws, monkeypatch):
    engine, s3 = world.engine, aws.client("s3")
    with monkeypatch.context() as patch:
        patch.setattr(dynamodb, "INLINE_BYTES_MAX", 0)
        save_everything(engine)
    for kind in ("draft", "layout", "contract"):
        [lost] = s3.list_objects_v2(Bucket=aws.bucket, Prefix=f"default/documents/{kind}/")["Contents"]
        s3.delete_object(Bucket=aws.bucket, Key=lost["Key"])
    assert engine.layout("flow").nodes == {}
    assert engine.publish(EDITED).version == 2
    assert "edited" in engine.draft("flow").text
