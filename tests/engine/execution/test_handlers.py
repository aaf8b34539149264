"""What a handler may be, return and raise, and what becomes of its secrets."""

import asyncio
import logging
import re
import sys
from typing import Any
from urllib.parse import quote

import pytest
from pydantic import BaseModel

from support.world import Args, Out, on_sqlite, step, value, waits
from tickseal import Pending, Permanent
from tickseal.errors import InvalidFile, InvalidInput

SECRET = "s3cr3t/k+y=="


class Anything(BaseModel):
    value: Any = None
    number: float = 0


class Missing(BaseModel):
    reason: str


def register(world, act, **options):
    @world.registry.handler("t.own", version=1, effect="pure", **options)
    def own(args: Args, ctx) -> Anything:
        return act(ctx)


def raising(fault):
    raise fault


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@on_sqlite
def test_an_async_handler_with_several_ports_sees_its_context(world):
    @world.registry.handler(
        "t.find", version=1, effect="pure", config=Missing, ports={"found": Out, "missing": Missing}
    )
    async def find(args: Args, ctx):
        await asyncio.sleep(0)
        seen = f"{ctx.config.reason} {ctx.run_id} {ctx.step_id} {ctx.tenant} {ctx.actor} {ctx.deadline:%M:%S}"
        return Out(n=args.n) if args.n else Missing(reason=seen)

    steps = {
        "find": step("t.find@1", keys={"config": {"reason": "gone"}}, n="${{ input.n }}"),
        "found": step(needs=["find.found"]),
        "missing": step(needs=["find.missing"]),
    }
    status = world.ticked(world.start(steps, {"n": 0}, id="r1"))
    assert status.steps["find"].output == {"reason": "gone r1 find default local:starter 01:00"}
    world.run(steps, {"n": 1})
    assert world.steps_called() == ["missing", "found"]


def test_awkward_and_large_values_round_trip(world):
    awkward = {"nul": "a\0b", "big": 2**64 + 1, "tiny": 5e-324, "text": "é\u2028😀", "long": "x" * 500_000}
    register(world, lambda _: Anything(value=awkward | {"ref": {"hash": "sha256:0", "bytes": 1}}))
    run = world.start({"a": step("t.own@1"), "b": value("${{ steps.a.output.value }}", ["a"])})
    world.tick(max_steps=1)
    world.restart()
    assert world.ticked(run).steps["b"].output["value"].items() > awkward.items()
    assert world.engine.audit_verify(run).ok


BAD_OUTPUTS = {
    "nan": (lambda _: Anything(number=float("nan")), "NaN|not JSON"),
    "infinity": (lambda _: Anything(value=[float("inf")]), "NaN|not JSON"),
    "surrogate": (lambda _: Anything(value="\ud800"), "surrogate"),
    "oversized": (lambda _: Anything(value="x" * 2**25), r"33,554,\d+ bytes, over the limit of 32 MiB"),
    "deep": (lambda _: Anything(value=nested(70)), "limit of 64"),
    "object": (lambda _: Anything(value=object()), "does not fit"),
    "type": (lambda _: 7, "returned int"),
    "memo": (lambda _: Pending(memo={1, 2}), "memo"),
}


@on_sqlite
@pytest.mark.parametrize("kind", BAD_OUTPUTS)
def test_a_bad_output_fails_its_step_once_and_alone(world, kind):
    act, cause = BAD_OUTPUTS[kind]
    register(world, act)
    status = world.run({"a": step("t.own@1", keys={"optional": True}), "b": step(needs=["a"])})
    assert (status.state, status.steps["a"].state, status.steps["a"].attempts) == ("completed", "failed", 1)
    assert re.search(cause, status.steps["a"].error.message)


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize(
    "fault",
    [RuntimeError("a\0b \ud800 " + "😀" * 1_000_000), Unprintable(), SystemExit(0), Permanent()],
    ids=lambda fault: type(fault).__name__,
)
def test_any_error_can_be_recorded(world, fault):
    register(world, lambda _: raising(fault), retry={"attempts": 1})
    status = world.run({"a": step("t.own@1")})
    assert (status.state, list(world.in_review())) == ("failed", [status.run_id])
    assert len(status.model_dump_json()) < 20_000


def with_secret(reference="t/key"):
    return {"a": step("t.own@1", keys={"secrets": {"key": reference}, "retry": {"attempts": 1}})}


@pytest.mark.parametrize("fails", [False, True])
def test_a_secret_reaches_its_handler_and_appears_nowhere(world, capfd, fails):
    def leak(ctx):
        secret = ctx.secrets["key"]
        print(secret)
        ctx.log.logger.addHandler(logging.StreamHandler(sys.stderr))
        ctx.log.error("logged %s", secret, exc_info=RuntimeError(secret))
        if fails:
            raise RuntimeError(f"GET /?key={quote(secret)} for {secret!r}")
        return Anything(value={secret: [secret]}, number=len(secret))

    register(world, leak, secrets=["key"])
    world.engine.set_secret("t/key", SECRET)
    status = world.run(with_secret())
    if fails:
        assert "GET /?key=[secret] for '[secret]'" in status.error.message
    else:
        assert "at value['[secret]'] holds the secret `key`" in status.error.message
    printed = "".join(capfd.readouterr())
    assert "logged [secret]" in printed
    assert "s3cr3t" not in printed + b"".join(world.engine.audit_export(status.run_id)).decode()


def test_a_run_is_blocked_until_its_secret_is_set_and_granted(world):
    register(world, lambda ctx: Anything(number=len(ctx.secrets["key"])), secrets=["key"])
    with pytest.raises(InvalidFile, match="grant"):
        world.start(with_secret("bank/key"))
    granted = {"t.own": ["bank/*"]}
    world.restart(grants=granted)
    run = world.start(with_secret("bank/key"))
    world.engine.acting(tenant="other").set_secret("bank/key", "another tenant's")
    assert "is not set" in world.ticked(run).why[0]

    world.engine.set_secret("bank/key", SECRET)
    world.restart()
    status = world.ticked(run)
    assert (waits(status), "not granted" in status.why[0]) == ({"a": "blocked"}, True)
    world.restart(grants=granted)
    assert world.ticked(run).steps["a"].output["number"] == len(SECRET)


@on_sqlite
def test_no_reference_reaches_a_signing_key(world):
    register(world, lambda ctx: Anything(), secrets=["key"])
    world.restart(grants={"t.own": ["*"]})
    with pytest.raises(InvalidInput):
        world.start(with_secret("../../private/operator"))
    assert "is not set" in world.ticked(world.start(with_secret("private/operator"))).why[0]
