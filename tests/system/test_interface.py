"""The names that users rely on. They are spelled out here, so that a rename anywhere fails a test."""

import io
import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tickseal import Engine
from tickseal.cli import main
from tickseal.settings import load_settings
from tickseal.settings.handlers import load_registry

PROGRAM = """
name: refund
description: Refund an order. A person approves the payment.
input:
  type: object
  required: [order_id]
  properties: {order_id: {type: string}}
steps:
  order:
    uses: shop.get_order@1
    with: {id: "${{ input.order_id }}"}
    retry: {attempts: 5, backoff: 2s, max_backoff: 5m}
    timeout: 20s
  paid:
    uses: core.branch@1
    needs: [order]
    with: {condition: "${{ steps.order.output.total > 0 }}"}
  refund:
    uses: shop.refund@1
    needs: [paid.branch_true]
    with: {id: "${{ input.order_id }}", amount: "${{ steps.order.output.total }}"}
    config: {currency: EUR}
    secrets: {api_key: shop/api-key}
    approval: {message: "Refund order ${{ input.order_id }}?", timeout: 3d}
  close:
    uses: core.value@1
    needs: [refund, paid.branch_false]
    join: merge
    with: {value: "${{ has(steps.refund.output) }}"}
output: {refunded: "${{ steps.close.output.value }}"}
"""

HANDLERS = """
from pydantic import BaseModel
from tickseal import Context, Pending, Permanent, Registry, RetryAfter
from tickseal.contrib import http, llm

registry = Registry()
registry.include(http.registry)
registry.include(llm.registry)

class Refund(BaseModel):
    id: str
    amount: int

class Receipt(BaseModel):
    reference: str

class Shop(BaseModel):
    currency: str

class Order(BaseModel):
    id: str

class Total(BaseModel):
    total: int

@registry.handler("shop.refund", version=1, effect="external", tier="T2", idempotent=True,
                  config=Shop, secrets=["api_key"], timeout="30s")
def refund(args: Refund, ctx: Context) -> Receipt:
    assert ctx.idempotency_key and ctx.actor and ctx.deadline and ctx.secrets["api_key"] == "s3cret-value"
    ctx.log.info("refunding")
    ctx.charge(0.5)
    return Receipt(reference=f"{ctx.tenant} {ctx.run_id} {ctx.step_id} {ctx.attempt} {ctx.config.currency}")

@registry.handler("shop.get_order", version=1, effect="pure")
async def get_order(args: Order, ctx: Context) -> Total:
    if args.id == "lost":
        raise Permanent("No such order.")
    return Total(total=0 if args.id == "free" else 120)

@registry.handler("shop.find", version=1, effect="external", tier="T1", idempotent=True,
                  ports={"found": Total, "missing": Order})
def find(args: Order, ctx: Context) -> Total | Order | Pending:
    if args.id == "busy":
        raise RetryAfter(600)
    if args.id == "slow" and ctx.memo is None:
        return Pending(after=60, memo="asked")
    return args

@registry.handler("shop.mail", version=1, effect="external", tier="T1", idempotent=False)
def mail(args: Order, ctx: Context) -> Receipt:
    raise ConnectionError("The line dropped.")
"""

EVERY_KEY = """
name: every
defaults: {retry: {attempts: 2}, timeout: 30s}
on_failure: keep
schedule: {cron: "0 9 * * *", timezone: Europe/Paris, input: {}}
limits: {steps: 100, duration: 3d, cost: 5}
concurrency: {key: all, max: 1}
steps:
  each:
    uses: shop.get_order@1
    for_each: {items: [A1, lost], concurrency: 2}
    with: {id: "${{ item }}"}
    optional: true
    deadline: 2h
  find:
    uses: shop.find@1
    with: {id: "${{ run.id + run.tenant + run.actor + run.started_at }}"}
    compensate:
      uses: shop.refund@1
      with: {id: A1, amount: 1}
      config: {currency: EUR}
      secrets: {api_key: shop/api-key}
      retry: {attempts: 2, backoff: 500ms}
      timeout: 20
  pick: {uses: core.switch@1, needs: [find.missing], with: {value: a}, config: {cases: [a, b]}}
  nap: {uses: core.sleep@1, needs: [pick.a], with: {for: 0}}
  alarm: {uses: core.sleep@1, needs: [pick.b], with: {until: "2030-01-01T00:00:00Z"}}
  stop: {uses: core.fail@1, needs: [pick.default], with: {message: Unknown.}}
  call: {uses: core.call@1, config: {workflow: once}}
  loop: {uses: core.loop@1, config: {workflow: once, max_iterations: 2}}
  start: {uses: core.start@1, config: {workflow: once}, with: {id: other, input: {}}}
  wait: {uses: core.wait@1, config: {signal: paid, schema: {type: object}}, timeout: 3d}
  ask: {uses: core.approval@1, with: {message: Go on, details: {a: 1}}}
  other:
    uses: core.value@1
    needs: [find.found, find.error, find.timeout, loop.exhausted, start.exists, wait.timeout, ask.rejected,
            ask.expired]
    join: merge
    with: {value: 1}
"""

SETTINGS = """
handlers = "handlers:registry"

[approvals.T2]
approvers = ["lead", "oncall"]
quorum = 1
channel = "slack:C0123456789"

[people.lead]
slack = "T0123456789/U0123456789"
aws = "arn:aws:iam::123456789012:user/lead"

[connections.ci]
url = "https://ci.example.com/api/"
secret = "ci/token"

[grants]
"shop.refund" = ["shop/*", "bank/key"]

[hooks.paid]
secret = "billing/webhook"
run = "dunning-${{ body.invoice }}"
signal = "paid"
"""

FLAGS = {
    **dict.fromkeys(["init", "validate", "publish", "versions", "diff", "catalog", "schema", "enable"], ""),
    **dict.fromkeys(["worker", "status", "history", "approvals", "dead-letters", "dismiss", "keys"], ""),
    **dict.fromkeys(["audit export", "audit show", "secrets set", "layout get", "layout set"], ""),
    **dict.fromkeys(["check-deploy", "mcp"], ""),
    "disable": "--reason",
    "start": "--input --id",
    "run": "--input --id",
    "tick": "--max-steps --max-seconds",
    "runs": "--workflow --state",
    "approve": "--comment",
    "reject": "--comment",
    "signal": "--data",
    "cancel": "--no-compensate --workflow --state --dry-run",
    "redrive": "--workflow --state --dry-run",
    "resolve": "--output --retry --fail",
    "audit verify": "--keys",
    "sandbox": "--port --aws-endpoint",
    "serve": "--port",
}
RUN = """run refund.yaml --input '{"order_id": "A1"}' --id refund-A1"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TICKSEAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TICKSEAL_HANDLERS", "interface_handlers:registry")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("interface_handlers.py").write_text(HANDLERS)
    Path("refund.yaml").write_text(PROGRAM)
    yield
    sys.modules.pop("interface_handlers", None)


@pytest.fixture
def text(capfd, monkeypatch):
    def call(line, code=0, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        exit_code, printed = main(shlex.split(line)), capfd.readouterr()
        assert exit_code == code, printed
        return printed.out

    return call


@pytest.fixture
def data(text):
    return lambda line, code=0: json.loads(text(f"{line} --json", code))


def one_step(uses, **keys):
    Path("one.json").write_text(json.dumps({"name": "one", "steps": {"a": {"uses": uses, **keys}}}))
    return "one.json"


def test_each_command_has_its_flags(text):
    for command, flags in FLAGS.items():
        offered = re.findall(r"^  (--[a-z-]+)", text(f"{command} --help"), re.MULTILINE)
        assert {*flags.split(), "--json", "--store", "--handlers", "--tenant", "--api"} <= {*offered}, command


def test_the_python_api_runs_the_program():
    with Engine.open("state.db", load_registry("interface_handlers:registry")) as engine:
        version = engine.publish("refund.yaml")
        run_id = engine.start("refund", {"order_id": "A1"}, id="refund-A1")
        report = engine.run_workflow_tick(max_steps=100, max_seconds=120)
        status = engine.status(run_id)
        assert engine.publish("refund.yaml").version == version.version == 1
    assert (run_id, report.steps > 0, report.more) == ("refund-A1", True, False)
    assert (status.model_dump()["state"], status.seal) == ("waiting", version.seal)


def test_a_refund_waits_is_approved_and_leaves_proof(text, data):
    text("secrets set shop/api-key", stdin=b"s3cret-value\n")
    status = data(RUN, 3)
    assert status == data("status refund-A1")
    top = {"run_id": "refund-A1", "workflow": "refund", "version": 1, "state": "waiting"}
    assert status.items() >= {**top, "output": None, "error": None}.items()
    assert [(wait["step"], wait["reason"]) for wait in status["waiting_for"]] == [("refund", "approval")]
    order = status["steps"]["order"]
    assert (order["state"], order["port"], order["attempts"]) == ("succeeded", "success", 1)
    assert order["output"] == {"total": 120}
    assert status["seal"][:7] == order["output_hash"][:7] == "sha256:"
    assert "Refund order A1?" in text("approvals")

    text("approve refund-A1 refund --comment Agreed")
    text("reject refund-A1 refund", 2)
    status = data(RUN)
    assert (status["state"], status["output"]) == ("completed", {"refunded": True})
    assert status["steps"]["refund"]["output"] == {"reference": "default refund-A1 refund 1 EUR"}
    assert data("history refund-A1") and Path(".tickseal/state.db").exists()
    assert "Agreed" in text("audit show refund-A1 refund")

    export = text("audit export refund-A1")
    Path("run.jsonl").write_text(export)
    Path("keys.json").write_text(text("keys --json"))
    for target in ["refund-A1", "run.jsonl", "run.jsonl --keys keys.json"]:
        text(f"audit verify {target}")
    Path("run.jsonl").write_text(export.replace("Agreed", "Forged"))
    text("audit verify run.jsonl", 1)


def test_definitions_are_published_drawn_disabled_and_started(text, data):
    text("validate refund.yaml")
    text("validate refund.yaml missing.yaml", 2)
    text("publish refund.yaml")
    assert [each["version"] for each in data("versions refund")] == [1]
    assert "No changes" in text("diff refund.yaml")
    assert "shop.refund@1" in text("schema")
    tiers = {"http.get@1": "T1", "http.send@1": "T2", "http.fetch@1": "T1", "llm.complete@1": "T1"}
    assert {each["uses"]: each["tier"] for each in data("catalog")}.items() >= tiers.items()
    nodes = {"order": {"x": 1, "y": 2, "width": 200, "height": 80}}
    layout = {"nodes": nodes, "groups": [], "viewport": {"x": 0, "y": 0, "zoom": 1}, "annotations": []}
    Path("layout.json").write_text(json.dumps(layout))
    text("layout set refund@1 layout.json")
    assert data("layout get refund@1") == layout

    Path("input.json").write_text('{"order_id": "free"}')
    start = "start refund@1 --input @input.json --id free"
    text("disable refund@1 --reason Paused")
    text(start, 2)
    text("enable refund@1")
    assert text(start) == text(start) == "free\n"
    text("""start refund --input '{"order_id": "A2"}' --id free""", 2)
    text("check-deploy")
    Path("empty_handlers.py").write_text("from tickseal import Registry\nregistry = Registry()")
    text("check-deploy --handlers empty_handlers:registry", 1)
    text("tick --max-steps 100 --max-seconds 120")
    assert data("status free")["output"] == {"refunded": False}
    text("status free --tenant other", 2)


def test_a_tick_that_leaves_a_run_waiting_says_what_to_type(text, capfd):
    text("secrets set shop/api-key", stdin=b"s3cret-value")
    text("publish refund.yaml")
    text("""start refund --input '{"order_id": "A1"}' --id r""")
    for command in (["tick"], ["redrive", "r"]):
        main(command)
        assert "See: tickseal status r\n" in capfd.readouterr().err


def test_a_dead_letter_is_redriven_or_dismissed(text, data):
    text(RUN.replace('"A1"', '"lost"'), 1)
    assert data("status refund-A1")["steps"]["order"]["attempts"] == 1
    assert "refund-A1" in text("redrive --state failed --dry-run")
    assert [run["run_id"] for run in data("dead-letters")] == ["refund-A1"]
    again = data("redrive refund-A1")["run_id"]
    text("tick")
    text(f"dismiss {again}")
    assert data("dead-letters") == []


@pytest.mark.parametrize(
    ("answer", "state"),
    [("""--output '{"reference": "r"}'""", "completed"), ("--retry", "waiting"), ("--fail", "failed")],
)
def test_an_unknown_outcome_is_resolved(text, data, answer, state):
    status = data(f"run {one_step('shop.mail@1', **{'with': {'id': 'A1'}})} --id r", 3)
    assert status["waiting_for"][0]["reason"] == "outcome_unknown"
    text(f"resolve r a {answer}")
    text("tick")
    assert data("status r")["state"] == state


@pytest.mark.parametrize(("order", "state"), [("busy", "cancelled"), ("slow", "cancelling")])
def test_a_handler_can_ask_to_wait_and_a_poll_outlasts_a_cancel(text, data, order, state):
    text(f"publish {one_step('shop.find@1', **{'with': {'id': order}})}")
    text("start one --id r")
    text("tick --max-seconds 120")
    assert data("status r")["waiting_for"][0]["reason"] in ("retry", "timer")
    assert "tickseal worker" in text("status r")
    text("cancel r --no-compensate")
    text("tick")
    assert data("status r")["state"] == state


def test_every_key_and_built_in_runs(text, data):
    once = {"steps": {"a": {"uses": "core.value@1", "with": {"value": 1}}}}
    Path("once.json").write_text(json.dumps({"name": "once", **once, "output": {"done": True, "next": {}}}))
    Path("every.yaml").write_text(EVERY_KEY)
    text("publish once.json")
    waits = data("run every.yaml --id r", 3)["waiting_for"]
    assert {(wait["step"], wait["reason"]) for wait in waits} == {("wait", "event"), ("ask", "approval")}
    text("""signal r paid --data '{"cents": 1}'""")
    text("approve r ask --comment Yes")
    steps = data("run every.yaml --id r")["steps"]
    assert [item["port"] for item in steps["each"]["output"]] == ["success", "error"]
    assert steps["each[0]"]["output"] == {"total": 120}
    assert steps["loop"]["output"] == {"last": steps["call"]["output"], "iterations": 1}
    assert steps["start"]["output"] == {"run_id": "other"}
    assert steps["wait"]["output"] == {"payload": {"cents": 1}}
    assert steps["ask"]["output"].keys() == {"approvers", "comment"}
    assert [steps[name]["state"] for name in ("nap", "alarm", "stop")] == ["succeeded", "skipped", "skipped"]
    text("signal r paid --data {}", 2)
    text("cancel r", 2)


def test_the_settings_file_is_read_as_written(text, monkeypatch):
    monkeypatch.delenv("TICKSEAL_HANDLERS")
    Path("tickseal.toml").write_text(SETTINGS)
    settings = load_settings()
    assert settings.handlers == "handlers:registry"
    assert list(settings.approvals["T2"].approvers) == ["lead", "oncall"]
    assert settings.people["lead"].aws == ["arn:aws:iam::123456789012:user/lead"]
    assert settings.connections["ci"].secret == "ci/token"
    assert list(settings.grants["shop.refund"]) == ["shop/*", "bank/key"]
    assert settings.hooks["paid"].signal == "paid"
