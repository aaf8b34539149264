"""What `approvals` shows, and the commands that it gives."""

import json
import re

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
