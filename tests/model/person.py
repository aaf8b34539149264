"""A person who answers whatever waits, in every way that there is."""

from model.diary import Answer
from tickseal import TicksealError


class Person:
    def __init__(self, rng, diary, provider):
        self.rng = rng
        self.diary = diary
        self.provider = provider

    def attend(self, engine, waits):
        """Answers most of them. One `changed` step a minute, as that answer can end the others' waits."""
        held = [each for each in waits if each[1].reason == "changed"]
        others = [each for each in waits if each[1].reason in ("approval", "event", "outcome_unknown")]
        for status, wait in self.rng.sample(held, len(held[:1])) + others:
            if self.rng.random() < 0.85:
                answer = getattr(self, wait.reason)(engine, status, wait)
                self.diary.note(status.run_id, wait.step, Answer(self.diary.minute, wait.reason, *answer))

    def cancel(self, engine, run_id):
        """Only a run that is already stopping may refuse, which the model checks."""
        compensate = self.rng.random() < 0.75
        try:
            engine.cancel(run_id, compensate=compensate)
            self.diary.cancels[run_id] = (self.diary.minute, compensate, True)
        except TicksealError:
            self.diary.cancels[run_id] = (self.diary.minute, compensate, False)

    def approval(self, engine, status, wait):
        (asked,) = [each for each in engine.approvals(status.run_id).items if each.step == wait.step]
        action = "reject" if self.rng.random() < 0.06 else "approve"
        getattr(engine, action)(status.run_id, wait.step, request=asked.request)
        return action, asked.input

    def event(self, engine, status, wait):
        """The signal's id is the same in each run of a chain, as a sender's would be."""
        signal = engine.program(f"{status.workflow}@{status.version}")["steps"][wait.step]["config"]["signal"]
        engine.signal(status.run_id, signal, self.diary.minute, id=wait.step)
        return "signal", self.diary.minute

    def outcome_unknown(self, engine, status, wait):
        """Mostly by what the provider says, but a person can be wrong."""
        calls = [each for each in self.diary.events[status.run_id, wait.step] if hasattr(each, "deed")]
        deed = calls[-1].deed if calls else None
        action = self.rng.choices(["output", "retry", "fail"], [8, 1, 1] if deed else [2, 5, 3])[0]
        output = {"token": deed.token if deed else "by hand"} if action == "output" else None
        try:
            engine.resolve(status.run_id, wait.step, action, output, attempt=wait.attempt)
        except TicksealError as refusal:
            if action != "retry" or "is stopping" not in str(refusal):
                raise
            engine.resolve(status.run_id, wait.step, action := "fail", attempt=wait.attempt)
        return action, output

    def changed(self, engine, status, wait):
        effect = self.rng.choice(wait.change.effects)
        odds = {"keep": 0 if effect.in_doubt else 5, "output": 1, "retry": 3, "release": 4, "fail": 1}
        odds["release"] *= wait.change.cause in ("orphan", "same_input")
        action = self.rng.choices(list(odds), list(odds.values()))[0]
        by_hand = {"run_id": "by hand"} if effect.uses == "core.start@1" else {"token": "by hand"}
        output = by_hand if action == "output" else None
        chosen = effect.id if action in ("keep", "output") else None
        try:
            engine.resolve(status.run_id, wait.step, action, output, attempt=wait.attempt, effect=chosen)
        except TicksealError as refusal:
            if not chosen or "may yet claim" not in str(refusal):
                raise
            engine.resolve(status.run_id, wait.step, action := "retry", output := None, attempt=wait.attempt)
        return action, output, effect
