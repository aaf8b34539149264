"""The dry run: what a redrive would inherit, run and hold, as far as that can be known before it runs.

It goes through the program in order, with the outputs that would be inherited. A step that reads one that
would have to run first is unknown. A step that only comes after it is judged as if the run gets that far.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from tickseal.base.values import Json, value_hash
from tickseal.errors import InvalidInput
from tickseal.program.compiled import Node, Program
from tickseal.program.inputs import accepted
from tickseal.run.fields import Check
from tickseal.run.inheritance import holds, matching
from tickseal.run.inheritance.tree import (
    Entry,
    Index,
    Inheritance,
    Place,
    current_entries,
    entries_in,
)
from tickseal.run.lists import items_of, scope_of_item
from tickseal.run.values import Values


class Held(NamedTuple):
    step: str
    reason: str
    cause: str | None
    effects: list[Entry]


@dataclass
class Preview:
    inherited: list[str] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    unclaimed: list[Entry] = field(default_factory=list)


class PlanContext(NamedTuple):
    """What the planner needs besides the tree and the program."""

    values: Values
    child_of: Callable[[Node], Program]
    is_idempotent: Callable[[Node], bool]


def preview(tree: Inheritance, program: Program, run_input: Json, context: PlanContext) -> Preview:
    return _planned(tree, program, run_input, context).finish(Index(tree))


def foreseen_orphans(tree: Inheritance, program: Program, run_input: Json, context: PlanContext) -> set[str]:
    """The entries that no step will claim, by their ids. A redrive marks them before it starts anything."""
    return _planned(tree, program, run_input, context).orphans


def _planned(tree: Inheritance, program: Program, run_input: Json, context: PlanContext) -> "_Planner":
    planner = _Planner(context)
    planner.orphans.update(entry.id for entry in matching.gone_entries(tree, program, context.child_of))
    planner.plan_run(tree, program, run_input, "")
    return planner


class _Instance(NamedTuple):
    name: str
    node: Node
    scope: Json
    place: Place
    is_item: bool = False
    asks_again: bool = False


class _Planner:
    """Walks a program as a redrive would, and sorts its steps into a `Preview`.

    Each `_plan_` method returns the step's result as expressions would read it, or None if that is not known.
    """

    def __init__(self, context: PlanContext) -> None:
        self._context, self._values = context, context.values
        self._preview = Preview()
        self._new: list[Check] = []  # the calls with no effect of their own
        self._claimed: set[str] = set()
        self._may_be_claimed: set[str] = set()  # by a step that is unknown or held
        self.orphans: set[str] = set()

    def plan_run(self, tree: Inheritance, program: Program, run_input: Json, prefix: str) -> Json:
        """Plan each step of one run. Returns `[output]`, or None if the run's output is not known.

        The list tells an output of null from one that is not known.
        """
        asks_again = matching.approvals_to_ask(tree, program, value_hash(run_input))
        known: dict[str, Json] = {}
        taken: dict[str, str | None] = {}  # the port whose edges a step takes, where that is known
        unsure: set[str] = set()  # the steps that may turn out to be skipped

        def scope_for(reads: list[str]) -> Json:
            if any(read not in known for read in reads):
                return None
            return {
                "input": run_input,
                "run": tree.identity and tree.identity.as_value(),
                "steps": {read: known[read] for read in reads},
            }

        for node in program.in_order:
            if any(parent in unsure or parent not in taken for parent, _ in node.needs):
                if node.merges:  # it runs even if they are skipped, so what it would read of them is unknown
                    known = {step_id: read for step_id, read in known.items() if step_id not in unsure}
                unsure.add(node.id)
            place, scope = tree.steps.get(node.id, Place()), scope_for(node.sealed["reads"])
            if _is_skipped(node, taken):
                known[node.id], taken[node.id] = {}, None
                unsure.discard(node.id)
                self.orphans.update(entry.id for entry in entries_in([place]))
                continue
            step = _Instance(prefix + node.id, node, scope, place, asks_again=node.id in asks_again)
            read = self._plan_step(step)
            if read is not None:
                known[node.id] = read
                taken[node.id] = node.route_for(read["port"]) if "error" in read else read["port"]
        scope = scope_for(program.output_reads) if len(known) == len(program.nodes) else None
        with suppress(InvalidInput):
            return scope and [program.output(scope)]
        return None

    def _plan_step(self, step: _Instance) -> Json:
        if step.scope is not None:
            # The step would fail, or it reads the id of a child that is yet to be made.
            with suppress(InvalidInput):
                return self._plan_list(step) if step.node.is_list else self._plan_instance(step)
        self._preview.unknown.append(step.name)
        self._may_be_claimed.update(entry.id for entry in entries_in([step.place]))
        return None

    def _plan_list(self, step: _Instance) -> Json:
        node, place = step.node, step.place
        items = items_of(node, step.scope)
        entry = matching.standing_failure(place, node)
        if entry and matching.list_match(node, step.scope, items) in entry.matches:
            return self._inherit(step, entry)
        pairs = matching.pair_items(place.items, node, step.scope, items, self._values)
        paired = {id(item) for item in pairs}
        self.orphans.update(
            entry.id for entry in entries_in(item.place for item in place.items if id(item) not in paired)
        )
        reads = []
        for index, (value, item) in enumerate(zip(items, pairs, strict=True)):
            scope, own = scope_of_item(step.scope, value, index), item.place if item else Place()
            instance = _Instance(f"{step.name}[{index}]", node, scope, own, True, step.asks_again)
            try:
                reads.append(self._plan_instance(instance))
            except InvalidInput:
                reads.append(self._plan_step(instance._replace(scope=None)))
        if None in reads:
            return None
        outputs = [
            {"output": None, "error": None, **read} if node.optional else read.get("output") for read in reads
        ]
        return {"port": "success", "output": outputs}

    def _plan_instance(self, step: _Instance) -> Json:
        node, preview = step.node, self._preview
        arguments = node.bindings(step.scope)
        wanted = matching.wanted_by(node, arguments)
        entries = [entry for entry in step.place.entries if entry.is_effect or not step.asks_again]
        is_idempotent = self._context.is_idempotent(node)
        judgement = matching.judge(entries, wanted, is_idempotent=is_idempotent, is_item=step.is_item)
        if judgement.entry and judgement.action == "inherit":
            return self._inherit(step, judgement.entry)
        if judgement.entry and judgement.action in ("hold", "ask"):
            reason = "changed" if judgement.action == "hold" else "outcome_unknown"
            preview.held.append(Held(step.name, reason, judgement.cause, [judgement.entry]))
            (self._may_be_claimed if judgement.cause else self._claimed).add(judgement.entry.id)
            return None
        if judgement.entry and judgement.action == "resume":
            self._claimed.add(judgement.entry.id)
        if judgement.action == "new" and matching.has_effects(node):
            self._new.append(holds.check_for("", step.name, wanted, judgement, is_idempotent=is_idempotent))
            return None
        preview.runs.append(step.name)
        return self._plan_children(step, arguments) if node.calls else _computed(node, arguments)

    def _plan_children(self, step: _Instance, value: Json) -> Json:
        node, rounds = step.node, step.place.rounds
        program, is_loop = self._context.child_of(node), node.uses == "core.loop@1"
        for number in range(min(node.config.get("max_iterations", 1), len(rounds) + 1)):
            prefix = f"{step.name}#{number}:" if is_loop else f"{step.name}:"
            child = rounds[number] if number < len(rounds) else Inheritance()
            if child.output and child.match == matching.round_match(program.seal, value_hash(value)):
                self._preview.inherited += [prefix[:-1]] if is_loop else []
                self._claim(list(child.steps.values()))
                output = [self._values.get(child.output)]
            else:
                given = accepted(program.sealed["input"], value, "The input", program.converts_integers)
                output = self.plan_run(child, program, given, prefix)
            later = entries_in(place for each in rounds[number + 1 :] for place in each.steps.values())
            if output and not is_loop:
                return {"port": "success", "output": output[0]}
            if (
                not output
                or not isinstance(output[0], dict)
                or not (output[0].get("done") or "next" in output[0])
            ):
                self._may_be_claimed.update(entry.id for entry in later)
                return None
            if output[0].get("done"):
                self.orphans.update(entry.id for entry in later)
                return {"port": "success", "output": {"last": output[0], "iterations": number + 1}}
            value = output[0]["next"]
        return None

    def _inherit(self, step: _Instance, entry: Entry) -> Json:
        result = entry.result
        assert result is not None
        self._preview.inherited.append(step.name)
        self._claimed.add(entry.id)
        self._claim(step.place.below(entry))
        read: Json = {"port": result.port, **({"error": result.error.as_value()} if result.error else {})}
        return read | {"output": self._values.get(result.output)} if result.output else read

    def _claim(self, places: list[Place]) -> None:
        self._claimed.update(entry.id for entry in current_entries(places))
        self.orphans.update(entry.id for entry in matching.orphans_below(places))

    def finish(self, index: Index) -> Preview:
        """Now that all claims are known, judge the calls that have no effect of their own."""
        preview = self._preview
        unclaimed = {
            handler: [entry for entry in effects if entry.id not in self._claimed]
            for handler, effects in index.by_handler.items()
        }
        orphans = {
            handler: [entry for entry in effects if entry.id in self.orphans and not entry.is_released]
            for handler, effects in unclaimed.items()
        }
        for check in self._new:
            name, handler = check.step, check.handler
            alike = index.alike.get((handler, check.likeness), []) if unclaimed.get(handler) else []
            alike = [
                entry
                for entry in alike
                if entry.id not in self._claimed and holds.is_repeated_by(entry, check)
            ]
            if any(entry.id not in self._may_be_claimed or entry.id in self.orphans for entry in alike):
                preview.held.append(Held(name, "changed", "same_input", alike))
            elif check.is_consequential and (
                held_by := holds.first_few(
                    entry for entry in orphans.get(handler, ()) if entry.order > check.since
                )
            ):
                preview.held.append(Held(name, "changed", "orphan", held_by))
            else:
                (preview.unknown if alike else preview.runs).append(name)
        preview.unclaimed = [
            entry
            for effects in unclaimed.values()
            for entry in effects
            if entry.id in self.orphans or (entry.id not in self._may_be_claimed and entry.must_not_repeat)
        ]
        return preview


def _is_skipped(node: Node, taken: dict[str, str | None]) -> bool:
    ports: dict[str, list[str]] = {}
    for parent, port in node.needs:
        ports.setdefault(parent, []).append(port)
    dead = [parent in taken and taken[parent] not in ports[parent] for parent in ports]
    return bool(dead) and (all(dead) if node.merges else any(dead))


def _computed(node: Node, arguments: Json) -> Json:
    """The result of a built-in that needs nothing but its input."""
    if node.uses == "core.value@1":
        return {"port": "success", "output": arguments}
    if node.uses == "core.branch@1" and isinstance(arguments["condition"], bool):
        return {"port": "branch_true" if arguments["condition"] else "branch_false", "output": {}}
    if node.uses == "core.switch@1" and isinstance(case := arguments["value"], str):
        return {"port": case if case in node.config["cases"] else "default", "output": {}}
    return None
