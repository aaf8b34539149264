"""What the stack is billed for, computed from the sizes of the items that it writes."""

import json

from support.world import step
from tickseal.store.dynamodb_items import head_item
from tickseal.store.port import Head, RunKey


def write_units_of_a_chain(stack, length):
    """From the start to the end, with index entries. Each step reads the output of the one before."""
    steps = {"s0": step("text.checksum@1", text="seed")}
    for number in range(1, length):
        before = f"s{number - 1}"
        steps[f"s{number}"] = step(
            "text.checksum@1", [before], text=f"${{{{ steps.{before}.output.sha256 }}}}"
        )
    stack.http("publish", "POST", "workflows", {"text": json.dumps({"name": "flow", "steps": steps})})
    with stack.aws.meter() as meter:
        _, run = stack.http("runs", "POST", "runs", {"workflow": "flow"})
        stack.drain()
    assert stack.state(run) == "completed"
    print(f"{length} steps: {meter.write_units} write units")
    return meter.write_units


def test_a_long_chain_takes_at_most_1_2_write_units_a_step(stack):
    assert 1000 < write_units_of_a_chain(stack, 1000) <= 1200


def test_a_whole_run_of_five_steps_takes_at_most_20_write_units(stack):
    assert 5 < write_units_of_a_chain(stack, 5) <= 20


def test_an_idle_tick_makes_the_same_requests_however_many_runs_are_parked(stack):
    def idle_requests(numbers):
        now = stack.clock.now_ms()
        stack.aws.seed(
            # Half wait for a signal, and half for a timer.
            head_item(
                Head(
                    RunKey("default", f"r{n}"),
                    "flow",
                    1,
                    now,
                    "waiting",
                    1,
                    "",
                    now + 86_400_000 if n % 2 else None,
                )
            )
            for n in numbers
        )
        with stack.aws.meter() as meter:
            stack.tick()
        return sorted(json.dumps([request.operation, request.params]) for request in meter.requests)

    few = idle_requests(range(10))
    # Each shard of the index, for what is coming and then for what is due, and the tenants with schedules.
    assert len(few) == 17
    assert idle_requests(range(10, 10_000)) == few
    assert stack.queue == []
