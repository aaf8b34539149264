"""Plays one seed on the engine: a first run and its redrives, each judged by the model and the oracle."""

import random
from collections import Counter
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

from model.author import Author
from model.diary import Diary, expect
from model.oracle import Oracle
from model.person import Person
from model.programs import HANDLERS, document
from model.provider import REGISTRY, Call, Provider
from model.runs import Model
from simulation.memory import MemoryStore, MemoryVault
from support.paging import eager_paging
from tickseal import Engine, ManualClock, Settings
from tickseal.testing.inline import InlineExecutor
from tickseal.testing.stubs import Stubs

INPUT = {"scope": None, "n": 0, "data": None}
ASIDE = {"name": "aside", "steps": {"only": {"uses": "core.value@1", "with": {"value": 1}}}}
SETTINGS = {"approvals": {"T2": {"approvers": ["lead"]}}, "people": {"lead": {"local": "lead"}}}
ENDED = ("completed", "failed", "cancelled")
RUNS_MAX = 4
MINUTES_MAX = 300


class Chain:
    def __init__(self, seed, store=None, vault=None):
        self.rng = rng = random.Random(seed)
        self.nonces = random.Random(-1 - seed)
        self.store, self.vault = store or MemoryStore(), vault or MemoryVault()
        self.clock = ManualClock()
        self.began_ms = self.clock.now_ms()
        self.diary = Diary()
        self.provider = Provider(rng, self.diary)
        self.person = Person(rng, self.diary, self.provider)
        self.counts = Counter()
        self.model = Model(self.diary, self.counts)
        self.oracle = Oracle(self.provider, self.diary, self.model)
        self.published = {}
        self.story = []  # each run's id, edits and programs
        self.manner = rng.choices(["whole ticks", "single steps", "restarts"], [8, 1, 1])[0]
        self.processes = rng.choice([1, 2, 8])
        self.engine = self.open()

    def open(self):
        stubs = Stubs(REGISTRY, self.clock)
        for handler in REGISTRY:
            stubs.add_stub(handler.uses, None, (partial(self.provider.answer, handler.uses),))

        def answer(request):  # calls take a moment, so that they end in any order
            given = stubs.answer(request)
            return given._replace(takes_ms=given.takes_ms + self.rng.choice([0, 0, 1, 5]))

        executor = InlineExecutor(answer, self.clock, Settings(processes=self.processes))
        settings = Settings.model_validate(SETTINGS)
        engine = Engine(self.store, self.vault, REGISTRY, settings, self.clock, executor, is_local=True)
        return engine.acting(actor="local:starter")

    def play(self):
        paging = eager_paging() if self.manner != "whole ticks" or self.processes == 1 else nullcontext()
        # The nonces name children, and so decide who goes first.
        with patch("os.urandom", self.nonces.randbytes), paging:
            return self.play_runs()

    def play_runs(self):
        author, plan, run_id = Author(self.rng), None, None
        program, edits = author.program(), []
        self.engine.publish(ASIDE)
        for number in range(RUNS_MAX):
            self.publish(program)
            if run_id:
                plan = self.engine.plan_redrive(run_id, program.version)
                run_id = self.engine.redrive(run_id, program.version).run_id
            else:
                run_id = self.engine.start("main", INPUT, id="r")
            self.story.append((run_id, edits, [document(flow) for flow in program.flows()]))
            self.break_something(program, odds=0.5 if number else 0.9)
            self.drive(run_id, cancel_odds=0.04 if number else 0.01)
            run = self.model.judge(program, INPUT, run_id)
            self.oracle.judge(run, plan)
            self.check_review(run)
            self.counts.update([f"run {number}: {run.status.state}", *(f"edit: {name}" for name in edits)])
            if run.status.state != "failed" or self.model.undo_failed:
                break
            acted = {deed.input["tag"] for deed in self.provider.deeds}
            program, edits = author.edited(program, acted) if self.rng.random() < 0.8 else (program, [])
        if self.rng.random() < 0.1:
            for each, *_ in self.story:
                verified = self.engine.audit_verify(each)
                expect(verified.ok, "The audit of", each, "fails:", verified.fault)
                self.counts["check: audit"] += 1
        self.count_events()
        self.counts[f"manner: {self.manner}"] += 1
        return self

    def count_events(self):
        for *_, event in self.diary.in_order:
            is_call = isinstance(event, Call)
            self.counts[
                f"provider: {event.answer}" if is_call else f"person: {event.reason}/{event.action}"
            ] += 1
        for waits in self.diary.waits.values():
            self.counts.update({f"hold: {wait.change.cause}" for wait in waits.values() if wait.change})
        self.counts.update(f"child: {each.state}" for each in self.diary.statuses.values() if each.origin)

    def publish(self, program):
        for flow in program.flows():
            text = document(flow)
            if self.published.get(flow.name) != text:
                self.published[flow.name] = text
                flow.version = self.engine.publish(text).version

    def break_something(self, program, odds):
        rng = self.rng
        steps = [step for step in program.steps if step.kind in HANDLERS or step.child]
        late = [
            each for step in steps[len(steps) // 2 :] for each in (step.child.steps if step.child else [step])
        ]
        chosen = rng.sample(late, min(2, len(late))) if rng.random() < odds else []
        answers = ["refused"] * 5 + ["lost", "timed out", "bad output", "pending"]
        self.provider.broken = {step.tag: rng.choice(answers) for step in chosen}
        self.provider.trouble = rng.choice([0, 0.05, 0.15])

    def drive(self, run_id, cancel_odds):
        """Each minute the person acts on what they saw, and the engine then does all that it can."""
        waits = []
        for _ in range(MINUTES_MAX):
            if run_id not in self.diary.cancels and self.rng.random() < cancel_odds:
                self.person.cancel(self.engine, run_id)
            else:
                self.person.attend(self.engine.acting(actor="local:lead"), waits)
            self.next_minute()
            status = self.engine.status(run_id)
            if status.state in ENDED:
                return self.collect(status)
            waits = list(self.waits_of(status))
        return expect(False, run_id, "never ends:", status.why)

    def next_minute(self):
        """What the person has just done counts as the first thing in this minute."""
        self.clock.sleep_ms(self.began_ms + self.diary.minute * 60_000 - self.clock.now_ms())
        if self.manner == "restarts" and self.rng.random() < 0.5:
            self.engine = self.open()
        while self.engine.run_workflow_tick(1 if self.manner == "single steps" else 1000).more:
            pass
        self.diary.minute += 1

    def waits_of(self, status):
        for wait in status.waiting_for:
            self.diary.waits[status.run_id, wait.step][self.diary.minute - 1] = wait
            yield status, wait
            if wait.reason == "child":
                yield from self.waits_of(self.engine.status(status.steps[wait.step].child))

    def collect(self, status):
        self.diary.statuses[status.run_id] = status
        for run in sorted(self.engine.runs(limit=None).items, key=lambda run: run.run_id):
            if run.run_id not in self.diary.statuses:
                found = self.diary.statuses[run.run_id] = self.engine.status(run.run_id)
                expect(found.state in ENDED, run.run_id, "outlives its parent")
                self.diary.children[found.origin["run"], found.origin["step"]].append(run.run_id)

    def check_review(self, run):
        listed = {each.run_id for each in self.engine.dead_letters().items}
        for each in run.family():
            needed = (each is run and each.status.state == "failed") or each.left_undone
            expect(not needed or each.id in listed, each.id, "is not among the dead letters")
