"""Runs that release 0.1.0 left in mid-flight verify and finish, and their redrives repeat nothing."""

import hashlib
import json
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from frozen.missions import FROZEN_AT, PROGRAMS, open_engine, payouts
from support.world import waits
from tickseal import ManualClock

FOLDER = Path(__file__).with_name("format-1-missions")
LOOSE_TYPES = FOLDER.with_name("format-1-loose-types")
DIGESTS = {
    FOLDER: "37c481bcbfad3a97769c6aacb96ee44a2ef03004ae6bd272fbd840ac9479321c",
    LOOSE_TYPES: "db932e66409263d63ce96adc4fb7d989b559c7feec308a9b8531079a4d056b84",
}


class Thawed:
    def __init__(self, engine, clock, folder):
        self.engine, self._clock, self._folder = engine, clock, folder
        self.lead = engine.acting(actor="local:lead")

    def after(self, duration, run):
        self._clock.advance(duration)
        self.engine.run_workflow_tick()
        return self.engine.status(run)

    def calls(self, prefix):
        """For each piece of work, how often it was called and under how many keys."""
        keys = defaultdict(list)
        for what, key in map(json.loads, (self._folder / "calls.jsonl").read_text().splitlines()):
            if what.split()[0] == prefix:
                keys[what.removeprefix(prefix).strip()].append(key)
        return {what: (len(each), len(set(each))) for what, each in keys.items()}


@pytest.fixture
def thawed(tmp_path, request):
    shutil.copytree(getattr(request, "param", FOLDER), tmp_path, dirs_exist_ok=True)
    clock = ManualClock(FROZEN_AT)
    clock.advance("1m")
    with open_engine(tmp_path, clock, is_mended=True) as engine:
        yield Thawed(engine, clock, tmp_path)
        assert {engine.audit_verify(run.run_id).fault for run in engine.runs(limit=None).items} == {None}


@pytest.mark.parametrize("folder", DIGESTS, ids=lambda folder: folder.name)
def test_the_frozen_files_are_as_they_were_made(folder):
    assert (
        hashlib.sha256(b"".join(map(Path.read_bytes, sorted(folder.iterdir())))).hexdigest()
        == DIGESTS[folder]
    )


@pytest.mark.parametrize("thawed", [LOOSE_TYPES], indirect=True, ids=[""])
def test_runs_with_values_of_the_wrong_type_finish_with_the_keys_that_they_had(thawed):
    thawed.engine.signal("parent", "go")
    for run in ("parent", "retry", "redriven~r1", "voted"):
        assert thawed.after("2h", run).state == "completed"
    assert thawed.calls("retry") == {"number": (2, 1)}
    assert thawed.calls("redriven") == {"number": (1, 1)}


def test_unchanged_programs_keep_their_seals(thawed):
    for name, (steps, top_level) in PROGRAMS.items():
        sealed = thawed.engine.validate({"name": name, "steps": steps, **top_level})
        assert sealed.seal == thawed.engine.versions(name)[0].seal


def test_a_long_run_passes_over_its_old_snapshot_and_takes_a_new_one(thawed):
    def snapshots():
        return sum(event.type == "snapshot_taken" for event in thawed.engine.history("long").items)

    before = snapshots()
    thawed.engine.signal("long", "go")
    assert (thawed.after(0, "long").state, before > 0, snapshots()) == ("completed", True, before + 1)
    assert thawed.calls("long") == dict.fromkeys(map(str, [*range(120), 9000]), (1, 1))


def test_lists_retries_queues_and_limited_loops_finish(thawed):
    thawed.lead.approve_many("half", ["pay[1]", "pay[3]"])
    for run in ("queue", "queued"):
        thawed.engine.signal(run, "go")
    for _ in range(4):
        thawed.after("1h", "limited")
    runs = ("half", "retry", "queue", "queued", "limited")
    assert [thawed.engine.status(run).state for run in runs] == ["completed"] * 5
    assert (thawed.calls("half"), thawed.calls("retry")) == (dict.fromkeys("abcd", (1, 1)), {"": (2, 1)})
    assert (thawed.calls("round"), thawed.engine.status("limited").usage.cost) == (
        dict.fromkeys("0123", (1, 1)),
        0.4,
    )


def test_a_run_that_failed_on_a_payments_output_is_in_doubt(thawed):
    assert waits(thawed.after(0, thawed.engine.redrive("garbled").run_id)) == {"pay": "outcome_unknown"}
    assert thawed.calls("garbled") == {"": (1, 1)}


def test_a_failed_list_is_redriven_by_its_items(thawed):
    thawed.engine.publish({"name": "dropped", "steps": {"pay": payouts("dropped", ["cy", "ann"])}})
    assert thawed.after(0, thawed.engine.redrive("dropped", 2).run_id).state == "completed"
    assert thawed.calls("dropped") == {"ann": (1, 1), "cy": (1, 1)}


def test_a_redrive_that_no_tick_had_reached_pays_nobody_again(thawed):
    assert thawed.after(0, "pending~r1").state == "completed"
    assert thawed.calls("pending") == {"ann": (1, 1), "cy": (1, 1)}


def test_a_loop_that_was_redriven_before_goes_on_from_its_round(thawed):
    assert thawed.after(0, thawed.engine.redrive("paged~r1").run_id).state == "completed"
    assert set(thawed.calls("page").values()) == {(1, 1)}
    assert len(thawed.calls("page")) == 8


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_redrive_that_is_half_way_through_a_child_goes_on(thawed, is_cancelled):
    if is_cancelled:
        thawed.engine.cancel("halfway~r1")
    else:
        thawed.engine.signal(thawed.engine.status("halfway~r1").steps["order"].child, "go")
    status = thawed.after(0, "halfway~r1")
    assert status.state == ("cancelled" if is_cancelled else "completed")
    calls = thawed.calls("halfway")
    assert (calls["mail"], calls["charge"], calls["refund"][0]) == ((1, 1), (2, 2), 1 + is_cancelled)
    # That release had already sent the child's mail again, as it came after the refund.
    assert thawed.calls("order") == {"mail": (2, 2), "ship": (1, 1)}


def test_cancelling_a_redrive_compensates_what_it_had_not_reached(thawed):
    thawed.engine.cancel("kept~r1")
    assert thawed.after(0, "kept~r1").state == "cancelled"
    assert thawed.calls("kept") == {"charge": (1, 1), "refund": (1, 1)}
