"""The writers outside a tick, and the chat tool through which some of them vote."""

import json
from contextlib import suppress

from simulation.faults import DELAY_MS_MAX
from simulation.handlers import BAIT
from simulation.programs import APPROVERS
from simulation.scheduler import require
from simulation.seen import Act, Button
from tickseal.engine.lifecycle.publish import publish
from tickseal.errors import Conflict, Corrupt, Forbidden, InvalidInput, NotFound, Unavailable
from tickseal.gateway.channel import Click


class Chat:
    """A channel whose buttons stay for ever. Its clicks are taken as authentic."""

    def __init__(self, history):
        self._history = history

    def render(self, notice):
        return notice.input_hash

    def post(self, target, notice, text):
        history = self._history
        if history.weather.brings("chat hang"):
            history.scheduler.pause(history.rng.choice([3000, DELAY_MS_MAX]))
        if history.weather.brings("chat outage"):
            raise Unavailable("The chat tool is down.")
        button = Button(notice.request, notice.input, history.scheduler.now)
        history.seen.buttons[notice.run_id, notice.step].setdefault(notice.request, button)
        return notice.request

    def close(self, target, reference, text, outcome):
        if self._history.weather.brings("chat outage"):
            raise Unavailable("The chat tool is down.")

    def read(self, headers, body):
        return Click(*json.loads(body))

    def answer(self, click, text, *, is_counted):
        if not is_counted:
            raise Conflict(text)


class People:
    def __init__(self, history):
        self._history = history
        self._rng = history.rng
        self._spawn = history.scheduler.spawn
        self._engine = history.new_engine(None).acting(actor="local:operator")

    def notice(self, key, events):
        """Most waits get an answer while the faults last, and often one that races with the tick."""
        rng, run_id = self._rng, key.run_id
        for event in events if self._history.is_busy else ():
            after_ms = rng.choice([0, 0, 30, 1000, 4000, 5000])
            if event["type"] == "step_waiting" and rng.random() < 0.85:
                self._spawn(after_ms, self.answer, run_id, event["step"], event["reason"])
            elif event["type"] == "run_ended" and event["state"] == "failed" and rng.random() < 0.4:
                self._spawn(after_ms, self.redrive, run_id)
            elif event["type"] == "step_leased" and rng.random() < 0.03:
                self._spawn(after_ms, self.cancel, run_id)

    def answer(self, run_id, step, reason):
        rng = self._rng
        if reason == "approval":
            for person in rng.sample([*APPROVERS, "ada", "eve"], 3):
                verdict = "rejected" if rng.random() < 0.06 else "approved"
                self._spawn(rng.choice([0, 100, 300]), self.vote, run_id, step, person, verdict)
        elif reason == "event":
            for _ in range(rng.choice([1, 2])):  # twins differ in nothing but their write ids
                self._spawn(0, self.signal, run_id, rng.choice([None, None, "once"]))
        elif reason in ("outcome_unknown", "changed"):
            attempt = max(
                (call.context.attempt for call in self._history.seen.calls_of[run_id, step]), default=0
            )
            self.resolve(run_id, step, rng.choice(["retry", "retry", "output", "fail"]), attempt)

    def start(self, run_id):
        flag = self._history.seen.flags[run_id] = self._rng.random() < 0.5
        for _ in range(2):
            if self._act(Act("start", run_id), self._engine.start, "main", {"flag": flag}, run_id):
                return

    def vote(self, run_id, step, person, verdict, request=None):
        """With no request named, only a step's first one takes it."""
        act = Act(verdict, run_id, step, person)
        buttons = list(self._history.seen.buttons[run_id, step].values())
        if buttons and self._history.is_busy and self._rng.random() < 0.7:
            act.button = self._rng.choice(buttons)  # perhaps that of an earlier request
            body = json.dumps([act.button.request, verdict, f"local:{person}", ""])
            self._act(act, self._engine.callback, "slack", {}, body)
        else:
            engine = self._engine.acting(actor=f"local:{person}")
            self._act(
                act, engine.approve if verdict == "approved" else engine.reject, run_id, step, "", request
            )

    def signal(self, run_id, signal_id):
        self._act(Act("signal", run_id, detail=signal_id), self._engine.signal, run_id, "go", BAIT, signal_id)

    def resolve(self, run_id, step, action, attempt):
        token = f"<resolved {len(self._history.seen.acts)}>"
        output = {"token": token, "bait": BAIT}
        self._act(
            Act(action, run_id, step, token),
            self._engine.resolve,
            run_id,
            step,
            action,
            output,
            None,
            attempt,
        )

    def cancel(self, run_id):
        compensate = self._rng.random() < 0.8
        self._act(Act("cancel", run_id, detail=compensate), self._engine.cancel, run_id, compensate)

    def redrive(self, run_id):
        version = self._rng.choice([None, None, 2])
        self._act(Act("redrive", run_id, detail=version), self._engine.redrive, run_id, version)

    def publish(self):
        engine = self._engine
        self._history.weather.counts["publish"] += 1
        for sealed in self._history.project.seconds:
            ledger = engine._session.ledger
            self._act(Act("publish", sealed.name), publish, ledger, engine.tenant, sealed, "", "ci")

    def _act(self, act, operation, *arguments):
        """An act stays in doubt unless its answer comes."""
        history = self._history
        act.began_at = history.scheduler.now
        history.seen.acts.append(act)
        with suppress(Unavailable):
            try:
                result = operation(*arguments)
                act.outcome, act.reached = (
                    "done",
                    result if isinstance(result, str) else getattr(result, "run_id", None),
                )
            except Corrupt as fault:
                require(act.run_id in history.seen.ever_damaged, "AUDIT_CHAIN", fault)
                act.outcome = "refused"
            except (Conflict, Forbidden, InvalidInput, NotFound):
                act.outcome = "refused"
            act.ended_at = history.scheduler.now
        return act.outcome != "in doubt"
