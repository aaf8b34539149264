import json
import re
from pathlib import Path

import pytest

from support.shop import problems, program, registry, sealed
from tickseal.base.values import digest
from tickseal.program.compiled import Program

GET = "uses: shop.get_order@1"
REFUND = "uses: shop.refund@1, with: {id: a, amount: 1}"
KEY = "secrets: {api_key: shop/key}"
WAIT = "uses: core.wait@1, config: {signal: paid, schema: {properties: {n: {type: integer}}}}"


def step(body):
    return sealed(program(f"a: {{{body}}}")).document["steps"]["a"]


def test_every_default_is_sealed():
    assert step(f"{REFUND}, {KEY}") == {
        "uses": "shop.refund@1",
        "needs": [],
        "join": "all",
        "with": {"id": "a", "amount": 1},
        "reads": [],
        "config": {"currency": "USD", "tags": ["eu", "retail", "web"]},
        "secrets": {"api_key": "shop/key"},
        "optional": False,
        "retry": {"attempts": 3, "backoff_ms": 1000, "max_backoff_ms": 300_000},
        "timeout_ms": 60_000,
        "deadline_ms": 604_800_000,
        "approval": {"tier": "T2", "message": None, "timeout_ms": None},
        "for_each": None,
        "compensate": None,
        "child": None,
    }


def test_the_step_beats_the_handler_which_beats_the_default():
    erase = step("uses: shop.erase@1, retry: {backoff: 10m}")
    assert erase["retry"] == {"attempts": 7, "backoff_ms": 600_000, "max_backoff_ms": 600_000}
    assert erase["timeout_ms"] == 9000
    assert step("uses: shop.erase@1, timeout: 2s")["timeout_ms"] == 2000


@pytest.mark.parametrize(
    ("body", "approval"),
    [
        (GET, None),
        (f"{GET}, approval: {{}}", ("T2", None, None)),
        ("uses: shop.erase@1, approval: {message: Sure, timeout: 1s}", ("T3", "Sure", 1000)),
        ("uses: core.value@1, with: {value: 1}, approval: {}", ("T2", None, None)),
        ("uses: core.approval@1, with: {message: Sure}", ("T2", None, None)),
        ("uses: core.approval@1, with: {message: Sure}, config: {tier: T3}, timeout: 2", ("T3", None, 2000)),
    ],
)
def test_a_gate_is_sealed_with_its_tier(body, approval):
    assert step(body)["approval"] == (
        approval and dict(zip(["tier", "message", "timeout_ms"], approval, strict=True))
    )


def test_a_wait_always_has_a_schema_and_has_no_timeout_by_default():
    wait = step("uses: core.wait@1, config: {signal: paid}")
    assert (wait["config"], wait["timeout_ms"], wait["retry"]) == (
        {"signal": "paid", "schema": {}},
        None,
        None,
    )


def test_only_meaning_moves_the_seal():
    first = sealed(program(f"a: {{{GET}}}", f"b: {{{GET}}}", f"c: {{{GET}, needs: [a, b], timeout: 90s}}"))
    c = f"c: {{timeout: 1m30s, needs: [b.success, a, b], join: all, retry: {{attempts: 3.0}}, {GET}}} # last"
    assert (
        sealed(program(c, f"b: {{{GET}, with: }}", f"a: {{{GET}}}")).seal == first.seal == digest(first.data)
    )
    assert sealed(program(c.replace("30s", "31s"), f"b: {{{GET}}}", f"a: {{{GET}}}")).seal != first.seal
    assert json.loads(first.data) == first.document


def test_the_sealed_program_pins_its_contracts_and_lists_its_reads():
    gated = f"b: {{{GET}, needs: a, approval: {{message: 'Pay ${{{{ steps.a.output.total }}}}?'}}}}"
    result = sealed(program(f"a: {{{GET}}}", gated) + "output: ${{ steps.b.port + run.started_at }}")
    nodes = Program(result.document, result.seal).nodes
    assert nodes["b"].contract["fingerprint"] == registry.get("shop.get_order@1").contract.fingerprint
    assert (nodes["b"].reads, result.document["output_reads"]) == (["a"], ["b"])


FAULTS = {
    "Did you mean 'uses'?": "use: shop.get_order@1",
    "uses: This key is missing": "timeout: 1",
    "needs a version. Use shop.get_order@1": "uses: shop.get_order",
    "has no version '2'": "uses: shop.get_order@2",
    "Did you mean 'shop.get_order@1'?": "uses: shop.get_ordr@1",
    "Did you mean 'attempts'?": GET + ", retry: {attempt: 2}",
    "greater than or equal to 1": GET + ", retry: {attempts: 0}",
    "is not a duration": GET + ", timeout: soon",
    "Write true or false": GET + ", optional: yes",
    "Write `approval: {}`": GET + ", approval: ",
    "Expected text": GET + ", with: {id: 3}",
    "its own result": GET + ", with: {id: '${{ steps.a.port }}'}",
    "There is no step 'b'": GET + ", with: {id: '${{ steps.b.port }}'}",
    "no edges to merge": GET + ", join: merge",
    "config.x": GET + ", config: {x: 1}",
    "Config is static": f"{REFUND}, {KEY}" + ", config: {tags: '${{ input.x }}'}",
    "config.currency: A currency is in capitals": f"{REFUND}, {KEY}, config: {{currency: eur}}",
    "needs the secret 'api_key'": REFUND,
    "Did you mean 'api_key'?": REFUND + ", secrets: {apikey: shop/key}",
    "under [grants] in tickseal.toml": REFUND + ", secrets: {api_key: bank/key}",
    "not a reference": REFUND + ", secrets: {api_key: shop/../bank/key}",
    "no `success` port": "uses: shop.find@1, optional: true",
    "core.fail@1 has no `success`": "uses: core.fail@1, with: {message: x}, optional: true",
    "cannot be optional": "uses: core.approval@1, with: {message: x}, optional: true",
    "itself an approval": "uses: core.approval@1, with: {message: x}, approval: {}",
    "`retry` does nothing": "uses: core.value@1, with: {value: 1}, retry: {}",
    "`timeout` does nothing": "uses: core.sleep@1, with: {for: 1}, timeout: 1",
    "exactly one of": "uses: core.sleep@1, with: {for: 1, until: 2030-01-01T00:00:00Z}",
    "with.for: -1 is not": "uses: core.sleep@1, with: {for: -1}",
    "time with an offset": "uses: core.sleep@1, with: {until: 2030-01-01}",
    "'default' is reserved": "uses: core.switch@1, with: {value: x}, config: {cases: [default]}",
    "name of a port": "uses: core.switch@1, with: {value: x}, config: {cases: [a.b]}",
    "not a signal name": "uses: core.wait@1, config: {signal: a b}",
    "schema.type: 'strng'": "uses: core.wait@1, config: {signal: a, schema: {type: strng}}",
}


@pytest.mark.parametrize("words", FAULTS)
def test_one_fault_gives_one_problem(words):
    [problem] = problems(program(f"a: {{{FAULTS[words]}}}"))
    assert problem.startswith("flow.yaml:3: steps.a")
    assert words in problem


def test_all_faults_come_at_once_in_line_order():
    bodies = [body.replace("steps.a", f"steps.s{n}") for n, body in enumerate(FAULTS.values())]
    found = problems(program(*(f"s{n}: {{{body}}}" for n, body in enumerate(bodies))))
    assert [int(problem.split(":")[1]) for problem in found] == list(range(3, 3 + len(FAULTS)))


@pytest.mark.parametrize("first", ["3", "{uses: nothing@1}", "{uses: core.switch@1, with: {value: x}}"])
def test_a_broken_step_raises_nothing_in_its_dependents(first):
    assert (
        len(
            problems(
                program(f"a: {first}", f"b: {{{GET}, needs: a.x, with: {{id: '${{{{ steps.a.port }}}}'}}}}")
            )
        )
        == 1
    )


def test_a_secret_written_in_place_of_its_reference_is_not_repeated():
    assert "hunter2" not in str(problems(program(f"a: {{{REFUND}, secrets: {{api_key: 'hunter2!'}}}}")))


@pytest.mark.parametrize(
    ("source", "need", "good", "bad"),
    [
        (GET, "a", "error.message", "output.total"),
        ("uses: shop.find@1", "a.missing", "output.reason", "output.raeson"),
        (
            "uses: core.value@1, with: {value: {n: '${{ 1 + 1 }}', s: x}}",
            "a",
            "output.value.s",
            "output.value.n",
        ),
        (WAIT, "a", "port", "output.payload.n"),
    ],
)
def test_types_flow_from_step_to_step(source, need, good, bad):
    def reading(field):
        return program(
            f"a: {{{source}}}", f"b: {{{GET}, needs: {need}, with: {{id: '${{{{ steps.a.{field} }}}}'}}}}"
        )

    assert sealed(reading(good)).document["steps"]["b"]["reads"] == ["a"]
    [problem] = problems(reading(bad))
    assert problem.startswith("flow.yaml:4: steps.b.with.id")


def test_two_waits_for_one_signal_agree_on_its_schema():
    assert sealed(program(f"a: {{{WAIT}}}", f"b: {{{WAIT}}}"))
    [problem] = problems(program(f"a: {{{WAIT}}}", "b: {uses: core.wait@1, config: {signal: paid}}"))
    assert "another schema" in problem


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("{type: objct}", "Did you mean 'object'?"),
        ("{requird: [a]}", "Did you mean 'required'?"),
        ("{order_id: {type: string}}", "under `properties`"),
        ("{properties: {a: string}}", "like {type: string}"),
        ("{properties: {a: {required: true}}}", "beside `properties`"),
        ("{properties: {a: {pattern: '('}}}", "regex"),
        ("{$ref: 'http://127.0.0.1/schema'}", "remote references"),
        ("{$ref: '#/$defs/none'}", "not a part of this schema"),
        ("{properties: {a: {type: string, default: 1}}}", "The default has the wrong type"),
        ("{properties: {a: {$ref: '#/$defs/s', default: 1}}, $defs: {s: {type: string}}}", "The default has"),
        ("{properties: {a: {$ref: '#', default: {}}}}", "without end"),
    ],
)
def test_a_bad_input_schema_is_refused(schema, words):
    [problem] = problems(program(f"a: {{{GET}}}") + f"input: {schema}")
    assert problem.startswith("flow.yaml:4: input")
    assert words in problem


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[1]", "Write a map"),
        ("name: flow", "steps: This key is missing"),
        ("name: flow\nsteps: {}", "at least 1"),
        (program(f"a: {{{GET}}}").replace("flow", "../flow"), "not a workflow name"),
        (program(f"a-b: {{{GET}}}"), "not a step id"),
        (program(f'"\\e[2J": {{{GET}}}'), "steps['\\x1b[2J']"),
    ],
)
def test_a_misshapen_program_is_refused(text, words):
    [problem] = problems(text)
    assert words in problem


def test_the_examples_in_the_manual_do_what_it_says():
    manual = (Path(__file__).parents[2] / "docs/programs.md").read_text()
    good, mission, bad = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    assert sealed(good).name == "refund"
    assert sealed(mission, sealed(good)).document["steps"]["refunds"]["child"]["workflow"] == "refund"
    assert "```text\n" + "\n".join(problems(bad)) + "\n```" in manual
