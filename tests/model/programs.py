"""Programs as plain data for the model, and their spelling in the language for the engine."""

from dataclasses import dataclass, field

# The external handlers, and whether each is idempotent. `calc@1` is pure.
IDEMPOTENT = {"read@1": True, "post@1": True, "post@2": False, "mail@1": False, "pay@1": True, "pay@2": True}
ALWAYS_GATED = ("pay@1", "pay@2")
HANDLERS = ("calc@1", *IDEMPOTENT)
CHILDREN = ("call", "loop")
FAILURES = ("error", "timeout", "rejected", "expired", "exhausted")
ATTEMPTS = 2
DEADLINE = 3  # of a handler's step. Times are in minutes, and the clock moves one minute at a time.
PORTS = {
    "branch": ["branch_true", "branch_false"],
    "switch": ["c0", "c1", "default"],
    "wait": ["success", "timeout"],
    "approval": ["success", "rejected", "expired"],
    "fail": [],
    "call": ["success", "error", "timeout"],
    "loop": ["success", "exhausted", "error", "timeout"],
    "start": ["success", "error"],
} | {handler: ["success", "error", "timeout"] for handler in HANDLERS}


@dataclass
class Step:
    id: str
    kind: str  # a handler, or a built-in without its `core.`
    tag: str  # in its input, and kept when the step is renamed or moved
    needs: list[tuple[str, str]] = field(default_factory=list)
    merge: bool = False
    reads: str | None = None  # `input`, or the step among its needs whose output is part of its input
    salt: int = 0  # in its input
    config: int = 0  # a handler's mode, or a loop's bound
    scoped: bool = True  # whether its input tells the item and the round that its run was called for
    gated: bool = False
    optional: bool = False
    timeout: int | None = None  # of its gate, wait or child
    undo: str | None = None  # in the input of its compensation, which is gated if this starts with `ask`
    items: list[dict] | None = None
    key: str | None = None  # the field that names an item
    serial: bool = False
    child: "Flow | None" = None

    @property
    def asks(self):
        return self.gated or self.kind in ALWAYS_GATED

    @property
    def consequential(self):
        return self.asks or bool(self.undo) or not IDEMPOTENT.get(self.kind, True)

    @property
    def ports(self):
        return PORTS.get(self.kind, ["success"]) + ["rejected", "expired"] * self.asks


@dataclass
class Flow:
    name: str
    steps: list[Step]  # each comes after those that it needs
    keep: bool = False
    rounds: int = 1  # after which a loop of it is done
    version: int = 0

    def flows(self):
        """Itself and all below it, each child before its parent."""
        return [*(flow for step in self.steps if step.child for flow in step.child.flows()), self]

    def routes(self, step_id, port):
        return any((step_id, port) in step.needs for step in self.steps)

    def goes_on(self, step, port):
        excused = step.optional and port in ("error", "timeout")
        return port not in FAILURES or excused or self.routes(step.id, port)


def input_of(step, given, data, item):
    """The input of a step, in a run whose input is `given`. `_with` says the same in expressions."""
    scope = [given["scope"], given["n"]] if step.scoped else None
    match step.kind:
        case "call" | "loop":
            inner = given["scope"] if item is None else [given["scope"], item]
            return {"scope": inner, "n": 0 if step.kind == "loop" else given["n"], "data": [step.salt, data]}
        case "branch":
            return {"condition": given["n"] == step.salt}
        case "switch":
            return {"value": f"c{given['n'] + step.salt}"}
    return _plain_input(step, scope, data, item)


def _plain_input(step, scope, data, item):
    fields = {"tag": step.tag, "salt": step.salt, "scope": scope, "item": item, "data": data}
    return {
        "value": {"value": fields},
        "sleep": {"for": _duration(1 + step.salt)},
        "wait": {},
        "approval": {"message": step.tag, "details": fields},
        "fail": {"message": step.tag},
        "start": {"id": step.tag, "input": fields},
    }.get(step.kind, fields)


def _with(step):
    data = {None: None, "input": "${{ input.data }}"}.get(step.reads, _output(step.reads))
    item = None if step.items is None else "${{ item }}"
    match step.kind:
        case "call" | "loop":
            return input_of(step, {"scope": "${{ input.scope }}", "n": "${{ input.n }}"}, data, item)
        case "branch":
            return {"condition": f"${{{{ input.n == {step.salt} }}}}"}
        case "switch":
            return {"value": f"c${{{{ input.n + {step.salt} }}}}"}
    return _plain_input(step, "${{ [input.scope, input.n] }}" if step.scoped else None, data, item)


def config_of(step):
    child = step.child and f"{step.child.name}@{step.child.version}"
    return {
        "call": {"workflow": child},
        "loop": {"workflow": child, "max_iterations": step.config},
        "start": {"workflow": "aside"},
        "switch": {"cases": ["c0", "c1"]},
        "wait": {"signal": step.tag},
    }.get(step.kind, {"mode": step.config} if step.kind in HANDLERS else {})


def output_of(flow, given, last):
    """A run's output, where `last` is that of its last step."""
    return {"done": given["n"] + 1 >= flow.rounds, "next": given | {"n": given["n"] + 1}, "last": last}


def document(flow):
    return {
        "name": flow.name,
        "on_failure": "keep" if flow.keep else "compensate",
        "steps": {step.id: _step(step) for step in flow.steps},
        "output": {
            "done": f"${{{{ input.n + 1 >= {flow.rounds} }}}}",
            "next": {"scope": "${{ input.scope }}", "n": "${{ input.n + 1 }}", "data": "${{ input.data }}"},
            "last": _output(flow.steps[-1].id),
        },
    }


def _step(step):
    limit = step.timeout and _duration(step.timeout)
    keys = {
        "uses": step.kind if step.kind in HANDLERS else f"core.{step.kind}@1",
        "needs": [f"{source}.{port}" for source, port in step.needs],
        "join": step.merge and "merge",
        "with": _with(step),
        "config": config_of(step),
        "optional": step.optional,
        "timeout": step.kind in ("wait", "approval", *CHILDREN) and not step.asks and limit,
    }
    if step.asks:
        keys["approval"] = {"message": step.tag} | ({"timeout": limit} if limit else {})
    if step.items is not None:
        keys["for_each"] = {"items": step.items, "concurrency": 1 if step.serial else 16}
        keys["for_each"] |= {"key": f"${{{{ item.{step.key} }}}}"} if step.key else {}
    if step.undo:
        item = None if step.items is None else "${{ item }}"
        values = {"tag": step.undo, "item": item, "data": f"${{{{ steps.{step.id}.output }}}}"}
        keys["compensate"] = {"uses": "undo@1", "with": values}
        keys["compensate"] |= {"approval": {}} if step.undo.startswith("ask") else {}
    return {key: value for key, value in keys.items() if value}


def _output(step_id):
    return f"${{{{ has(steps.{step_id}.output) ? steps.{step_id}.output : null }}}}"


def _duration(minutes):
    """Half a minute short, so that the moments which calls take never decide in which minute it ends."""
    return f"{minutes * 60 - 30}s"
