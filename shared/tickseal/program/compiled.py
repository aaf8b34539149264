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
from functools import cached_property
from graphlib import TopologicalSorter

from tickseal.base.values import Json
from tickseal.errors import Corrupt
from tickseal.program.expressions import Template, compile_template

PROGRAM_FORMAT = 1
ITEMS_MAX = 100_000


def id_of(step_name: str) -> str:
    """`pay`, for `pay`, `pay[3]` or `pay[3].compensate`."""
    return step_name.partition("[")[0].partition(".")[0]


class Node:
    """One step of the program, as opposed to an instance of it in a run."""

    def __init__(self, step_id: str, sealed: Json, contracts: Json) -> None:
        self.id = step_id
        self.sealed = sealed
        self.contract = contracts[sealed["uses"]]
        self.uses: str = sealed["uses"]
        self.is_builtin = self.uses.startswith("core.")
        self.needs: list[list[str]] = sealed["needs"]
        self.reads: list[str] = sealed["reads"]
        self.merges: bool = sealed["join"] == "merge"
        self.optional: bool = sealed["optional"]
        self.config: Json = sealed["config"]
        self.secrets: dict[str, str] = sealed["secrets"]
        self.retry: Json = sealed["retry"]
        self.timeout_ms: int | None = sealed["timeout_ms"]
        self.deadline_ms: int | None = sealed["deadline_ms"]
        self.approval: Json = sealed["approval"]
        self.for_each: Json = sealed["for_each"]
        self.child: Json = sealed["child"]
        self.calls = self.child is not None and self.uses != "core.start@1"
        self.undo: Node | None = (
            Node(step_id, sealed["compensate"], contracts) if sealed["compensate"] else None
        )
        if self.undo:
            self.reads = sorted({*self.reads, *self.undo.reads} - {step_id})
        # Each step that waits for this one, with the ports that lead to it: none if it only reads.
        self.dependents: dict[Node, list[str]] = {}
        self.awaited = 0
        self.readers = 0
        self.read_at_end = False

    @cached_property
    def bindings(self) -> Template:
        return compile_template(self.sealed["with"])

    @cached_property
    def items(self) -> Template:
        return compile_template(self.for_each["items"])

    @cached_property
    def item_key(self) -> Template | None:
        """Gives what a redrive knows one item by. None if the items are known by their values."""
        return compile_template(self.for_each["key"]) if "key" in (self.for_each or ()) else None

    @cached_property
    def approval_message(self) -> Template:
        return compile_template(self.approval["message"])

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
        undone = [read for node in self.nodes.values() if node.undo for read in (node.id, *node.undo.reads)]
        for read in (*sealed["output_reads"], *undone):
            self.nodes[read].read_at_end = True
        self.roots = [node for node in self.nodes.values() if not node.needs]

    def node_of(self, step_name: str) -> Node:
        node = self.nodes[id_of(step_name)]
        return node.undo if node.undo and "." in step_name else node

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
