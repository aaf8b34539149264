"""The model of a run: which steps it reaches and skips, and how it ends."""

from math import inf

from model import children, effects, holds, lists, simple
from model.diary import expect
from model.memory import NEVER, Moment, Node, earliest, latest
from model.programs import CHILDREN, FAILURES, HANDLERS, input_of, output_of
from model.steps import Cut, Instance, Scope
from model.undo import compensate


class Model:
    """Judges the runs of one chain in turn, each once it has ended."""

    def __init__(self, diary, counts):
        self.diary, self.counts = diary, counts
        self.root = Node()
        self.started = set()  # the ids that `core.start` has used
        self.undone = []
        self.undo_failed = False
        self.minute = 0  # in which the present run began
        self.earlier = []  # the effects that stood then
        self.instances = {}  # its steps and its children's, by the names that a dry run gives them
        self.checks = []  # those that need all of its steps

    def judge(self, flow, input, run_id):
        self.earlier, self.instances = self.root.standing(), {}
        for node in self.root.walk():
            node.given = []
            for work in node.works():
                work.was_consequential, work.was_given = work.consequential, False
                work.claimed, work.orphaned = inf, NEVER
        run = Run(self, flow, input, run_id, self.root, Scope())
        run.play(Moment(self.minute), frozenset())
        while self.checks:
            self.checks.pop(0)()
        for work in self.undone:
            work.was_undone = work.undone
        for effect in self.earlier:
            effect.may_be_released |= bool(holds.releases(self, effect, inf))
            effect.released = holds.is_released(self, effect, inf)
        self.minute = self.diary.minute
        return run


class Run:
    def __init__(self, model, flow, input, run_id, node, outer, prefix=""):
        self.model, self.flow, self.input, self.id = model, flow, input, run_id
        self.node, self.scope, self.prefix = node, Scope(outer), prefix
        self.status = model.diary.statuses[run_id]
        self.children = []
        self.results = {}
        self.ended = {}  # the moment of each step that was not cut
        self.upto = {}  # the work of each step and of its ancestors
        self.failed_at = inf
        self.fatal = set()  # the work upstream of a `core.fail` or a bad output
        self.unasked = set()  # the approvals that it inherited
        self.left_undone = False

    def child(self, flow, input, run_id, node, scope, name):
        self.children.append(Run(self.model, flow, input, run_id, node, scope, f"{self.prefix}{name}:"))
        return self.children[-1]

    def family(self):
        return [self, *(run for child in self.children for run in child.family())]

    def play(self, began, after):
        self.began = began
        for name in self.node.parts.keys() - {step.id for step in self.flow.steps}:
            self.node.parts[name].orphan(began)
        for step in self.flow.steps:
            self.upto[step.id] = after.union(*(self.upto[source] for source, _ in step.needs))
            self.follow_edges(step)
        self.end()

    def follow_edges(self, step):
        state = self.status.steps[step.id].state
        moments = [self.ended.get(source) for source, _ in step.needs]
        dead = [self.ended[edge[0]] for edge in step.needs if edge[0] in self.ended and not self.taken(*edge)]
        if dead and (not step.merge or len(dead) == len(moments)):
            moment = latest(*dead) if step.merge else earliest(*dead)
            if state == "cancelled":
                self.cut(step.id, self.scope, moment.minute)
            else:
                expect(state == "skipped", self.id, step.id, "should be skipped, and is", state)
                self.node.part(step.id).orphan(moment)
                self.ended[step.id] = moment
                self.model.counts["step: skipped"] += 1
        elif all(moments):
            self.reach(step, latest(self.began, *moments))
        else:
            expect(state == "cancelled", self.id, step.id, "is never reached, yet is", state)

    def taken(self, source, port):
        result = self.results.get(source)
        if result and port == "success" and result.port in ("error", "timeout"):
            step = next(step for step in self.flow.steps if step.id == source)
            return step.optional and not self.flow.routes(source, result.port)
        return bool(result) and result.port == port

    def reach(self, step, moment):
        source = self.results.get(step.reads)
        data = self.input["data"] if step.reads == "input" else source and source.output
        if step.items is None:
            input = input_of(step, self.input, data, None)
        else:
            input = [(item, input_of(step, self.input, data, item)) for item in step.items]
        one = Instance(self, step, self.node.part(step.id), input, moment, self.upto[step.id], self.scope)
        if result := self.settle(one):
            self.results[step.id], self.ended[step.id] = result, one.moment
            self.upto[step.id] |= {result} | result.holds
            if not self.flow.goes_on(step, result.port):
                one.node.last = None
                self.failed_at = min(self.failed_at, one.minute, one.doomed_at)
                self.scope.own.append((self.failed_at, not self.flow.keep))
                is_cause = self.status.error and self.status.error.step.partition("[")[0] == step.id
                self.fatal |= one.after if is_cause and (step.kind == "fail" or one.bad_output) else set()

    def settle(self, one):
        """The result of a step, item or list, or None if it was cut. The engine's must be the same."""
        self.model.instances[self.prefix + one.name] = one
        result = None
        try:
            result = lists.each(one) if one.is_list else self.behave(one)
        except Cut as cut:
            expect(one.cancelled, one, "should get no further than minute", *cut.args, "but is", one.shown)
            self.cut(one.name, one.scope, *cut.args)
        one.check(result)
        expect(
            not (one.ran and one.after & self.unasked), one, "runs after an approval that did not ask again"
        )
        if result:
            one.record(result)
            self.unasked |= {result} if (one.step.kind, one.fate) == ("approval", "inherited") else set()
            self.model.counts.update([f"kind: {one.step.kind}", f"port: {result.port}", f"step: {one.fate}"])
        return result

    def behave(self, one):
        kind, node = one.step.kind, one.node
        if one.cancelled and not one.was_seen and kind not in ("sleep", "wait"):
            raise Cut(one.minute)
        one.advance()
        for part in node.items if kind in CHILDREN else node.below():
            part.orphan(one.moment)
        if result := holds.earlier_work(one):
            return result
        if kind in (*HANDLERS, "start"):
            return effects.act(one)
        return children.call(one) if kind in CHILDREN else simple.result(one)

    def cut(self, name, scope, minute):
        self.model.counts["step: cancelled"] += 1
        self.model.checks.append(lambda: expect(scope.stop <= minute, self.id, name, "stalls in", minute))

    def end(self):
        status, diary = self.status, self.model.diary
        family = {run.id for run in self.family()}
        waited = [max(waits) + 1 for (run_id, _), waits in diary.waits.items() if run_id in family]
        self.finished = latest(self.began, *self.ended.values()).next(max(waited, default=0))
        cancelled_at, compensates, accepted = diary.cancels.get(self.id, (inf, None, True))
        if not accepted:
            is_opposite = self.failed_at < cancelled_at and compensates == self.flow.keep
            expect(is_opposite, self.id, "refuses a cancel")
            cancelled_at = inf
        self.scope.own.append((cancelled_at, compensates))
        if status.state == "completed":
            is_done = self.failed_at == inf and len(self.ended) == len(self.flow.steps)
            expect(is_done, self.id, "should not complete")
            last = self.results.get(self.flow.steps[-1].id)
            wanted = output_of(self.flow, self.input, last and last.output)
            expect(status.output == wanted, self.id, "gives", status.output, "and not", wanted)
        else:
            self.model.checks.append(lambda: self.check_state(cancelled_at))
            self.review_routed_failures()
            compensate(self)

    def check_state(self, cancelled_at):
        stopped_at = self.scope.outer.stop
        if self.status.state == "failed":
            allowed = self.failed_at < cancelled_at and self.failed_at <= stopped_at
        else:
            allowed = min(cancelled_at, stopped_at) <= self.finished.minute
        expect(allowed, self.id, "should not end as", self.status.state, self.status.error)

    def review_routed_failures(self):
        """One stands in a redrive if the program went on from it, and did not fail further down that path."""
        for step in self.flow.steps:
            went_on = any(
                step.id in dict(other.needs) for other in self.flow.steps if other.id in self.results
            )
            for node in [self.node.part(step.id), *self.node.part(step.id).items]:
                if node.last and node.last.port in FAILURES:
                    node.last.unsure |= not went_on
                    node.last = None if node.last in self.fatal else node.last
