"""Checks a program's templates: that each reads only ancestors, and gives the type that is wanted."""

from collections.abc import Mapping

from tickseal.base.values import Json
from tickseal.catalog.builtins import NOTHING, TEXT, record
from tickseal.program.children import START, child_types
from tickseal.program.expressions import check_template, steps_read
from tickseal.program.graph import Graph
from tickseal.program.item_keys import KEY_TYPE, check_item_key
from tickseal.program.problems import Problems
from tickseal.program.source import Path
from tickseal.program.step import Step
from tickseal.program.types import ANY, item_type, of_kind, standalone, union

_RUN = record(dict.fromkeys(["id", "tenant", "actor", "started_at"], TEXT))
_ERROR = record({"kind": TEXT, "message": TEXT})
_LIST = {"type": "array"}
_NULL = {"type": "null"}


def _result(output: Json) -> Json:
    return record({}, {"output": output, "port": TEXT, "error": _ERROR})


class Bindings:
    """Checks each step's templates. Give it parents first: a `core.value` has the type of what it reads."""

    def __init__(
        self, input_schema: Json, steps: Mapping[str, Step], graph: Graph, problems: Problems
    ) -> None:
        self._variables = {"input": standalone(input_schema), "run": _RUN}
        self._steps = steps
        self._graph = graph
        self._problems = problems
        self._step_types: dict[str, Json] = {}
        self._contract_types: dict[str, tuple[Json, Json]] = {}  # by `uses`, the input and the output

    def check_step(self, step: Step) -> None:
        reads: set[str] = set()
        variables = self._item_variables(step, reads) if step.has_items else {}
        output = self._check_action(step, variables, reads)
        if step.compensation:
            self._step_types[step.id] = _result(output)  # a compensation sees the one item that it is for
            self._check_action(step.compensation, variables, set())
        if step.has_items:
            if step.definition.optional or "optional" in step.lost:
                outcome = {"port": TEXT, "output": union([output, _NULL]), "error": union([_ERROR, _NULL])}
                output = ANY if "optional" in step.lost else record(outcome)
            output = {"type": "array", "items": output}
        self._step_types[step.id] = _result(output)

    def check_output(self, template: Json) -> tuple[list[str], Json]:
        """Returns the steps that the run's output reads, and its type."""
        reads: set[str] = set()
        output = self._check(template, ["output"], ANY, None, reads, {})
        return sorted(reads), output

    def check_concurrency_key(self, template: str) -> None:
        at = ["concurrency", "key"]
        if steps_read(template):
            cause = "The key is needed before any step runs."
            self._problems.add(at, cause, "Read only `input`, `run.tenant` and `run.actor`.")
        else:
            self._check(template, at, TEXT, None, set(), {"run": record({"tenant": TEXT, "actor": TEXT})})

    def _item_variables(self, step: Step, reads: set[str]) -> dict[str, Json]:
        items = None
        if for_each := step.definition.for_each:
            items = self._check(for_each.items, step.at("for_each", "items"), _LIST, step, reads, {})
        item = union(item_type(variant) for variant in of_kind(items or ANY, "array"))
        variables = {"item": item, "index": {"type": "integer"}}
        if for_each and for_each.key is not None:
            at = step.at("for_each", "key")
            if (
                self._check(for_each.key, at, KEY_TYPE, step, reads, variables) is not None
                and items is not None
            ):
                check_item_key(for_each, at, self._problems)
        return variables

    def _check_action(self, step: Step, variables: dict[str, Json], reads: set[str]) -> Json:
        """Returns the type of one instance's output."""
        expected, output = self._types_of(step)
        if "with" not in step.lost:
            bindings = step.definition.bindings
            if step.uses == START:  # the child must accept an empty input, if it is given none
                bindings = {"input": {}} | bindings
            bound = self._check(bindings, step.at("with"), expected, step, reads, variables)
            if step.uses == "core.value@1" and bound is not None:
                output = bound
        if (approval := step.definition.approval) and approval.message is not None:
            self._check(approval.message, step.at("approval", "message"), TEXT, step, reads, variables)
        if step.uses == "core.wait@1" and step.config:
            output = record({"payload": standalone(step.config["schema"])})
        step.reads = sorted(reads)
        return output

    def _types_of(self, step: Step) -> tuple[Json, Json]:
        if step.child:
            return child_types(step.uses, step.child)
        if step.accepts is None:
            return ANY, ANY
        if step.uses not in self._contract_types:
            outputs: list[Json] = []
            for schema in step.accepts.ports.values():
                if schema != NOTHING and (output := standalone(schema)) not in outputs:
                    outputs.append(output)
            either = {"anyOf": outputs} if len(outputs) > 1 else next(iter(outputs), NOTHING)
            self._contract_types[step.uses] = (standalone(step.accepts.input), either)
        return self._contract_types[step.uses]

    def _check(
        self, template: Json, at: Path, expected: Json, reader: Step | None, reads: set[str], variables: Json
    ) -> Json:
        """The template's type, or None if it has faults. Adds the steps that it names to `reads`."""
        visible = {}
        for read, path in steps_read(template).items():
            reads.add(read)
            # A step that is refused here may be anything, so that the one fault is reported once.
            is_readable = self._check_read(read, reader, (*at, *path))
            visible[read] = self._step_types.get(read, ANY) if is_readable else ANY
        steps = {"type": "object", "properties": visible, "additionalProperties": False}
        result = check_template(template, self._variables | variables | {"steps": steps}, expected)
        for fault in result.faults:
            report = self._problems.add_unless_published if fault.is_division else self._problems.add
            report((*at, *fault.path), fault.cause, fault.fix)
        return result.type if all(fault.is_division for fault in result.faults) else None

    def _check_read(self, read: str, reader: Step | None, at: Path) -> bool:
        if read not in self._steps:
            self._problems.add(
                at, f"There is no step {read!r:.70}.", self._problems.choose(read, self._steps)
            )
        elif reader is None or self._graph.precedes(read, reader.id):
            return True
        elif read == reader.id:
            if reader is self._steps[read].compensation:
                return True
            self._problems.add(at, "A step cannot read its own result.", "Read a step that it needs.")
        elif self._graph.surely_precedes(reader.id, read):
            cause = f"Step {read!r} runs after this one, so it cannot be read."
            self._problems.add(at, cause, "Read an ancestor, or turn the edges around.")
        else:
            cause = f"Step {read!r} is not an ancestor of this one, and a binding makes no edge."
            self._problems.add(at, cause, f"Add {read} to this step's `needs`.")
        return False
