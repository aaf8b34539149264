"""What someone with write access to the test's own store can do to it."""

import json
import sqlite3
from contextlib import closing

from tickseal.base.values import canonical, digest
from tickseal.journal.keys import Keyring
from tickseal.store.port import Record, RunKey


def key_of(run_id):
    return RunKey("default", run_id)


def records(world, run_id):
    return [record for page in world.store.read(key_of(run_id), 0) for record in page]


def remove(world, run_id, seq):
    if world.location.startswith("dynamodb://"):
        from support.aws import FakeAws
        from tickseal.store.dynamodb_items import encode, record_key

        key = encode(record_key(key_of(run_id), seq))
        FakeAws.current.client("dynamodb").delete_item(TableName=world.store.table, Key=key)
    else:
        with closing(sqlite3.connect(world.location)) as database, database:
            row = "SELECT (id << 32) + ? FROM heads WHERE run_id = ?"
            database.execute(f"DELETE FROM records WHERE id = ({row})", (seq, run_id))


def put(world, run_id, record):
    remove(world, run_id, record.seq)
    assert world.store.write(key_of(run_id), record)


def edit(world, run_id, old, new):
    """Change the first record that holds `old`, and return it as it was."""
    record = next(record for record in records(world, run_id) if old in record.body)
    put(world, run_id, record._replace(body=record.body.replace(old, new)))
    return record


def set_head(world, run_id, **fields):
    assert world.store.write(key_of(run_id), None, fields)


def forge(world, run_id, role, *events, signed_by=None):
    """Append a well-formed record in that role's name, and make the run due."""
    keyring, last = Keyring(world.vault), records(world, run_id)[-1]
    body = canonical(
        json.loads(last.body)
        | {
            "seq": last.seq + 1,
            "prev": digest(last.body + last.signature),
            "at": world.clock.now_ms(),
            "signer": keyring.signer(role).name,
            "events": events,
        }
    )
    record = Record(last.seq + 1, body, keyring.signer(signed_by or role).sign(body))
    assert world.store.write(key_of(run_id), record, {"due_at": world.clock.now_ms()})


def vote(world, run_id, step):
    """The event that the gateway would sign to approve this step."""
    first = records(world, run_id)[0]
    asked = [entry.details for entry in world.events(run_id, "step_waiting") if entry.step == step][-1]
    binding = {
        "first_hash": digest(first.body + first.signature),
        "seal": world.engine.status(run_id).seal,
        "step": step,
        "phase": "do",
        "request": asked["request"]["id"],
        "input_hash": asked["input"]["hash"],
    }
    verdict = {
        "verdict": "approved",
        "approver": "lead",
        "identity": "local:lead",
        "quorum": 1,
        "comment": "",
    }
    return {"type": "voted", "step": step, "binding": binding, "shown": asked["input"], **verdict}


def before_each_write(world, monkeypatch, hook):
    """Call `hook(events)` before any engine's store writes a record. It may raise, or play a rival."""
    write = type(world.store).write

    def hooked(store, key, record, *rest):
        if record:
            hook(json.loads(record.body).get("events", []))
        return write(store, key, record, *rest)

    monkeypatch.setattr(type(world.store), "write", hooked)
