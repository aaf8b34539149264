"""Random loads under random bounds: every tick ends, keeps its bounds, and leaves no run behind."""

import random
from itertools import count

import pytest

from support.world import Args, Out, on_sqlite, step
from tickseal import Context, Engine, Settings
from tickseal.engine.execution.call import call
from tickseal.engine.execution.protocol import displaced
from tickseal.testing.inline import Answer, InlineExecutor

LOOKS_MAX = 20_000  # at whether to stop, in one tick


def random_steps(rng, may_call):
    steps = {}
    for number in range(rng.randint(1, 3)):
        kind = rng.choice(["t.add", "t.task", "t.task", "core.value", *["core.call"] * may_call])
        keys = {"config": {"workflow": "child"}} if kind == "core.call" else {}
        if rng.random() < 0.3:
            keys["for_each"] = {"items": list(range(rng.randint(1, 6))), "concurrency": rng.choice([2, 6])}
        bindings = {"value": 1} if kind == "core.value" else {}
        steps[f"s{number}"] = step(
            f"{kind}@1", [name for name in steps if rng.random() < 0.5], keys, **bindings
        )
    return steps


def random_settings(rng):
    limits = [{"rate": "3/s"}, {"in_flight": 1}, {"in_flight": 12, "rate": "40/s"}]
    throttles = {
        f"t{number}": {"handlers": [rng.choice(["t.*", "t.task", "t.add"])], **rng.choice(limits)}
        for number in range(rng.choice([0, 0, 1, 2]))
    }
    return {"processes": rng.choice([1, 2, 8]), "calls": rng.choice([1, 3, 1000]), "throttles": throttles}


@on_sqlite
@pytest.mark.parametrize("seed", range(20))
def test_every_run_finishes_and_no_tick_spins(world, seed):
    rng = random.Random(seed)

    @world.registry.handler("t.task", version=1, effect="pure", shared=True)
    def task(args: Args, ctx: Context) -> Out:
        return Out(n=0)

    def answer(request):
        is_displaced = b"t.task@1" in request and rng.random() < 0.1
        return Answer(
            displaced("A.") if is_displaced else call(world.registry, request), rng.choice([0, 0, 30, 400])
        )

    settings = Settings.model_validate(
        world.engine.settings.model_dump(exclude_unset=True) | random_settings(rng)
    )
    executor = InlineExecutor(answer, world.clock, settings)
    engine = Engine(world.store, world.vault, world.registry, settings, world.clock, executor, is_local=True)
    world.engine.publish({"name": "child", "steps": random_steps(rng, False)})
    runs = []
    for name in "abc"[: rng.randint(1, 3)]:
        world.engine.publish({"name": name, "steps": random_steps(rng, True)})
        runs += [
            world.engine.start(name) for _ in range(rng.choice([1, 2, 3, 3, 70] if name == "a" else [1, 3]))
        ]
    for _ in range(5000):
        max_steps, looks = rng.choice([1, 2, 5, 40, 1000]), count()
        report = engine.run_workflow_tick(max_steps, should_stop=lambda looks=looks: next(looks) > LOOKS_MAX)
        assert (report.steps <= max_steps, next(looks) < LOOKS_MAX) == (True, True)
        if not (report.more or report.next_due_at):
            break
        world.clock.sleep_ms(0 if report.more else 300)
    assert {world.engine.status(run).state for run in runs} == {"completed"}
