"""Judges each run by what the provider really did, and its dry run by what then happened.

The model only tells it which step has which deed, and which deeds a call's compensation covers.
"""

from math import inf

from model.diary import Answer, expect
from model.programs import ALWAYS_GATED, HANDLERS, IDEMPOTENT
from model.provider import Call


class Oracle:
    def __init__(self, provider, diary, model):
        self.deeds, self.diary, self.model = provider.deeds, diary, model

    def judge(self, run, plan):
        self.run, self.family = run, {each.id for each in run.family()}
        self.effect_of = {d: e for node in self.model.root.walk() for e in node.effects for d in e.deeds}
        self.nothing_swallowed()
        self.nothing_twice()
        self.results_stand()
        self.note_compensations()
        self.nothing_unlisted()
        if plan:
            self.dry_run_holds(plan)

    def nothing_swallowed(self):
        users = {}
        for run_id, step, call in self.diary.in_order:
            if run_id in self.family and isinstance(call, Call) and (deed := call.deed):
                same = (deed.uses, deed.mode, deed.input) == (call.uses, call.mode, call.input)
                alone = users.setdefault(deed, (run_id, step)) == (run_id, step)
                expect(same and alone and not deed.undone, run_id, step, "is swallowed by the key of", deed)

    def nothing_twice(self):
        for at, deed in enumerate(self.deeds):
            if deed.run_id not in self.family or deed.uses == "undo@1":
                continue
            alike = [old for old in self.deeds[:at] if old.what == deed.what]
            answers = {getattr(each, "action", None) for each in self.diary.events[deed.run_id, deed.step]}
            undos = [each.input["data"] for each in self.deeds[:at] if each.uses == "undo@1"]
            repeated = [old for old in alike if self.repeats(deed, old) and {"token": old.token} not in undos]
            if repeated and not answers & {"retry", "release"}:
                spare = next((old for old in alike if old.undone and not old.remade), None)
                expect(spare, deed, "repeats", repeated)
                spare.remade = True

    def repeats(self, deed, old):
        """Equal items each have a deed of their own, so one that another step of this run has is a twin."""
        effect = self.effect_of.get(old)
        is_twin = effect and effect is not self.effect_of.get(deed) and effect.claimed < inf
        matters = self.is_consequential(old) or self.is_consequential(deed)
        return matters and not (old.undone or old.waived or is_twin)

    def is_consequential(self, deed):
        effect = self.effect_of.get(deed)
        return not IDEMPOTENT[deed.uses] or deed.uses in ALWAYS_GATED or (effect and effect.was_consequential)

    def results_stand(self):
        by_token, holders = {deed.token: deed for deed in self.deeds}, {}
        for one in self.model.instances.values():
            output = one.shown and one.shown.output
            if one.step.kind in HANDLERS and isinstance(output, dict) and output["token"] in by_token:
                deed = by_token[output["token"]]
                expect(not deed.undone, one, "has the result of what was undone:", deed)
                expect(holders.setdefault(deed, one) is one, one, "and", holders[deed], "both have", deed)

    def note_compensations(self):
        by_token = {deed.token: deed for deed in self.deeds}
        for undo in self.deeds:
            is_new = undo.uses == "undo@1" and undo.run_id in self.family
            if is_new and (deed := by_token.get(undo.input["data"].get("token"))):
                expect(not deed.undone, deed, "is compensated twice")
                deed.undone = True
        for deed, effect in self.effect_of.items():
            deed.undone |= effect.undone

    def nothing_unlisted(self):
        """What a compensating run cannot undo is checked with its compensations."""
        status = self.run.status
        for deed in self.deeds:
            known = deed.uses == "undo@1" or deed.waived or deed in self.effect_of
            expect(known, deed, "is forgotten")
        if status.state == "failed":
            return
        listed = list(status.unclaimed)
        for effect in self.model.earlier:
            if effect.claimed == inf and not effect.undone:
                found = next((each for each in listed if (each.run_id, each.step) in effect.sites), None)
                needed = (effect.consequential or effect.orphaned.minute < inf) and effect.undone_at == inf
                expect(found or not needed, status.run_id, "does not list as unclaimed", effect.sites)
                listed = [each for each in listed if each is not found]
        expect(not listed, status.run_id, "lists as unclaimed", listed)
        self.model.counts["check: unclaimed effects listed"] += len(status.unclaimed)

    def lost_its_effect(self, wait):
        """Whether the person gave another step the effect for which the dry run held this one."""
        one, ids = (
            self.model.instances.get(wait.step),
            {each.id for each in wait.change.effects} if wait.change else (),
        )
        return one is not None and any(
            isinstance(event, Answer)
            and event.effect
            and event.effect.id in ids
            and event.action in ("keep", "output")
            for run_id, step, event in self.diary.in_order
            if run_id in self.family and (run_id, step) != (one.run.id, wait.step.rpartition(":")[2])
        )

    def dry_run_holds(self, plan):
        """That a step runs, or is held by another's effect, is only as far as the dry run can know."""
        held = [wait for wait in plan.held if not self.lost_its_effect(wait)]
        own = [w.step for w in held if not w.change or w.change.cause not in ("orphan", "same_input")]
        for name, fate in (dict.fromkeys(plan.inherited, "inherited") | dict.fromkeys(own, "held")).items():
            one = self.model.instances.get(name)
            if (
                one
                and not one.cancelled
                and not one.is_list
                and one.step.reads in (None, "input", *one.run.results)
            ):
                expect(one.fate == fate, one, "the dry run said", fate, "but it is", one.fate)
                self.model.counts[f"check: dry run said {fate}"] += 1
