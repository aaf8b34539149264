"""Which run the `run` command drives, and how it, `tick` and `worker` stop."""

import json
import signal
from pathlib import Path

import pytest


def test_without_an_id_an_ended_run_is_followed_by_a_new_one(cli):
    ids = [cli.json("run flow.yaml")["run_id"] for _ in range(6)]
    assert [run.rpartition("-")[2] for run in ids] == list("123456")
    assert len(cli.calls()) == 12


def test_without_an_id_only_the_same_program_and_input_resume_a_run(cli):
    cli.program("t.pay")
    first = cli.json("run flow.yaml", code=3)["run_id"]
    assert cli.json("run flow.yaml --input {}", code=3)["run_id"] == first
    assert "Started run" in cli("run flow.yaml --input", '{"text": "other"}', code=3).err
    cli.program("t.pay", "t.echo")
    assert "Started run" in cli("run flow.yaml", code=3).err


def test_with_an_id_a_run_keeps_its_version_and_input_and_never_repeats(cli):
    cli.program("t.pay")
    cli("run flow.yaml --id r", code=3)
    cli("approve r a")
    cli.program("t.echo", "t.echo")
    assert "another input" in cli("run flow.yaml --id r --input", '{"text": "other"}', code=2).err
    assert "stays on version 1" in cli("run flow.yaml --id r").err
    assert "has already ended" in cli("run flow.yaml --id r").err
    assert cli.calls() == ["a"]


def test_progress_and_the_handlers_log_go_to_standard_error(cli):
    result = cli("run flow.yaml --id r --json")
    assert json.loads(result.out)["state"] == "completed"
    assert {"  a running", "  r a | saw hi", "  b succeeded"} <= set(result.err.splitlines())


def test_a_long_run_is_summed_up_unless_every_step_is_asked_for(cli):
    steps = {f"s{number}": {"uses": "core.value@1", "with": {"value": 1}} for number in range(50)}
    cli.write({"name": "flow", "steps": steps})
    assert "50 succeeded" in cli("run flow.yaml --id r").out
    assert cli("status r --all").out.count("succeeded") == 50


def held(cli, command, number):
    """A process that has had one signal while step a is in flight."""
    cli.program("t.echo", "t.echo", text="hold")
    cli("publish flow.yaml")
    cli("start flow --id r")
    process = cli.spawn(command)
    cli.wait_for_call()
    process.send_signal(number)
    assert any("Stopping" in line for line in process.stderr)
    return process


@pytest.mark.parametrize(
    ("command", "number", "code", "resume"),
    [
        ("run flow.yaml --id r", signal.SIGINT, 3, "same command again"),
        ("tick", signal.SIGTERM, 0, "tickseal tick"),
        ("worker", signal.SIGTERM, 0, "tickseal worker"),
    ],
)
def test_the_first_signal_lets_the_attempt_finish_and_starts_no_more(cli, command, number, code, resume):
    process = held(cli, command, number)
    Path("go").touch()
    assert resume in process.stderr.read()
    assert process.wait() == code
    assert cli.json("status r")["steps"]["a"]["state"] == "succeeded"
    assert cli.calls() == ["a"]


@pytest.mark.parametrize("command", ["run flow.yaml --id r", "tick", "worker"])
def test_the_second_signal_kills_the_attempt_and_the_run_can_resume(cli, command, monkeypatch):
    monkeypatch.setenv("TEST_NO_ECHO_WINDOW", "yes")
    process = held(cli, command, signal.SIGINT)
    process.send_signal(signal.SIGINT)
    said = process.stderr.read()
    assert "Stopped." in said and "Traceback" not in said
    assert process.wait() == 130
    Path("go").touch()
    cli("run flow.yaml --id r")
    assert cli.calls() == ["a", "a", "b"]
