"""A redrive neither repeats nor forgets an effect, whatever was edited between the versions."""

import pytest
from pydantic import BaseModel

from support.crashes import unverified
from support.missions import call, crawl, each, publish
from support.world import Args, Out, on_sqlite, sleep, step, value, wait, waits
from tickseal import Context
from tickseal.errors import Conflict, InvalidInput, NotFound

STOP = step("core.fail@1", message="Not yet.")


@pytest.fixture(autouse=True)
def handlers(world):
    """Adds `t.keyed`, which is idempotent, and `t.garbled`, whose output breaks its contract."""

    @world.registry.handler("t.keyed", version=1, effect="external", tier="T1", idempotent=True)
    def keyed(args: Args, ctx: Context) -> Out:
        return world._act(args, ctx)

    @world.registry.handler("t.garbled", version=1, effect="external", tier="T1", idempotent=False)
    def garbled(args: Args, ctx: Context) -> Out:
        world._act(args, ctx)
        return {"n": "many"}

    yield
    assert unverified(world) == []


def once(n, *needs, script=(), **keys):
    return step("t.once@1", needs, keys, n=n, script=list(script))


def keyed(n, *needs, script=(), **keys):
    return step("t.keyed@1", needs, keys, n=n, script=list(script))


def undo(n, uses="t.keyed@1"):
    return {"uses": uses, "with": {"n": n}}


def stopping(steps):
    """These steps, and then a failure."""
    return steps | {"stop": STOP | {"needs": list(steps), "join": "merge"}}


def failed(world, steps, **top_level):
    status = world.run(stopping(steps), **top_level)
    assert status.state == "failed"
    return status.run_id


def redriven(world, run, steps=None, **top_level):
    version = steps and world.engine.publish({"name": "flow", "steps": steps, **top_level}).version
    return world.ticked(world.engine.redrive(run, version).run_id)


def done(world):
    return [seen["n"] for seen in world.calls()]


def causes(status):
    return {wait.step: wait.change.cause for wait in status.waiting_for if wait.reason == "changed"}


def resolved(world, status, name, action, **options):
    [wait] = [wait for wait in status.waiting_for if wait.step == name]
    world.engine.resolve(status.run_id, name, action, attempt=wait.attempt, **options)
    return world.ticked(status.run_id)


def child_of(world, status, name):
    return world.engine.status(status.steps[name].child)


def payouts(rows, key=None, **keys):
    for_each = {"items": rows, **({"key": key} if key else {})}
    return {"pay": once("${{ item.cents }}", for_each=for_each, **keys)}


def test_items_are_known_by_value_and_twins_match_one_to_one(world):
    run = failed(world, {"pay": once("${{ item }}", **each([1, 2, 2, 3]))})
    status = redriven(world, run, {"pay": once("${{ item }}", **each([3, 2, 1, 2, 2]))})
    assert (status.state, sorted(done(world))) == ("completed", [1, 2, 2, 2, 3])
    assert [item["n"] for item in status.steps["pay"].output] == [4, 3, 2, 3, 3]


@on_sqlite
def test_the_twin_that_was_paid_is_the_one_that_stays(world):
    script = "${{ index == 0 ? ['permanent'] : [] }}"
    run = failed(world, {"pay": step("t.once@1", keys=each([5, 5]), n="${{ item }}", script=script)})
    status = redriven(world, run, {"pay": once("${{ item }}", **each([5]))})
    assert (status.state, len(world.calls())) == ("completed", 2)


@pytest.mark.parametrize("old_key", [None, "${{ item.id }}"])
def test_a_key_finds_a_mended_item_even_if_it_was_added_later(world, old_key):
    run = failed(world, payouts([{"id": "a", "cents": 1}, {"id": "b", "cents": 2}], old_key))
    rows = [{"id": "b", "cents": 20}, {"id": "a", "cents": 1, "note": "checked"}]
    status = redriven(world, run, payouts(rows, "${{ item.id }}"))
    assert (causes(status), status.steps["pay[1]"].inherited) == ({"pay[0]": "differs"}, True)
    change = status.waiting_for[0].change
    assert (change.input["n"], [effect.input["n"] for effect in change.effects]) == (20, [2])
    assert list(world.in_review()) == [status.run_id]


@on_sqlite
def test_a_repeated_key_fails_the_list_before_any_item_runs(world):
    steps = {"pay": once(1, for_each={"items": "${{ input.rows }}", "key": "${{ item.id }}"})}
    status = world.run(steps, {"rows": [{"id": 7}, {"id": 8}, {"id": "7"}]})
    assert ("Items 0 and 2 have the same key" in status.error.message, world.calls()) == (True, [])


@pytest.mark.parametrize(
    ("action", "options", "n", "calls"),
    [("keep", {}, 2, [1]), ("output", {"output": {"n": 9, "text": ""}}, 9, [1]), ("retry", {}, 6, [1, 5])],
)
def test_a_changed_step_waits_for_a_person_whose_word_is_remembered(world, action, options, n, calls):
    status = redriven(world, failed(world, {"pay": once(1)}), stopping({"pay": once(5)}))
    status = resolved(world, status, "pay", action, **options)
    assert (status.state, status.steps["pay"].output["n"]) == ("failed", n)
    status = redriven(world, status.run_id, {"pay": once(5)})
    assert (status.steps["pay"].output["n"], done(world)) == (n, calls)
    assert len({seen["key"] for seen in world.calls()}) == len(calls)
    assert [effect.input["n"] for effect in status.unclaimed] == calls[:-1]


@on_sqlite
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (keyed(1, compensate=undo(9)), keyed(2)),
        (keyed(1), keyed(2, compensate=undo(9))),
        (keyed(1), keyed(2, approval={})),
        (once(1), keyed(1)),
        (keyed(1), once(1)),
        (once(1), value(1)),
    ],
)
def test_a_step_is_consequential_if_it_was_or_is(world, before, after):
    run = failed(world, {"a": before}, on_failure="keep")
    assert (causes(redriven(world, run, {"a": after})), done(world)) == ({"a": "differs"}, [1])


@on_sqlite
def test_any_other_changed_step_runs_again_under_a_new_key(world):
    status = redriven(world, failed(world, {"a": keyed(1)}), {"a": keyed(2)})
    assert (status.state, status.unclaimed) == ("completed", [])
    assert len({seen["key"] for seen in world.calls()}) == 2


def test_what_came_after_compensated_work_waits_if_it_is_consequential(world):
    steps = {"charge": keyed(1, compensate=undo(9)), "mail": once(2, "charge"), "note": keyed(3, "charge")}
    status = redriven(world, failed(world, steps), steps)
    assert (causes(status), sorted(done(world))) == ({"mail": "follows_compensated"}, [1, 1, 2, 3, 3, 9])
    assert len({seen["key"] for seen in world.calls()}) == 6
    assert resolved(world, status, "mail", "keep").state == "completed"


def test_a_renamed_step_can_be_given_its_effect_and_is_then_undone_by_it(world):
    run = failed(world, {"pay": once(1, compensate=undo(9))}, on_failure="keep")
    status = redriven(world, run, stopping({"payout": once(1, compensate=undo(8))}))
    assert causes(status) == {"payout": "same_input"}
    status = resolved(world, status, "payout", "keep")
    assert (status.steps["payout"].state, done(world)) == ("compensated", [1, 9])


def test_one_resolve_releases_the_orphans_but_not_a_repeat(world):
    run = failed(world, payouts([{"id": "a", "cents": 1}, {"id": "b", "cents": 2}]))
    status = redriven(world, run, payouts([{"cents": 3}, {"cents": 4}, {"cents": 2}]))
    assert causes(status) == {"pay[0]": "orphan", "pay[1]": "orphan", "pay[2]": "same_input"}
    with pytest.raises(InvalidInput, match="--effect"):
        world.engine.resolve(status.run_id, "pay[0]", "keep")
    with pytest.raises(NotFound):
        world.engine.resolve(status.run_id, "pay[0]", "keep", effect="0" * 12)
    status = resolved(world, status, "pay[0]", "release")
    assert (causes(status), sorted(done(world))) == ({"pay[2]": "same_input"}, [1, 2, 3, 4])
    status = resolved(world, status, "pay[2]", "keep")
    assert [(effect.step, effect.input["n"]) for effect in status.unclaimed] == [("pay[0]", 1)]
    assert "pay[0]" in status.why[0]


@on_sqlite
def test_a_release_is_only_for_orphans_and_all_of_them_are_on_show(world):
    run = failed(
        world,
        {"pay": once("${{ item }}", **each([*range(8)])), "own": keyed(1, compensate=undo(9))},
        on_failure="keep",
    )
    status = redriven(world, run, {"own": keyed(2), "pay": once("${{ item }}", **each([100]))})
    assert [len(wait.change.effects) for wait in status.waiting_for if wait.step == "pay[0]"] == [8]
    assert any("8 in all" in sentence for sentence in status.why)
    with pytest.raises(InvalidInput, match="no orphan"):
        world.engine.resolve(status.run_id, "own", "release")


@on_sqlite
def test_one_effect_is_given_to_one_step(world):
    status = redriven(world, failed(world, {"pay": once(1)}), {"a": once(2), "b": once(3)})
    [effect] = status.waiting_for[0].change.effects
    world.engine.resolve(status.run_id, "a", "keep", effect=effect.id)
    with pytest.raises(Conflict, match="no longer unclaimed"):
        world.engine.resolve(status.run_id, "b", "keep", effect=effect.id)
    assert (world.ticked(status.run_id).state, done(world)) == ("completed", [1, 3])


@on_sqlite
def test_the_effect_of_the_other_branch_holds_up_this_one(world):
    def branches(condition):
        return {
            "if": step("core.branch@1", condition=condition),
            "card": once(1, "if.branch_true"),
            "bank": once(2, "if.branch_false"),
        }

    run = world.run(branches(True) | {"stop": STOP | {"needs": ["card"]}}).run_id
    assert causes(redriven(world, run, branches(False))) == {"bank": "orphan"}


@on_sqlite
def test_a_hold_ends_by_itself_when_the_effect_is_claimed(world):
    run = failed(world, {"b": once(1)})
    status = redriven(world, run, {"a": once(1), "nap": sleep("1h"), "b": once(1, "nap")})
    assert causes(status) == {"a": "same_input"}
    assert (world.after("1h", status.run_id).state, done(world)) == ("completed", [1, 1])


def test_a_step_that_moves_into_a_child_is_held_there(world):
    run = failed(world, {"pay": once(1)})
    publish(world, "inner", {"pay": once(1)})
    publish(world, "outer", {"inner": call("inner")})
    status = redriven(world, run, {"outer": call("outer")})
    inner = child_of(world, child_of(world, status, "outer"), "inner")
    assert (causes(inner), list(world.in_review())) == ({"pay": "same_input"}, [inner.run_id])
    resolved(world, inner, "pay", "keep")
    status = world.ticked(status.run_id)
    assert (status.state, status.unclaimed, done(world)) == ("completed", [], [1])


@on_sqlite
def test_a_release_in_one_child_frees_its_siblings(world):
    publish(world, "one", {"pay": once("${{ input.n }}")})

    def batch(items):
        return {"each": call("one", keys=each(items), n="${{ item }}")}

    status = redriven(world, failed(world, batch([1])), batch([2, 3]))
    first, second = (child_of(world, status, f"each[{index}]") for index in range(2))
    assert causes(first) == causes(second) == {"pay": "orphan"}
    resolved(world, first, "pay", "release")
    assert (world.ticked(status.run_id).state, sorted(done(world))) == ("completed", [1, 2, 3])


@on_sqlite
def test_children_with_the_same_constant_step_do_not_hold_each_other(world):
    def version(script):
        publish(
            world, "one", {"check": keyed("${{ input.n }}", script=()) | script, "post": once(0, "check")}
        )
        return {"each": call("one", keys=each([1, 2, 3]), n="${{ item }}")}

    fails_for_one = {"with": {"n": "${{ input.n }}", "script": "${{ input.n == 1 ? ['permanent'] : [] }}"}}
    run = world.run(version(fails_for_one)).run_id
    assert (
        crawl(
            world,
            world.engine.redrive(
                run, world.engine.publish({"name": "flow", "steps": version({})}).version
            ).run_id,
        ).state
        == "completed"
    )
    assert done(world).count(0) == 3


def test_a_child_keeps_its_history_when_its_input_and_version_change(world):
    publish(world, "order", stopping({"mail": once(1), "note": keyed("${{ input.n }}")}))
    run = world.run({"order": call("order", n=2)}).run_id
    publish(world, "order", {"mail": once(1), "note": keyed("${{ input.n }}")})
    status = redriven(world, run, {"order": call("order", n=3)})
    assert (status.state, sorted(done(world))) == ("completed", [1, 2, 3])


def paging(world, most, last=4, **more):
    output = {"done": f"${{{{ input.n >= {last} }}}}", "next": {"n": "${{ input.n + 1 }}"}}
    publish(world, "page", {"mail": once("${{ input.n }}"), **more}, output=output)
    return {"loop": step("core.loop@1", keys={"config": {"workflow": "page", "max_iterations": most}}, n=0)}


@pytest.mark.parametrize("more", [{}, {"added": value(1)}], ids=["same child", "newer child"])
def test_rounds_match_by_number(world, more):
    run = world.run(paging(world, 3)).run_id
    status = redriven(world, run, paging(world, 9, **more))
    assert (status.steps["loop"].output["iterations"], done(world)) == (5, [0, 1, 2, 3, 4])


@on_sqlite
def test_the_rounds_that_a_loop_no_longer_comes_to_are_listed(world):
    status = redriven(world, failed(world, paging(world, 9, last=2)), paging(world, 9, last=0))
    assert (status.state, [effect.input["n"] for effect in status.unclaimed]) == ("completed", [1, 2])


def test_an_effect_in_doubt_runs_under_its_key_or_waits(world):
    steps = {
        "a": keyed(1, script=["crash"], retry={"attempts": 1}),
        "b": once(2, script=["pending"] * 9, deadline="1m"),
    }
    run = world.run(steps).run_id
    status = redriven(
        world, run, {"a": keyed(1, script=["crash"], retry={"attempts": 2, "backoff": 0}), "b": steps["b"]}
    )
    assert (waits(status), len({seen["key"] for seen in world.calls("a")})) == ({"b": "outcome_unknown"}, 1)
    status = resolved(world, status, "b", "output", output={"n": 3, "text": ""})
    assert (status.state, len(world.calls("b"))) == ("completed", 1)


def test_an_output_that_cannot_be_stored_is_an_unknown_outcome(world):
    status = world.run({"pay": step("t.garbled@1")})
    assert waits(status) == {"pay": "outcome_unknown"}
    assert resolved(world, status, "pay", "output", output={"n": 1, "text": ""}).state == "completed"


@on_sqlite
def test_keep_is_refused_where_there_is_nothing_to_keep(world):
    class Receipt(BaseModel):
        receipt: str

    @world.registry.handler("t.once", version=2, effect="external", tier="T1", idempotent=False)
    def newer(args: Args, ctx: Context) -> Receipt:
        return Receipt(receipt="r")

    run = failed(world, {"a": once(1), "b": keyed(2, script=["crash"], retry={"attempts": 1}, optional=True)})
    status = redriven(world, run, {"a": once(1) | {"uses": "t.once@2"}, "b": keyed(3, approval={})})
    for name in ("a", "b"):
        with pytest.raises(InvalidInput, match="--output"):
            world.engine.resolve(status.run_id, name, "keep")
    assert resolved(world, status, "a", "output", output={"receipt": "r1"}).steps["a"].state == "succeeded"


def starting(run_id="o1", **bindings):
    return step("core.start@1", ["charge"], {"config": {"workflow": "other"}}, id=run_id, **bindings)


@pytest.mark.parametrize(
    ("name", "start", "expected"),
    [
        ("start", starting(), {}),
        ("start", starting(input={"n": 1}), {"start": "started"}),
        ("renamed", starting(), {"renamed": "same_input"}),
    ],
)
def test_a_redrive_knows_the_run_that_it_started(world, name, start, expected):
    publish(world, "other", {"a": value(1)})
    charge = {"charge": keyed(1, compensate=undo(9))}
    run = failed(world, charge | {"start": starting()})
    publish(world, "other", {"a": value(2)})
    status = redriven(world, run, charge | {name: start, "ship": keyed(2, name)})
    assert causes(status) == expected
    if expected:
        status = resolved(world, status, name, "keep")
    assert (status.state, done(world)) == ("completed", [1, 9, 1, 2])


def test_a_list_whose_failure_was_routed_stands_until_its_items_change(world):
    def booking(items):
        script = "${{ item == 1 ? ['retry_after'] : item == 2 ? ['permanent'] : [] }}"
        return {
            "book": step("t.keyed@1", keys=each(items), n="${{ item }}", script=script),
            "sorry": keyed(7, "book.error"),
        }

    failing = {"log": step("t.add@1", ["sorry"], script=["permanent"])}
    second = redriven(world, world.run(booking([1, 2]) | failing).run_id, booking([2, 1]) | failing)
    assert (second.steps["book"].state, second.steps["book"].inherited) == ("failed", True)
    third = redriven(world, second.run_id, booking([3]))
    assert ([effect.step for effect in third.unclaimed], third.steps["book"].state) == (
        ["sorry"],
        "succeeded",
    )


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_wait_that_runs_again_takes_its_signal_again(world, is_renamed):
    reserve = {"reserve": keyed(1) if is_renamed else keyed(1, compensate=undo(9))}
    run = world.start(stopping(reserve | {"paid": wait("paid", ["reserve"])}))
    world.engine.signal(run, "paid", id="evt")
    world.tick()
    name = "settled" if is_renamed else "paid"
    status = redriven(world, run, reserve | {name: wait("paid", ["reserve"])})
    for _ in range(2):
        world.engine.signal(run, "paid", id="evt")
    assert (world.ticked(status.run_id).state, len(world.events(status.run_id, "signalled"))) == (
        "completed",
        1,
    )


@on_sqlite
def test_a_repeat_that_comes_before_the_redrives_first_tick_counts_once(world):
    run = world.start(stopping({"one": wait("go")}))
    world.engine.signal(run, "go", id="evt")
    world.tick()
    version = world.engine.publish(
        {"name": "flow", "steps": {"one": wait("go"), "two": wait("go", ["one"])}}
    ).version
    new = world.engine.redrive(run, version).run_id
    world.engine.signal(run, "go", id="evt")
    assert waits(world.ticked(new)) == {"two": "event"}


def test_inherited_work_is_compensated_by_its_own_version_newest_first(world):
    steps = {
        "a": keyed(1, compensate=undo("${{ steps.a.output.n * 10 }}")),
        "b": keyed("${{ item }}", "a", compensate=undo("${{ item * 100 }}", "t.pay@1"), **each([3])),
        "c": keyed(4, "b"),
    }
    run = failed(world, steps, on_failure="keep")
    edited = {
        "new": keyed(5, compensate=undo(55)),
        "a": keyed(1, compensate=undo(0)),
        "c": keyed(4, compensate=undo(44)),
    }
    status = redriven(world, run, edited | {"hold": wait("go")})
    assert causes(status) == {"new": "orphan"}
    resolved(world, status, "new", "release")
    world.engine.cancel(status.run_id)
    assert waits(world.ticked(status.run_id)) == {"b[0].compensate": "approval"}
    world.approve(status.run_id, "b[0].compensate")
    status = world.ticked(status.run_id)
    assert (status.state, status.unclaimed, done(world)[3:]) == ("cancelled", [], [5, 55, 44, 300, 20])
    assert world.engine.audit_show(status.run_id, "b[0].compensate")[0].input == {"n": 300}


@on_sqlite
@pytest.mark.parametrize(("has_completed", "undone"), [(False, [9]), (True, [8])])
def test_an_unreached_childs_work_is_undone_by_its_steps_or_by_its_call(world, has_completed, undone):
    charge = {"charge": keyed(1, compensate=undo(9))}
    publish(world, "order", charge if has_completed else stopping(charge), on_failure="keep")
    run = failed(world, {"order": call("order", keys={"compensate": undo(8)})}, on_failure="keep")
    second = redriven(world, run, {"stop": STOP})
    assert (second.state, done(world)) == ("failed", [1, *undone])
    publish(world, "order", charge)
    assert redriven(world, second.run_id, {"order": call("order")}).state == "completed"
    assert (done(world), len({seen["key"] for seen in world.calls()})) == ([1, *undone, 1], 3)


@pytest.mark.parametrize("is_inherited", [False, True])
def test_work_that_may_have_happened_is_named_and_makes_a_dead_letter(world, is_inherited):
    charge = keyed(
        1, script=["crash"], compensate=undo(9), retry={"attempts": 2 - is_inherited, "backoff": "1h"}
    )
    run = world.ticked(world.start({"charge": charge}, on_failure="keep")).run_id
    if is_inherited:
        run = redriven(world, run, {"hold": wait("go")}).run_id
    world.engine.cancel(run)
    status = world.ticked(run)
    assert (status.state, [name.split()[0] for name in status.uncompensated]) == ("cancelled", ["charge"])
    assert (list(world.in_review()), done(world)) == ([run], [1])
    world.engine.dismiss(run)
    assert world.in_review() == {}


@on_sqlite
def test_large_values_and_the_names_of_a_blobs_fields_pass_through_a_redrive(world):
    big = "x" * 20_000
    steps = {
        "hash": step("t.once@1", keys={"compensate": undo(9)}, text=big),
        "bytes": keyed(2, compensate=undo(8)),
    }
    second = redriven(world, failed(world, steps), stopping(steps), on_failure="keep")
    third = redriven(world, second.run_id, {"hash": step("t.once@1", text=big + "y")})
    assert third.waiting_for[0].change.effects[0].input["text"] == big
    assert resolved(world, third, "hash", "keep").steps["hash"].output["text"] == big


def test_the_dry_run_tells_what_then_happens(world):
    publish(world, "order", stopping({"mail": once(1), "note": keyed(2)}))
    steps = {"a": once(3), "pay": once("${{ item }}", **each([4, 5])), "b": once(6)}
    run = world.run(steps | {"order": call("order", ["a", "pay", "b"])}).run_id
    publish(world, "order", {"mail": once(1), "note": keyed(7)})
    steps |= {"pay": once("${{ item }}", **each([5, 8])), "b": once(9), "order": call("order")}
    steps["reader"] = keyed("${{ steps.b.output.n }}", "b")
    version = world.engine.publish({"name": "flow", "steps": steps}).version
    plan = world.engine.plan_redrive(run, version)
    assert (sorted(plan.inherited), sorted(plan.runs)) == (
        ["a", "order:mail", "pay[0]"],
        ["order", "order:note"],
    )
    assert (plan.unknown, [effect.input["n"] for effect in plan.unclaimed]) == (["reader"], [4])
    assert world.engine.redrive_all("flow", version, dry_run=True).items[0].plan == plan
    assert list(world.in_review()) == [run]
    status = world.ticked(world.engine.redrive(run, version).run_id)
    assert (
        {wait.step: wait.change.cause for wait in plan.held}
        == causes(status)
        == {"b": "differs", "pay[1]": "orphan"}
    )


@on_sqlite
def test_the_dry_run_does_not_know_what_is_read_from_a_step_that_may_be_skipped(world):
    def steps(first):
        read = "${{ has(steps.fallback.output) ? 1 : 2 }}"
        rest = {
            "fallback": value(1, [f"{first}.error"]),
            "last": keyed(read, first, "fallback", join="merge"),
        }
        return {first: step(script=["permanent"]), **rest}

    run = world.run(steps("a") | {"z": step(needs=["last"], script=["permanent"])}).run_id
    version = world.engine.publish({"name": "flow", "steps": steps("b")}).version
    assert world.engine.plan_redrive(run, version).unknown == ["last"]


@on_sqlite
def test_a_child_is_told_a_command_that_works(world):
    publish(world, "inner", {"stop": STOP})
    publish(world, "outer", {"inner": call("inner")})
    status = world.run({"outer": call("outer")})
    inner = child_of(world, child_of(world, status, "outer"), "inner").run_id
    with pytest.raises(Conflict, match=f"tickseal redrive {status.run_id}$"):
        world.engine.redrive(inner)
    redriven(world, status.run_id, {"a": value(1)})
    with pytest.raises(Conflict, match=f"is completed.*tickseal status {status.run_id}~r1$"):
        world.engine.redrive(inner)


@on_sqlite
def test_a_signal_is_taken_again_after_a_redrive_in_which_it_did_not_come(world):
    steps = {"reserve": keyed(1, compensate=undo(9)), "paid": wait("paid", ["reserve"], timeout="1m")}
    run = world.start(stopping(steps))
    world.engine.signal(run, "paid", id="evt")
    world.tick()
    second = world.settle(redriven(world, run, steps).run_id)
    third = redriven(world, second.run_id).run_id
    world.engine.signal(third, "paid", id="evt")
    assert world.ticked(third).state == "completed"


@on_sqlite
def test_an_item_that_is_gone_holds_up_a_step_with_an_earlier_id(world):
    run = failed(world, {"pay": once("${{ item }}", **each([1, 2]))})
    status = redriven(world, run, {"apart": once(3), "pay": once("${{ item }}", **each([1]))})
    assert causes(status) == {"apart": "orphan"}


@on_sqlite
def test_a_loop_that_did_not_succeed_cannot_compensate_its_rounds_and_says_so(world):
    steps = paging(world, 2)
    status = world.run({"loop": steps["loop"] | {"compensate": undo(9)}})
    assert (status.uncompensated, done(world)) == (["loop"], [0, 1])


def booking(world, n, *more):
    publish(world, "book", {"book": keyed("${{ input.n }}")} | dict.fromkeys(more, keyed(7)))
    return {"book": call("book", keys={"compensate": undo(n * 10)}, n=n)}


@on_sqlite
@pytest.mark.parametrize(
    ("action", "calls", "uncompensated"), [("keep", [1, 10], []), ("retry", [1, 2, 20], ["book"])]
)
def test_a_calls_compensate_follows_what_its_child_really_did(world, action, calls, uncompensated):
    run = failed(world, booking(world, 1), on_failure="keep")
    status = redriven(world, run, stopping(booking(world, 2)))
    child = child_of(world, status, "book")
    assert causes(child) == {"book": "differs"}
    resolved(world, child, "book", action)
    assert (world.ticked(status.run_id).uncompensated, done(world)) == (uncompensated, calls)


@on_sqlite
def test_an_item_whose_child_only_adds_work_is_compensated_once(world):
    def listed(*more):
        return stopping({"book": booking(world, 1, *more)["book"] | each([0])})

    status = redriven(world, world.run(listed(), on_failure="keep").run_id, listed("note"))
    assert (status.uncompensated, done(world)) == ([], [1, 7, 10])


@on_sqlite
def test_a_call_whose_child_only_adds_work_is_compensated_once(world):
    run = failed(world, booking(world, 1), on_failure="keep")
    second = redriven(world, run, stopping(booking(world, 1, "note")), on_failure="keep")
    assert (redriven(world, second.run_id, {"stop": STOP}).uncompensated, done(world)) == ([], [1, 7, 10])


@on_sqlite
def test_an_effect_in_doubt_whose_gate_is_rejected_is_an_orphan(world):
    pay = {"pay": step("t.pay@1", keys={"retry": {"attempts": 1}}, n=1, script=["crash"])}
    run = world.ticked(world.start(pay)).run_id
    world.approve(run, "pay")
    world.tick()
    status = redriven(world, run, pay | {"other": step("t.pay@1", ["pay.rejected"], n=2)})
    world.reject(status.run_id, "pay")
    assert causes(world.ticked(status.run_id)) == {"other": "orphan"}
    world.engine.cancel(status.run_id)
    assert [effect.in_doubt for effect in world.ticked(status.run_id).unclaimed] == [True]


@on_sqlite
def test_an_orphan_that_can_be_foreseen_holds_a_step_that_comes_before_it(world):
    def later(condition):
        return {
            "if": step("core.branch@1", ["nap"], condition=condition),
            "nap": sleep("1m"),
            "old": once(1, "if.branch_true"),
        }

    run = world.run(later(True) | {"stop": STOP | {"needs": ["old"]}}).run_id
    assert causes(redriven(world, run, later(False) | {"nap": sleep("1h"), "new": once(2)})) == {
        "new": "orphan"
    }


@on_sqlite
def test_a_compensated_step_is_held_by_what_was_done_under_another_name_since(world):
    charge = once(1, compensate=undo(9))
    second = redriven(
        world, failed(world, {"charge": charge}), stopping({"renamed": charge}), on_failure="keep"
    )
    assert (causes(redriven(world, second.run_id, {"charge": charge})), done(world)) == (
        {"charge": "same_input"},
        [1, 9, 1],
    )


@on_sqlite
def test_an_added_twin_does_not_wait_for_one_behind_it(world):
    run = failed(world, {"pay": once("${{ item }}", **each([2, 1], 1))})
    assert redriven(world, run, {"pay": once("${{ item }}", **each([1, 1, 2], 1))}).state == "completed"


@on_sqlite
def test_a_start_under_another_id_lists_the_first(world):
    publish(world, "other", {"a": value(1)})
    run = failed(world, {"charge": value(1), "start": starting()})
    status = redriven(world, run, {"charge": value(1), "start": starting("o2")})
    assert [effect.input["id"] for effect in status.unclaimed] == ["o1"]


@on_sqlite
def test_a_new_timeout_counts_from_when_the_wait_began(world):
    run = world.run({"hear": wait("go", timeout="1h"), "stop": STOP}).run_id
    world.clock.advance("2h")
    new = redriven(world, run, {"hear": wait("go", timeout="3h")}).run_id
    assert (world.after("59m", new).state, world.after("1m", new).state) == ("waiting", "failed")


@on_sqlite
def test_a_loops_earlier_compensation_undoes_the_rounds_that_it_no_longer_comes_to(world):
    def looping(last):
        return {
            "loop": paging(world, 9, last)["loop"]
            | {"compensate": undo("${{ steps.loop.output.iterations * 10 }}")}
        }

    second = redriven(world, failed(world, looping(1), on_failure="keep"), stopping(looping(0)))
    assert (redriven(world, second.run_id, looping(1)).state, done(world)) == ("completed", [0, 1, 20, 0, 1])


@on_sqlite
def test_an_effect_is_not_given_away_while_its_own_step_waits(world):
    status = redriven(world, failed(world, {"a": once(1)}), {"a": once(2), "b": once(1)})
    with pytest.raises(Conflict, match="Step a may yet claim"):
        world.engine.resolve(status.run_id, "b", "keep")
    status = resolved(world, resolved(world, status, "a", "retry"), "b", "keep")
    assert (status.state, status.unclaimed, done(world)) == ("completed", [], [1, 2])


@on_sqlite
def test_a_renamed_call_whose_effect_was_kept_is_not_compensated_twice(world):
    run = failed(world, booking(world, 1), on_failure="keep")
    status = redriven(world, run, stopping({"renamed": booking(world, 1)["book"]}))
    resolved(world, child_of(world, status, "renamed"), "book", "keep")
    assert (world.ticked(status.run_id).uncompensated, done(world)) == ([f"book of run {run}"], [1, 10])


@on_sqlite
def test_the_rounds_that_one_item_no_longer_comes_to_hold_up_the_next_item(world):
    def looping(last, items):
        loop = paging(world, 9, last)["loop"]
        return {"loop": loop | each(items, 1) | {"with": {"n": "${{ item }}"}}}

    run = failed(world, looping(1, [0]))
    status = redriven(world, run, looping(0, [0, 5]))
    assert causes(child_of(world, status, "loop[1]")) == {"mail": "orphan"}
