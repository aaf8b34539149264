"""The contracts of the `core.*` step types. They are part of every seal that uses them: never edit one."""

from tickseal.base.values import Json
from tickseal.catalog.contract import Contract, Tier


def record(required: dict[str, Json], optional: dict[str, Json] | None = None) -> Json:
    """The schema of a map with these keys and no others."""
    return {
        "type": "object",
        "properties": required | (optional or {}),
        "required": sorted(required),
        "additionalProperties": False,
    }


NOTHING = record({})
TEXT = {"type": "string"}
_DECISION = record({"approvers": {"type": "array", "items": TEXT}, "comment": TEXT})
_MAP = {"type": "object"}
_LOOPED = record({"last": {}, "iterations": {"type": "integer"}})
_STARTED = record({"run_id": TEXT})


def _builtin(
    bindings: Json, ports: dict[str, Json], config: Json = NOTHING, *, waits: bool = False, tier: Tier = "T0"
) -> Contract:
    return Contract(
        input=bindings,
        config=config,
        ports=ports,
        secrets=[],
        tier=tier,
        effect="pure",
        idempotent=True,
        waits=waits,
        retries=False,
    )


BUILTINS: dict[str, Contract] = {
    "core.value@1": _builtin(record({"value": {}}), {"success": record({"value": {}})}),
    "core.branch@1": _builtin(
        record({"condition": {"type": "boolean"}}), {"branch_true": NOTHING, "branch_false": NOTHING}
    ),
    "core.switch@1": _builtin(
        record({"value": TEXT}),
        {"default": NOTHING},
        record({"cases": {"type": "array", "items": TEXT, "minItems": 1, "uniqueItems": True}}),
    ),
    "core.sleep@1": _builtin(
        record({}, {"for": {"type": ["string", "number"]}, "until": TEXT}), {"success": NOTHING}, waits=True
    ),
    "core.wait@1": _builtin(
        NOTHING,
        {"success": record({"payload": {}}), "timeout": NOTHING},
        record({"signal": TEXT}, {"schema": {"type": "object", "default": {}}}),
        waits=True,
    ),
    "core.approval@1": _builtin(
        record({"message": TEXT}, {"details": {}}),
        {"success": _DECISION, "rejected": _DECISION, "expired": NOTHING},
        record({}, {"tier": {"type": "string", "enum": ["T2", "T3"], "default": "T2"}}),
        waits=True,
        tier="T2",
    ),
    "core.fail@1": _builtin(record({"message": TEXT}), {}),
    "core.call@1": _builtin(
        _MAP, {"success": {}, "error": NOTHING, "timeout": NOTHING}, record({"workflow": TEXT}), waits=True
    ),
    "core.loop@1": _builtin(
        _MAP,
        {"success": _LOOPED, "exhausted": _LOOPED, "error": NOTHING, "timeout": NOTHING},
        record({"workflow": TEXT, "max_iterations": {"type": "integer", "minimum": 1}}),
        waits=True,
    ),
    "core.start@1": _builtin(
        record({"id": TEXT}, {"input": {}}),
        {"success": _STARTED, "exists": _STARTED, "error": NOTHING},
        record({"workflow": TEXT}),
        waits=True,
    ),
}

DESCRIPTIONS = {
    "core.value@1": "Give a name to a computed value.",
    "core.branch@1": "Take one of two ports, by a condition.",
    "core.switch@1": "Take the port of the case that equals the value, or else `default`.",
    "core.sleep@1": "Wait for a duration, or until a time.",
    "core.wait@1": "Wait for a signal. One that came early is kept.",
    "core.approval@1": "Wait for people to approve or reject.",
    "core.fail@1": "Fail the run with a message.",
    "core.call@1": "Run another workflow as a child, and give its output.",
    "core.loop@1": "Call a workflow until its output's `done` is true. Its `next` is the next input.",
    "core.start@1": "Start an independent run under an id, unless that run exists.",
}
