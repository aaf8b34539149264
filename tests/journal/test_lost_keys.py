"""Keys that a store has had are never replaced in silence, and their loss harms no run."""

import fcntl
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import pytest

from support.world import on_sqlite, step, value
from tickseal import Engine, Settings, TicksealError
from tickseal.journal.keys import ROLES
from tickseal.store.aws import parameter_prefix
from tickseal.store.port import RunKey

FLOW = {"name": "flow", "steps": {"a": step("t.pay@1")}}


def remove(world, names):
    if world.location.startswith("dynamodb://"):
        prefix = parameter_prefix(world.store.table).strip("/")
        for name in names:
            boto3.client("ssm").delete_parameter(Name=f"/{prefix}/{name}")
    else:
        path = Path(f"{world.location}.keys")
        entries = json.loads(path.read_text())["entries"]
        kept = {name: entry for name, entry in entries.items() if name not in names}
        path.write_text(json.dumps({"format": 1, "entries": kept}))


def held(world):
    return {
        name: world.vault.get(name) for name in world.vault.names("private") + world.vault.names("public")
    }


def due_run(world, tenant="default"):
    """A run that is approved and due, in a store where every role has signed."""
    engine = world.engine.acting(tenant=tenant)
    engine.publish(FLOW)
    run = engine.start("flow")
    engine.run_workflow_tick()
    engine.acting(actor="local:lead").approve(run, "a")
    return run


def assert_all_is_refused(world, run):
    engine = world.open()
    for act in (
        engine.run_workflow_tick,
        engine.create_keys,
        engine.public_keys,
        lambda: engine.status(run),
        lambda: engine.start("flow"),
        lambda: engine.publish({"name": "other", "steps": {"a": step()}}),
        lambda: engine.rotate_key("publisher"),
        lambda: engine.set_secret("a/b", "a secret"),
    ):
        with pytest.raises(TicksealError, match="Restore it"):
            act()
    assert len(list(world.store.documents("default", "contract"))) == 1
    assert world.in_review() == {}


@on_sqlite
@pytest.mark.parametrize("loss", ["missing", "no bytes", "another store's"])
def test_nothing_is_written_until_the_key_file_is_restored(world, tmp_path, loss):
    run, path = due_run(world), Path(f"{world.location}.keys")
    with Engine.open(tmp_path / "other.db", settings=Settings()) as other:
        other.create_keys()
    backup = path.read_bytes()
    left = {"missing": None, "no bytes": b"", "another store's": (tmp_path / "other.db.keys").read_bytes()}[
        loss
    ]
    path.unlink() if left is None else path.write_bytes(left)
    assert_all_is_refused(world, run)
    with pytest.raises(TicksealError, match="Restore it"):
        world.open().work(iter([False, True]).__next__)
    assert (path.read_bytes() if path.exists() else None) == left
    path.write_bytes(backup)
    assert world.ticked(run).state == "completed"


def test_an_emptied_vault_stays_empty(world):
    run = due_run(world)
    remove(world, held(world))
    assert_all_is_refused(world, run)
    assert held(world) == {}


def test_a_tick_sees_the_loss_in_a_tenant_that_it_does_not_act_for(world):
    run = due_run(world, "other")
    remove(world, held(world))
    with pytest.raises(TicksealError, match="Restore it"):
        world.open().run_workflow_tick()
    assert (held(world), world.store.head(RunKey("other", run)).review) == ({}, None)


@pytest.mark.parametrize("role", ROLES)
def test_one_missing_private_key_is_replaced_only_when_asked(world, role):
    run = due_run(world)
    remove(world, [f"private/{role}"])
    world.restart()
    before = held(world)
    with pytest.raises(TicksealError, match=f"tickseal keys --rotate {role}"):
        world.engine.create_keys()
    assert held(world) == before
    world.engine.rotate_key(role)
    assert (world.ticked(run).state, world.engine.audit_verify(run).ok) == ("completed", True)


@on_sqlite
def test_one_missing_public_key_sets_no_run_aside(world):
    due_run(world)
    remove(world, world.vault.names("public/operator"))
    with pytest.raises(TicksealError, match="public key operator/"):
        world.open().run_workflow_tick()
    assert world.in_review() == {}


def test_engines_that_make_a_new_store_at_once_share_its_keys(tmp_path):
    def work(number):
        with Engine.open(tmp_path / "new.db", settings=Settings()) as engine:
            engine.publish({"name": f"flow{number}", "steps": {"a": value(1)}})
            run = engine.start(f"flow{number}")
            engine.create_keys()
            return engine.audit_verify(run).ok

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [True] * 6


@on_sqlite
def test_where_fsync_stops_short_of_the_disk_the_file_and_its_folder_are_synced_fully(world, monkeypatch):
    synced = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda file, command: synced.append((os.fstat(file).st_ino, command)))
    world.vault.put("secrets/default/a", "value", replace=True)
    assert synced == [(path.stat().st_ino, 51) for path in (world.vault.path, world.vault.path.parent)]
