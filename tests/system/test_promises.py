"""One test for each promise. `tests/mutations.py` shows that each fails without its guard."""

import hashlib
import json

import pytest
from pydantic import BaseModel, SecretStr

from support import tamper
from support.missions import call, publish
from support.world import Args, Out, chain, eventually, sleep, states, step, value, wait, waits
from tickseal import Registry
from tickseal.errors import Conflict, InvalidFile, Unavailable


def test_programmed_actions_only(world):
    with pytest.raises(InvalidFile, match=r"os\.system"):
        world.start({"a": step("os.system@1")})
    run = world.start({"a": step()})

    world.restart(Registry())
    status = world.ticked(run)
    assert (waits(status), status.steps["a"].attempts) == ({"a": "blocked"}, 0)
    assert "t.add@1 is not in this deployment's registry" in status.why[0]
    assert world.calls() == []


def test_no_runtime_plan_mutation(world):
    reply = "${{ 6 * 7 }}"
    steps = {
        "model": step(text="${{ input.reply }}"),
        "route": step(
            "core.switch@1", ["model"], {"config": {"cases": ["pay"]}}, value="${{ steps.model.output.text }}"
        ),
        "pay": step(needs=["route.pay"]),
        "file": step(needs=["route.default"], text="${{ steps.model.output.text }}"),
    }
    status = world.ticked(world.start(steps, {"reply": reply, "steps": {"extra": step()}}))
    assert world.steps_called() == ["model", "file"]
    assert status.steps["file"].output["text"] == reply
    assert status.steps.keys() == steps.keys()


def test_checkpoint_every_step(world, monkeypatch):
    def refuse_results(events):
        if any(event["type"] == "step_succeeded" for event in events):
            raise Unavailable("The disk is full.")

    run = world.start({"a": step(), "b": step(needs=["a"]), "c": step(needs=["b"])})
    with monkeypatch.context() as patch:
        tamper.before_each_write(world, patch, refuse_results)
        world.tick()
    assert world.steps_called() == ["a"]

    assert world.settle(run).state == "completed"
    [result, *_], leases = world.events(run, "step_succeeded"), world.events(run, "step_leased")
    assert result.details["output"]["hash"] == "sha256:" + hashlib.sha256(b'{"n":1,"text":""}').hexdigest()
    assert result.seq <= next(lease.seq for lease in leases if lease.step == "b")


def test_idempotent_retry(world):
    steps = {"a": step(keys={"retry": {"attempts": 4}}, script=["raise", "crash", "pending"]), "b": step()}
    run = world.start(steps)
    for _ in range(4):
        world.restart()
        status = world.after("3m", run)
    assert status.state == "completed"
    assert len(world.calls("a")) == 4
    assert len({call["key"] for call in world.calls("a")}) == 1

    world.ticked(world.start(steps))
    assert len({call["key"] for call in world.calls()}) == 4  # two steps in each of two runs


def test_leased_execution(world):
    run = world.start(
        {"a": step(script=["permanent"]), "b": wait("go", ["a"])}, output="${{ steps.a.output }}"
    )
    rival = world.open()

    def freeze_past_the_lease():
        eventually(world.calls)
        for _ in range(2):
            world.clock.advance("30s")
            rival.run_workflow_tick()
        assert len(world.calls()) == 1
        for _ in range(2):
            world.clock.advance("30s")
            rival.run_workflow_tick()

    world.tick_with(freeze_past_the_lease)
    assert [attempt.outcome for attempt in world.engine.attempts(run, "a")] == ["expired", "succeeded"]
    assert [entry.details["outcome"] for entry in world.events(run, "late_result")] == ["refused"]
    assert states(world.engine.status(run)) == {"a": "succeeded", "b": "waiting"}


def test_deterministic_dag(world):
    with pytest.raises(InvalidFile, match="cycle"):
        world.start({"a": step(needs=["b"]), "b": step(needs=["a"])})
    with pytest.raises(InvalidFile, match="nowhere"):
        world.start({"a": step(needs=["nowhere"])})

    world.restart(processes=1)
    world.run({"z": step(), "m": step(), "b": step(), "a": step(needs=["m"]), "c": step(needs=["b"])})
    assert world.steps_called() == ["b", "c", "m", "a", "z"]


def test_version_pinning(world):
    class Wider(Args):
        currency: str = "EUR"

    changed = Registry()

    @changed.handler("t.add", version=1, effect="pure")
    def add(args: Wider, ctx) -> Out:
        return world._act(args, ctx)

    run = world.start({"a": step(script=["raise"])})
    world.tick()
    world.restart(changed)
    status = world.after("1m", run)
    assert (waits(status), len(world.calls())) == ({"a": "blocked"}, 1)
    assert "contract of t.add@1 differs" in status.why[0]

    world.restart()
    assert world.ticked(run).state == "completed"


def test_fail_closed(world):
    failed = world.start({"a": step(script=["permanent"]), "b": step(needs=["a"])})
    status = world.ticked(failed)
    assert (status.state, status.error.step, status.error.message) == ("failed", "a", "no such order")

    swapped = world.start({"c": step(n=1234)}, name="other")
    seal = world.engine.status(swapped).seal
    world.store.put_blob("default", seal, world.store.blob("default", seal).replace(b"1234", b"9999"))
    world.restart()
    assert "does not match its hash" in world.ticked(swapped).why[0]
    assert world.steps_called() == ["a"]


def test_bounded_tick(world):
    world.start({f"v{number}": value(number) for number in range(9)}, name="values")
    report = world.tick(max_steps=5)
    assert (report.steps, report.more) == (5, True)
    assert world.tick(max_steps=5).steps == 4

    # Each step may take 60 s and takes 50, so a fourth would start at 150 s and could end at 210.
    world.start(chain(6))
    report = world.tick(max_seconds=200, observe=lambda *_: world.clock.advance("50s"))
    assert (len(world.calls()), report.more) == (3, True)


def test_dead_letter(world):
    run = world.start({"a": step(script=["raise"] * 3)})
    for _ in range(5):
        status = world.after("1d", run)
    assert (status.state, len(world.calls())) == ("failed", 3)
    assert "boom" in world.in_review()[run]


def test_audit_chain(world):
    run = world.start({"a": step(n=41), "pause": sleep("1h", ["a"]), "b": step(needs=["pause"])})
    world.tick()
    tip, transitions = "", []
    for record in tamper.records(world, run):
        body = json.loads(record.body)
        assert body["prev"] == tip
        tip = "sha256:" + hashlib.sha256(record.body + record.signature).hexdigest()
        transitions += [event["type"] for event in body["events"]]
    assert transitions == ["run_started", "step_leased", "step_succeeded", "step_waiting"]
    assert world.engine.audit_verify(run).tip == tip

    tamper.edit(world, run, b'"code":"', b'"code":"0')
    world.after("1h", run)
    assert world.steps_called() == ["a"]
    assert not world.engine.audit_verify(run).ok


def test_tiers(world):
    steps = {
        "advice": step("t.once@1", text="approved"),
        "pay": step("t.pay@1", ["advice"], text="${{ steps.advice.output.text }}"),
        "again": step("t.pay@1", ["pay"], text="${{ steps.advice.output.text }}"),
    }
    approved, forged = world.start(steps, id="approved"), world.start(steps, id="forged")
    assert waits(world.ticked(approved)) == {"pay": "approval"}
    assert world.steps_called() == ["advice", "advice"]

    world.approve(approved, "pay")
    tamper.forge(world, forged, "operator", tamper.vote(world, forged, "pay"))
    assert waits(world.ticked(approved)) == {"again": "approval"}
    assert [(call["run"], call["step"]) for call in world.calls()[2:]] == [("approved", "pay")]


def test_three_layers(world):
    """A run waits on version 1 while its canvas moves, its draft is edited and version 2 is published."""

    @world.registry.handler("t.add", version=2, effect="pure")
    def add_a_hundred(args: Args, ctx) -> Out:
        return Out(n=args.n + 100)

    def program(uses, n):
        steps = {"hold": wait("go"), "work": step(uses, ["hold"], n=n)}
        return {"name": "flow", "steps": steps, "output": "${{ steps.work.output.n }}"}

    def canvas(x):
        return {"nodes": {"hold": {"x": x, "y": 0}, "work": {"x": -x, "y": 0}}}

    first = world.engine.publish(program("t.add@1", "${{ input.n }}"))
    world.engine.set_layout("flow@1", canvas(10))
    old = world.engine.start("flow", {"n": 1})
    assert waits(world.ticked(old)) == {"hold": "event"}
    log = tamper.records(world, old)

    world.engine.set_layout("flow", canvas(-500))
    assert world.engine.publish(program("t.add@1", "${{ input.n }}")) == first
    draft = world.engine.save_draft("flow", json.dumps(program("t.add@2", "${{ input.n * 2 }}")))
    second = world.engine.publish_text(draft.text)
    assert tamper.records(world, old) == log

    world.restart()
    new = world.engine.start("flow", {"n": 1})
    for run in (old, new):
        world.engine.signal(run, "go")
    finished = [world.ticked(run) for run in (old, new)]
    assert [(run.version, run.seal, run.output) for run in finished] == [
        (1, first.seal, 2),
        (2, second.seal, 102),
    ]
    assert [(call["run"], call["n"]) for call in world.calls()] == [(old, 1)]
    assert [world.engine.layout(f"flow@{number}").nodes["hold"].x for number in (1, 2)] == [10, -500]


def test_effects_are_remembered(world):
    """Each version edits the last. Nothing is paid twice, and the charge is refunded in the end."""

    def version(people, **changes):
        steps = {
            "gate": wait("go", timeout="1m"),
            "charge": step(
                "t.once@1", ["gate"], {"compensate": {"uses": "t.add@1", "with": {"n": 99}}}, n=50
            ),
            "pay": step("t.once@1", ["charge"], {"for_each": {"items": people}}, n="${{ item }}"),
            "mail": call("mail", ["pay"]),
            "stop": step("core.fail@1", ["mail"], message="Not yet."),
        }
        steps = {name: each for name, each in (steps | changes).items() if each}
        return world.engine.publish({"name": "flow", "on_failure": "keep", "steps": steps}).version

    def held(run):
        return {wait.step: wait.change.cause for wait in world.ticked(run).waiting_for if wait.change}

    publish(world, "mail", {"send": step("t.once@1", n=60)})
    version([1, 2, 3])
    run = world.engine.start("flow")
    world.engine.signal(run, "go")
    assert world.ticked(run).state == "failed"

    # A redrive that gets nowhere forgets nothing.
    run = world.engine.redrive(run, version([1, 2, 3], gate=wait("other", timeout="1m"))).run_id
    assert world.settle(run).state == "failed"

    # Items in another order, and a child on a newer version.
    publish(world, "mail", {"send": step("t.once@1", n=60), "more": value(1)})
    run = world.engine.redrive(run, version([3, 1, 2], gate=value(1))).run_id
    assert (held(run), world.ticked(run).error.step) == ({}, "stop")

    edits = {
        "gate": value(1),
        "charge": step("t.once@1", ["gate"], n=51),
        "pay": None,
        "renamed": step("t.once@1", n=1),
        "reshaped": step("t.once@1", n=7),
        "mail": call("mail"),
    }
    run = world.engine.redrive(run, version([], **edits | {"stop": None})).run_id
    assert held(run) == {"charge": "differs", "renamed": "same_input", "reshaped": "orphan"}

    world.engine.cancel(run)
    assert sorted(effect.input["n"] for effect in world.ticked(run).unclaimed) == [1, 2, 3]
    assert sorted(seen["n"] for seen in world.calls()) == [1, 2, 3, 50, 60, 99]


def test_values_arrive_whole(world):
    class Row(BaseModel):
        row: dict[str, float | str] = {}
        token: SecretStr | None = None

    rows = {
        "ordered": Row(row={"sku": "x1", "name": "bolt", "amount": 3.5}),
        "secret": Row(row={"path": "s3://reports/made-up-key/1.csv"}),
        "masked": Row(token="made-up-token"),
    }

    @world.registry.handler("t.row", version=1, effect="pure", secrets=["key"])
    def row(args: Args, ctx) -> Row:
        return rows[args.text]

    @world.registry.handler("t.header", version=1, effect="pure")
    def header(args: Row, ctx) -> Out:
        return Out(n=0, text=",".join(args.row))

    def outcome(name):
        steps = {
            "a": step("t.row@1", keys={"secrets": {"key": "t/key"}}, text=name),
            "b": step("t.header@1", ["a"], row="${{ steps.a.output.row }}"),
        }
        status = world.run(steps, output="${{ steps.b.output.text }}")
        return status.output or status.error.message

    world.engine.set_secret("t/key", "made-up-key")
    assert outcome("ordered") == "sku,name,amount"
    assert "at row.path" in outcome("secret")
    assert "at token" in outcome("masked")


def test_decided_as_shown(world):
    run = world.start({"pay": step("t.once@1", keys={"approval": {}}, script=["raise", "raise"])})
    world.tick()
    [first] = world.engine.approvals().items
    with pytest.raises(Conflict, match="not the open request"):
        world.approve(run, "pay", request="0" * 32)
    world.approve(run, "pay", request=first.request)
    [doubt] = world.ticked(run).waiting_for
    world.engine.resolve(run, "pay", "retry", attempt=doubt.attempt)
    world.tick()

    # The step has asked again, and a vote that was meant for the first request does not count.
    for request in (first.request, None):
        with pytest.raises(Conflict, match="request"):
            world.approve(run, "pay", "oncall", request=request)
    world.approve(run, "pay", request=world.engine.approvals().items[0].request)
    assert waits(world.ticked(run)) == {"pay": "outcome_unknown"}

    # Nor does a second operator's word on the first attempt.
    for attempt in (doubt.attempt, None):
        with pytest.raises(Conflict, match="attempt"):
            world.engine.resolve(run, "pay", "retry", attempt=attempt)
    assert (waits(world.ticked(run)), len(world.calls())) == ({"pay": "outcome_unknown"}, 2)
