"""One history: a storm of faults, then calm, in which every run must come to its end. Then the checks."""

import json
import random
from dataclasses import replace

from simulation import promises
from simulation.background import ActorBackground
from simulation.faults import DELAY_MS_MAX, FaultyStore, Weather
from simulation.handlers import REGISTRY, THROTTLED, WRONG_REGISTRIES
from simulation.people import Chat, People
from simulation.programs import APPROVERS, PROJECTS, SETTINGS, VAULT, project
from simulation.scheduler import MINUTE_MS, START_MS, Scheduler, SkewedClock, require
from simulation.seen import TENANT, Seen
from simulation.shortcuts import shortcuts
from simulation.ticks import Queue, Workers
from support.paging import eager_paging
from tickseal import Engine
from tickseal.journal import chain
from tickseal.journal.wakeups import HORIZON_MS
from tickseal.settings.throttles import ThrottleSettings
from tickseal.store.port import RunKey

DAY_MS = 24 * 60 * MINUTE_MS
LATE_MS_MAX = MINUTE_MS  # for due work, once the faults and their traces are gone
ROUNDS_MAX = 40
_THROTTLE = ThrottleSettings(handlers=list(THROTTLED), in_flight=1, rate="1/4s")
WITH_THROTTLE = SETTINGS.model_copy(update={"throttles": {"own": _THROTTLE}})
HISTORY_ENDS_AT = START_MS + 100 * DAY_MS


class History:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.project = project(seed % PROJECTS)
        self.scheduler = Scheduler(rng)
        self.weather = Weather(rng)
        self.store = self.project.store.copy()
        self.seen = Seen(self.store)
        self.registry = REGISTRY
        self.proven_dead = set()
        self.trouble = rng.choice([0, 0.15, 0.3, 0.5])  # the chance that a handler does not just succeed
        self.is_throttled = seed % 4 == 0
        self.is_busy = True  # people act of their own accord
        self._ticks = rng.choice([Workers, Queue])(self)
        self._faulty = FaultyStore(self.store, self.scheduler, self.weather, rng, self._ticks.on_due)
        self.people = People(self)
        clock = SkewedClock(self.scheduler, 0)
        self._reader = Engine(self.store, VAULT, REGISTRY, SETTINGS, clock, None, is_local=False)
        self._punctual_from = START_MS

    def new_engine(self, executor):
        clock = SkewedClock(self.scheduler, self.weather.skew_ms())
        parts = (
            self._faulty,
            VAULT,
            self.registry,
            WITH_THROTTLE if self.is_throttled else SETTINGS,
            clock,
            executor,
        )
        engine, chat = Engine(*parts, is_local=False, waker=self._ticks.waker), Chat(self)
        engine._session.gateway.channels.get = lambda tool: chat
        engine._ticker.runtime = replace(engine._ticker.runtime, background=ActorBackground(self.scheduler))
        return engine

    def next_due_at(self):
        """A schedule's next slot is a year away, and no part of this history."""
        return min((at for at in self.store.index.values() if at < HISTORY_ENDS_AT), default=None)

    def play(self):
        """Raises `Broken` if a promise does not hold."""
        snapshot_bytes = self.rng.choice([1, 1500, chain.TAIL_BYTES_MIN])
        with shortcuts(self.rng), eager_paging(snapshot_bytes):
            try:
                self._plan()
                self._finish()
                self._check()
            finally:
                self.scheduler.close()
        return self

    def _plan(self):
        rng, spawn = self.rng, self.scheduler.spawn
        storm_ms = rng.choice([20_000, 70_000, 120_000])
        self._ticks.begin()
        runs = rng.choice([2, 3] if "concurrency" in self.project.definitions["main", 1] else [1, 1, 1, 2])
        for number in range(runs):
            spawn(rng.choice([0, 0, 3000]), self.people.start, f"run-{number}")
        if rng.random() < 0.1:
            spawn(rng.randrange(5000), self.people.cancel, "run-0")
        if rng.random() < 0.2:
            spawn(rng.randrange(4000), self.people.publish)
        if rng.random() < 0.15:
            at = rng.randrange(3000)
            spawn(at, self._deploy, rng.choice(WRONG_REGISTRIES))
            spawn(at + rng.choice([5000, 20 * MINUTE_MS]), self._deploy, REGISTRY)
        if rng.random() < 0.04:
            self._damage(rng.choice([10_000, 20 * MINUTE_MS]))
        spawn(storm_ms, self._calm)
        if not self.weather.is_fair:  # what the storm hid, the next firing of the watchdog finds
            self._punctual_from += storm_ms + 2 * DELAY_MS_MAX + HORIZON_MS

    def _deploy(self, registry):
        self.weather.counts["deploy"] += 1
        self.registry = registry
        self._ticks.deploy()

    def _damage(self, for_ms):
        """A run whose first record has a wrong signature, until a backup is restored."""
        self.weather.counts["damaged run"] += 1
        run_id = self._reader.start("main", {}, "damaged")
        log = self.store.logs[RunKey(TENANT, run_id)]
        good, log[0] = log[0], log[0]._replace(signature=bytes(64))
        self.seen.damaged.add(run_id)
        self.seen.ever_damaged.add(run_id)
        self._ticks.on_due()

        def restore():
            log[0] = good
            self.seen.damaged.clear()

        self.scheduler.spawn(for_ms, restore)

    def _calm(self):
        self.weather.clear()
        self.is_busy, self.trouble = False, 0

    def _finish(self):
        """Only the index and the wake-ups move a run here, so one that they have lost stays where it is."""
        for _ in range(ROUNDS_MAX):
            self._come_to_rest()
            live = [head.key.run_id for head in self.store.head_of.values() if head.live]
            if not live:
                return
            waits = [wait for run_id in live for wait in self._waits_for_people(run_id)]
            require(waits, "LIVENESS", live, "wait only for each other")
            for run_id, step, reason in waits:
                self.scheduler.spawn(0, self._answer, run_id, step, reason)
        require(False, "LIVENESS", live, "do not end, whatever they are told")

    def _come_to_rest(self):
        scheduler = self.scheduler
        ends_at = scheduler.now + DAY_MS
        while (next_at := scheduler.next_at) is not None:
            if next_at > scheduler.now and next_at > self._punctual_from and not self._ticks.running:
                due_at = self.next_due_at()
                is_late = due_at is not None and next_at > max(due_at, self._punctual_from) + LATE_MS_MAX
                require(
                    not is_late, "LIVENESS", "due work is left waiting at", scheduler.now, self.store.index
                )
                if next_at > ends_at:
                    require(self._is_only_held(), "LIVENESS", "work stays due for ever", self.store.index)
                    return
            scheduler.step()

    def _is_only_held(self):
        """A run whose children hold the rest of its limits is looked at again for as long as they wait."""
        return all(
            isinstance(key, RunKey)
            and {"capacity", "child"} <= {wait.reason for wait in self._reader.status(key.run_id).waiting_for}
            for key, due_at in self.store.index.items()
            if due_at < HISTORY_ENDS_AT
        )

    def _waits_for_people(self, run_id):
        """With nothing due, a run must wait for a person who can find it, or for another run."""
        status = self._reader.status(run_id)
        require(status.waiting_for and status.why, "LIVENESS", run_id, "is", status.state, "for no reason")
        is_due = RunKey(TENANT, run_id) in self.store.index  # and so held by its children
        for name, step in () if is_due else status.steps.items():
            is_lost = step.until or (step.state in ("ready", "running") and step.items is None)
            require(not is_lost, "LIVENESS", run_id, name, "has work or a timer, and is not due")
        for wait in status.waiting_for:
            if wait.reason == "approval":
                listed = [(each.run_id, each.step) for each in self._reader.approvals().items]
                require((run_id, wait.step) in listed, "LIVENESS", run_id, "waits, and nobody was asked")
            elif wait.reason in ("outcome_unknown", "changed"):
                require(run_id in self._dead_letters(), "DEAD_LETTER", run_id, "is in doubt and not listed")
            elif wait.reason != "event":
                require(wait.reason in ("child", "capacity"), "LIVENESS", run_id, wait)
                continue
            yield run_id, wait.step, wait.reason

    def _answer(self, run_id, step, reason):
        if reason == "approval":
            for asked in self._reader.approvals(run_id).items:
                for person in APPROVERS if asked.step == step else ():
                    self.people.vote(run_id, step, person, "approved", asked.request)
        elif reason == "event":
            self.people.signal(run_id, None)
        else:
            for wait in self._reader.status(run_id).waiting_for:
                if wait.step == step:
                    self.people.resolve(run_id, step, "output", wait.attempt)

    def _dead_letters(self):
        return [run.run_id for run in self._reader.dead_letters().items]

    def _check(self):
        reader, statuses, dead_letters = self._reader, {}, self._dead_letters()
        for key, head in self.store.head_of.items():
            run_id = key.run_id
            status = statuses[run_id] = reader.status(run_id)
            require(status.state == head.state, "FINDING_WORK", run_id, "is listed as", head.state)
            if (status.origin or {}).get("kind") != "call":  # a child is verified with its parent
                verified = reader.audit_verify(run_id)
                require(verified.ok, "AUDIT_CHAIN", verified.fault)
                if status.state == "failed" and not status.redriven_as:
                    require(run_id in dead_letters, "DEAD_LETTER", run_id, "failed, and is not listed")
            records = [json.loads(record.body)["events"] for record in self.store.logs[key].values()]
            promises.check_signals(self.seen, run_id, [event for events in records for event in events])
            snapshots = [seq for seq, events in enumerate(records) if events[-1]["type"] == "snapshot_taken"]
            require(head.snapshot_seq == max(snapshots, default=0), "FINDING_WORK", run_id, "old snapshot")
        promises.check(self.seen, self.project.definitions, statuses)
        if self.is_throttled:
            promises.check_throttle(self.seen)
