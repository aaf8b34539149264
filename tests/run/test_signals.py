import pytest

from support.world import on_sqlite, sleep, step, wait, waits
from tickseal.errors import Conflict, InvalidInput, NotFound
from tickseal.run import signals


def payloads(status):
    return {name: each.output["payload"] for name, each in status.steps.items() if each.output}


def test_early_signals_are_kept_in_order_and_each_is_read_once(world):
    run = world.start(
        {"nap": sleep("1h"), "a": wait("go", ["nap"]), "b": wait("go", ["a"]), "c": wait("go", ["b"])}
    )
    world.engine.signal(run, "go", 1)
    world.tick()
    world.engine.signal(run, "go", 2)
    status = world.after("1h", run)
    assert (payloads(status), waits(status)) == ({"a": 1, "b": 2}, {"c": "event"})


def test_a_signal_wakes_one_wait(world):
    run = world.start({"b": wait("go"), "a": wait("go")})
    world.tick()
    world.engine.signal(run, "go", False)
    status = world.ticked(run)
    assert (payloads(status), waits(status)) == ({"a": False}, {"b": "event"})


def test_a_signal_sent_while_the_step_before_runs_is_kept(world):
    run = world.start({"a": step(), "b": wait("go", ["a"])})
    world.tick_with(lambda: world.open().signal(run, "go"))
    assert (world.engine.status(run).state, world.steps_called()) == ("completed", ["a"])


@pytest.mark.parametrize(("sent_after", "called"), [("59m", "paid"), ("1h", "chase")])
def test_the_time_of_sending_decides_and_not_that_of_the_tick(world, sent_after, called):
    run = world.start(
        {"a": wait("go", timeout="1h"), "paid": step(needs=["a"]), "chase": step(needs=["a.timeout"])}
    )
    world.tick()
    world.clock.advance(sent_after)
    world.engine.signal(run, "go")
    assert world.after("1d", run).state == "completed"
    assert world.steps_called() == [called]


def test_a_signal_counts_once_for_each_name_and_id(world):
    run = world.start({"a": wait("paid"), "b": wait("paid", ["a"]), "c": wait("shipped")})
    for name in ("paid", "paid", "shipped"):
        world.engine.signal(run, name, id="order-1")
    assert waits(world.ticked(run)) == {"b": "event"}


@on_sqlite
@pytest.mark.parametrize(
    "signal_id", [7, "", "\ud800", "x" * 10_000], ids=["int", "empty", "surrogate", "long"]
)
def test_an_id_that_is_no_short_text_is_refused(world, signal_id):
    run = world.start({"a": wait("go")})
    with pytest.raises(InvalidInput, match="signal's id"):
        world.engine.signal(run, "go", id=signal_id)


@on_sqlite
def test_a_wrong_signal_is_refused(world, monkeypatch):
    monkeypatch.setattr(signals, "EARLY_SIGNALS_MAX", 1)
    run = world.start({"a": wait("go", config={"signal": "go", "schema": {"type": "integer"}})})
    with pytest.raises(NotFound):
        world.engine.signal("nobody", "go", 1)
    with pytest.raises(InvalidInput, match="Send one of: go"):
        world.engine.signal(run, "og", 1)
    with pytest.raises(InvalidInput, match="wrong type"):
        world.engine.signal(run, "go", "one")
    world.engine.signal(run, "go", 1, id="first")
    with pytest.raises(Conflict, match="limit of 1 unread"):
        world.engine.signal(run, "go", 2)

    assert payloads(world.ticked(run)) == {"a": 1}
    with pytest.raises(Conflict, match="completed"):
        world.engine.signal(run, "go", 3)
    assert world.engine.signal(run, "go", 1, id="first").state == "completed"


@pytest.mark.parametrize(
    ("schema", "ending"), [({"type": "object"}, "r go"), ({"type": "integer"}, "r go --data JSON")]
)
def test_the_advised_command_asks_for_data_if_the_signal_needs_some(world, schema, ending):
    world.start({"a": wait("go", config={"signal": "go", "schema": schema})}, id="r")
    assert world.ticked("r").why[-1].endswith(f"tickseal signal {ending}")
