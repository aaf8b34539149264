"""A reader that sees only half of a transaction reads again, and judges no healthy run corrupt."""

from itertools import count

import pytest

from support import tamper
from support.world import chain, step, wait
from tickseal.errors import NotFound
from tickseal.journal import chain as chain_module

READERS = {
    "status": lambda world, run: world.engine.status(run).state == "waiting",
    "history": lambda world, run: world.events(run, "step_waiting"),
    "audit": lambda world, run: world.engine.audit_verify(run).ok,
    "vote": lambda world, run: world.approve(run, "pay").verdict == "approved",
}


def hide_record(world, monkeypatch, seq, reads=3):
    read, numbers = type(world.store).read, count()

    def partly(store, key, from_seq):
        hidden = seq if next(numbers) < reads else None
        pages = ([record for record in page if record.seq != hidden] for page in read(store, key, from_seq))
        return filter(None, pages)

    monkeypatch.setattr(type(world.store), "read", partly)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("which", ["tip_seq", "snapshot_seq"])
def test_a_head_is_seen_before_its_record(world, monkeypatch, reader, which):
    monkeypatch.setattr(chain_module, "TAIL_BYTES_MIN", 1500)
    run = world.start(chain(3) | {"pay": step("t.pay@1", ["s00002"])})
    world.tick()
    seq = getattr(world.store.head(tamper.key_of(run)), which)
    assert seq > 0
    hide_record(world, monkeypatch, seq)
    assert READERS[reader](world, run)
    assert world.in_review() == {}


def test_a_tick_sees_a_new_head_before_its_first_record(world, monkeypatch):
    run = world.start({"a": step()})
    hide_record(world, monkeypatch, 0)
    assert (world.ticked(run).state, world.in_review()) == ("completed", {})


def test_a_start_that_is_sent_twice_sees_the_first_record_before_the_head(world, monkeypatch):
    world.start({"a": wait("go")}, id="once")
    head, numbers = type(world.store).head, count()
    monkeypatch.setattr(type(world.store), "head", lambda *given: head(*given) if next(numbers) > 2 else None)
    assert world.engine.start("flow", id="once") == "once"


def test_a_record_that_stays_missing_is_reported_within_a_second(world, monkeypatch):
    run, began_at = world.start({"a": step()}), world.clock.now_ms()
    hide_record(world, monkeypatch, 0, reads=1000)
    assert "cut off" in world.engine.status(run).why[0]
    assert world.clock.now_ms() - began_at <= 1000


def test_a_run_that_does_not_exist_is_not_waited_for(world):
    began_at = world.clock.now_ms()
    with pytest.raises(NotFound):
        world.engine.status("nobody")
    assert world.clock.now_ms() == began_at
