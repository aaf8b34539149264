"""What reaches a terminal, a pipe that has closed, and a full disk."""

import json
import os
import pty
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest

UNRULY = "\x1b[2J\x9b\u202e\x7f[bold]é[/bold]\rend"
TAMED = r"\u001b[2J\u009b\u202e\u007f[bold]é[/bold]\rend"


def on_terminal(cli, line, *, answer=None, no_color=""):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    process = cli.spawn(
        line, stdin=theirs, stdout=theirs, stderr=theirs, env=environment, start_new_session=True
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how Linux reports the end of a terminal
        while chunk := os.read(ours, 65536):
            shown += chunk
            if answer and shown.endswith(b": "):
                os.write(ours, answer)
    os.close(ours)
    process.wait()
    return shown.decode().replace("\r\n", "\n")


def test_run_data_stays_text_on_a_terminal(cli):
    cli.program("t.echo", "t.pay", "t.echo")
    Path("input.json").write_text(json.dumps({"text": UNRULY}))
    shown = [on_terminal(cli, line) for line in ["run flow.yaml --id r --input @input.json", "approvals"]]
    assert "\x1b[32msucceeded" in shown[0]
    cli("reject r b --comment", UNRULY)
    shown += [on_terminal(cli, line) for line in ["tick", "status r", "history r", "dead-letters"]]
    assert all(TAMED in text for text in shown)

    export, status = on_terminal(cli, "audit export r"), on_terminal(cli, "status r --json")
    assert json.loads(status)["steps"]["a"]["output"] == {"text": UNRULY}
    cli("audit verify -", stdin=export.encode())
    for raw in ["\x1b[2J", "\x9b", "\u202e", "\x7f", "\r"]:
        assert not any(raw in text for text in [*shown, export, status])


def test_no_color_and_a_pipe_give_the_same_progress_as_plain_text(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    piped = cli("run flow.yaml")
    for shown in [on_terminal(cli, "run flow.yaml", no_color="1"), piped.err + piped.out]:
        assert "  b succeeded\n" in shown
        assert "\x1b" not in shown


def test_an_approver_sees_the_whole_input_and_data_cannot_forge_a_line(cli):
    text = "x" * 5000 + "\n  To approve: something else"
    cli.program("t.pay", approval={"message": "${{ input.text }}"})
    cli("run flow.yaml --input", json.dumps({"text": text}), code=3)
    shown = cli("approvals").out
    assert json.dumps(text) in shown
    assert shown.count("\n  To approve:") == 1


def test_a_secret_typed_on_a_terminal_is_hidden(cli):
    assert "s3cret" not in on_terminal(cli, "secrets set t/key", answer=b"s3cret\n")
    cli.program("t.spell", secrets={"key": "t/key"})
    assert cli.json("run flow.yaml")["output"] == {"text": b"s3cret".hex()}


@pytest.mark.parametrize("line", ["history r", "audit export r", "runs --json"])
def test_a_closed_pipe_is_no_error(cli, line):
    cli("run flow.yaml --id r")
    process = cli.spawn(line)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


def test_a_run_goes_on_when_nobody_reads_its_progress(cli):
    # The module's own print would meet the closed pipe, as in any program.
    Path("handlers.py").write_text(Path("handlers.py").read_text().replace("print(", "str("))
    process = cli.spawn("run flow.yaml --json")
    process.stderr.close()
    assert (json.load(process.stdout)["state"], process.wait()) == ("completed", 0)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_an_export_to_a_full_disk_is_an_error(cli):
    cli("run flow.yaml --id r")
    with Path("/dev/full").open("wb") as full:
        process = cli.spawn("audit export r", stdout=full)
    assert process.stderr.read() == "Error: Cannot use standard output: No space left on device.\n"
    assert process.wait() == 2


def test_a_status_for_a_person_holds_a_lists_outputs_only_once(cli):
    echo = {"uses": "t.echo@1", "with": {"text": "${{ string(item) + input.text }}"}}
    cli.write({"name": "flow", "steps": {"each": echo | {"for_each": {"items": [*range(20)]}}}})
    Path("input.json").write_text(json.dumps({"text": "x" * 10**6}))
    cli("run flow.yaml --id r --input @input.json")
    tracemalloc.start()
    try:
        shown = cli("status r").out
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert '[{"text": "0xxx' in shown
    assert peak_bytes < 2 * 20 * 10**6  # less than two copies
