"""Logs and errors are masked. Data never is: it is stored without the secret, or not at all."""

import base64
import json
import logging
import os
import subprocess
import sys
from typing import Any
from urllib.parse import quote

import pytest
from pydantic import BaseModel

from support.world import Args, on_sqlite, step
from tickseal import Pending, Registry
from tickseal.testing import Project

SECRET = 'k3y/?>>~"Zq9+w1é_x7Tm'
STEPS = {"a": step("t.own@1", keys={"secrets": {"key": "t/key"}, "retry": {"attempts": 1}})}
SPELLINGS = [
    SECRET,
    quote(SECRET, safe=""),
    quote(SECRET, safe="/?+"),
    quote(base64.b64encode(SECRET.encode()), safe=""),
    json.dumps(SECRET)[1:-1],
    base64.urlsafe_b64encode(SECRET.encode()).decode().rstrip("="),
    *(base64.b64encode(f"{user}:{SECRET}!".encode()).decode() for user in ("a", "ab", "abc")),
]


class Anything(BaseModel):
    v: Any = None


def register(registry, act):
    @registry.handler("t.own", version=1, effect="pure", secrets=["key"])
    def own(args: Args, ctx) -> Anything | Pending:
        return act(ctx)

    return registry


def started(world, act, secret=SECRET):
    register(world.registry, act)
    world.engine.set_secret("t/key", secret)
    return world.start(STEPS)


def exported(world, run):
    return b"".join(world.engine.audit_export(run)).decode()


@pytest.fixture
def inline(tmp_path):
    """Runs the step in this process, where the test can see its log records and streams."""

    def inline(act, secret=SECRET):
        with Project(tmp_path, register(Registry(), act)) as project:
            project.secret("t/key", secret)
            project.publish({"name": "w", "steps": STEPS})
            return project.run("w").steps["a"]

    return inline


def test_an_output_that_holds_a_secret_is_not_stored(world):
    run = started(world, lambda ctx: Anything(v=[{"url": f"?k={ctx.secrets['key']}"}]))
    error = world.ticked(run).steps["a"].error
    assert (error.kind, "at v[0].url holds the secret `key`" in error.message) == ("output", True)
    assert "Zq9" not in exported(world, run)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_refused_in_data_and_masked_in_errors(inline, spelling):
    assert inline(lambda _: Anything(v=f"x{spelling}x")).error.kind == "output"
    assert inline(lambda _: Anything(v={spelling: 1})).error.kind == "output"
    assert spelling[8:16] not in inline(lambda _: float(spelling)).error.message


@pytest.mark.parametrize(
    ("value", "is_stored"),
    [("DE4821000", True), (148210, True), (0.4821, True), ("pin\n4821.", False), (4821, False)],
)
def test_a_short_secret_counts_only_as_a_whole_word(inline, value, is_stored):
    assert inline(lambda _: Anything(v=value), "4821").output == ({"v": value} if is_stored else None)


@pytest.mark.parametrize(
    "text", ["pin%3D4821", "pin%253D4821", r"pin\n4821", r"\u003d4821", "番号は4821です"]
)
def test_an_escape_or_another_script_ends_a_word(inline, text):
    assert "holds the secret" in inline(lambda _: Anything(v=text), "4821").error.message


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\n  ", r"\n"])
def test_a_secret_in_wrapped_base64_is_stored_nowhere(inline, line_break):
    text = base64.encodebytes(f"{'.' * 50}{SECRET}".encode()).decode().replace("\n", line_break)
    assert "holds the secret" in inline(lambda _: Anything(v=text)).error.message
    assert (
        "holds the secret" in inline(lambda ctx: Anything() if ctx.memo else Pending(1, text)).error.message
    )


def test_a_secret_that_an_error_cuts_short_is_masked(inline):
    secret = "".join(f"{number:x}z" for number in range(200))
    message = inline(lambda _: int(secret), secret).error.message  # it quotes the first 200 characters
    assert "base 10: '[secret]" in message
    assert "az" not in message


def test_a_memo_stores_a_reference_and_gets_its_secret_back(world):
    memo = {SECRET: [f"$${each}${{key:plain}}$" for each in SPELLINGS], "n": 1}
    run = started(
        world, lambda ctx: Anything(v=repr(ctx.memo) == repr(memo)) if ctx.memo else Pending(60, memo)
    )
    world.tick()
    world.restart()
    assert world.after("1m", run).steps["a"].output == {"v": True}
    assert not any(each[10:16] in exported(world, run) for each in SPELLINGS)


def test_no_memo_is_taken_for_a_reference(inline):
    memo = {"tickseal:memo-with-references": ["${key:plain}", "$$"]}
    assert inline(lambda ctx: Anything(v=ctx.memo) if ctx.memo else Pending(1, memo)).output == {"v": memo}


def test_a_memo_with_a_secret_as_a_number_is_refused(inline):
    assert "at pin holds the secret" in inline(lambda _: Pending(1, {"pin": 4821}), "4821").error.message


def test_every_part_of_a_log_record_is_masked_and_keeps_its_shape(inline, caplog):
    def act(ctx):
        try:
            raise KeyError("outer") from ValueError(SECRET)
        except KeyError:
            extra = {"auth": {"token": SECRET, "tries": 2}, "raw": SECRET.encode()}
            logging.getLogger("own").exception("sent %s", SECRET, extra=extra)

    inline(act)
    [record] = caplog.records
    assert (record.getMessage(), record.auth) == ("sent [secret]", {"token": "[secret]", "tries": 2})
    assert (record.exc_info[0], str(record.exc_info[1].__cause__)) == (KeyError, "[secret]")
    assert "Zq9" not in caplog.text + repr(vars(record)) + logging.Formatter().formatException(
        record.exc_info
    )


def test_a_secret_changes_nothing_about_a_record_without_it(inline, monkeypatch):
    log, records, fault = logging.Logger("own"), [], ValueError("plain")
    log.addHandler(handler := logging.Handler())
    monkeypatch.setattr(handler, "emit", records.append)

    def act(ctx):
        log.error("%d rows", 2, exc_info=fault)
        log.error("%d rows", None)

    assert inline(act).state == "succeeded"
    assert [(each.msg, each.args) for each in records] == [("%d rows", (2,)), ("%d rows", (None,))]
    assert records[0].exc_info[1] is fault


def test_every_way_of_writing_to_a_stream_is_masked(inline, capsys):
    def act(ctx):
        sys.stderr.writelines([SECRET[:5], SECRET[5:], "\n"])
        sys.stderr.buffer.write(SECRET.encode() + b"\n")
        for char in SECRET:
            print(char, end="")

    inline(act)
    out, err = capsys.readouterr()
    assert err == "[secret]\n[secret]\n"
    assert out.replace("[secret]", "") == SECRET[:7]


@on_sqlite
@pytest.mark.parametrize("crashes", [False, True])
def test_what_a_subprocess_prints_is_masked_and_not_lost(world, capfd, crashes):
    def act(ctx):
        os.write(2, b"." * 200_000)  # more than a pipe holds
        subprocess.run(["echo", "using", ctx.secrets["key"]], check=True)
        if crashes:
            os._exit(1)

    assert world.ticked(started(world, act)).state == ("failed" if crashes else "completed")
    assert capfd.readouterr().err == "." * 200_000 + "using [secret]\n"
