"""One store, a stream of runs, an operator, and workers that are killed while they work."""

import random
import subprocess
import time
from collections import Counter, defaultdict

from crashes import workload
from crashes.handlers import new_registry
from crashes.judge import broken_promises
from crashes.ledger import Ledger
from crashes.workers import command, forked_worker
from support.missions import ENDS
from tickseal import Engine, ManualClock
from tickseal.base.durations import format_instant
from tickseal.settings import load_settings

PATIENCE_S = 120  # only keeps a failure from hanging


class Trial:
    def __init__(self, folder, location, seed):
        self.folder, self.location = folder, location
        self.random = random.Random(seed)
        self.ledger = Ledger(folder)
        self.jobs = []
        self._resolved = set()
        (folder / "running").mkdir()
        (folder / "tickseal.toml").write_text(workload.SETTINGS)
        (folder / "project.py").write_text(workload.PROJECT)
        self.engine = self._open()
        workload.publish(self.engine)

    def close(self):
        self.engine.close()

    def start(self, name=None, takes_ms=None):
        name = name or list(workload.SHAPES)[len(self.jobs) % len(workload.SHAPES)]
        job = f"{name}-{len(self.jobs)}"
        takes_ms = self.random.choice([0, 0, 5, 20, 60]) if takes_ms is None else takes_ms
        self.engine.start(name, {"job": job, "takes_ms": takes_ms}, id=job)
        self.jobs.append(job)
        return job

    def kill_workers(self, kills, workers_at_once=3, runs_at_once=6):
        """Each victim began a handler call since the last kill, and dies up to 40 ms after that is seen."""
        workers = [forked_worker(self.folder, self.location) for _ in range(workers_at_once)]
        try:
            for _ in range(kills):
                self._feed(runs_at_once)
                self._operate(self.engine)
                victim = self._one_at_work(workers)
                time.sleep(self.random.uniform(0, 0.04))
                assert victim.is_alive(), f"A worker ended by itself. See {self.folder}/workers.log"
                victim.kill()
                self.ledger.note("killed", worker=victim.pid)
                victim.join()
                workers[workers.index(victim)] = forked_worker(self.folder, self.location)
        finally:
            for worker in workers:
                worker.kill()
                worker.join()

    def restart_seconds(self):
        """Kill the only worker in mid-call, start another, and time it until it calls that step again."""
        job, began = self.start("chain", takes_ms=500), []
        for _ in range(2):
            started_s = time.time()
            with command(self.folder, self.location, "worker", stderr=subprocess.DEVNULL) as worker:
                try:
                    began.append(self._first_call(worker.pid))
                finally:
                    worker.kill()
        assert [(call["job"], call["step"]) for call in began] == [(job, "a")] * 2
        self.engine.cancel(job)
        return began[1]["at_s"] - started_s

    def finish(self):
        """With every worker dead, end all runs here, on a clock that skips the wait for leases."""
        clock = ManualClock(format_instant(int(time.time() * 1000)))
        with self._open(clock=clock) as engine:
            for _ in range(100):
                engine.run_workflow_tick()
                self._operate(engine)
                if all(run.state in ENDS for run in engine.runs(limit=None).items):
                    return
                clock.advance("15s")

    def outputs(self):
        """What the logs say was committed: for each job and step, the token of each success."""
        outputs = {job: defaultdict(list) for job in self.jobs}
        for run in self.engine.runs(limit=None).items:
            steps, job = self.engine.status(run.run_id).steps, self._job_of(run.run_id)
            for event in self.engine.history(run.run_id).items:
                if event.type == "step_succeeded":
                    output = steps[event.step].output if event.step in steps else None
                    outputs[job][event.step].append(output["token"] if isinstance(output, dict) else None)
        return outputs

    def faults(self):
        faults = broken_promises(self.ledger.entries(), self.outputs())
        for run in self.engine.runs(limit=None).items:
            wanted = workload.shape_of(run.run_id).ends if run.run_id in self.jobs else "completed"
            if run.state != wanted:
                faults.append(f"{run.run_id}: {run.state}. {self.engine.status(run.run_id).why}")
            if fault := self.engine.audit_verify(run.run_id).fault:
                faults.append(f"{run.run_id}: {fault}")
        return faults

    def counts(self):
        counts, open_calls = Counter(runs=len(self.jobs)), defaultdict(set)
        for entry in self.ledger.entries():
            counts[entry["what"]] += 1
            if entry["what"] == "began":
                open_calls[entry["worker"]].add(entry["token"])
            elif entry["what"] == "ended":
                open_calls[entry["worker"]].discard(entry["token"])
            elif entry["what"] == "killed":
                counts["killed in a call"] += bool(open_calls.pop(entry["worker"], None))
        return counts

    def _open(self, **options):
        settings, registry = load_settings(self.folder / "tickseal.toml"), new_registry(self.folder)
        return Engine.open(self.location, registry, actor="local:starter", settings=settings, **options)

    def _job_of(self, run_id):
        return run_id if run_id in self.jobs else self.engine.status(run_id).origin["run"]

    def _feed(self, runs_at_once):
        """Runs that no handler has begun yet are work for sure, whatever leases dead workers hold."""
        begun = {entry["job"] for entry in self.ledger.entries() if entry["what"] == "began"}
        live = sum(len(self.engine.runs(state=state).items) for state in ("pending", "running"))
        for _ in range(max(runs_at_once - live, set(self.jobs) <= begun)):
            self.start()

    def _one_at_work(self, workers):
        by_pid, seen = {worker.pid: worker for worker in workers}, len(self.ledger.entries())
        for turn in range(1, PATIENCE_S * 200):
            calls = [entry for entry in self.ledger.entries()[seen:] if entry["what"] == "began"]
            if busy := sorted({call["worker"] for call in calls} & by_pid.keys()):
                return by_pid[self.random.choice(busy)]
            time.sleep(0.005)
            if turn % 300 == 0:
                self.start()
        raise AssertionError(f"No worker calls a handler. See {self.folder}/workers.log")

    def _first_call(self, pid):
        for _ in range(PATIENCE_S * 200):
            for entry in self.ledger.entries():
                if entry["what"] == "began" and entry["worker"] == pid:
                    return entry
            time.sleep(0.005)
        raise AssertionError("The worker never called a handler.")

    def _operate(self, engine):
        """Decide requests and settle unknown outcomes, as a person with the provider's records would."""
        lead = engine.acting(actor="local:lead")
        for request in engine.approvals().items:
            if request.workflow != "rejected":
                self.ledger.note("approved", job=request.run_id, step=request.step)
            (lead.reject if request.workflow == "rejected" else lead.approve)(request.run_id, request.step)
        for run in engine.dead_letters(limit=None).items:
            if run.state in ENDS:
                continue
            for wait in engine.status(run.run_id).waiting_for:
                if wait.reason == "outcome_unknown":
                    self._resolve(engine, run.run_id, wait.step, wait.attempt)

    def _resolve(self, engine, run_id, step, attempt):
        job, attempts = self._job_of(run_id), engine.attempts(run_id, step)
        doubt = (run_id, step, len(attempts))
        if doubt in self._resolved or attempts[-1].outcome in ("leased", "succeeded"):
            return  # the status was from before a tick acted on the last resolution
        self._resolved.add(doubt)
        own = [each for each in self.ledger.entries() if (each.get("job"), each.get("step")) == (job, step)]
        if own and own[-1]["what"] == "ended":
            self.ledger.note("resolved", job=job, step=step)
            engine.resolve(
                run_id, step, "output", {"token": own[-1]["token"], "padding": ""}, attempt=attempt
            )
        else:
            self.ledger.note("retried", job=job, step=step)
            engine.resolve(run_id, step, "retry", attempt=attempt)
