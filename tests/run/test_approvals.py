import pytest

from support import tamper
from support.world import on_sqlite, states, step, value, waits
from tickseal.errors import Conflict, Forbidden, InvalidInput, Unavailable


def asking(world, uses="t.pay@1", keys=None, others=None, **bindings):
    run = world.start({"a": step(uses, keys=keys, **bindings), **(others or {})})
    assert waits(world.ticked(run)) == {"a": "approval"}
    return run


def test_a_request_shows_the_exact_input_and_the_log_keeps_what_was_shown(world):
    run = asking(world, keys={"approval": {"message": "Pay ${{ 1 + 1 }}?"}}, n=2**63 + 1)
    [request] = world.engine.approvals().items
    assert (request.message, request.input, request.tier) == ("Pay 2?", {"n": 2**63 + 1}, "T2")
    world.approve(run, "a")
    with pytest.raises(Conflict, match="already decided"):
        world.approve(run, "a", "oncall")
    world.tick()
    [vote] = world.events(run, "voted")
    assert vote.details["shown"]["value"] == {"message": "Pay 2?", "input_hash": request.input_hash}
    assert [call["n"] for call in world.calls()] == [2**63 + 1]
    assert list(world.store.documents("default", "request")) == []


def test_t3_needs_two_people(world):
    run = asking(world, "t.wire@1")
    assert world.approve(run, "a").verdict is None
    with pytest.raises(Conflict, match="already voted"):
        world.approve(run, "a")
    assert (waits(world.ticked(run)), world.calls()) == ({"a": "approval"}, [])
    assert world.approve(run, "a", "oncall").verdict == "approved"
    assert world.ticked(run).state == "completed"


def test_one_rejection_is_final_even_for_an_optional_step(world):
    run = asking(world, "t.wire@1", {"optional": True}, {"b": step(needs=["a"])})
    world.approve(run, "a")
    world.reject(run, "a", "oncall", comment="Wrong account")
    status = world.ticked(run)
    assert (status.state, status.error.message) == ("failed", "Rejected by oncall. Wrong account")
    assert world.calls() == []


def test_a_vote_counts_only_before_expiry(world):
    keys, others = {"approval": {"timeout": "1h"}}, {"remind": step(needs=["a.expired"])}
    timely, late = asking(world, keys=keys, others=others), asking(world, keys=keys, others=others)
    world.clock.advance("59m")
    world.approve(timely, "a")
    world.clock.advance("1m")
    assert world.engine.approvals().items == []
    with pytest.raises(Conflict, match="expired"):
        world.approve(late, "a")
    world.after("1d", late)
    assert {(call["run"], call["step"]) for call in world.calls()} == {(timely, "a"), (late, "remind")}


@on_sqlite
@pytest.mark.parametrize(("verdict", "port"), [("approve", "success"), ("reject", "rejected")])
def test_core_approval_gives_the_verdict_to_its_dependents(world, verdict, port):
    others = {"b": value("${{ steps.a.output }}", [f"a.{port}"])}
    run = asking(world, "core.approval@1", others=others, message="Ship it?")
    assert world.engine.approvals().items[0].message == "Ship it?"
    getattr(world, verdict)(run, "a", comment="Seen")
    assert world.ticked(run).steps["b"].output == {"value": {"approvers": ["lead"], "comment": "Seen"}}


@on_sqlite
@pytest.mark.parametrize(("uses", "bindings"), [("t.add@1", {}), ("core.sleep@1", {"for": 0})])
def test_the_approval_key_gates_any_step(world, uses, bindings):
    run = asking(world, uses, {"approval": {}}, **bindings)
    world.approve(run, "a")
    assert states(world.ticked(run)) == {"a": "succeeded"}


def test_an_approval_covers_automatic_retries_and_polls(world):
    run = asking(world, script=["raise", "pending"])
    world.approve(run, "a")
    assert (world.settle(run).state, len(world.calls())) == ("completed", 3)


def test_resolving_with_a_retry_asks_again_and_the_old_vote_cannot_be_replayed(world):
    run = asking(world, "t.once@1", {"approval": {}}, script=["crash", "crash"])
    old_vote = tamper.vote(world, run, "a")
    for calls in (1, 2):
        world.approve(run, "a", request=world.engine.approvals().items[0].request)
        world.tick()
        world.engine.resolve(run, "a", "retry", attempt=calls)
        assert (waits(world.ticked(run)), len(world.calls())) == ({"a": "approval"}, calls)
        assert [request.votes for request in world.engine.approvals().items] == [[]]
    tamper.forge(world, run, "gateway", old_vote)
    assert (world.ticked(run).error.kind, len(world.calls())) == ("corrupt", 2)


@on_sqlite
def test_only_a_listed_approver_who_did_not_start_the_run_may_vote(world):
    world.engine = world.engine.acting(actor="local:lead")
    run = asking(world)
    for person, text in [("mallory", "may not decide"), ("lead", "started this run")]:
        with pytest.raises(Forbidden, match=text):
            world.approve(run, "a", person)
    for comment in ("x" * 3000, "\ud800"):
        with pytest.raises(InvalidInput, match="comment"):
            world.approve(run, "a", "oncall", comment=comment)
    assert world.events(run, "voted") == []


def test_with_no_policy_only_the_owner_of_a_local_store_may_approve(world):
    world.restart(approvals={})
    run = asking(world)
    if world.location.startswith("dynamodb://"):
        with pytest.raises(Forbidden):
            world.engine.approve(run, "a")
    else:
        assert world.engine.approve(run, "a").verdict == "approved"


def test_the_forger_s_vote_would_pass_with_the_gateway_s_key(world):
    """So each forgery below is refused for the one thing that is wrong with it."""
    run = asking(world)
    tamper.forge(world, run, "gateway", tamper.vote(world, run, "a"))
    assert world.ticked(run).state == "completed"


@pytest.mark.parametrize(
    ("role", "key", "cause"),
    [("engine", "engine", "no such authority"), ("gateway", "operator", "signature is wrong")],
)
def test_a_vote_signed_by_another_role_runs_nothing(world, role, key, cause):
    run = asking(world)
    tamper.forge(world, run, role, tamper.vote(world, run, "a"), signed_by=key)
    world.tick()
    assert cause in world.in_review()[run]
    assert world.calls() == []


@on_sqlite
@pytest.mark.parametrize("field", ["first_hash", "seal", "step", "phase", "request", "input_hash"])
def test_a_vote_for_anything_else_runs_nothing(world, field):
    run = asking(world)
    vote = tamper.vote(world, run, "a")
    vote["binding"][field] += "0"
    tamper.forge(world, run, "gateway", vote)
    world.tick()
    assert "matches no open request" in world.in_review()[run]
    assert world.calls() == []


@on_sqlite
def test_the_engine_s_own_key_cannot_lease_a_gated_step(world):
    run = asking(world)
    lease = {"step": "a", "lease": 1, "until": 1, "worker": "w", "input_hash": "sha256:0", "code": ""}
    lease["idempotent"] = True
    tamper.forge(world, run, "engine", {"type": "step_woken", "step": "a"}, {"type": "step_leased", **lease})
    assert "without an approval" in world.engine.audit_verify(run).fault


def test_a_request_reaches_a_gateway_that_was_down(world, monkeypatch):
    def down(*_):
        raise Unavailable("It is down.")

    run = world.start({"a": step("t.pay@1")})
    with monkeypatch.context() as patch:
        patch.setattr(type(world.store), "put_document", down)
        report = world.tick()
    assert ("could not reach the gateway" in report.notes[0], report.more) == (True, False)
    assert world.engine.approvals().items == []
    world.after("5s", run)
    assert [request.run_id for request in world.engine.approvals().items] == [run]
