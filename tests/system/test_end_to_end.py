from support.world import chain, step
from tickseal import verify_export


def test_a_run_retries_waits_is_approved_and_verifies(world):
    run = world.start(
        {
            "order": step(n="${{ input.n }}", script=["raise", "crash"]),
            "pause": step("core.sleep@1", ["order"], **{"for": "2h"}),
            "paid": step("core.wait@1", ["pause"], {"config": {"signal": "paid"}}),
            "refund": step(
                "t.pay@1", ["paid"], n="${{ steps.order.output.n + steps.paid.output.payload.n }}"
            ),
        },
        {"n": 1},
        output={"n": "${{ steps.refund.output.n }}"},
    )
    world.engine.signal(run, "paid", {"n": 10})
    status = world.settle(run, within="3h", every="20m")
    assert status.model_dump()["waiting_for"] == [{"step": "refund", "reason": "approval"}]
    assert [request.input for request in world.engine.approvals().items] == [{"n": 12}]

    world.approve(run, "refund")
    status = world.settle(run)
    assert (status.state, status.output) == ("completed", {"n": 13})
    assert world.steps_called() == ["order", "order", "order", "refund"]
    assert world.engine.approvals().items == []
    assert world.engine.audit_verify(run).ok
    assert verify_export(world.engine.audit_export(run), world.engine.public_keys()).ok


def test_a_long_run_resumes_from_its_snapshots(world):
    run = world.start(chain(250), output="${{ steps.s00249.output.n }}")
    while world.open().run_workflow_tick(max_steps=60).more:
        pass
    assert world.engine.status(run).output == 250
    assert world.steps_called() == sorted(chain(250))
    assert any(entry.type == "snapshot_taken" for entry in world.engine.history(run).items)
    assert world.engine.audit_verify(run).ok
