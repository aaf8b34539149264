"""The outside world: handlers that misbehave at random, and a record of what they really did."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from model.programs import ALWAYS_GATED, ATTEMPTS, DEADLINE, IDEMPOTENT
from tickseal import Context, Pending, Permanent, Registry, RetryAfter
from tickseal.testing import CRASH, TIMEOUT

# How a call can go wrong, and whether the provider acts all the same.
ACTS = {"refused": False, "raised": False, "crashed": False, "busy": False}
ACTS |= {"lost": True, "timed out": True, "bad output": True, "pending": True}


class Args(BaseModel):
    tag: str
    salt: int = 0
    scope: Any = None
    item: Any = None
    data: Any = None


class Config(BaseModel):
    mode: int = 0


class Out(BaseModel):
    token: str


class WiderOut(Out):
    """Another contract, with the same values."""

    model_config = {"extra": "allow"}


def _handlers():
    def first(args: Args, ctx: Context) -> Out | Pending:
        raise AssertionError("The provider answers every call.")

    def second(args: Args, ctx: Context) -> WiderOut | Pending:
        raise AssertionError("The provider answers every call.")

    registry = Registry()
    common = {"config": Config, "retry": {"attempts": ATTEMPTS, "backoff": "20s"}, "timeout": "100ms"}
    common["deadline"] = f"{DEADLINE * 60 - 30}s"
    registry.handler("calc", version=1, effect="pure", **common)(first)
    for uses, idempotent in (IDEMPOTENT | {"undo@1": True}).items():
        name, version = uses.split("@")
        tier = "T2" if uses in ALWAYS_GATED else "T1"
        declare = registry.handler(
            name, version=int(version), effect="external", tier=tier, idempotent=idempotent, **common
        )
        declare(first if version == "1" else second)
    return registry


REGISTRY = _handlers()


@dataclass(eq=False)
class Deed:
    """Something that really happened."""

    token: str
    uses: str
    mode: int
    input: dict
    run_id: str
    step: str
    undone: bool = False
    waived: bool = False  # a person knew of it, and had its step run again or fail
    remade: bool = False  # it was undone, and has excused one repeat

    @property
    def what(self):
        return self.uses.partition("@")[0], self.input


@dataclass
class Call:
    minute: int
    uses: str
    mode: int
    input: dict
    key: str
    answer: str
    output: dict
    deed: Deed | None  # the one that it made, or that its key stood for


class Provider:
    def __init__(self, rng, diary):
        self.rng = rng
        self.diary = diary
        self.deeds = []
        self.by_key = {}
        self.broken = {}  # the answer that every call with this tag gets
        self.trouble = 0  # the odds that any other call goes wrong

    def answer(self, uses, args, ctx):
        given = args.model_dump()
        answer = self.broken.get(args.tag, "ok")
        if self.rng.random() < self.trouble:
            answer = self.rng.choice(
                ["lost", "busy", "pending", "raised"] if uses == "undo@1" else list(ACTS)
            )
        polled = ctx.memo is not None
        deed = self.by_key.get(ctx.idempotency_key) if polled or IDEMPOTENT.get(uses, True) else None
        if polled and answer == "refused":  # it would say that nothing happened, of a job that has begun
            answer = "ok"
        if uses != "calc@1" and deed is None and ACTS.get(answer, True):
            deed = Deed(f"t{len(self.deeds)}", uses, ctx.config.mode, given, ctx.run_id, ctx.step_id)
            self.deeds.append(deed)
            self.by_key[ctx.idempotency_key] = deed
        output = {"token": deed.token if deed else f"{args.tag}+{args.salt}"}
        call = Call(
            self.diary.minute, uses, ctx.config.mode, given, ctx.idempotency_key, answer, output, deed
        )
        self.diary.note(ctx.run_id, ctx.step_id, call)
        return {
            "ok": output,
            "refused": Permanent("No."),
            "raised": ConnectionError("Nothing was sent."),
            "crashed": CRASH,
            "busy": RetryAfter(20),
            "lost": ConnectionError("The reply was lost."),
            "timed out": TIMEOUT,
            "bad output": {"token": 7},
            "pending": Pending(after=20, memo="job"),
        }[answer]
