"""Writes a random program, and edits it between the runs of a chain."""

from copy import deepcopy
from itertools import count

from model.programs import CHILDREN, HANDLERS, IDEMPOTENT, Flow, Step

KINDS = {"calc@1": 8, "read@1": 12, "post@1": 14, "mail@1": 12, "pay@1": 5, "value": 14, "branch": 5}
KINDS |= {"switch": 3, "sleep": 3, "wait": 3, "approval": 2, "call": 6, "loop": 3, "start": 2, "fail": 2}
LISTABLE = (*HANDLERS, *CHILDREN, "value", "sleep")
UNDOABLE = (*IDEMPOTENT, *CHILDREN, "start")
GATEABLE = (*HANDLERS, "call", "start")


class Author:
    def __init__(self, rng):
        self.rng = rng
        self.numbers = count()

    def chance(self, odds):
        return self.rng.random() < odds

    def name(self):
        """Its letter is random, as steps that are ready together start in the order of their ids."""
        return f"{self.rng.choice('abcdefgh')}{next(self.numbers)}"

    def program(self):
        return self.flow("main", self.rng.randint(10, 40), depth=0)

    def flow(self, name, size, depth):
        """`size` counts its children's steps too."""
        flow = Flow(name, [], keep=self.chance(0.3 if depth else 0.55), rounds=self.rng.randint(1, 3))
        while (room := size - sum(len(each.steps) for each in flow.flows())) > 0:
            flow.steps.append(self.step(flow.steps, depth, room))
        return tidy(flow)

    def step(self, earlier, depth, room):
        rng = self.rng
        barred = ["start"] * (depth > 0) + list(CHILDREN) * (depth > 1 or room < 2) + ["fail"] * (not earlier)
        kinds = [kind for kind in KINDS if kind not in barred]
        kind = rng.choices(kinds, [KINDS[kind] for kind in kinds])[0]
        name = self.name()
        step = Step(name, kind, name, scoped=self.chance(0.9), merge=self.chance(0.6))
        sources = [each for each in earlier[-6:] if each.ports]
        for source in rng.sample(sources, min(len(sources), rng.choices([0, 1, 2, 3], [1, 5, 4, 1])[0])):
            aside = kind == "fail" or self.chance(0.25)
            step.needs.append((source.id, rng.choice(source.ports[1:3] * aside or source.ports[:1])))
        step.reads = rng.choice([None, None, "input", step.needs[0][0] if step.needs else None])
        step.gated = kind in GATEABLE and self.chance(0.06)
        step.undo = self.undo() if kind in UNDOABLE and self.chance(0.3) else None
        step.optional = kind in (*HANDLERS, *CHILDREN, "wait") and self.chance(0.15)
        step.timeout = rng.randint(1, 4) if self.chance(0.15) else None
        if kind in LISTABLE and self.chance(0.18):
            step.items = [self.item() for _ in range(rng.choice([0, 2, 2, 3, 3]))]
            step.items += step.items[:1] * self.chance(0.15)
            step.key, step.serial = rng.choice([None, None, "id"]), self.chance(0.3)
        if kind in CHILDREN:
            step.child = self.flow(f"w{name}", rng.randint(1, min(4, room - 1)), depth + 1)
            step.config = rng.choice([2, 3, 3]) if kind == "loop" else 0
        return step

    def item(self):
        return {"id": self.name(), "code": self.name()}

    def undo(self):
        return ("ask" if self.chance(0.08) else "undo") + self.name()

    def edited(self, program, acted):
        """A copy with a few edits, and their names. Most are of steps whose tags are among `acted`."""
        program, made = deepcopy(program), []
        for name in self.rng.choices([*EDITS, *MOVES * 2], k=self.rng.randint(1, 4)):
            fits, edit = EDITS[name]
            places = [(flow, step) for flow in program.flows() for step in flow.steps if fits(flow, step)]
            if places:
                weights = [10 if step.tag in acted else 1 for _, step in places]
                edit(self, *self.rng.choices(places, weights)[0])
                made.append(name)
                for flow in program.flows():
                    tidy(flow)
        return program, made

    def rename(self, flow, step):
        old, step.id = step.id, self.name()
        for other in flow.steps:
            other.needs = [(step.id if source == old else source, port) for source, port in other.needs]
            other.reads = step.id if other.reads == old else other.reads

    def remove(self, flow, step):
        flow.steps.remove(step)
        for other in flow.steps:
            other.needs += step.needs * any(source == step.id for source, _ in other.needs)

    def add(self, flow, step):
        at = flow.steps.index(step)
        new = self.step(flow.steps[:at], depth=0 if flow.name == "main" else 2, room=3)
        flow.steps.insert(at, new)
        step.needs += [(new.id, port) for port in new.ports[:1] if self.chance(0.6)]

    def move_in(self, flow, step):
        calls = [each for each in flow.steps if each.kind == "call"]
        if calls and self.chance(0.5):
            self.remove(flow, step)
            self.rng.choice(calls).child.steps.append(step)
        else:
            call = Step(step.id, "call", self.name(), step.needs, step.merge)
            call.child = Flow(f"w{call.tag}", [step])
            flow.steps[flow.steps.index(step)] = call

    def move_out(self, flow, call):
        step = self.rng.choice(call.child.steps)
        self.remove(call.child, step)
        step.id, step.needs = self.name(), list(call.needs)
        flow.steps.insert(flow.steps.index(call) + 1, step)

    def reroute(self, flow, step):
        source = self.rng.choice(flow.steps[: flow.steps.index(step)])
        step.needs = [*step.needs[1:], (source.id, self.rng.choice(source.ports or ["success"]))]


def tidy(flow):
    """Mends what publishing would refuse: edges and readers with no source, edges that exclude each other."""
    ports, follows = {}, {}
    for step in flow.steps:
        step.needs = list(
            {source: (source, port) for source, port in step.needs if port in ports.get(source, ())}.values()
        )
        follows[step.id] = set(step.needs).union(*(follows[source] for source, _ in step.needs))
        step.merge = len(step.needs) > 1 and (
            step.merge or len(dict(follows[step.id])) < len(follows[step.id])
        )
        if step.reads != "input" and not any(
            s == step.reads and "success" in ports[s] for s, _ in step.needs
        ):
            step.reads = None
        if step.key and len({item[step.key] for item in step.items}) < len(step.items):
            step.key = None
        ports[step.id] = step.ports
    return flow


def _sets(name, value):
    return lambda author, flow, step: setattr(step, name, value(author, step))


def _of(*kinds):
    return lambda flow, step: step.kind in kinds


def _any(flow, step):
    return True


def _list(flow, step):
    return bool(step.items)


def _mixed(author, items):
    return author.rng.sample(items, len(items))


def _reshaped(author, step):
    return [item | {"note": author.name()} if author.chance(0.6) else item for item in step.items]


# For each edit: the steps that it fits, and what it does to one.
EDITS = {
    "rename": (_any, Author.rename),
    "remove": (lambda flow, step: len(flow.steps) > 1, Author.remove),
    "add": (_any, Author.add),
    "reroute": (lambda flow, step: step is not flow.steps[0], Author.reroute),
    "move into a child": (_of(*HANDLERS), Author.move_in),
    "move out of a child": (lambda flow, step: step.child and len(step.child.steps) > 1, Author.move_out),
    "input": (_any, _sets("salt", lambda a, step: 1 - step.salt)),
    "config": (_of(*HANDLERS), _sets("config", lambda a, step: 1 - step.config)),
    "handler": (_of(*IDEMPOTENT), _sets("kind", lambda a, step: a.rng.choice(list(IDEMPOTENT)))),
    "contract": (_of("post@1", "pay@1"), _sets("kind", lambda a, step: step.kind.replace("1", "2"))),
    "flip a branch": (_of("branch", "switch"), _sets("salt", lambda a, step: 1 - step.salt)),
    "loop's bound": (_of("loop"), _sets("config", lambda a, step: step.config % 4 + 1)),
    "loop's end": (_of("loop"), lambda a, flow, step: setattr(step.child, "rounds", a.rng.randint(1, 3))),
    "gate": (_of(*GATEABLE), _sets("gated", lambda a, step: not step.gated)),
    "ungate": (lambda flow, step: step.gated, _sets("gated", lambda a, step: False)),
    "compensation": (_of(*UNDOABLE), _sets("undo", lambda a, step: a.undo())),
    "no compensation": (lambda flow, step: step.undo, _sets("undo", lambda a, step: None)),
    "optional": (_of(*HANDLERS, *CHILDREN), _sets("optional", lambda a, step: not step.optional)),
    "on_failure": (_any, lambda a, flow, step: setattr(flow, "keep", not flow.keep)),
    "drop an item": (_list, _sets("items", lambda a, step: _mixed(a, step.items)[1:])),
    "add an item": (_list, _sets("items", lambda a, step: [a.item(), *step.items])),
    "reorder items": (_list, _sets("items", lambda a, step: _mixed(a, step.items))),
    "reshape items": (_list, _sets("items", _reshaped)),
    "duplicate an item": (_list, _sets("items", lambda a, step: [a.rng.choice(step.items), *step.items])),
    "key": (_list, _sets("key", lambda a, step: "code" if step.key == "id" else "id")),
    "key and reshape": (_list, lambda a, flow, step: vars(step).update(key="id", items=_reshaped(a, step))),
}
MOVES = [
    "rename",
    "remove",
    "move into a child",
    "move out of a child",
]  # these make orphans, so come oftener
