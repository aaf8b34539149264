"""A run's state together with its values, and what its expressions can see of the two."""

from collections.abc import Iterable

from tickseal.base.values import Json
from tickseal.program.compiled import Node
from tickseal.run.fields import Finished
from tickseal.run.paths import StepPath
from tickseal.run.state import RunState
from tickseal.run.step import Items, Step
from tickseal.run.values import Values

Scope = dict[str, Json]  # the variables of an expression


class View:
    def __init__(self, state: RunState, values: Values) -> None:
        self.state = state
        self.values = values

    def scope(self, reads: Iterable[str], *, reads_input: bool = True) -> Scope:
        """The scope of expressions that name these steps."""
        run = self.state.run
        return {
            "input": self.values.get(run.started.input) if reads_input else None,
            "run": run.identity.as_value(),
            "steps": {read: self._as_read(self.state.find(StepPath.of(read))) for read in reads},
        }

    def scope_of(self, step: Step, node: Node) -> Scope:
        """The scope of this step's input."""
        return self.scope_at(step.path, node, step.compensating.item if step.compensating else None)

    def scope_at(self, path: StepPath, node: Node, compensated: Step | Finished | None) -> Scope:
        """The scope of the step, item or compensation at this path.

        Where an item's compensation names its own step, it sees `compensated`, which is that one item's
        result, and not the result of the whole list.
        """
        if path.block is None:
            return self.scope(node.reads)
        scope = self.scope((read for read in node.reads if read != path.id), reads_input=node.reads_input)
        page, place = divmod(path.index_in_block, (items := self._items(path.block)).page_items)
        scope["item"], scope["index"] = self.values.get(items.pages[page])[place], path.index_in_block
        if compensated:
            scope["steps"][path.id] = self._as_read(compensated)
        return scope

    def input_of(self, step: Step, node: Node) -> Json:
        """Evaluate the step's input. Raises InvalidInput if its expressions fail.

        The log does not keep most inputs, so they are worked out again from the values that they read.
        """
        if step.compensating and step.compensating.borrowed:
            return self.values.get(step.compensating.input)
        return node.bindings(self.scope_of(step, node))

    def all_items(self, block: StepPath) -> list[Json]:
        return [item for page in self._items(block).pages for item in self.values.get(page)]

    def _items(self, block: StepPath) -> Items:
        items = self.state.find(block).items
        assert items is not None, "a list has items once it is expanded"
        return items

    def _as_read(self, step: Step | Finished) -> Json:
        read: dict[str, Json] = {} if step.port is None else {"port": step.port}
        if step.output is not None:
            read["output"] = self.values.get(step.output)
        if step.error is not None:
            read["error"] = step.error.as_value()
        return read
