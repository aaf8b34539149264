"""What a long list keeps in its state, and what it stores apart. Costs are counted, never timed."""

import json

import pytest

from support.missions import call, each, failure, undone_by
from support.paging import eager_paging
from support.world import on_sqlite, sleep, step, wait
from tickseal import verify_export
from tickseal.base.values import value_hash
from tickseal.journal import chain
from tickseal.run import lists, signals

ROWS = each("${{ input.rows }}", 1)
COMPENSATED = ROWS | {"compensate": {"uses": "t.add@1", "with": {"n": "${{ item.n }}"}}}
WAYS = {
    "sleep": (sleep("1s"), lambda world, run, n: world.clock.advance("1s")),
    "signal": (wait("go"), lambda world, run, n: world.engine.signal(run, "go", id=f"event-{n:040}")),
    "approval": (step("core.approval@1", message="Go?"), lambda world, run, n: world.approve(run, f"a[{n}]")),
    "child": (call("napper"), lambda world, run, n: world.clock.advance("1s")),
}


@on_sqlite
@pytest.mark.parametrize("way", WAYS)
def test_waking_an_item_reads_no_more_in_a_longer_list(world, monkeypatch, way):
    """The sizes are about a sixteenth of the real ones, so that a short test shows what a long list does."""
    monkeypatch.setattr(chain, "TAIL_BYTES_MIN", 4000)
    monkeypatch.setattr(lists, "PAGE_BYTES_MIN", 2000)
    monkeypatch.setattr(lists, "STORED_AT_ONCE_MIN", 2)
    monkeypatch.setattr(signals, "KEYS_STORED_AT_ONCE_MIN", 16)
    monkeypatch.setattr(signals, "BUCKET_KEYS_MIN", 32)
    monkeypatch.setattr("tickseal.run.values.INLINE_BYTES_MAX", 200)
    store, sizes = type(world.store), []
    read, blob = store.read, store.blob

    def counted_read(*given):
        for page in read(*given):
            sizes.extend(len(record.body) for record in page)
            yield page

    def counted_blob(*given):
        sizes.append(len(data := blob(*given)))
        return data

    def bytes_for_each_item(count):
        world.engine.publish({"name": "napper", "steps": {"nap": sleep("1s")}})
        body, wake = WAYS[way]
        rows = [{"n": n, "note": "x" * 300} for n in range(count)]
        run = world.start({"a": body | COMPENSATED}, {"rows": rows}, id=f"r{count}")
        world.tick()
        sizes.clear()
        for n in range(count):
            world.restart()  # so that nothing is cached
            wake(world, run, n)
            world.tick()
        used = sum(sizes) / count
        assert world.engine.status(run).state == "completed"
        return used

    monkeypatch.setattr(store, "read", counted_read)
    monkeypatch.setattr(store, "blob", counted_blob)
    assert bytes_for_each_item(200) < 2 * bytes_for_each_item(40)  # five times, if it grew


def test_a_list_that_was_stored_in_pages_keeps_its_order_and_is_compensated_newest_first(world):
    rows = [{"n": n} for n in range(6)]
    steps = {"a": step(keys=COMPENSATED, n="${{ item.n }}"), "b": step("core.fail@1", ["a"], message="no")}
    with eager_paging():
        status = world.run(steps, {"rows": rows})
        assert world.engine.audit_verify(status.run_id).ok
    assert {"items_stored", "compensable_recalled"} <= {
        e.type for e in world.engine.history(status.run_id).items
    }
    assert [output["n"] for output in status.steps["a"].output] == [1, 2, 3, 4, 5, 6]
    assert [seen["n"] for seen in world.calls()] == [0, 1, 2, 3, 4, 5, 5, 4, 3, 2, 1, 0]
    assert status.steps["a"].items == {"compensated": 6}
    assert world.engine.step(status.run_id, "a").input == rows


def test_a_list_is_not_shown_as_compensated_while_an_item_stands(world):
    undoing = undone_by(script="${{ item == 0 ? ['permanent'] : [] }}")
    status = world.run({"a": step(keys=each([0, 1], 1, **undoing)), "b": failure(["a"])})
    assert (status.steps["a"].state, status.steps["a"].items) == (
        "succeeded",
        {"succeeded": 1, "compensated": 1},
    )


@pytest.mark.parametrize("optional", [False, True])
def test_large_outputs_are_not_stored_again_as_a_list(world, optional):
    texts = ["x" * 9000, "small", "é" * 9000]
    steps = {"a": step(keys=each(texts, 2) | {"optional": optional}, text="${{ item }}")}
    outputs = [{"n": 1, "text": text} for text in texts]
    expected = [{"port": "success", "output": one, "error": None} for one in outputs] if optional else outputs
    with eager_paging():
        status = world.run(steps, output="${{ steps.a.output }}")
    assert json.dumps([status.output, status.steps["a"].output]) == json.dumps([expected, expected])
    assert status.steps["a"].output_hash == value_hash(expected)
    assert world.events(status.run_id, "step_succeeded")[-1].details["output"]["kind"] == "joined"
    assert verify_export(world.engine.audit_export(status.run_id), world.engine.public_keys()).ok


def test_a_signal_s_id_counts_once_after_it_has_left_the_state(world):
    with eager_paging():
        run = world.start(
            {"a": wait("go", **each([0, 1, 2, 3, 4], 1)), "b": step("core.fail@1", ["a"], message="no")}
        )
        for n in [0, 1, 0, 2, 1, 3, 0, 2, 3, 4]:
            world.engine.signal(run, "go", n, id=str(n))
            world.tick()
        assert world.events(run, "signal_keys_stored")
        assert [output["payload"] for output in world.engine.status(run).steps["a"].output] == [0, 1, 2, 3, 4]
        assert world.engine.audit_verify(run).ok


def test_each_run_owns_the_blobs_that_it_stores(world):
    runs = [world.start({"a": step()}, {"text": "x" * 9000}, id=name) for name in ("one", "two")]
    stored = [world.events(run, "run_started")[0].details["input"] for run in runs]
    assert [(ref["kind"], ref["owner"]) for ref in stored] == [("blob", "one"), ("blob", "two")]
    assert all(world.store.blob("default", "{owner}/{digest}".format_map(ref)) for ref in stored)
    assert world.store.blob("default", stored[0]["digest"]) is None
