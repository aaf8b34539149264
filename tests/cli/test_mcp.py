"""What an agent can and cannot do, through the official SDK's client."""

import asyncio
import json
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tickseal import Engine
from tickseal.api.http import handle
from tickseal.api.server import serving
from tickseal.api.table import OPERATIONS
from tickseal.mcp.server import server
from tickseal.operations.engine import local_identity

MANUAL = (Path(__file__).parents[2] / "docs/mcp.md").read_text()
DOCUMENTED = set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", MANUAL, re.MULTILINE))))
STEPS = {"a": {"uses": "core.value@1", "with": {"value": 1}}}


async def call(client, tool, /, refused=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == refused, result
    body = json.loads(result.content[0].text)
    return body["error"] if refused else body


def ask(world, tool, /, **arguments):
    async def session():
        async with Client(server(world.engine, "")) as client:
            return await call(client, tool, **arguments)

    return asyncio.run(session())


@pytest.mark.parametrize("is_remote", [False, True])
def test_an_agent_drafts_starts_and_follows_over_stdio(cli, is_remote):
    cli.program("t.echo", "t.pay")
    text = Path("flow.yaml").read_text()
    cli("publish flow.yaml")

    async def session(engine, flags):
        arguments = ["-m", "tickseal", "mcp", *flags]
        async with Client(StdioServerParameters(command=sys.executable, args=arguments)) as client:
            assert "runs no steps" in client.instructions
            assert ("worker" in client.instructions) != is_remote
            assert {tool.name for tool in (await client.list_tools()).tools} == DOCUMENTED
            assert "t.pay@1" in [each["uses"] for each in await call(client, "catalog")]
            assert "t.pay@1" in json.dumps(await call(client, "schema"))
            assert (await call(client, "validate_text", text=text))["steps"] == 2
            assert (await call(client, "draft", workflow="flow"))["text"] == text
            await call(client, "save_draft", workflow="flow", text="# é")
            assert engine.draft("flow").text == "# é"
            assert [each["version"] for each in await call(client, "workflows")] == [1]
            assert list((await call(client, "program", workflow="flow"))["steps"]) == ["a", "b"]

            assert await call(client, "start", workflow="flow", input={"text": "yo"}, id="r") == "r"
            assert (await call(client, "status", run_id="r"))["steps"]["a"]["state"] == "ready"
            assert cli.calls() == []
            await asyncio.to_thread(cli.spawn("tick").communicate)
            status = await call(client, "status", run_id="r")
            assert (status["state"], status["actor"]) == ("waiting", local_identity())
            assert (await call(client, "step", run_id="r", step="a"))["execution"]["output"] == {"text": "yo"}
            assert "step_succeeded" in json.dumps(await call(client, "history", run_id="r"))
            assert [each["run_id"] for each in (await call(client, "runs"))["items"]] == ["r"]

    with (
        Engine.open(".tickseal/state.db", runpy.run_path("handlers.py")["registry"]) as engine,
        serving(lambda request: handle(engine, None, request._replace(actor=engine.actor))) as api,
    ):
        asyncio.run(session(engine, ["--api", api.url] if is_remote else []))


def test_every_other_operation_is_refused(world):
    others = {each.name for each in OPERATIONS} - DOCUMENTED
    assert {"publish_text", "approve", "reject", "signal", "resolve", "cancel", "redrive"} <= others
    assert {"set_secret", "set_chat_credential", "public_keys", "rotate_publisher_key"} <= others
    for name in [*others, "run_workflow_tick", "acting"]:
        assert ask(world, name, refused=True)["message"].startswith(f"There is no tool {name!r}")


def test_a_draft_cannot_be_started_or_saved_over_unread(world):
    draft = {"workflow": "new", "text": json.dumps({"name": "new", "steps": STEPS})}
    assert ask(world, "save_draft", **draft)["revision"] == 1
    assert ask(world, "save_draft", **draft, refused=True)["kind"] == "conflict"
    assert ask(world, "start", workflow="new", refused=True)["kind"] == "not_found"


@pytest.mark.parametrize("extra", ["actor", "tenant"])
def test_an_agent_cannot_choose_who_it_is(world, extra):
    world.start(STEPS)
    assert extra in ask(world, "start", workflow="flow", **{extra: "other"}, refused=True)["message"]
    assert len(world.engine.runs().items) == 1


def test_a_fault_in_a_program_comes_with_its_line_and_fix(world):
    text = "name: flow\nsteps:\n  a:\n    uses: core.valeu@1\n"
    [problem] = ask(world, "validate_text", text=text, refused=True)["problems"]
    assert problem["line"] == 4
    assert "core.value@1" in problem["fix"]


def test_without_the_extra_the_error_names_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    assert "pip install 'tickseal[mcp]'" in cli("mcp", code=2).err


def test_ctrl_c_ends_the_server_while_its_input_is_open(cli):
    process = cli.spawn("mcp", stdin=subprocess.PIPE)
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}), file=process.stdin, flush=True)
    assert json.loads(process.stdout.readline())["id"] == 1
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == -signal.SIGINT
    assert "Traceback" not in process.stderr.read()
