"""What the handlers and the outside writers saw in one history. The checks rest on this."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

from simulation.scheduler import require
from tickseal.store.port import RunKey

TENANT = "default"


class Button(NamedTuple):
    request: str
    input: Any
    posted_at: int


@dataclass
class Act:
    kind: str
    run_id: str
    step: str | None = None
    detail: Any = None
    button: Button | None = None
    outcome: str = "in doubt"  # or done, refused
    reached: str | None = None  # the run that the answer named
    began_at: int = 0
    ended_at: float = math.inf


class Seen:
    def __init__(self, store):
        self._store = store
        self.calls = []
        self.calls_of = defaultdict(list)  # by run and step
        self.first_sent = {}  # by run and step, in order: the worker and the lease
        self.call_with = {}  # by token
        self.acts = []
        self.buttons = defaultdict(dict)  # by run and step, then by request
        self.flags = {}  # the input of each run that a person started
        self.damaged = set()  # the runs that cannot be read just now
        self.ever_damaged = set()

    def note_call(self, call):
        """With the checks that only hold at this very moment."""
        require(call.context, "NO_RUNTIME_PLAN_MUTATION", "an input did not fit its handler")
        run_id, step = call.context.run_id, call.context.step_id
        require(run_id not in self.damaged, "FAIL_CLOSED", "a damaged run went on", run_id)
        log = self._store.logs[RunKey(TENANT, run_id)].values()
        for ending in call.arguments.seen.values():
            output = ending.get("output")
            source = self.call_with.get(output.get("token")) if isinstance(output, dict) else None
            if source and source.context.run_id == run_id:
                token = source.token.encode()
                is_durable = any(token in record.body for record in log) or any(
                    token in blob for blob in self._store.blobs.values()
                )
                require(is_durable, "CHECKPOINT_EVERY_STEP", run_id, step, "read what is not stored")
        self.calls.append(call)
        self.calls_of[run_id, step].append(call)
        self.call_with[call.token] = call

    def tried(self, kind, run_id=None, step=None):
        """The acts that took effect, or may have."""
        return [
            act
            for act in self.acts
            if act.kind == kind
            and act.outcome != "refused"
            and run_id in (None, act.run_id)
            and step in (None, act.step)
        ]

    def lines(self):
        rows = [(act.began_at, act.kind, act.run_id, act.step, act.detail, act.outcome) for act in self.acts]
        for call in self.calls:
            context = call.context
            place = context.run_id, context.step_id, context.attempt, context.idempotency_key[:8]
            rows.append((call.began_at, call.worker, *place, call.fate, call.token[:8]))
        return [" ".join(map(str, row)) for row in sorted(rows, key=lambda row: row[0])]
