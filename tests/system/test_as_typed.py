"""Programs, inputs, layouts, key files and settings as people save and type them, through the CLI."""

import json
from pathlib import Path

import pytest

from tickseal.cli import main
from tickseal.settings import load_settings

PROGRAM = (
    'name: flow\nsteps:\n  a: {uses: core.value@1, with: {value: Café}}\noutput: ["${{ input }}", Café]\n'
)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    for name in ("STORE", "HANDLERS", "TENANT", "API"):
        monkeypatch.delenv(f"TICKSEAL_{name}", raising=False)
    monkeypatch.chdir(tmp_path)
    Path("flow.yaml").write_text(PROGRAM)

    def run(line, *more, code=0):
        exit_code = main([*line.split(), *more])
        out, err = capfd.readouterr()
        assert exit_code == code, err
        return err if code else out

    return run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_kind_of_file_may_be_saved_by_windows(cli, encoding):
    def save(name, text):
        Path(name).write_text(text, encoding, newline="\r\n")

    save("tickseal.toml", '# Notes\nstore = "café.db"\n')
    save("flow.yaml", PROGRAM)
    save("input.json", '{\n"to": "Zoë"\n}\n')
    save("layout.yaml", "annotations:\n- text: Zoë\n")
    run = json.loads(cli("run flow.yaml --input @input.json --id r --json"))
    assert run["output"] == [{"to": "Zoë"}, "Café"]
    assert Path("café.db").exists()
    assert json.loads(cli("layout set flow layout.yaml --json"))["annotations"][0]["text"] == "Zoë"
    save("keys.json", cli("keys --json"))
    assert json.loads(cli("audit verify r --keys keys.json --json"))["ok"]


def test_a_typed_input_may_keep_the_byte_order_mark_of_its_file(cli):
    assert json.loads(cli("run flow.yaml --json --input", '\ufeff{"a": 1}'))["output"][0] == {"a": 1}


INPUTS = {
    "": "It is empty",
    "null": "cannot be null",
    '{"a": 1,\n}': "comma after the last",
    '{"a": [1,]}': "comma after the last",
    "// note\n{}": "Remove the comment",
    "```json\n{}\n```": "Markdown fence",
    "{\u201ca\u201d: 1}": "curly quotes",
    '{"a":\xa01}': "non-breaking",
    "{'a': 1}": "Put double quotes",
    '{"a": True}': "Write true",
    r'{"a": "C:\Users"}': "backslash twice",
}


@pytest.mark.parametrize("text", INPUTS)
def test_a_slip_in_an_input_is_named(cli, text):
    Path("input.json").write_text(text)
    assert INPUTS[text] in cli("run flow.yaml --input @input.json", code=2)
    assert INPUTS[text] in cli("run flow.yaml --input", text, code=2)


def test_an_input_in_a_legacy_encoding_is_not_guessed_at(cli):
    Path("input.json").write_text('{"to": "Zoë"}', "cp1252")
    assert "Save it as UTF-8" in cli("run flow.yaml --input @input.json", code=2)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("{amount:5}", "one key with no value"),
        ('{"a": 1, to:ada}', "one key with no value"),
        ("\u201c${{ input.id }}\u201d", "Curly quotes"),
        ("#4711", "starts a comment"),
    ],
)
def test_yaml_that_would_silently_mean_something_else_is_refused(cli, written, cause):
    Path("flow.yaml").write_text(PROGRAM.partition("output")[0] + f"output: {written}\n")
    error = cli("validate flow.yaml", code=2)
    assert "flow.yaml:4: " in error
    assert cause in error


def test_the_same_characters_are_kept_where_they_are_meant(cli):
    output = 'output: #123\n  - "\u201ca\u201d"\n  - say \u201ca\u201d\n'
    output += '  - {"a:b": null}\n  - c: # none\n  - |\n    d: #fff\n'
    Path("flow.yaml").write_text(PROGRAM.partition("output")[0] + output)
    expected = ["\u201ca\u201d", "say \u201ca\u201d", {"a:b": None}, {"c": None}, "d: #fff\n"]
    assert json.loads(cli("run flow.yaml --json"))["output"] == expected


def test_a_bare_colour_in_a_layout_is_not_lost_as_a_comment(cli):
    cli("publish flow.yaml")
    Path("layout.yaml").write_text("groups:\n  - label: Zoë\n    color: #ff8800\n", newline="\r\n")
    assert "layout.yaml:3: A # starts a comment" in cli("layout set flow layout.yaml", code=2)


# Five lines, with what could be mistaken for a table.
OPENING = 'people.a.local = [\n  "a", # ]\n]\nhandlers = """\n[x]"""\n'
SETTINGS = {
    "procesess = 2": "6: procesess: This key is unknown. Did you mean 'processes'?",
    "tenant = acme": "6: This is not TOML: Invalid value. Write each setting like",
    "tenant = \u201cacme\u201d": "6: This is not TOML: Invalid value. Replace the curly quotes",
    "tenant = 'a'\ntenant = 'b'": "7: This is not TOML: Cannot overwrite a value. Give each key",
    'store = "data\\new.db"': "6: store: A backslash",
    "\n[connections.x]\n# note\nurl = 'ftp://x'": "9: connections.x.url: This is no base URL",
    "[connections.x]\nsecret = 'a/b'": "6: connections.x.url: This key is missing",
    "[approvals.T2]\nquorum = 1\napprovers = [\n'zed']": "8: approvals.T2.approvers: This names 'zed'",
    "[people.b]\nlocal = 'a'": "7: people.b.local: local:a stands for two people",
    "[approvals.T2.workflows.'pay@2']\nquorum = 1": "6: approvals.T2.workflows['pay@2']: 'pay@2' is no",
    "tenant = 'Acme Ltd'": "6: tenant: 'Acme Ltd' cannot be a tenant",
    "[grants]\n'shop.pay@1' = []": "7: grants['shop.pay@1']: 'shop.pay@1' is no name",
    "[grants]\n'shop.*' = []": "7: grants['shop.*']: 'shop.*' is no name",
    "[grants]\n'a.b' = []\na.b = '*'": "6: grants: 'a.b' is here twice",
    "[[hooks]]\n[hooks.x]\na = 1": "6: hooks: This cannot be a list",
}


@pytest.mark.parametrize("text", SETTINGS)
def test_a_fault_in_the_settings_names_its_line(cli, text):
    Path("tickseal.toml").write_text(OPENING + text, newline="\r\n")
    assert f"tickseal.toml:{SETTINGS[text]}" in cli("runs", code=2)


def test_settings_may_leave_out_the_quotes_of_a_handler_and_the_brackets_of_one_item(tmp_path):
    (tmp_path / "t.toml").write_text(
        'people.a.local = "a"\napprovals.T2.approvers = "a"\n[grants]\nshop.pay = "bank/key"\n'
    )
    settings = load_settings(tmp_path / "t.toml")
    assert (settings.grants, settings.approvals["T2"].approvers) == ({"shop.pay": ["bank/key"]}, ["a"])
