"""The events of a run's log, and the role that must have signed each.

An event is a JSON object with a `type`. Any value in it is a top-level `Ref` under one of the names in
`_VALUE_FIELDS`, so that an export can find a record's blobs. Times are milliseconds since the epoch.
"""

from typing import Any, Literal, TypeAlias, TypedDict

from tickseal.run.refs import blob_name

Event: TypeAlias = dict[str, Any]
Role: TypeAlias = Literal["publisher", "operator", "gateway", "engine"]

SIGNERS: dict[str, Role] = {
    # Facts from outside a tick.
    "run_started": "operator",  # workflow, version, seal, input, nonce, actor, ticket?, share?, redrive_of?
    "signalled": "operator",  # name, payload, actor, id?, is_older?
    "cancel_asked": "operator",  # actor, compensate
    "redriven": "operator",  # to, actor
    "resolved": "operator",  # step, action, actor, attempt, port?, output?, effect?
    "effect_given": "operator",  # marks, to, actor
    "dismissed": "operator",  # actor
    "request_signed": "gateway",  # step, binding, approvers, quorum, until, shown?
    "voted": "gateway",  # step, binding, verdict, approver, identity, quorum, comment, shown
    # Decisions. A step event that ends an attempt also has: lease, outcome, cost?
    "step_leased": "engine",  # step, lease, until, worker, input_hash, code, idempotent
    "step_waiting": "engine",  # step, reason, until, error?, memo?, signal?, child?, hold?, request?, input?
    "step_woken": "engine",  # step, carried?, unread?
    "step_checked": "engine",  # step, key?, expires_at?, resumes?, may_have_acted?
    "step_expanded": "engine",  # step, items, count
    "compensation_begun": "engine",  # step; if inherited: name, entry, by?, sealed?, input?, message?
    "child_heard": "engine",  # step, number
    "child_ended": "engine",  # step, child, state, output, error, steps, cost, undo_failed, and so on
    "share_returned": "engine",  # wants
    "child_rested": "engine",  # step, used, wants
    "share_granted": "engine",  # step, share
    "share_raised": "engine",  # share, number
    "inheritance_asked": "engine",
    "inherited": "engine",  # inheritance, asks_again, signal_ids, marks, arbiter?, watched?, fault?
    "entries_marked": "engine",  # marks
    "signals_freed": "engine",  # signal_ids
    "check_held": "engine",  # check
    "check_dropped": "engine",  # check
    "inherited_work_listed": "engine",  # entries, uncompensated
    "run_queued": "engine",
    "run_admitted": "engine",
    "step_succeeded": "engine",  # step, port, output, inherited?, entry?, effect?
    "step_failed": "engine",  # step, port, error, output?, inherited?, entry?, follows_failure?
    "step_skipped": "engine",  # step
    "step_cancelled": "engine",  # step
    "late_result": "engine",  # step, lease, outcome, port?, output?, error?
    "message_sent": "engine",  # to, and what the receiver needs
    "message_delivered": "engine",  # number, answer?
    "run_blocked": "engine",  # step, reason, cause
    "run_unblocked": "engine",
    "run_stopping": "engine",  # error
    "run_ended": "engine",  # state, output?, uncompensated?
    "snapshot_taken": "engine",  # state, format; always last in its record
}
_DELEGABLE = {"run_started", "signalled", "cancel_asked", "redriven"}
_VALUE_FIELDS = {"input", "output", "payload", "memo", "items", "carried", "shown", "unread", "effect"}
_VALUE_FIELDS |= {"inheritance", "legacy"}  # format 1 had the second

# The receivers of a run's messages, besides other runs.
GATEWAY = "gateway"
CONCURRENCY = "concurrency"
LINEAGE = "lineage"
RUN = "run"

MESSAGE_CHARS_MAX = 2000


def signer_of(event: Event) -> Role:
    """What an operator can do, the engine does for a schedule or another run, which is then the `origin`."""
    role = SIGNERS[event["type"]]
    return "engine" if "origin" in event and event["type"] in _DELEGABLE else role


def blobs_of(event: Event) -> list[str]:
    """The names of the blobs that an event refers to."""
    fields = {"state"} if event["type"] == "snapshot_taken" else _VALUE_FIELDS
    refs = (ref for field, ref in event.items() if field in fields and ref is not None)
    return [name for ref in refs if (name := blob_name(ref))]


def to_run(run_id: str) -> str:
    return f"{RUN}:{run_id}"


def run_named(receiver: str) -> str:
    return receiver.removeprefix(f"{RUN}:")


class Error(TypedDict):
    kind: str
    message: str


def error(kind: str, message: str) -> Error:
    """Whatever the text holds, a failure can be recorded."""
    if len(message) > MESSAGE_CHARS_MAX:
        message = f"{message[:MESSAGE_CHARS_MAX]}... (cut from {len(message):,} characters)"
    return {"kind": kind, "message": message.encode(errors="backslashreplace").decode()}
