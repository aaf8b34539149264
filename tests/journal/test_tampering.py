"""Whatever is changed in the store, nothing runs on it, and the run is listed with the cause."""

from itertools import count

import pytest

from support import tamper
from support.world import chain, on_sqlite, sleep, step
from tickseal.errors import Corrupt
from tickseal.run import snapshot
from tickseal.store.port import DocumentKey

VERSION = DocumentKey("default", "version", "flow/000000001")


def napping(world, before, **options):
    last = step(needs=["nap"], text="${{ input.text }}")
    run = world.start(
        before | {"nap": sleep("1h", [max(before)]), "last": last}, {"text": "x" * 9000}, **options
    )
    world.tick()
    return run


def with_snapshots(world):
    run = napping(world, {name: body | {"with": {"text": "y" * 7000}} for name, body in chain(12).items()})
    assert world.store.head(tamper.key_of(run)).snapshot_seq > 2
    return run


def input_blob(world, run):
    return "{owner}/{digest}".format_map(world.events(run, "run_started")[0].details["input"])


def change_version(world, _):
    version = world.store.document(VERSION)
    world.store.put_document(VERSION, version.body.replace(b"local:starter", b"local:lead"), 1)


def put_another_run_s_record(world, run):
    tamper.put(world, run, tamper.records(world, world.engine.start("flow", {"text": ""}))[0])
    world.engine.cancel(world.engine.runs(state="pending").items[0].run_id)


CHANGES = {
    "first record": (lambda w, run: tamper.edit(w, run, b"local:starter", b"local:lead"), "was changed"),
    "output": (lambda w, run: tamper.edit(w, run, b'"n":1', b'"n":7'), "was changed"),
    "last record": (lambda w, run: tamper.edit(w, run, b'"timer"', b'"retry"'), "signature is wrong"),
    "garbage": (lambda w, run: tamper.edit(w, run, b'{"at"', b"\xff"), "malformed"),
    "newer format": (lambda w, run: tamper.edit(w, run, b'"format":2', b'"format":3'), "Upgrade"),
    "gap": (lambda w, run: tamper.remove(w, run, 1), "missing or out of order"),
    "cut": (lambda w, run: tamper.remove(w, run, 3), "cut off"),
    "moved record": (put_another_run_s_record, "another run"),
    "head's tip": (lambda w, run: tamper.set_head(w, run, tip_hash="sha256:0"), "not the one last seen"),
    "head's snapshot": (lambda w, run: tamper.set_head(w, run, snapshot_seq=2), "holds none"),
    "blob": (lambda w, run: w.store.put_blob("default", input_blob(w, run), b"{}"), "match its hash"),
    "version": (change_version, "seal of flow@1 is not valid"),
    "no version": (lambda w, _: w.store.delete_document(VERSION, 1), "not published"),
}


@pytest.mark.parametrize("part", CHANGES)
def test_a_changed_run_stops_and_the_others_go_on(world, part):
    change, cause = CHANGES[part]
    run = napping(world, chain(2))
    change(world, run)
    healthy = world.start({"fine": step()}, name="other")
    world.restart()
    world.clock.advance("1h")
    report = world.tick()
    assert (cause in report.notes[0], report.more) == (True, False)
    assert cause in world.in_review()[run]
    assert (world.steps_called()[2:], world.engine.status(healthy).state) == (["fine"], "completed")
    if part != "head's snapshot":  # the whole log is sound, and those who read it need no pointer
        assert not world.engine.audit_verify(run).ok
    assert cause in world.engine.status(run).why[0]


def test_a_restored_run_goes_on_by_itself(world):
    run = napping(world, chain(2))
    original = tamper.edit(world, run, b'"n":1', b'"n":7')
    assert world.after("1h", run).error.kind == "corrupt"
    with pytest.raises(Corrupt):
        world.engine.cancel(run)
    tamper.put(world, run, original)
    assert (world.after("15m", run).state, world.in_review()) == ("completed", {})


def test_an_unreadable_run_can_be_dismissed(world):
    run = napping(world, chain(2))
    tamper.remove(world, run, 1)
    world.after("1h", run)
    world.engine.dismiss(run)
    world.clock.advance("1h")
    assert (world.tick().notes, world.in_review()) == (["No run was ready to move."], {})


def test_a_fault_found_behind_the_snapshot_stops_the_run(world):
    run = with_snapshots(world)
    original = tamper.edit(world, run, b'"n":1', b'"n":7')
    verification = world.engine.audit_verify(run)
    assert (verification.records, f"Record {original.seq} " in verification.fault) == (original.seq, True)
    world.clock.advance("1h")
    world.tick()
    assert (run in world.in_review(), world.calls("last")) == (True, [])

    tamper.put(world, run, original)
    assert world.after("15m", run).state == "completed"


@on_sqlite
def test_a_snapshot_that_is_not_the_fold_fails_the_audit(world):
    run = napping(world, chain(2))
    tamper.forge(
        world,
        run,
        "engine",
        {
            "type": "snapshot_taken",
            "format": snapshot.FORMAT,
            "state": {"kind": "inline", "hash": "sha256:0", "value": {}},
        },
    )
    assert "is not the fold" in world.engine.audit_verify(run).fault


@on_sqlite
def test_driving_a_run_that_is_set_aside_returns(world):
    run = world.start({"a": step(text="${{ input.text }}")}, {"text": "x" * 9000})
    world.store.put_blob("default", input_blob(world, run), b"{}")
    looks = count()
    world.engine.drive(run, should_stop=lambda: next(looks) > 100)
    assert next(looks) < 100
    assert "tickseal tick" not in " ".join(world.engine.status(run).why)
