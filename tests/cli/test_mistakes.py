"""A mistake gets its cause and fix, exit code 2, and no traceback."""

import json
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("statsu", "No such command"),
        ("status", "tickseal status --help"),
        ("runs --nope", "No such option"),
        ("runs --limit 0", "--limit"),
        ("runs --state done", "waiting"),
        ("runs --store flow.yaml", "not a SQLite database"),
        ("runs --store postgres://x", "dynamodb://TABLE"),
        ("runs --tenant a/b", "cannot be a tenant"),
        ("run .", "Is a directory"),
        ("run flow.yaml --input {text:1}", "single quotes"),
        ("run flow.yaml --input flow.yaml", "--input @flow.yaml"),
        ("run flow.yaml --input @none.json", "Cannot read 'none.json'"),
        ("run flow.yaml --input @-", "Standard input is not JSON"),
        ("run flow.yaml --id 'a b'", "cannot be a run's id"),
        ("start flow.yaml", "tickseal run flow.yaml"),
        ("resolve r a", "Give one of"),
        ("resolve r a --retry --fail", "Give one of"),
        ("resolve r a --retry --port x", "--port goes with"),
        ("audit verify exports/r.jsonl", "Cannot read"),
        ("audit verify flow.yaml --keys flow.yaml", "not public keys"),
        ("secrets set t/key", "standard input"),
        ("tick --max-steps 0", "at least 1 step"),
        ("tick --handlers handlers", "like handlers:registry"),
        ("tick --handlers ./app/steps.py:all", "like app.steps:all"),
        ("tick --handlers nowhere.near:registry", "no module nowhere.near"),
        ("tick --handlers handlers:Text", "Use handlers:registry"),
        ("validate flow.yaml --handlers ''", "No handlers are loaded"),
    ],
)
def test_a_mistake_is_explained_as_text_and_as_json(cli, line, said):
    plain = cli(line, code=2)
    assert said in plain.err and plain.out == ""
    as_json = cli(line, "--json", code=2)
    assert said in as_json.err and said in json.loads(as_json.out)["error"]["message"]


@pytest.mark.parametrize(
    ("flags", "is_advised"), [("", True), ("--input {}", False), ("--id 'an input'", False)]
)
def test_the_flag_for_an_input_is_named_only_where_it_is_what_is_missing(cli, flags, is_advised):
    schema = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}
    cli.write(
        {"name": "flow", "input": schema, "steps": {"a": {"uses": "core.value@1", "with": {"value": 1}}}}
    )
    assert ("Give the input with --input" in cli(f"run flow.yaml {flags}", code=2).err) == is_advised


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def broken(:", "SyntaxError"),
        ("import no_such_package", "ModuleNotFoundError"),
        ("json.loads('')", "JSONDecodeError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("tickseal.Registry().handler('core.x')", "The handler name core.x is reserved"),
    ],
)
def test_a_fault_in_the_handlers_names_its_file_and_line(cli, code, cause):
    Path("handlers.py").write_text(f"import json, tickseal\n\n{code}\n")
    assert f"handlers.py:3: {cause}" in cli("validate flow.yaml", code=2).err


def test_validate_reports_every_fault_of_every_file(cli):
    Path("bad.yaml").write_text(
        "name: bad\nsteps:\n  a: {uses: t.ecko@1}\n  b: {uses: t.echo@1, needs: [c]}\n"
    )
    problems = cli.json("validate bad.yaml none.yaml flow.yaml", code=2)["error"]["problems"]
    places = [(problem["file"], problem["line"]) for problem in problems]
    assert places == [("bad.yaml", 3), ("bad.yaml", 4), ("none.yaml", None)]


@pytest.mark.parametrize("line", ["secrets set t/key hunter2", "secrets set t/key=hunter2"])
def test_a_secret_in_an_argument_is_refused_and_not_repeated(cli, line):
    assert "hunter2" not in str(cli(line, "--json", stdin=b"other", code=2))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_input_file_reads_the_same_however_it_was_saved(cli, encoding):
    Path("input.json").write_text('{\r\n"text": "é"}\r\n', encoding)
    assert cli.json("run flow.yaml --input @input.json")["output"] == {"text": "é"}
