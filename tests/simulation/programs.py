"""Generates small programs that between them use the whole language. Seeds share them, as sealing is slow."""

import json
import random
from copy import deepcopy
from functools import cache, partial
from typing import NamedTuple

from nacl.signing import SigningKey

from simulation.handlers import HANDLERS, REGISTRY
from simulation.memory import MemoryStore, MemoryVault
from simulation.shortcuts import replaced
from tickseal import Engine
from tickseal.base.clock import ManualClock
from tickseal.journal.keys import ROLES, Keyring
from tickseal.operations.definitions import sealed_text
from tickseal.settings import Settings

PROJECTS = 1000
TIMEOUT_MS = 3000
LOOP_ROUNDS = 2
APPROVERS = ("ada", "bob")
SETTINGS = Settings.model_validate(
    {
        "people": {name: {"local": name} for name in (*APPROVERS, "eve")},
        "approvals": {
            "T2": {"approvers": list(APPROVERS), "channel": "slack:C1"},
            "T3": {"approvers": list(APPROVERS)},
        },
    }
)
VAULT = MemoryVault()
for _role in ROLES:  # fixed, as request ids and children's names follow from signatures
    with replaced(SigningKey, "generate", partial(SigningKey, _role.encode().ljust(32))):
        Keyring(VAULT).signer(_role)

_HANDLER_KINDS = ["sim.read"] * 5 + ["sim.send", "sim.send", "sim.pay", "sim.wire", "sim.wire", "sim.launch"]
_WAITING_KINDS = ["core.sleep", "core.wait", "core.wait", "core.approval"]
_OTHER_KINDS = ["core.branch", "core.branch", "core.switch", "core.value", "core.fail"]
_FAMILY_KINDS = ["core.call", "core.call", "core.loop", "core.start"]
_INPUT = {
    "type": "object",
    "properties": {"flag": {"type": "boolean", "default": True}, "round": {"type": "integer", "default": 1}},
}


class Project(NamedTuple):
    definitions: dict  # by workflow and version
    store: MemoryStore  # with each first version published
    seconds: list  # each second version, sealed, for a deploy in mid-run


@cache
def project(number):
    rng = random.Random(f"project {number}")
    store, definitions, seconds = MemoryStore(), {}, []
    engine = Engine(store, VAULT, REGISTRY, SETTINGS, ManualClock(), None, is_local=False)
    main = _main(rng)
    has_child = any(kind_of(step) in _FAMILY_KINDS for step in main["steps"].values())
    for first in [_child(rng), main] if has_child else [main]:
        second = _second_version(first)
        definitions |= {(first["name"], 1): first, (first["name"], 2): second}
        engine.publish_text(json.dumps(first))
        seconds.append(sealed_text(engine._session, json.dumps(second), "<program>"))
    return Project(definitions, store, seconds)


def kind_of(step):
    return step["uses"].partition("@")[0]


def quorum_of(step):
    """How many people must approve it."""
    kind = kind_of(step)
    tier = step["config"]["tier"] if kind == "core.approval" else HANDLERS.get(kind, ("T0",))[0]
    return {"T2": 1, "T3": 2}.get(tier, int("approval" in step))


def _main(rng):
    kinds = _HANDLER_KINDS * 2 + _WAITING_KINDS * 2 + _OTHER_KINDS + _FAMILY_KINDS
    program = _program(rng, "main", kinds, rng.randint(2, 4))
    limit = rng.choice([{"steps": rng.randint(1, 5)}, {"cost": rng.randint(1, 4)}, {"duration": "20s"}])
    for key, chance, value in [
        ("limits", 0.15, limit),
        ("concurrency", 0.2, {"key": "${{ run.tenant }}", "max": rng.choice([1, 1, 2])}),
        ("schedule", 0.08, {"cron": "1 0 1 1 *"}),
        ("on_failure", 0.15, "keep"),
    ]:
        if rng.random() < chance:
            program[key] = value
    return program


def _child(rng):
    program = _program(rng, "child", _HANDLER_KINDS + _WAITING_KINDS[:2], rng.choice([1, 1, 2]))
    done = f"${{{{ input.round >= {LOOP_ROUNDS} }}}}"
    return program | {"output": {"done": done, "next": {"round": "${{ input.round + 1 }}"}}}


def _program(rng, name, kinds, size):
    steps, ports = {}, {}
    for step_id in rng.sample("abcdef", size):  # so that the order of ids is not that of the graph
        parents = [each for each in ports if ports[each]]
        parents = rng.sample(parents, min(len(parents), rng.choice([0, 1, 1, 1, 2, 2])))
        step, ports[step_id] = _step(rng, name, step_id, rng.choice(kinds), parents)
        if parents:
            step["needs"] = [f"{parent}.{rng.choice(ports[parent])}" for parent in parents]
        # An `all` join below two ports of one step is refused, so those that could be are merges.
        if len(parents) > 1 and (rng.random() < 0.4 or any("needs" in steps[each] for each in parents)):
            step["join"] = "merge"
        steps[step_id] = step
    return {"name": name, "input": _INPUT, "defaults": {"timeout": f"{TIMEOUT_MS}ms"}, "steps": steps}


def _step(rng, workflow, step_id, kind, parents):
    """A step, and the ports that an edge may leave it by, the likelier ones repeated."""
    if kind in HANDLERS:
        step, ports = _handler_step(rng, workflow, step_id, kind, parents)
    else:
        step, ports = _builtin_step(rng, step_id, kind)
    if (kind in HANDLERS or kind == "core.call") and rng.random() < 0.15:
        step["for_each"] = {"items": list(range(rng.choice([0, 2, 2, 3]))), "concurrency": rng.randint(1, 2)}
        if kind in HANDLERS:
            step["with"]["item"] = "${{ item }}"
    if "error" in ports and rng.random() < 0.2:
        step["optional"] = True
    if step.get("optional") and "for_each" in step:
        ports = ["success"]
    return {"uses": f"{kind}@1", **step}, ports


def _handler_step(rng, workflow, step_id, kind, parents):
    def use(reads):
        return {
            "with": {"origin": "${{ run.id }}", "seen": {read: f"${{{{ steps.{read} }}}}" for read in reads}},
            "config": {"workflow": workflow, "version": 1},
            "retry": {"attempts": rng.randint(1, 3), "backoff": rng.choice(["100ms", "2s"])},
        }

    step, ports = use(parents), ["success"] * 8 + ["error", "timeout"]
    if rng.random() < (0.4 if HANDLERS[kind][0] in ("T2", "T3") else 0.05):
        step["approval"] = {"timeout": rng.choice(["5s", "20m"])}
        ports += ["rejected", "expired"]
    if rng.random() < 0.3:
        step["compensate"] = {"uses": "sim.undo@1", **use([step_id])}
        if rng.random() < 0.15:
            step["compensate"]["approval"] = {}
    return step, ports


def _builtin_step(rng, step_id, kind):
    timeout = {"timeout": rng.choice(["4s", "20m"])} if rng.random() < 0.4 else {}
    child, ends = {"workflow": "child@1"}, ["success"] * 4
    return {
        "core.sleep": ({"with": {"for": rng.choice([1, 10, 1200, 2000])}}, ends),
        "core.wait": ({"config": {"signal": "go"}, **timeout}, [*ends, *timeout]),
        "core.approval": (
            {"with": {"message": "Go?"}, "config": {"tier": rng.choice(["T2", "T3"])}, **timeout},
            [*ends, "rejected"],
        ),
        "core.branch": ({"with": {"condition": "${{ input.flag }}"}}, ["branch_true", "branch_false"]),
        "core.switch": (
            {"with": {"value": "${{ input.flag ? 'yes' : 'no' }}"}, "config": {"cases": ["yes"]}},
            ["yes", "default"],
        ),
        "core.value": ({"with": {"value": 1}}, ends),
        "core.fail": ({"with": {"message": "Stop."}}, []),
        "core.call": ({"config": child, **timeout}, [*ends, "error"]),
        "core.loop": (
            {"config": child | {"max_iterations": rng.randint(1, 3)}, **timeout},
            [*ends, "error", "exhausted"],
        ),
        "core.start": ({"config": child, "with": {"id": f"started-by-{step_id}"}}, [*ends, "exists"]),
    }[kind]


def _second_version(first):
    """The same graph, whose handlers can tell that it is not the first."""
    second = deepcopy(first) | {"description": "The second version."}
    for step in second["steps"].values():
        for use in (step, step.get("compensate", {})):
            if "version" in use.get("config", {}):
                use["config"]["version"] = 2
    return second
