"""One step, item or list of one run, as the model takes it through the diary.

The model follows the provider's and the person's answers, and expects exactly the calls and waits that they
lead to, each in its minute. The engine's word is taken for one thing: which steps a stop cut short. It is
then checked that the run was stopping by the minute in which such a step would have gone on.
"""

from math import inf

from model.diary import expect
from model.memory import Work
from model.programs import FAILURES, HANDLERS, config_of
from model.provider import Call


class Cut(Exception):
    """The step got no further, which is right only if its run was stopping by this minute."""


class Scope:
    """Steps that stop together: those of a run, the items of a list, or the child of a call."""

    def __init__(self, outer=None):
        self.outer = outer
        self.own = []  # the minute of each cause, and whether it asks for compensation

    @property
    def causes(self):
        return self.own + (self.outer.causes if self.outer else [])

    @property
    def stop(self):
        return min((minute for minute, _ in self.causes), default=inf)


class Instance:
    def __init__(self, run, step, node, input, moment, after, scope, index=None):
        self.run, self.model, self.step, self.node, self.input = run, run.model, step, node, input
        self.moment, self.scope = moment, scope
        self.after = frozenset(work for work in after if not work.undone)
        self.name = step.id if index is None else f"{step.id}[{index}]"
        self.item = None if index is None else step.items[index]
        self.is_list = step.items is not None and index is None
        self.uses = step.kind if step.kind in HANDLERS else f"core.{step.kind}@1"
        self.call = (self.uses, config_of(step), sorted(input, key=repr) if self.is_list else input)
        # What was seen of it.
        diary, site = run.model.diary, (run.id, self.name)
        self.shown = run.status.steps.get(self.name)
        self.cancelled = self.shown is None or self.shown.state in ("cancelled", "pending")
        self.events = list(diary.events.get(site, ()))  # those that the model has not come to yet
        self.waits = diary.waits.get(site, {})
        self.children = [diary.statuses[each] for each in diary.children.get(site, ())]
        self.was_seen = bool(self.events or self.waits or self.children)
        self.ran = any(isinstance(event, Call) for event in self.events)
        # What the model makes of it.
        self.explained = set()  # the minutes in which it should wait
        self.fate = "runs"  # or inherited or held, as a dry run says it
        self.effect = None
        self.bad_output = False
        self.has_job = False  # which it sees to its end, even after a stop
        self.doomed_at = inf  # a list's: when its first item failed

    def __str__(self):
        return f"{self.run.id} {self.name}:"

    @property
    def minute(self):
        return self.moment.minute

    @property
    def last_seen(self):
        return max(self.waits, default=self.minute - 1)

    def advance(self, minute=0):
        self.moment = self.moment.next(minute)
        return self.moment

    def work(self, port=None, output=None):
        work = Work(*self.call, port, output, made=self.advance(), after=self.after, is_list=self.is_list)
        work.first_call, work.began = self.call, self.minute
        return work

    def take(self, work):
        for each in (work, *work.holds):
            each.claimed = min(each.claimed, self.minute)
        work.is_left = False
        is_child = self.step.child and work.port == "success" and not self.is_list
        for each in (work, *(work.holds if is_child else ())):
            each.consequential |= self.step.consequential or self.step.kind == "start"
        work.sites.append((self.run.id, self.name))
        if self.step.undo and not work.undo and not self.is_list:
            work.undo = (self.step.undo, self.item, work.output)
        return work

    def stands(self, work):
        """Whether this earlier result, which is no effect, is one to inherit."""
        if not (work and work.call == self.call and work.is_whole):
            return False
        if work.unsure and not (self.shown and self.shown.inherited):
            return False
        if self.item is not None:
            return work.port not in FAILURES or self.step.optional
        return self.run.flow.goes_on(self.step, work.port)

    def inherit(self, work):
        if self.cancelled:
            raise Cut(self.minute)
        self.fate, self.node.tried = "inherited", None
        for each in (work, *(each for each in work.holds if each.is_whole)):
            each.follow(self.after)
        return self.take(work)

    def begins(self):
        minute = self.minute
        self.model.checks.append(lambda: expect(minute <= self.scope.stop, self, "starts after the stop"))

    def wait(self, reason, until=inf):
        """Waits for the person's answer and gives it, or gives None in the minute `until`."""
        answer = self.events[0] if self.events and getattr(self.events[0], "reason", None) == reason else None
        end = max(self.minute, min(until, answer.minute if answer else inf))
        self.shows(reason, end)
        is_last = len(self.events) <= bool(answer) and end > self.last_seen and not self.children
        if end == inf or (self.cancelled and is_last and not (answer and reason == "outcome_unknown")):
            self.events = self.events[bool(answer) :]
            if answer and reason == "changed":  # it may have been given its new key before the stop
                self.node.tried = None
            raise Cut(end)
        self.advance(end)
        return self.events.pop(0) if answer and answer.minute <= until else None

    def shows(self, reason, end):
        """Its status must give this reason, or any for None, in each minute before `end`."""
        for minute in range(self.minute, min(end, self.last_seen + (1 if self.cancelled else 2))):
            seen = self.waits.get(minute)
            expect(
                seen and reason in (None, seen.reason), self, "should wait for", reason, "in", minute, seen
            )
            self.explained.add(minute)

    def gate(self):
        """The port by which its request for approval ends."""
        vote = self.wait("approval", self.minute + (self.step.timeout or inf))
        if vote:
            expect(vote.value == self.input, self, "asks about", vote.value, "and not", self.input)
        return {"approve": "success", "reject": "rejected"}[vote.action] if vote else "expired"

    def check(self, result):
        expect(not self.events, self, "has more calls or answers than it should:", self.events)
        expect(not self.children, self, "has more children than it should")
        expect(self.is_list or self.waits.keys() <= self.explained, self, "waits for nothing:", self.waits)
        if result:
            shown, wanted = self.shown, (result.port, result.output)
            agrees = not self.cancelled and (self.step.kind == "fail" or (shown.port, shown.output) == wanted)
            if agrees and not (self.is_list or self.step.child) and self.fate != "held":
                agrees = shown.inherited == (self.fate == "inherited")
            expect(agrees, self, "should be", self.fate, wanted, "but is", shown)

    def record(self, result):
        self.node.last = None if result in self.node.effects else self.take(result)
        if result.port in FAILURES and self.effect and self.effect.claimed < inf:
            result.holds |= {self.effect}
        self.advance()
