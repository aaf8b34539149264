"""Holds what was seen against the generated definitions. What the engine reports is a claim to check."""

import math
from collections import Counter
from itertools import combinations, pairwise

from simulation.faults import SKEW_MS_MAX
from simulation.handlers import BAIT, HANDLERS, THROTTLED
from simulation.programs import APPROVERS, LOOP_ROUNDS, TIMEOUT_MS, kind_of, quorum_of
from simulation.scheduler import require

UNDO = ".compensate"


def check(seen, definitions, statuses):
    for status in statuses.values():
        RunCheck(seen, definitions[status.workflow, status.version], status, statuses).check()
    _check_keys(seen)
    _check_concurrency(seen, definitions["main", 1])
    for act in seen.acts:
        if act.outcome == "done" and act.kind in ("start", "redrive"):
            require(act.reached in statuses, "NO_LOST_WORK", "a run is gone", act)
    scheduled = [status for status in statuses.values() if (status.origin or {}).get("slot")]
    require(len(scheduled) == ("schedule" in definitions["main", 1]), "SCHEDULE", len(scheduled), "runs")


def check_signals(seen, run_id, events):
    """Each that was accepted is in the trail, and none is there twice."""
    if "redrive_of" not in events[0]:  # a redrive also gets those that were unread
        # One with an origin was sent to a loop's earlier round. It counts there, and its id stays taken.
        signals = [event for event in events if event["type"] == "signalled"]
        carried = {event["id"] for event in signals if "origin" in event and "id" in event}
        acts = [act for act in seen.tried("signal", run_id) if act.reached in (None, run_id)]
        acts = [act for act in acts if act.detail not in carried]
        least, most = (
            len({act.detail or id(act) for act in acts if act.outcome in outcomes})
            for outcomes in (["done"], ["done", "in doubt"])
        )
        found = sum("origin" not in event for event in signals)
        require(least <= found <= most, "NO_LOST_WORK", run_id, f"has {found} of {least} to {most} signals")


def _check_keys(seen):
    has_undone = any(call.context.step_id.endswith(UNDO) for call in seen.calls)
    work_of, key_of, undone = {}, {}, set()
    for call in seen.calls:
        run_id, step, key = call.context.run_id, call.context.step_id, call.context.idempotency_key
        work = step, call.arguments.model_dump_json(), call.context.config.model_dump_json()
        require(work_of.setdefault(key, work) == work, "IDEMPOTENT_RETRY", "two steps share a key", work)
        # A redrive keeps the keys of its first run, unless work was undone.
        for place in [(run_id, step)] if has_undone else [(run_id, step), work]:
            require(key_of.setdefault(place, key) == key, "IDEMPOTENT_RETRY", "the key changed", place)
        require(
            key not in undone, "IDEMPOTENT_RETRY", "undone work came again under its old key", run_id, step
        )
        if step.endswith(UNDO) and call.fate == "succeeds":
            undone.update(each.context.idempotency_key for each in seen.calls_of[run_id, step[: -len(UNDO)]])


def _check_concurrency(seen, definition):
    spans = {}
    for call in seen.calls if "concurrency" in definition else ():
        if call.context.config.workflow == "main":
            began_at, ends_at = spans.get(call.context.run_id, (call.began_at, 0))
            spans[call.context.run_id] = began_at, max(ends_at, call.ends_at)
    for at, _ in spans.values():
        holders = sum(began_at <= at < ends_at for began_at, ends_at in spans.values())
        require(holders <= definition["concurrency"]["max"], "CONCURRENCY", spans)


def check_throttle(seen):
    """Clocks that differ shorten the window by as much."""
    calls = [call for call in seen.calls if call.uses in THROTTLED]
    for before, call in pairwise(calls):
        require(
            before.ends_at <= call.began_at, "THROTTLE", "two in flight", before.token[:8], call.token[:8]
        )
        require(
            call.began_at - before.began_at >= 4000 - 2 * SKEW_MS_MAX, "THROTTLE", "too soon", call.token[:8]
        )


def _node_id(name):
    return name.partition("[")[0].partition(".")[0]


class RunCheck:
    def __init__(self, seen, definition, status, statuses):
        self._seen = seen
        self._definition = definition
        self._steps = definition["steps"]
        self._status = status
        self._statuses = statuses
        self._run_id = status.run_id
        self._calls = [call for call in seen.calls if call.context.run_id == self._run_id]
        self._names = list(dict.fromkeys(call.context.step_id for call in self._calls))

    def check(self):
        self._check_version()
        for name in self._names:
            self._require(_node_id(name) in self._steps, "PROGRAMMED_ACTIONS_ONLY", name)
            calls = self._seen.calls_of[self._run_id, name]
            for call in calls:
                self._check_call(name, call)
            self._check_attempts(name, calls)
        for name, step in self._status.steps.items():
            if step.port and not step.inherited:
                self._check_ending(name)
        self._check_order()
        self._check_stopping()
        if self._status.state == "completed":
            self._check_completed()
        else:
            self._check_compensation()

    def _require(self, holds, promise, *details):
        require(holds, promise, self._run_id, *details)

    def _step(self, name):
        step = self._steps[_node_id(name)]
        return step["compensate"] if name.endswith(UNDO) else step

    def _check_version(self):
        status, seen = self._status, self._seen
        if status.redrive_of and not status.origin:
            asked = [act.detail for act in seen.tried("redrive", status.redrive_of)]
            allowed = [version or self._statuses[status.redrive_of].version for version in asked]
            self._require(status.version in allowed, "VERSION_PINNING", "a redrive chose its own version")
        elif status.workflow == "child":
            self._require(status.version == 1, "VERSION_PINNING", "a child left its pin")
        elif status.version == 2 and (starts := seen.tried("start", self._run_id)):
            first_at = min(act.began_at for act in seen.tried("publish"))
            self._require(first_at <= max(act.ended_at for act in starts), "THREE_LAYERS")

    def _check_call(self, name, call):
        step, endings = self._step(name), call.arguments.seen
        self._require(call.uses == kind_of(step), "PROGRAMMED_ACTIONS_ONLY", name, call.uses)
        self._require(not call.is_changed, "VERSION_PINNING", name, "ran under another contract")
        self._require(dict(call.context.config) == step["config"], "THREE_LAYERS", name, call.context.config)
        self._require(endings.keys() == step["with"]["seen"].keys(), "NO_RUNTIME_PLAN_MUTATION", name)
        if "item" in step["with"]:
            self._require(f"[{call.arguments.item}]" in name, "NO_RUNTIME_PLAN_MUTATION", name, "wrong item")
        for parent, ending in endings.items():
            source = name.removesuffix(UNDO) if name.endswith(UNDO) else parent
            final = self._status.steps[source]
            is_same = (ending.get("port"), ending.get("output")) == (final.port, final.output)
            self._require(is_same, "COMMITTED_ONCE", name, "saw", ending, "and the run holds", final)
            for each in self._calls:
                if source in (each.context.step_id, each.context.step_id.partition("[")[0]):
                    is_before = each.ends_at <= call.began_at or each.context.step_id.endswith(UNDO)
                    self._require(is_before, "CHECKPOINT_EVERY_STEP", name, "began before", source, "ended")
        if not name.endswith(UNDO):
            self._require(self._is_reached(step), "FAIL_CLOSED", name, "ran, and no edge led to it")

    def _check_attempts(self, name, calls):
        step = self._step(name)
        is_idempotent = HANDLERS[kind_of(step)][1]
        leases = Counter((call.context.attempt, call.context.memo) for call in calls)
        leases.subtract((call.context.attempt, call.context.memo) for call in calls if call.fate == "defers")
        # A shared call that is displaced gets its attempt back. After two of those, the step goes alone.
        shared = Counter((call.context.attempt, call.context.memo) for call in calls if call.is_shared)
        repeats = leases - Counter(leases.keys())
        self._require(
            repeats <= shared and repeats.total() <= 2, "LEASED_EXECUTION", name, "had one attempt twice"
        )
        retries = len(self._seen.tried("retry", self._run_id, name))
        most = step["retry"]["attempts"] + retries
        self._require(max(attempt for attempt, _ in leases) <= most, "DEAD_LETTER", name, "ran on")
        self._check_approval(name, calls[0].began_at, 0, calls[0])
        for act in self._seen.tried("approved", self._run_id, name):
            if act.button and act.outcome == "done":
                is_spent = any(act.button.posted_at < call.began_at < act.began_at for call in calls)
                self._require(not is_spent, "TIERS", name, "counted the button of an earlier request")
        for before, call in pairwise(calls):
            self._require(before.ends_at <= call.began_at, "LEASED_EXECUTION", name, "had two owners")
            if not is_idempotent and before.fate not in ("defers", "polls"):
                retries -= 1
                self._require(retries >= 0, "UNKNOWN_OUTCOME", name, "was repeated, and nobody asked")
                self._check_approval(name, call.began_at, before.began_at, call)

    def _check_approval(self, name, by, since, call=None):
        """Enough approvers voted for this step of this run, on a request that is no older than `since`."""
        voters = {
            act.detail
            for act in self._seen.tried("approved", self._run_id, name)
            if act.began_at <= by and (act.button.posted_at if act.button else act.ended_at) >= since
            if not (call and act.button) or act.button.input["seen"] == call.arguments.seen
        }
        has_quorum = len(voters.intersection(APPROVERS)) >= quorum_of(self._step(name))
        self._require(has_quorum, "TIERS", name, "ran with the votes of", sorted(voters))

    def _check_ending(self, name):
        """What the run says of a step is what happened to it."""
        step, final, seen = self._step(name), self._status.steps[name], self._seen
        kind = kind_of(step)
        if final.port == "rejected" and final.items is None:
            self._require(seen.tried("rejected", self._run_id, name), "TIERS", name, "nobody rejected it")
        elif kind in ("core.branch", "core.switch") and self._run_id in seen.flags:
            is_true = final.port in ("branch_true", "yes")
            self._require(is_true == seen.flags[self._run_id], "DETERMINISTIC_DAG", name, final.port)
        elif final.port == "success" and final.items is not None:
            items = [self._status.steps[f"{name}[{index}]"] for index in step["for_each"]["items"]]
            outputs = [each["output"] for each in final.output] if step.get("optional") else final.output
            self._require(outputs == [item.output for item in items], "NO_LOST_WORK", name, "lost an item")
        elif final.port == "success":
            self._check_success(name, kind, final)

    def _check_success(self, name, kind, final):
        seen = self._seen
        if kind in HANDLERS:
            # A result that came after a later attempt began was late, so only the last one can stand.
            tokens = [
                call.token for call in seen.calls_of[self._run_id, name][-1:] if call.fate == "succeeds"
            ]
            tokens += [act.detail for act in seen.tried("output", self._run_id, name)]
            self._require(final.output["token"] in tokens, "LEASED_EXECUTION", name, "kept", final.output)
            self._require(final.output["bait"] == BAIT, "NO_RUNTIME_PLAN_MUTATION", name)
        elif kind == "core.approval":
            self._check_approval(name, math.inf, 0)
        elif kind == "core.wait":
            self._require(seen.tried("signal"), "FAIL_CLOSED", name, "had no signal")
            self._require(final.output == {"payload": BAIT}, "NO_RUNTIME_PLAN_MUTATION", name)
        elif kind in ("core.call", "core.loop"):
            self._require(self._statuses[final.child].state == "completed", "NO_LOST_WORK", name)
            self._require(final.output.get("iterations", LOOP_ROUNDS) == LOOP_ROUNDS, "NO_LOST_WORK", name)
        elif kind == "core.start":
            self._require(final.output["run_id"] in self._statuses, "NO_LOST_WORK", name)

    def _route(self, step_id):
        """The port whose edges it took."""
        port = self._status.steps[step_id].port
        is_routed = any(f"{step_id}.{port}" in step.get("needs", ()) for step in self._steps.values())
        is_excused = port in ("error", "timeout") and self._steps[step_id].get("optional")
        return "success" if is_excused and not is_routed else port

    def _is_reached(self, step):
        taken = [self._route(edge[0]) == edge[2:] for edge in step.get("needs", ())]
        return any(taken) if step.get("join") == "merge" else all(taken)

    def _check_order(self):
        """Of two steps that are ready together, one worker starts the lower id first.

        A step has started once it is sent to the executor, even if its permit then turns out to have lapsed.
        """
        firsts = [
            (name, worker, step.get("needs"), step.get("join"))
            for (run_id, name), (worker, lease) in self._seen.first_sent.items()
            if run_id == self._run_id and lease == 1
            if name in self._steps and not quorum_of(step := self._step(name))
        ]
        for earlier, later in combinations(firsts, 2):
            self._require(earlier[1:] != later[1:] or earlier < later, "DETERMINISTIC_DAG", earlier, later)

    def _check_stopping(self):
        done = [name for name in self._names if not name.endswith(UNDO)]
        most = self._definition.get("limits", {}).get("steps", math.inf)
        self._require(len(done) <= most, "LIMITS", done)
        for act in self._seen.tried("cancel", self._run_id):
            if act.outcome == "done":
                self._require(self._status.state != "completed", "CANCEL", "it completed all the same")
                last_at = act.ended_at + TIMEOUT_MS + 2 * SKEW_MS_MAX  # for a step that was leased by then
                for name in done:
                    first = self._seen.calls_of[self._run_id, name][0]
                    self._require(first.began_at <= last_at or first.context.memo, "CANCEL", name, "began")

    def _check_completed(self):
        self._require(not any(name.endswith(UNDO) for name in self._names), "COMPENSATION", "undone in vain")
        for step_id, step in self._steps.items():
            final = self._status.steps[step_id]
            self._require(self._is_reached(step) == bool(final.port), "NO_LOST_WORK", step_id, final.state)
            if final.state == "failed":
                route = self._route(step_id)
                is_routed = any(
                    f"{step_id}.{route}" in each.get("needs", ()) for each in self._steps.values()
                )
                self._require(is_routed or route == "success", "FAIL_CLOSED", step_id, "failed unrouted")

    def _check_compensation(self):
        for earlier, later in combinations(self._calls, 2):
            first, then = earlier.context.step_id, later.context.step_id
            if first.endswith(UNDO):
                needs = {edge[0] for edge in self._steps[_node_id(then)].get("needs", ())}
                is_in_turn = then.endswith(UNDO) and earlier.ends_at <= later.began_at
                self._require(is_in_turn and _node_id(first) not in needs, "COMPENSATION", first, then)
        may_keep = self._definitions_keep() or any(not act.detail for act in self._seen.tried("cancel"))
        for name, final in self._status.steps.items():
            if final.state == "compensated" and final.items is None:
                calls = self._seen.calls_of[self._run_id, name + UNDO]
                self._require(calls, "COMPENSATION", name, "was never undone")
            elif final.state == "succeeded" and final.items is None and "compensate" in self._step(name):
                self._require(may_keep or name + UNDO in self._status.steps, "COMPENSATION", name, "was left")

    def _definitions_keep(self):
        """A child keeps its work if its parent's failure cancels it, and the parent keeps its own."""
        is_cancelled_child = self._status.workflow == "child" and self._status.state == "cancelled"
        return is_cancelled_child or (self._status.state == "failed" and "on_failure" in self._definition)
