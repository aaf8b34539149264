from pathlib import Path


def test_disable_refuses_a_start_with_its_reason_until_enable(cli):
    cli("publish flow.yaml")
    assert "tickseal enable flow@1" in cli("disable flow@1 --reason 'bad prices'").out
    assert "bad prices" in cli("start flow", code=2).err
    cli("enable flow@1")
    cli("start flow")


def test_check_deploy_exits_1_and_names_what_would_be_stranded(cli):
    cli("publish flow.yaml")
    cli("start flow --id r1")
    assert cli.json("check-deploy") == []
    Path("handlers.py").write_text("import tickseal\nregistry = tickseal.Registry()\n")
    assert [each["run_id"] for each in cli.json("check-deploy", code=1)] == [None, "r1"]


def test_check_deploy_holds_a_timeout_to_a_stacks_tick_and_not_to_a_workers(cli, on_each_store, location):
    cli.program("t.echo", timeout="30m")
    cli("publish flow.yaml")
    is_stack = location.startswith("dynamodb:")
    assert ("can never fit" in cli("check-deploy", code=int(is_stack)).out) == is_stack


def test_check_deploy_judges_the_connections_in_the_settings(cli):
    settings = 'handlers = "tickseal.contrib.http:registry"\n[connections.%s]\nurl = "http://127.0.0.1/"\n'
    Path("tickseal.toml").write_text(settings % "billing")
    get = {"uses": "http.get@1", "config": {"connection": "billing"}}
    cli.write({"name": "flow", "steps": {"a": get}})
    cli("publish flow.yaml")
    cli("check-deploy")
    cli.write({"name": "flow", "steps": {"a": get | {"config": {"connection": "biling"}}}})
    assert "Did you mean 'billing'?" in cli("publish flow.yaml", code=2).err
    Path("tickseal.toml").write_text(settings % "other")
    assert "no connection billing" in cli("check-deploy", code=1).out


def test_keys_are_created_and_rotated(cli):
    created = cli.json("keys --create")
    rotated = cli.json("keys --rotate engine --rotate gateway")
    assert len(created) == 4
    assert sorted(name.partition("/")[0] for name in rotated.keys() - created.keys()) == ["engine", "gateway"]


def test_audit_show_reads_an_export_and_refuses_an_altered_one(cli):
    cli.program("t.echo", approval={"message": "Go?"})
    cli("run flow.yaml --id r1", code=3)
    cli("approve r1 a --comment 'Ship it'")
    Path("keys.json").write_text(cli("keys --json").out)
    export = cli("audit export r1").out
    assert "Ship it" in cli("audit show - a --keys keys.json", stdin=export.encode()).out
    assert cli.json("audit show r1 a")[0]["outcome"] == "approved"
    altered = export.replace("Ship it", "Skip it").encode()
    assert "Skip it" not in cli("audit show - a --keys keys.json", stdin=altered, code=1).out
