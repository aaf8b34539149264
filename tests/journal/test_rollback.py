"""A writer applies its events before it knows that it has won the append, so losing must leave no trace."""

import random

import pytest

from support.world import on_sqlite, sleep, step, value, wait
from tickseal.engine.delivery.background import Background
from tickseal.journal import chain
from tickseal.journal.journal import Journal
from tickseal.run.snapshot import snapshot_of

pytestmark = on_sqlite


def generated(draw):
    steps = {}
    for number in range(14):
        parents = draw.sample(sorted(steps), min(number, draw.randint(0, 3)))
        needs = [f"{name}.branch_true" if "condition" in steps[name]["with"] else name for name in parents]
        script = draw.choices(["raise", "pending", "permanent", "succeed"], [3, 2, 1, 4], k=2)
        body = draw.choice(
            [
                step(keys={"optional": draw.random() < 0.8}, script=script),
                step("t.once@1", script=["raise"]),
                step("t.pay@1"),
                step("core.branch@1", condition=draw.random() < 0.6),
                value([f"${{{{ has(steps.{name}.output) }}}}" for name in parents]),
                sleep("90s"),
                wait("go"),
            ]
        )
        steps[f"s{number:02}"] = body | {
            "needs": needs,
            "join": draw.choice(["all", "merge"]) if needs else "all",
        }
    return steps


def view(state):
    steps = state.next_ready(), state.next_timer()
    return snapshot_of(state), [each and each.path for each in steps]


@pytest.mark.parametrize("seed", range(12))
def test_the_state_after_a_lost_append_equals_a_fresh_fold(world, monkeypatch, seed):
    draw, compared = random.Random(seed), []
    run = world.start(generated(draw))
    write, refresh = type(world.store).write, Journal.refresh

    def compare(journal):
        refresh(journal)
        fresh = refresh(Journal(journal._ledger, journal.key, whole=True))
        compared.append(view(journal.state) == view(fresh.state))
        return journal

    monkeypatch.setattr(Background, "_spawn", lambda _, carry: carry())  # so no append falls between folds
    monkeypatch.setattr(chain, "TAIL_BYTES_MIN", 1000)
    monkeypatch.setattr(Journal, "refresh", compare)
    monkeypatch.setattr(type(world.store), "write", lambda *given: draw.random() < 0.5 and write(*given))
    answers = {
        "approval": lambda name: world.approve(run, name),
        "event": lambda _: world.engine.signal(run, "go"),
        "outcome_unknown": lambda name: world.engine.resolve(run, name, "output", {"n": 1, "text": ""}),
    }
    for turn in range(40):
        status = world.after("2m", run)
        if status.state in ("completed", "failed", "cancelled"):
            break
        for waiting in status.waiting_for:
            answers.get(waiting.reason, bool)(waiting.step)
        if turn == 1 and seed % 4 == 0:
            world.engine.cancel(run)
    else:
        pytest.fail(f"The run never ended: {status.why}")
    assert len(compared) > 3
    assert all(compared)
    assert world.engine.audit_verify(run).ok
    assert len(world.calls()) == len(world.events(run, "step_leased"))
