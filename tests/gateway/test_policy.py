import re
from pathlib import Path

import pytest

from support.world import on_sqlite, step, waits
from tickseal.errors import Conflict, Corrupt, Forbidden, InvalidInput, NotFound
from tickseal.operations.audit import show_export
from tickseal.settings import load_settings

PAY = {"pay": step("t.pay@1", n=5)}
BOTH = {"approvers": ["lead", "oncall"]}


def asked(world, policy, steps=PAY, name="flow", **settings):
    world.restart(approvals={"T2": BOTH | policy}, **settings)
    run = world.start(steps, name=name)
    world.tick()
    return run


def test_one_workflow_can_have_fewer_approvers(world):
    policy = {"workflows": {"payroll": {"approvers": ["lead"]}}}
    narrow, other = asked(world, policy, name="payroll"), asked(world, policy)
    with pytest.raises(Forbidden):
        world.approve(narrow, "pay", "oncall")
    assert world.approve(other, "pay", "oncall").verdict == world.approve(narrow, "pay").verdict == "approved"


def test_one_person_is_one_vote_under_any_identity(world):
    people = {"lead": {"local": ["lead", "ada"]}, "oncall": {"local": "oncall"}}
    run = asked(world, {"workflows": {"flow": {"quorum": 2}}}, people=people)
    assert world.approve(run, "pay").verdict is None
    with pytest.raises(Conflict, match="already voted"):
        world.approve(run, "pay", "ada")
    assert waits(world.ticked(run)) == {"pay": "approval"}
    assert world.approve(run, "pay", "oncall").verdict == "approved"


def test_a_required_comment_cannot_be_blank(world):
    run = asked(world, {"require_comment": True})
    with pytest.raises(InvalidInput, match="--comment"):
        world.approve(run, "pay", comment=" ")
    assert world.approve(run, "pay", comment="checked").verdict == "approved"


@pytest.mark.parametrize(("own", "policy"), [("3d", "1h"), ("1h", "3d")])
def test_the_earlier_expiry_holds(world, own, policy):
    run = asked(world, {"expiry": policy}, {"pay": step("t.pay@1", keys={"approval": {"timeout": own}})})
    assert waits(world.after("59m", run)) == {"pay": "approval"}
    assert world.after("1m", run).steps["pay"].port == "expired"
    assert [each.outcome for each in world.engine.audit_show(run, "pay")] == ["expired"]


def test_an_expiry_that_is_added_later_refuses_a_late_vote(world):
    run = asked(world, {})
    world.restart(approvals={"T2": BOTH | {"expiry": "1h"}})
    world.clock.advance("2h")
    with pytest.raises(Conflict, match="expired"):
        world.approve(run, "pay")


def test_an_export_alone_tells_who_approved_which_input(world):
    text = "x" * 20_000  # a blob, and one that an earlier record has named
    world.engine.publish({"name": "flow", "steps": {"pay": step("t.wire@1", text="${{ input.text }}")}})
    run = world.engine.start("flow", {"text": text})
    world.tick()
    world.approve(run, "pay", comment="looks right")
    world.approve(run, "pay", "oncall")
    lines, keys = list(world.engine.audit_export(run)), world.engine.public_keys()

    [shown] = show_export(lines, keys, "pay")
    assert (shown.outcome, shown.input) == ("approved", {"text": text})
    assert [(vote.approver, vote.identity, vote.comment) for vote in shown.votes] == [
        ("lead", "local:lead", "looks right"),
        ("oncall", "local:oncall", ""),
    ]
    assert [shown] == world.engine.audit_show(run, "pay")
    for number in range(len(lines)):
        with pytest.raises(Corrupt):
            show_export(lines[:number] + lines[number + 1 :], keys, "pay")
    with pytest.raises(NotFound):
        show_export(lines, keys, "other")


@on_sqlite
def test_only_the_deployments_own_tenant_sets_chat_credentials(world):
    with pytest.raises(Forbidden):
        world.engine.acting(tenant="other").set_chat_credential("chat/slack/signing-secret", "mine")
    for reference in ("private/gateway", "chat/slack/../../private/gateway", "chat/slack/token"):
        with pytest.raises(InvalidInput):
            world.engine.set_chat_credential(reference, "value")
    assert world.vault.names("chat") == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('approvals.T2.approvers = ["zed"]', "'zed', who is not in"),
        ('approvals.T3.approvers = ["a"]', "fewer approvers than its quorum of 2"),
        ('approvals.T2 = {approvers = ["a"], workflows.x.approvers = ["b"]}', "not in the approvers of T2"),
        ('approvals.T3 = {approvers = ["a", "b"], workflows.x.quorum = 1}', "lower quorum"),
        ('people.c.local = "a"', "local:a stands for two people"),
        ('people.c.slack = "U123"', "workspace and member id"),
        ('approvals.T2.channel = "#ops"', "no channel"),
        ('approvals.T2.expiry = "soon"', "approvals.T2.expiry"),
    ],
)
def test_a_policy_that_cannot_work_is_refused(tmp_path, text, cause):
    path = tmp_path / "tickseal.toml"
    path.write_text(f'people.a.local = "a"\npeople.b.local = "b"\n{text}\n')
    with pytest.raises(InvalidInput, match=cause):
        load_settings(path)


def test_the_manuals_policy_loads(tmp_path):
    page = (Path(__file__).parents[2] / "docs/approvals.md").read_text()
    (tmp_path / "tickseal.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert "telegram:222222222" in load_settings(tmp_path / "tickseal.toml").people["oncall"].identities()


def test_a_request_keeps_its_quorum_when_the_policy_is_lowered(world):
    run = asked(world, {"quorum": 2})
    world.restart(approvals={"T2": BOTH})
    assert [world.approve(run, "pay", person).verdict for person in ("lead", "oncall")] == [None, "approved"]


def test_a_team_that_has_shrunk_below_the_quorum_rejects_and_redrives(world):
    run = asked(world, {"quorum": 2})
    world.restart(approvals={"T2": {"approvers": ["lead"]}})
    with pytest.raises(Forbidden, match="quorum of 2"):
        world.approve(run, "pay")
    world.reject(run, "pay")
    world.tick()
    again = world.engine.redrive(run).run_id
    world.tick()
    assert world.approve(again, "pay").verdict == "approved"
    assert world.ticked(again).state == "completed"
