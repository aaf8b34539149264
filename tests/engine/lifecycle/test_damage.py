"""One damaged document, head or receiver stops no other run. Hints mend, and authority fails closed."""

import sqlite3
from contextlib import closing

import pytest

from support import tamper
from support.crashes import before
from support.world import sleep, step, waits
from tickseal import Engine
from tickseal.errors import Conflict, Corrupt
from tickseal.store.dynamodb_items import document_key, encode, head_key
from tickseal.store.port import DocumentKey

KEYED = {
    "steps": {"enter": step(), "nap": sleep("1h", ["enter"])},
    "name": "keyed",
    "concurrency": {"max": 2},
}
WRONG_SHAPE = b'{"holders": 1, "admitting": null, "times": ["0 * * * *", "UTC"], "until": "soon"}'

each_damage = pytest.mark.parametrize(
    ("location", "body"),
    [
        *(("sqlite", body) for body in (b"{", b"\xff", b"[]", b"-1", WRONG_SHAPE)),
        ("dynamodb", b"{"),
        ("dynamodb", None),
    ],
    indirect=["location"],
)


def update_item(world, key, **values):
    """Set attributes in DynamoDB's own form, or with None remove them."""
    from support.aws import FakeAws

    updates = {name: {"Value": value} if value else {"Action": "DELETE"} for name, value in values.items()}
    client = FakeAws.current.client("dynamodb")
    client.update_item(TableName=world.store.table, Key=encode(key), AttributeUpdates=updates)


def sql(world, statement, *values):
    with closing(sqlite3.connect(world.location)) as database, database:
        database.execute(statement, values)


def damage(world, kind, body, prefix=""):
    """Replace the bodies, and nothing else. With None, they point to an object that the bucket lacks."""
    keys = [document.key for document in world.store.documents("default", kind, prefix)]
    assert keys
    for key in keys:
        if world.location.startswith("dynamodb://"):
            spilled = None if body else {"S": "sha256:gone"}
            update_item(world, document_key(key), b=body and {"B": body}, spilled=spilled)
        else:
            sql(world, "UPDATE documents SET body = ? WHERE kind = ? AND name = ?", body, kind, key.name)


def tick_beside_a_healthy_run(world):
    run = world.start({"other": step()}, name="healthy")
    report = world.tick()
    assert world.engine.status(run).state == "completed"
    return report


def entered(world):
    return sorted(call["run"] for call in world.calls("enter"))


def start_keyed(world, ids):
    world.engine.publish(KEYED)
    for run in ids:
        world.engine.start("keyed", id=run)


@each_damage
def test_a_schedule_mends_itself_and_loses_no_slot(world, body):
    world.engine.publish({"name": "timed", "steps": {"enter": step()}, "schedule": {"cron": "0 * * * *"}})
    damage(world, "schedule", body)
    for _ in range(2):
        world.clock.advance("61m")
        assert tick_beside_a_healthy_run(world).notes == []
    assert entered(world) == ["timed~20300101T010000Z", "timed~20300101T020000Z"]


@each_damage
def test_a_place_in_a_queue_keeps_its_turn_and_its_limit(world, body):
    start_keyed(world, "abc")
    damage(world, "queue", body)
    start_keyed(world, "d")
    assert (tick_beside_a_healthy_run(world).notes, entered(world)) == ([], ["a", "b"])
    assert world.settle("d", "3h", "1h").state == "completed"


@each_damage
def test_the_holders_of_a_key_are_rebuilt_and_never_exceeded(world, body):
    start_keyed(world, "ab")
    world.tick()
    damage(world, "holders", body)
    start_keyed(world, "c")
    assert (tick_beside_a_healthy_run(world).notes, entered(world)) == ([], ["a", "b"])
    assert world.settle("c", "3h", "1h").state == "completed"


def test_holders_that_cannot_be_rebuilt_admit_nobody_until_the_fix_is_made(world):
    start_keyed(world, "a")
    world.tick()
    damage(world, "holders", b"{")
    tamper.remove(world, "a", 1)
    start_keyed(world, "b")
    [note] = tick_beside_a_healthy_run(world).notes
    assert (note.endswith("tickseal dismiss a"), entered(world)) == (True, ["a"])
    world.engine.dismiss("a")
    world.after("1m", "b")
    assert entered(world) == ["a", "b"]


@each_damage
def test_a_record_of_what_is_disabled_holds_its_workflow_until_it_is_enabled(world, body):
    run = world.start({"enter": step()})
    world.engine.disable("flow@1", "Wrong.")
    damage(world, "disabled", body)
    tick_beside_a_healthy_run(world)
    status = world.engine.status(run)
    assert (waits(status), "damaged" in status.why[0]) == ({"enter": "blocked"}, True)
    world.engine.enable("flow@1")
    with pytest.raises(Conflict, match=r"damaged.*tickseal enable flow$"):
        world.engine.start("flow")
    world.engine.enable("flow")
    assert world.ticked(run).state == "completed"


@each_damage
def test_a_version_stops_its_own_runs_and_schedule_until_it_is_restored(world, body):
    run = world.start({"enter": step()}, schedule={"cron": "0 * * * *"})
    [good] = world.store.documents("default", "version")
    damage(world, "version", body)
    world.restart()
    world.clock.advance("1h")
    notes = tick_beside_a_healthy_run(world).notes
    assert (["Restore" in note for note in notes], entered(world)) == ([True, True], [])
    assert [each.workflow for each in world.engine.workflows()] == ["healthy"]
    with pytest.raises(Corrupt, match="Restore"):
        world.engine.start("flow")
    world.store.put_document(good.key, good.body, good.revision)
    world.after("15m", run)
    assert entered(world) == [run, "flow~20300101T010000Z"]


@pytest.mark.parametrize("key", [("queue", "stray"), ("schedule", "unpublished"), ("unknown", "x")])
def test_a_stray_document_in_the_index_stops_nothing(world, key):
    world.store.put_document(DocumentKey("default", *key), b"{}", 0, 0)
    tick_beside_a_healthy_run(world)


@pytest.mark.parametrize(
    "field", ["workflow", "version", "state", "tip_seq", "tip_hash", "live", "snapshot_seq"]
)
def test_a_head_with_a_damaged_field_is_still_listed_and_run(world, field):
    run = world.start({"enter": step()})
    if world.location.startswith("dynamodb://"):
        update_item(world, head_key(tamper.key_of(run)), **{field: {"NULL": True}})
    else:
        sql(world, f"UPDATE heads SET {field} = ?", "x" if field == "state" else b"\xff")
    assert [each.run_id for each in world.engine.runs().items] == [run]
    assert tick_beside_a_healthy_run(world).notes == []
    assert [each.state for each in world.engine.runs().items] == ["completed"] * 2


def test_an_entry_of_the_index_that_names_no_run_hides_no_other(world):
    if world.location.startswith("dynamodb://"):
        update_item(world, {"p": "stray", "s": "#"}, due_at={"N": "1.5"}, due_shard={"N": "0"})
    else:
        world.start({"enter": step()})
        sql(world, "UPDATE heads SET run_id = CAST(x'ff' AS TEXT)")
    tick_beside_a_healthy_run(world)


def test_a_gateway_that_raises_something_unexpected_only_delays_its_messages(world):
    run = world.start({"ask": step("t.pay@1"), "enter": step()})
    options = {"settings": world.engine.settings, "clock": world.clock}
    with Engine.open(world.location, world.registry, gateway=lambda *_: 1 / 0, **options) as engine:
        [note] = engine.run_workflow_tick().notes
    assert ("ZeroDivisionError" in note, world.engine.status(run).steps["enter"].state) == (True, "succeeded")
    world.after("5s", run)
    assert len(world.engine.approvals().items) == 1


@pytest.mark.parametrize("method", ["create", "delete_document"])  # to start a child, and to admit it
def test_a_receiver_in_the_store_that_raises_something_unexpected_only_delays_its_messages(world, method):
    start_keyed(world, "")
    parent = world.start({"c": step("core.call@1", keys={"config": {"workflow": "keyed"}})})
    healthy = world.start({"other": step()}, name="healthy")
    with before(world, method, lambda *_: 1 / 0):
        [note] = world.tick().notes
    assert ("ZeroDivisionError" in note, world.engine.status(healthy).state) == (True, "completed")
    assert world.settle(parent, "2h", "30m").state == "completed"


def test_a_place_that_is_made_due_keeps_its_turn(world):
    start_keyed(world, "abc")
    world.tick()
    [place] = world.store.documents("default", "queue")
    world.store.put_document(place.key, place.body, place.revision, 1)
    world.tick()
    assert world.store.due(1, 10) == []
    assert world.settle("c", "3h", "1h").state == "completed"
