"""What `approvals` shows, and the commands that it gives."""

import asyncio
import json
import re
from pathlib import Path

from mcp import Client

from tickseal.mcp.server import server

ASK = {"uses": "core.value@1", "approval": {}, "with": {"value": "${{ input }}"}}


def test_the_command_that_approvals_gives_names_its_request(cli):
    cli.write({"name": "flow", "steps": {"a": ASK}})
    for run in ("r1", "r2"):
        cli(f"run flow.yaml --id {run}", code=3)
    first, second = re.findall(r"To approve: tickseal (.* --request \w{32})$", cli("approvals").out, re.M)
    assert "not the open request" in cli(first.replace("r1", "r2"), code=2).err
    assert "is approved" in cli(second).out


def test_a_long_input_is_shown_whole_and_in_its_order(cli):
    given = {"z": [f"row {number}" for number in range(3000)], "10": 1, "2": 2}
    cli.write({"name": "flow", "steps": {"a": ASK}})
    cli("run flow.yaml --input", json.dumps(given), code=3)
    assert json.dumps(cli.json("approvals")[0]["input"]) == json.dumps({"value": given})
    assert "".join(json.dumps(given).split()) in "".join(cli("approvals").out.split())


def test_the_way_back_to_no_policy_works_as_the_refusal_gives_it(cli):
    settings = Path("tickseal.toml")
    plain = settings.read_text()
    settings.write_text(f'{plain}\n[people.a]\nlocal = "a"\n[approvals.T2]\napprovers = ["a"]\n')
    cli.write({"name": "flow", "steps": {"a": ASK}})
    cli("run flow.yaml --id r1", code=3)
    settings.write_text(plain)
    cli(cli("approve r1 a", code=2).err.rpartition(": tickseal ")[2])
    assert "is approved" in cli("approve r1 a").out


def test_an_agent_gets_a_map_back_in_its_order(world):
    given = {"z": 1, "10": 2, "2": 3}
    world.engine.publish({"name": "flow", "steps": {"a": {"uses": "core.value@1", "with": ASK["with"]}}})

    async def session():
        async with Client(server(world.engine, "")) as client:
            await client.call_tool("start", {"workflow": "flow", "input": given, "id": "r"})
            world.tick()
            return (await client.call_tool("step", {"run_id": "r", "step": "a"})).content[0].text

    assert list(json.loads(asyncio.run(session()))["execution"]["output"]["value"]) == list(given)
