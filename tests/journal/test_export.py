import json
import sqlite3
from contextlib import closing

import pytest
from msgspec import Raw
from msgspec.structs import replace

from support.world import on_sqlite, step, value
from tickseal import verify_export
from tickseal.engine.delivery.outbox import Parcel
from tickseal.engine.delivery.to_runs import receive
from tickseal.errors import InvalidInput
from tickseal.journal.keys import ROLES, Keyring
from tickseal.run.messages import CallChild, Ended
from tickseal.run.refs import Inline


@pytest.fixture
def run(world):
    """It has a value in a blob, a record whose events are in a blob, a snapshot and a vote."""
    wide = {f"v{number}": value("y" * 8000) for number in range(9)}
    pay = step("t.pay@1", wide, text="${{ input.text }}")
    run = world.start(wide | {"pay": pay}, {"text": "x" * 9000})
    world.tick()
    world.approve(run, "pay")
    assert world.ticked(run).state == "completed"
    assert world.events(run, "snapshot_taken")
    return run


def test_an_export_verifies_offline_however_it_was_saved(world, run):
    lines, keys = list(world.engine.audit_export(run)), world.engine.public_keys()
    stored = world.engine.audit_verify(run)
    assert (stored.ok, stored.state) == (True, "completed")
    windows = [b"\xef\xbb\xbf" + lines[0], *(line.replace(b"\n", b"\r\n") for line in lines[1:]), b"\r\n"]
    rewritten = [json.dumps(json.loads(line)).encode() for line in lines]
    for saved in (lines, windows, rewritten):
        assert verify_export(saved, keys) == stored


@on_sqlite
def test_any_line_that_is_dropped_swapped_cut_or_changed_shows(world, run):
    lines, keys = list(world.engine.audit_export(run)), world.engine.public_keys()
    for at, line in enumerate(lines):
        before, after = lines[:at], lines[at + 1 :]
        copies = [before, before + after, [*before, b"[]", *after], [*before, line[:-9], *after]]
        for place in range(1, len(line) - 1, len(line) // 25):
            other = b"1" if line[place] == ord("0") else b"0"
            copies.append([*before, line[:place] + other + line[place + 1 :], *after])
        if not line.startswith(b'{"blob"'):  # the values of one record may come in any order
            copies += [[*before, line, line, *after], [*before, *after[:1], line, *after[1:]]][
                : 1 + bool(after)
            ]
        assert [number for number, copy in enumerate(copies) if verify_export(copy, keys).ok] == [], line[:80]


@on_sqlite
def test_only_the_given_keys_are_trusted(world, run):
    lines, keys = list(world.engine.audit_export(run)), world.engine.public_keys()
    assert len(keys) == len(ROLES)
    for signer in keys:
        others = {name: key for name, key in keys.items() if name != signer}
        assert "not among the trusted keys" in verify_export(lines, others).fault
    with pytest.raises(InvalidInput, match="not public keys"):
        verify_export(lines, {"engine/0": "zz"})


def test_a_run_goes_on_and_verifies_across_a_rotation_of_every_key(world):
    run = world.start({"pay": step("t.pay@1")})
    world.tick()
    for role in ROLES:
        Keyring(world.vault).create(role, replace=True)
    world.restart()
    world.approve(run, "pay")
    assert world.ticked(run).state == "completed"
    assert len({entry.signer for entry in world.events(run, "message_sent")}) == 2
    assert verify_export(world.engine.audit_export(run), world.engine.public_keys()).ok


def call(workflow, keys=None, **bindings):
    return step("core.call@1", keys={"config": {"workflow": workflow}, **(keys or {})}, **bindings)


@pytest.fixture
def family(world):
    """Two items call a child, which loops twice over a gated grandchild. It waits for the first votes."""
    schema = {
        "type": "object",
        "properties": {"n": {"type": "integer", "default": 0}, "text": {"type": "string"}},
    }
    output = {"done": "${{ steps.pay.output.n > 1 }}", "next": {"n": "${{ steps.pay.output.n }}"}}
    pay = step("t.pay@1", n="${{ input.n }}")
    world.engine.publish({"name": "leaf", "input": schema, "steps": {"pay": pay}, "output": output})
    loop = step("core.loop@1", keys={"config": {"workflow": "leaf", "max_iterations": 3}}, text="x" * 9000)
    world.engine.publish({"name": "middle", "steps": {"again": loop}})
    run = world.start({"each": call("middle", {"for_each": {"items": [0, 1]}})})
    world.tick()
    return run


def finish(world, run):
    while requests := world.engine.approvals().items:
        world.approve(requests[0].run_id, "pay")
        world.tick()
    assert world.engine.status(run).state == "completed"


def sections(lines):
    """The first and last line of each child."""
    starts, found = {}, []
    for at, line in enumerate(map(json.loads, lines)):
        if "child" in line:
            starts[line["child"]] = at
        elif "child_end" in line:
            found.append((starts[line["child_end"]], at + 1))
    return found


def test_an_export_holds_every_descendant_whether_running_or_ended(world, family):
    keys = world.engine.public_keys
    assert len(sections(world.engine.audit_export(family))) == 4
    assert verify_export(world.engine.audit_export(family), keys()).ok
    finish(world, family)
    lines, stored = list(world.engine.audit_export(family)), world.engine.audit_verify(family)
    assert len(sections(lines)) == 6
    assert (stored.ok, stored.run_id, verify_export(lines, keys())) == (True, family, stored)
    shown = world.engine.audit_show(family, "each[1]:again:pay")
    assert [(one.input["n"], one.outcome) for one in shown] == [(0, "approved"), (1, "approved")]


@on_sqlite
def test_a_child_that_is_dropped_swapped_stale_or_cut_shows(world, family):
    early = list(world.engine.audit_export(family))
    finish(world, family)
    late, keys = list(world.engine.audit_export(family)), world.engine.public_keys()
    children = [lines[start:end] for lines in (early, late) for start, end in sections(lines)]
    for lines in (early, late):
        for start, end in sections(lines):
            own = lines[start:end]
            assert "is missing" in verify_export(lines[:start] + lines[end:], keys).fault
            others = [other for other in children if other != own]
            renamed = [[own[0], *other[1:-1], own[-1]] for other in others]
            other_input = json.dumps(json.loads(own[0]) | {"input": '{"n":7}'}).encode()
            for forged in (*others, *renamed, own * 2, own[:-2] + own[-1:], [other_input, *own[1:]]):
                assert not verify_export(lines[:start] + forged + lines[end:], keys).ok


@on_sqlite
@pytest.mark.parametrize(
    ("news", "field", "forged", "fault"),
    [
        (CallChild, "input", Inline("0", Raw(b'{"n":7}')), "does not have the input"),
        (CallChild, "nonce", "0" * 64, "is not the child"),
        (Ended, "output", Inline("0", Raw(b"7")), "does not end with the result"),
    ],
)
def test_a_well_signed_child_must_still_match_its_parents_log(world, monkeypatch, news, field, forged, fault):
    def garble(ledger, recent, parcels):
        [(sender, envelopes)] = parcels
        garbled = [
            replace(one, message=replace(one.message, **{field: forged}))
            if type(one.message) is news
            else one
            for one in envelopes
        ]
        return receive(ledger, recent, [Parcel(sender, garbled)])

    monkeypatch.setattr("tickseal.engine.delivery.to_runs.receive", garble)
    world.restart()
    world.engine.publish({"name": "child", "input": {"type": "object"}, "steps": {"a": step()}})
    run = world.run({"sub": call("child")})
    assert world.engine.audit_verify(run.steps["sub"].child).ok
    assert fault in world.engine.audit_verify(run.run_id).fault


@on_sqlite
def test_a_stored_run_fails_with_a_lost_grandchild(world, family):
    lost = world.engine.approvals().items[0].run_id
    with closing(sqlite3.connect(world.location)) as database, database:
        database.execute("DELETE FROM heads WHERE run_id = ?", [lost])
    assert f"The child {lost}" in world.engine.audit_verify(family).fault


def test_a_redriven_child_verifies_with_both_parents(world):
    world.engine.publish({"name": "child", "steps": {"a": step(script=["permanent"])}})
    old = world.run({"sub": call("child")}).run_id
    new = world.settle(world.engine.redrive(old).run_id)
    assert world.engine.status(new.steps["sub"].child).redrive_of
    assert [world.engine.audit_verify(run).fault for run in (old, new.run_id)] == [None, None]
