"""The commands give the same results through the API as on the store behind it."""

import re
from pathlib import Path

import pytest

import tickseal
from support.world import eventually
from tickseal.api.routes import ROUTES

READS = [
    "status r",
    "status f --all",
    "history r",
    "history r --limit 3",
    "runs",
    "runs --state failed --workflow flow",
    "versions flow",
    "layout get flow",
    "approvals",
    "dead-letters",
    "keys",
    "audit verify r",
    "audit export r",
    "validate flow.yaml",
    "check-deploy",
]


def test_reading_gives_the_same_text_and_json(cli, api):
    cli.program("t.echo", "t.pay")
    cli(f"run flow.yaml --id r --api {api}", code=3)
    cli(f"""run flow.yaml --id f --input '{{"text": "refuse"}}' --api {api}""", code=1)
    cli(f"layout set flow layout.yaml --api {api}")
    for line in READS + [f"{line} --json" for line in READS]:
        remote = cli(f"{line} --api {api}").out.replace(f"--api {api}", "--store stack.db")
        assert remote == cli(f"{line} --store stack.db").out
    assert not Path(".tickseal").exists()


def test_a_session_of_changes_and_mistakes_ends_the_same(cli, api):
    def session(place):
        def do(line, code=0, **options):
            result = cli.json(f"{line} {place}", code=code, **options)
            cli("tick --store local.db")
            # Times, keys and nonces differ between any two stores.
            return re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z|[0-9a-f]{8,}", "", repr(result))

        cli.program("t.once", "t.pay")
        Path("bad.yaml").write_text("name: bad\nsteps:\n  a: {uses: t.nope@1}\n")
        return [
            do("publish flow.yaml"),
            do("publish bad.yaml", 2),
            do("layout set flow layout.yaml"),
            do("secrets set t/key", stdin=b"hush"),
            do("run flow.yaml --id r", 3),
            do("approve r b --comment fine"),
            do("run flow.yaml --id r"),
            do("""start flow --id r --input '{"text": "other"}'""", 2),
            do("start flow --id s"),
            do("signal s paid", 2),
            do("reject s b"),
            do("dismiss s"),
            do("""run flow.yaml --id u --input '{"text": "raise"}'""", 3),
            do("resolve u a --fail"),
            do("start flow --id c"),
            do("cancel c"),
            do("disable flow --reason broken"),
            do("start flow", 2),
            do("enable flow"),
            do("status missing", 2),
            do("runs"),
        ]

    assert session(f"--api {api}") == session("--store local.db")


@pytest.mark.parametrize("command", ["tick", "worker"])
def test_commands_that_execute_steps_are_refused(cli, api, command):
    assert "runs its own ticks" in cli(f"{command} --api {api}", code=2).err


def test_no_hint_suggests_a_tick(cli, api):
    cli.program("t.pay")
    cli(f"run flow.yaml --id r --api {api}", code=3)
    assert cli(f"approve r a --api {api}").out.endswith("is approved. The stack moves it on.\n")


def test_a_blocked_run_is_left_to_the_stack_and_each_hint_names_it(cli, api):
    cli(f"publish flow.yaml --api {api}")
    cli.program("t.pay", "t.echo")
    cli(f"run flow.yaml --id r --api {api}", code=3)
    assert f"tickseal --api {api} enable flow" in cli(f"disable flow --reason broken --api {api}").out
    cli(f"approve r a --api {api}")
    assert cli(f"status r --api {api}").out.endswith("When that is mended, the stack moves it on.\n")


ADVISES_A_TICK = r'advice\(\s*[^()]*"(tick|worker)",?\s*\)|: tickseal (tick|worker)'


def test_no_command_that_works_on_a_stack_advises_a_tick_in_its_own_words():
    """They go through `Invocation.moving_on`, which knows that a stack refuses those commands."""
    cli = Path(tickseal.__file__).parent / "cli"
    advising = {path.name for path in cli.glob("*.py") if re.search(ADVISES_A_TICK, path.read_text())}
    assert advising == {"ticks.py", "agents.py"}  # the first is refused on a stack, and the second asks first


def test_a_stack_moves_a_sleeping_run_on_by_itself(cli, api):
    cli.write({"name": "flow", "steps": {"a": {"uses": "core.sleep@1", "with": {"for": "1h"}}}})
    cli(f"publish flow.yaml --api {api}")
    cli(f"start flow --id r --api {api}")
    eventually(lambda: "waits until" in cli(f"status r --api {api}").out)
    assert cli(f"status r --api {api}").out.endswith("Z. The stack moves it on.\n")


def test_check_deploy_judges_the_settings_that_are_about_to_be_deployed(cli, api):
    cli.program("t.spell", secrets={"key": "t/key"})
    cli(f"publish flow.yaml --api {api}")
    cli(f"check-deploy --api {api}")
    with Path("tickseal.toml").open("a") as file:
        file.write('grants."t.spell" = ["other/*"]')
    assert "not granted" in cli(f"check-deploy --api {api}", code=1).out


def test_a_store_that_is_named_wins_over_an_api_from_a_weaker_source(cli, api, monkeypatch):
    monkeypatch.setenv("TICKSEAL_API", api)
    cli("run flow.yaml --store local.db")
    assert cli.json("runs") == []
    assert "Give one of them" in cli(f"runs --store local.db --api {api}", code=2).err


def test_a_loopback_api_needs_no_boto(cli, api):
    process = cli.spawn(f"runs --api {api}", "-X", "importtime")
    out, imports = process.communicate()
    assert (out, "urllib3" in imports, "boto" in imports) == ("No runs.\n", True, False)


def test_the_example_and_routes_of_the_reference_are_right(cli, api, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/http.md").read_text()
    rows = set(re.findall(r"^\| `((?:GET|POST|PUT) \S+)` \| `(\w+)`", page, re.MULTILINE))
    assert rows == {(f"{route.method} {route.path}", route.name) for route in ROUTES}
    monkeypatch.setenv("TICKSEAL_API", api)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    assert [run["state"] for run in cli.json("runs")] == ["completed"]
