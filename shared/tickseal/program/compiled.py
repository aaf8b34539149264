"""A sealed program in the form that a run needs: its graph indexed, its expressions compiled on first use.

The sealed document has every default filled in, and nothing here may supply one:

    {"format": 1, "name", "description", "input": SCHEMA, "output": TEMPLATE,
     "on_failure", "schedule", "limits", "concurrency", "depth", "steps_max",
     "output_type", "output_reads": [ID], "contracts": {USES: {"fingerprint", ...the fields of Contract}},
     "steps": {ID: {"uses", "needs": [[ID, PORT]], "join", "with": {NAME: TEMPLATE}, "reads": [ID],
                    "config", "secrets": {SLOT: REFERENCE}, "optional",
                    "retry": {"attempts", "backoff_ms", "max_backoff_ms"} or null,
                    "timeout_ms" or null, "deadline_ms" or null,
                    "approval": {"tier", "message": TEMPLATE or null, "timeout_ms" or null} or null,
                    "for_each": {"items": TEMPLATE, "concurrency", and "key": TEMPLATE if written} or null,
                    "compensate": STEP or null,
                    "child": {"workflow", "version", "seal", "steps_max"} or null}}}

`reads` lists the steps that a step's expressions name. `core.approval` has its `approval` filled in too.
"""

from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from graphlib import TopologicalSorter
from typing import NamedTuple

from tickseal.base.values import Json, encoded
from tickseal.errors import Corrupt
from tickseal.program.expressions import Template, compile_template, steps_read, variables_read

PROGRAM_FORMAT = 1
ITEMS_MAX = 100_000


class Retry(NamedTuple):
    attempts: int
    backoff_ms: int
    max_backoff_ms: int


class Gate(NamedTuple):
    """The approval that a step needs."""

    tier: str
    message: Json  # a template
    timeout_ms: int | None


class ChildPin(NamedTuple):
    """The version that a step calls or starts."""

    workflow: str
    version: int
    seal: str
    steps_max: int | None  # the most steps that a run of it can take, if that is known


class Node:
    """One step of the program, as opposed to an instance of it in a run.

    A step with `for_each` is a block of one step. Its node stands in the graph, and `body` is what each of
    its items does.
    """

    def __init__(self, step_id: str, sealed: Json, contracts: Json) -> None:
        self.id = step_id
        self.sealed = sealed
        self.uses: str = sealed["uses"]
        self.contract = contracts[self.uses]
        self.fingerprint: str = self.contract["fingerprint"]
        self.is_external: bool = self.contract["effect"] == "external"
        self.is_idempotent: bool = self.contract["idempotent"]
        self.ports: dict[str, Json] = self.contract["ports"]  # the schema of each one's output
        self.is_builtin = self.uses.startswith("core.")
        self.needs: list[list[str]] = sealed["needs"]
        self.reads: list[str] = sealed["reads"]
        # False for an item whose templates never name `input`. That saves loading the run's input, which may
        # hold the whole list.
        self.reads_input = True
        self.merges: bool = sealed["join"] == "merge"
        self.optional: bool = sealed["optional"]
        self.config: Json = sealed["config"]
        self.secrets: dict[str, str] = sealed["secrets"]
        self.retry = Retry(**sealed["retry"]) if sealed["retry"] else Retry(1, 0, 0)
        self.timeout_ms: int | None = sealed["timeout_ms"]
        self.deadline_ms: int | None = sealed["deadline_ms"]
        self.approval = Gate(**sealed["approval"]) if sealed["approval"] else None
        self.is_list = sealed["for_each"] is not None
        self.concurrency: int = sealed["for_each"]["concurrency"] if self.is_list else 1
        self.child = ChildPin(**sealed["child"]) if sealed["child"] else None
        self.calls = self.child is not None and self.uses != "core.start@1"
        self.compensation = Node(step_id, sealed["compensate"], contracts) if sealed["compensate"] else None
        if self.compensation:
            self.reads = sorted({*self.reads, *self.compensation.reads} - {step_id})
        # Each step that waits for this one, with the ports that lead to it: none if it only reads.
        self.dependents: dict[Node, list[str]] = {}
        self.awaited = 0  # how many steps this one waits for
        self.readers = 0
        self.read_at_end = False  # by the run's output or a compensation

    @cached_property
    def body(self) -> "Node | None":
        """What each item of a list does. It reads only what its input and its approval's message name."""
        if not self.is_list:
            return None
        body, templates = copy(self), [self.sealed["with"], self.approval and self.approval.message]
        body.is_list, body.reads = False, sorted({read for each in templates for read in steps_read(each)})
        body.reads_input = any("input" in variables_read(each) for each in templates)
        return body

    @cached_property
    def bindings(self) -> Template:
        return compile_template(self.sealed["with"])

    @cached_property
    def items(self) -> Template:
        return compile_template(self.sealed["for_each"]["items"])

    @cached_property
    def item_key(self) -> Template | None:
        """Gives the key that a redrive knows one item by. None if the items are known by their values."""
        for_each = self.sealed["for_each"] or {}
        return compile_template(for_each["key"]) if "key" in for_each else None

    @cached_property
    def approval_message(self) -> Template:
        return compile_template(self.approval and self.approval.message)

    @property
    def config_data(self) -> bytes:
        return b"{}" if self.config == {} else encoded(self.config)

    def route_for(self, failure_port: str) -> str | None:
        """The port whose edges a failure takes, or None if the program declares no way on."""
        if any(failure_port in ports for ports in self.dependents.values()):
            return failure_port
        # `optional` never turns a missing approval into a success.
        return "success" if self.optional and failure_port in ("error", "timeout") else None


class Program:
    def __init__(self, sealed: Json, seal: str, converts_integers: bool = False) -> None:
        if sealed["format"] > PROGRAM_FORMAT:
            raise Corrupt(f"Program {seal} has the newer format {sealed['format']}. Upgrade tickseal.")
        self.sealed = sealed
        self.seal = seal
        # Whether a `7.0` given for an integer becomes `7`. The version says so, outside the seal, so that
        # an unchanged program keeps its seal and an earlier version keeps its meaning.
        self.converts_integers = converts_integers
        self.name: str = sealed["name"]
        self.output_reads: list[str] = sealed["output_reads"]
        self.compensates_on_failure: bool = sealed["on_failure"] == "compensate"
        self.steps_max: int | None = sealed["limits"]["steps"]
        self.cost_max: float | None = sealed["limits"]["cost"]
        self.duration_ms_max: int | None = sealed["limits"]["duration_ms"]
        self.nodes = {
            step_id: Node(step_id, step, sealed["contracts"]) for step_id, step in sealed["steps"].items()
        }
        for node in self.nodes.values():
            for parent, port in node.needs:
                self.nodes[parent].dependents.setdefault(node, []).append(port)
            # An ancestor can outlast a step that is skipped early, so a reader waits for it too.
            for read in node.reads:
                self.nodes[read].dependents.setdefault(node, [])
                self.nodes[read].readers += 1
            node.awaited = len({*node.reads, *(parent for parent, _ in node.needs)})
            for read in (node.id, *node.compensation.reads) if node.compensation else ():
                self.nodes[read].read_at_end = True
        for read in self.output_reads:
            self.nodes[read].read_at_end = True
        self.roots = [node for node in self.nodes.values() if not node.needs]

    def below(self, step_ids: Iterable[str]) -> set[str]:
        """The steps that wait for any of these, directly or not."""
        return _reached(step_ids, lambda step_id: (node.id for node in self.nodes[step_id].dependents))

    def above(self, step_ids: Iterable[str]) -> set[str]:
        """The steps from which edges lead to any of these."""
        return _reached(step_ids, lambda step_id: (parent for parent, _ in self.nodes[step_id].needs))

    @cached_property
    def in_order(self) -> list[Node]:
        """The steps in an order in which they could run."""
        sorter = TopologicalSorter(
            {node.id: [parent for parent, _ in node.needs] for node in self.nodes.values()}
        )
        return [self.nodes[step_id] for step_id in sorter.static_order()]

    @cached_property
    def output(self) -> Template:
        return compile_template(self.sealed["output"])

    @cached_property
    def concurrency_key(self) -> Template:
        return compile_template(self.sealed["concurrency"]["key"])

    @cached_property
    def signals(self) -> dict[str, Json]:
        """The schema of each signal that some step waits for."""
        waits = (node.config for node in self.nodes.values() if node.uses == "core.wait@1")
        return {config["signal"]: config["schema"] for config in waits}


def _reached(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found: set[str] = set()
    waiting = list(starts)
    while waiting:
        new = set(neighbours(waiting.pop())) - found
        found |= new
        waiting += new
    return found
