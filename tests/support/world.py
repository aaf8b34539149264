"""A store, a manual clock and a set of handlers that note each call in a file, since they run in children."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from pydantic import BaseModel

from tickseal import Context, Engine, ManualClock, Pending, Permanent, Registry, RetryAfter, Settings
from tickseal.base.durations import duration_ms
from tickseal.store import open_store

POLICY = {
    "approvals": {"T2": {"approvers": ["lead", "oncall"]}, "T3": {"approvers": ["lead", "oncall"]}},
    "people": {"lead": {"local": "lead"}, "oncall": {"local": "oncall"}},
}

# For a test that no store can affect, or that is too large for moto.
on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


class Args(BaseModel):
    """`script` says what each successive call of the step does. Past its end, the call succeeds."""

    n: int = 0
    text: str = ""
    script: list[str] = []


class Out(BaseModel):
    n: int
    text: str = ""


class World:
    def __init__(self, location, folder):
        self.location = location
        self.folder = Path(folder)
        self.clock = ManualClock()
        self.registry = self.new_registry()
        self._engines = []
        self.engine = self.open()
        self.store, self.vault = open_store(location)  # past the engine, to inspect or tamper with

    def new_registry(self):
        registry = Registry()

        def act(args: Args, ctx: Context) -> Out | Pending:
            return self._act(args, ctx)

        registry.handler("t.add", version=1, effect="pure")(act)
        registry.handler("t.once", version=1, effect="external", tier="T1", idempotent=False)(act)
        registry.handler("t.pay", version=1, effect="external", tier="T2", idempotent=True)(act)
        registry.handler("t.wire", version=1, effect="external", tier="T3", idempotent=False)(act)
        return registry

    def open(self, registry=None, **settings):
        """Another engine on the same store, as after a restart or on a second machine."""
        engine = Engine.open(
            self.location,
            self.registry if registry is None else registry,
            actor="local:starter",
            settings=Settings.model_validate(POLICY | settings),
            clock=self.clock,
        )
        self._engines.append(engine)
        return engine

    def close(self):
        for engine in self._engines:
            engine.close()
        self.store.close()

    def start(self, steps, input=None, id=None, name="flow", **top_level):
        self.engine.publish({"name": name, "steps": steps, **top_level})
        return self.engine.start(name, input, id=id)

    def tick(self, **bounds):
        return self.engine.run_workflow_tick(**bounds)

    def restart(self, registry=None, **settings):
        self.engine.close()
        self.engine = self.open(registry, **settings)

    def after(self, duration, run_id):
        """The run's status, once that much time has passed and one tick has run."""
        self.clock.advance(duration)
        self.tick()
        return self.engine.status(run_id)

    def ticked(self, run_id):
        return self.after(0, run_id)

    def tick_with(self, meanwhile, on="step_leased", **bounds):
        """Tick, and call `meanwhile` when the first such event is durable, before any result is read."""
        waiting = [meanwhile]

        def observe(_, events):
            if waiting and any(event["type"] == on for event in events):
                waiting.pop()()

        report = self.tick(observe=observe, **bounds)
        assert not waiting, f"The tick recorded no {on}."
        return report

    def settle(self, run_id, within="1h", every="1m"):
        """Tick and move the clock on, until the run ends or the time is up."""
        until = self.clock.now_ms() + duration_ms(within)
        while True:
            while self.tick().more:
                pass
            status = self.engine.status(run_id)
            if status.state in ("completed", "failed", "cancelled") or self.clock.now_ms() >= until:
                return status
            self.clock.advance(every)

    def run(self, steps, input=None, **top_level):
        return self.settle(self.start(steps, input, **top_level), within="10m")

    def approve(self, run_id, step, person="lead", **options):
        return self.engine.acting(actor=f"local:{person}").approve(run_id, step, **options)

    def reject(self, run_id, step, person="lead", **options):
        return self.engine.acting(actor=f"local:{person}").reject(run_id, step, **options)

    def events(self, run_id, kind):
        return [entry for entry in self.engine.history(run_id).items if entry.type == kind]

    def in_review(self):
        return {run.run_id: run.review for run in self.engine.dead_letters().items}

    def calls(self, step=None):
        """What the handlers saw, in order."""
        path = self.folder / "calls.jsonl"
        calls = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
        return [call for call in calls if step in (None, call["step"])]

    def steps_called(self):
        return [call["step"] for call in self.calls()]

    def _act(self, args, ctx):
        earlier = sum(call["run"] == ctx.run_id for call in self.calls(ctx.step_id)) if args.script else 0
        call = {"run": ctx.run_id, "step": ctx.step_id, "key": ctx.idempotency_key, "attempt": ctx.attempt}
        with (self.folder / "calls.jsonl").open("a") as file:
            file.write(json.dumps(call | {"n": args.n, "memo": ctx.memo, "pid": os.getpid()}) + "\n")
        match args.script[earlier] if earlier < len(args.script) else "succeed":
            case "raise":
                raise RuntimeError("boom")
            case "permanent":
                raise Permanent("no such order")
            case "retry_after":
                raise RetryAfter(90)
            case "pending":
                return Pending(after=120, memo={"polls": earlier + 1})
            case "crash":
                os._exit(9)
            case "hang":
                time.sleep(600)
        return Out(n=args.n + 1, text=args.text)


def step(uses="t.add@1", needs=(), keys=None, **bindings):
    """`step("t.pay@1", ["a"], {"timeout": "5s"}, n=1)`"""
    return {"uses": uses, "needs": list(needs), "with": bindings, **(keys or {})}


def chain(length):
    steps = {"s00000": step()}
    for number in range(1, length):
        before = f"s{number - 1:05}"
        steps[f"s{number:05}"] = step(needs=[before], n=f"${{{{ steps.{before}.output.n }}}}")
    return steps


def value(expression, needs=(), keys=None):
    return step("core.value@1", needs, keys, value=expression)


def sleep(duration, needs=()):
    return step("core.sleep@1", needs, **{"for": duration})


def wait(signal, needs=(), **keys):
    return step("core.wait@1", needs, {"config": {"signal": signal}, **keys})


def states(status):
    return {name: execution.state for name, execution in status.steps.items()}


def waits(status):
    return {wait.step: wait.reason for wait in status.waiting_for}


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition):
    """Waits in real time for another process. The bound only keeps a failure from hanging."""
    give_up_at = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < give_up_at, "It never happened."
        time.sleep(0.005)
    return found
