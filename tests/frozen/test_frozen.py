"""This release opens, verifies and finishes the stores that earlier ones wrote."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from frozen.deployment import FROZEN_AT, open_engine
from frozen.dump import restore
from support.world import waits
from tickseal import ManualClock

DIGESTS = {
    "format-1": "564ee6332ef13471874ef529413cb6df7c6120cd88e1c19a2e972f2ecb7b9993",
    "format-2": "55b691bc568fbd80b32aad437814823bd81b626100dfafc0e76c388f06f991f5",
}

ENDED = {"finished": "completed", "failed": "failed", "cancelled": "cancelled"}
WAITING = {
    "timer": {"middle": "timer"},
    "signal": {"middle": "event"},
    "blob": {"middle": "event"},
    "snapshot": {"middle": "event"},
    "holder": {"middle": "event"},
    "approval": {"middle": "approval"},
    "parent": {"middle": "child"},
    "items": {"middle[1]": "approval", "middle[2]": "approval"},
    "unknown": {"middle": "outcome_unknown"},
}


@pytest.mark.parametrize("name", DIGESTS)
def test_the_frozen_files_are_as_they_were_made(name):
    files = [Path(__file__).with_name(name) / file for file in ("dynamodb.json", "state.db", "state.db.keys")]
    assert hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest() == DIGESTS[name]


def thaw(name, location, request):
    folder = Path(__file__).with_name(name)
    if location.startswith("dynamodb:"):
        restore(request.getfixturevalue("aws"), json.loads((folder / "dynamodb.json").read_bytes()))
    else:
        shutil.copyfile(folder / "state.db", location)
        shutil.copyfile(folder / "state.db.keys", f"{location}.keys")


def test_a_frozen_run_with_stored_pages_goes_on_from_them(location, request):
    thaw("format-2", location, request)
    with open_engine(location, ManualClock(FROZEN_AT), is_mended=True) as engine:
        kinds = {event.type for event in engine.history("paged").items}
        assert {"items_stored", "compensable_stored", "signal_keys_stored"} <= kinds
        for number in range(4):  # the first three are repeats
            engine.signal("paged", "go", number, id=str(number))
        engine.drive("paged")
        status = engine.status("paged")
        assert [output["payload"] for output in status.steps["middle"].output] == [0, 1, 2, 3]
        assert (status.error.message, status.steps["middle"].items) == ("9000", {"compensated": 4})
        assert engine.audit_verify("paged").ok


@pytest.mark.parametrize(("name", "runs"), [("format-1", 14), ("format-2", 15)])
def test_a_frozen_store_opens_verifies_and_finishes(location, request, name, runs):
    thaw(name, location, request)
    clock = ManualClock(FROZEN_AT)
    with open_engine(location, clock, is_mended=True) as engine:
        assert faults(engine) == [None] * runs
        check_as_frozen(engine)
        errors = {run: engine.attempts(run, "middle")[0].error.message for run in ("failed", "unknown")}

        for run in ("signal", "blob", "snapshot", "holder", "queued"):
            engine.signal(run, "go", 7)
        for asked in engine.approvals().items:
            engine.acting(actor="local:lead").approve(asked.run_id, asked.step)
        engine.resolve("unknown", "middle", "retry")
        redriven = engine.redrive("failed").run_id
        clock.advance("2h")
        engine.run_workflow_tick()

        [nightly] = engine.runs("nightly").items
        outputs = {}
        for run in [*WAITING, "queued", "finished", redriven, nightly.run_id]:
            status = engine.status(run)
            assert (status.state, status.output["n"]) == ("completed", 3), run
            assert len(engine.attempts(run, "first")) == (run != redriven)
            outputs[run] = status.output
        assert outputs["blob"]["input"] == {"text": "x" * 9000}
        assert outputs["approval"]["middle"]["n"] == 2**63 + 2
        assert [item["n"] for item in outputs["items"]["middle"]] == [11, 21, 31]
        assert outputs["parent"]["middle"]["n"] == 3
        # The failed attempts gave their idempotency keys as their errors.
        assert outputs[redriven]["middle"]["key"] in errors["failed"]
        assert outputs["unknown"]["middle"]["key"] in errors["unknown"]
        assert faults(engine) == [None] * (runs + 2)


def check_as_frozen(engine):
    assert engine.check_deploy() == []
    assert {run: engine.status(run).state for run in ENDED} == ENDED
    assert {run: waits(engine.status(run)) for run in WAITING} == WAITING
    assert list(waits(engine.status("queued")).values()) == ["capacity"]
    assert {run.run_id for run in engine.dead_letters().items} == {"failed", "unknown"}
    assert "snapshot_taken" in [event.type for event in engine.history("snapshot").items]


def faults(engine):
    return [engine.audit_verify(run.run_id).fault for run in engine.runs(limit=None).items]
