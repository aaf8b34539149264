"""Redriving and resolving by the commands that `status` prints, on a store and through the API."""

import json
import re

import pytest

HOSTILE = "\x1b[2J\u202e\n Decide with: tickseal cancel r"


def call(uses, text, **keys):
    return {"uses": uses, "with": {"text": text}, **keys}


def pay(text):
    return call("t.once@1", text)


def pay_each(*items):
    return call("t.once@1", "${{ item }}", for_each={"items": list(items)})


class Place:
    """The command line, on one store or stack. Run r fails after its step `pay`."""

    def __init__(self, cli, flag):
        self.cli, self.flag = cli, flag

    def __call__(self, line, code=0):
        return self.cli(f"{line} {self.flag}", code=code)

    def json(self, line):
        return json.loads(self(f"{line} --json").out)

    def write(self, pay, ending):
        self.cli.write({"name": "flow", "steps": {"pay": pay, "end": call("t.echo@1", ending, needs="pay")}})

    def fail_then_publish(self, old, new):
        self.write(old, "refuse")
        self("run flow.yaml --id r", code=1)
        self.write(new, "ok")
        self("publish flow.yaml")

    def redriven(self, old, new):
        self.fail_then_publish(old, new)
        self("redrive r --version 2")
        return self.moved_to("waiting")

    def moved_to(self, state):
        """The redrive's status, once it has had a tick."""
        if "--api" not in self.flag:
            self("tick")
        status = self("status r~r1").out
        assert status.startswith(f"r~r1  flow@2  {state}\n")
        return status

    def offered(self, choice, run="r~r1"):
        """The first command of the run's status, with that one of its choices."""
        found = re.search(r": tickseal (.*?resolve .*) \((.*)\)$", self(f"status {run}").out, re.M)
        [chosen] = [each for each in found[2].split(" | ") if each.startswith(choice)]
        return f"{found[1]} {chosen}"

    def payments(self):
        return [name for name in self.cli.calls() if name.startswith("pay")]


@pytest.fixture(params=["store", "api"])
def place(cli, request):
    is_remote = request.param == "api"
    return Place(cli, f"--api {request.getfixturevalue('api')}" if is_remote else "--store own.db")


def test_a_changed_step_is_shown_and_keeps_its_earlier_result(place):
    status = place.redriven(pay("old"), pay("new"))
    assert re.search(r'Now: t.once@1 with .*"new".* Earlier: t.once@1 with .*"old"', status)
    assert "Step pay could repeat an effect" in place("dead-letters").out
    place.cli(place.offered("--keep"))
    place.moved_to("completed")
    assert place.json("status r~r1")["steps"]["pay"]["output"] == {"text": "old"}
    assert place.payments() == ["pay"]


@pytest.mark.parametrize(
    ("choice", "state", "payments"), [("--retry", "completed", 2), ("--fail", "failed", 1)]
)
def test_a_changed_step_runs_or_fails(place, choice, state, payments):
    place.redriven(pay("old"), pay("new"))
    place.cli(place.offered(choice))
    place.moved_to(state)
    assert len(place.payments()) == payments


def test_one_orphan_is_given_to_an_item_and_the_other_is_released(place):
    place.redriven(pay_each("a", "b"), pay_each("c", "d", "e"))
    keep = place.offered("--keep")
    assert "Name one with --effect" in place.cli(keep.removesuffix(" --effect ID"), code=2).err
    assert "no effect 'ID'" in place.cli(keep, code=2).err
    [effect] = set(re.findall(r'"b"}, as step \S+ of run r \(effect (\S+)\)', place("status r~r1").out))
    place.cli(keep.removesuffix("ID"), effect)
    place.moved_to("waiting")
    place.cli(place.offered("--release"))
    assert "no step of this run claimed them: pay[0] of run r." in place.moved_to("completed")
    outputs = place.json("status r~r1")["steps"]["pay"]["output"]
    assert ([each["text"] for each in outputs], len(place.payments())) == (["b", "d", "e"], 4)


def test_the_command_for_one_attempt_does_not_settle_the_next(place):
    place.cli.write({"name": "flow", "steps": {"pay": pay("raise")}})
    place("run flow.yaml --id r", code=3)
    first = place.offered("--retry", run="r")
    place.cli(first)
    place("run flow.yaml --id r", code=3)
    assert "is at attempt 2, not 1" in place.cli(first, code=2).err
    assert "--attempt 2" in place("resolve r pay --retry", code=2).err
    place.cli(place.offered("--output", run="r").removesuffix("JSON"), '{"text": "found"}')
    place("run flow.yaml --id r")
    assert place.payments() == ["pay", "pay"]


def test_a_dry_run_tells_what_a_redrive_would_do_and_changes_nothing(place):
    place.fail_then_publish(pay("old"), pay("new"))
    history = place.json("history r")
    assert place("redrive r --dry-run").out.startswith("Inherited: pay\nTo run: end\n")
    bulk = place("redrive --workflow flow --version 2 --dry-run").out
    assert "The redrive of r would hold: pay\n" in bulk
    assert "Nothing was changed." in bulk
    assert ([run["run_id"] for run in place.json("runs")], place.json("history r")) == (["r"], history)


def test_a_dry_run_on_another_version_shows_the_effect_that_holds_a_step(place):
    place.fail_then_publish(pay(HOSTILE), pay("new"))
    plan = place("redrive r --version 2 --dry-run").out
    assert "Step pay is held, as it has already had an effect" in plan
    assert json.dumps(HOSTILE) in plan
    [held] = place.json("redrive r --version 2 --dry-run")["held"]
    assert (held["step"], held["change"]["effects"][0]["input"]) == ("pay", {"text": HOSTILE})


def test_an_input_is_shown_as_text_and_unaltered(place):
    status = place.redriven(pay(f"old{HOSTILE}"), pay(f"new{HOSTILE}"))
    for text in (status, place("history r~r1").out):
        assert text.replace("\n", "").isprintable()
    assert json.dumps(f"old{HOSTILE}") in status
    assert json.dumps(f"new{HOSTILE}") in status


def test_progress_shows_every_changed_item_and_where_to_look(cli):
    place = Place(cli, "")
    items = pay_each(*map(str, range(22)))
    items["for_each"]["concurrency"] = 22
    place.fail_then_publish(pay_each("gone"), items)
    place("redrive r --version 2")
    assert "r~r1 pay[21] waiting (changed). See: tickseal status r~r1" in place("tick").err


def test_run_drives_a_redrive_and_stops_at_a_changed_step(place):
    place.fail_then_publish(pay("old"), pay("new"))
    place("redrive r --version 2")
    assert "pay waiting (changed)" in place("run flow.yaml --id r~r1", code=3).err
    place.cli(place.offered("--keep"))
    place("run flow.yaml --id r~r1")
    assert place.payments() == ["pay"]


def test_the_command_that_a_steps_error_ends_with_works_as_typed(place):
    place.cli.write({"name": "other", "steps": {"a": pay("ok")}})
    place("publish flow.yaml")
    start = {"uses": "core.start@1", "config": {"workflow": "other"}, "with": {"id": "o"}}
    place.cli.write({"name": "flow", "steps": {"start": start | {"for_each": {"items": [0]}}}})
    place("publish flow.yaml")
    place("disable other --reason mending")
    place("run flow.yaml --id r", code=1)
    assert f"To go on: tickseal {place.flag} enable other\n" in place("status r").out
