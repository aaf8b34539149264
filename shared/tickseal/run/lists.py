"""A step with `for_each`: a block whose one step runs for each item of a list.

The state holds only the items that are open, so waking one costs the same however long the list is. Items
are made as places come free, and their values are read by the page. A finished item leaves a small result,
and those results are moved to a stored page before each snapshot.
"""

from collections.abc import Iterator

from tickseal.base.values import Json, encoded
from tickseal.errors import InvalidInput
from tickseal.program.compiled import ITEMS_MAX, Node
from tickseal.run import graph
from tickseal.run.events import ItemsStored, StepCancelled, StepExpanded, StepSucceeded
from tickseal.run.fields import Finished, Page, error
from tickseal.run.refs import Part, Ref
from tickseal.run.state import RunState
from tickseal.run.step import AT_ONCE, Items, Step
from tickseal.run.turn import Turn
from tickseal.run.values import Values, size_of_list
from tickseal.run.view import Scope

LIST_BYTES_MAX = 256 * 2**20  # of all the items' outputs, which must fit in memory for a step that reads them
PAGE_BYTES_MIN = 32 * 1024  # of the items' values
PAGES_MAX = 64  # as the state holds a reference to each
STORED_AT_ONCE_MIN = 16  # fewer results are not worth a page


def items_of(node: Node, scope: Scope) -> list[Json]:
    """The step's list. Raises InvalidInput if it is no list, is too long, or has a repeated key."""
    items = node.items(scope)
    if not isinstance(items, list):
        raise InvalidInput(f"The items of for_each are {items!r:.80}, which is no list. Give a list.")
    if len(items) > ITEMS_MAX:
        raise InvalidInput(
            f"There are {len(items):,} items, over the limit of {ITEMS_MAX:,}. Split the list."
        )
    first_with: dict[str | None, int] = {}
    for index, item in enumerate(items if node.item_key else ()):
        key = key_of(node, scope_of_item(scope, item, index))
        if first_with.setdefault(key, index) != index:
            raise InvalidInput(
                f"Items {first_with[key]} and {index} have the same key, {key!r:.80}. "
                "Remove one, or choose a for_each.key that tells them apart."
            )
    return items


def scope_of_item(scope: Scope, item: Json, index: int) -> Scope:
    return {**scope, "item": item, "index": index}


def key_of(node: Node, scope: Scope) -> str | None:
    """The `for_each.key` of the item in this scope, if the step has one."""
    if node.item_key is None:
        return None
    try:
        key = node.item_key(scope)
    except InvalidInput as fault:
        raise InvalidInput(f"Item {scope['index']} has no key. {fault}") from None
    if type(key) is float and key.is_integer():
        key = int(key)
    if type(key) not in (str, int):
        raise InvalidInput(f"The key of item {scope['index']} is {key!r:.80}. Give text or a whole number.")
    return str(key)


def progress_of(block: Step) -> Items:
    assert block.items is not None, "a list has items once it is expanded"
    return block.items


def stored_steps(values: Values, newest: Ref | None) -> Iterator[Finished]:
    """The steps in a chain of pages."""
    while newest:
        page = values.get_declared(newest, Page)
        yield from page.steps
        newest = page.earlier


# Deciding.


def expand(turn: Turn, block: Step, node: Node) -> None:
    """Work out the list, and store it. The fold then makes the first items."""
    items = items_of(node, turn.scope(node.reads))
    data = encoded(items)
    pages = min(len(data) // PAGE_BYTES_MIN, PAGES_MAX, len(items))
    if pages <= 1:
        turn.emit(StepExpanded(block.path, turn.values.put_encoded(data), len(items)))
        return
    each = -(-len(items) // pages)
    first, *later = (
        turn.values.put_encoded(encoded(items[at : at + each])) for at in range(0, len(items), each)
    )
    turn.emit(StepExpanded(block.path, first, len(items), [*later], each))


def store_results(turn: Turn) -> None:
    """Move the results of finished items out of the state. It is done just before a snapshot."""
    for block in [step for step in turn.state.steps.values() if step.items] if turn.state.results else ():
        if (items := progress_of(block)).unstored >= STORED_AT_ONCE_MIN:
            page = Page(items.stored, _unstored(turn.state, block))
            turn.emit(ItemsStored(block.path, turn.values.put_declared(page)))


def gather(turn: Turn, block: Step, node: Node) -> None:
    """End a list whose last open item has ended.

    It succeeds with its items' outputs. If an item stopped it, it fails or is cancelled as that item was.
    """
    items = progress_of(block)
    if not is_complete(items):
        first = items.stopped_by
        if first is None or first.error is None or first.port is None:
            turn.emit(StepCancelled(block.path))
        else:
            turn.fail(block, error(first.error.kind, f"{first.path}: " + first.error.advice), first.port)
        return
    results = [*_unstored(turn.state, block), *stored_steps(turn.values, items.stored)]
    results.sort(key=lambda result: result.path.index_in_block)
    parts = [_part_for(result, node) for result in results]
    if size_of_list(parts) > LIST_BYTES_MAX:
        limit = f"{LIST_BYTES_MAX // 2**20} MiB"
        turn.fail(block, error("output", f"The items' outputs are over the limit of {limit} in all."))
    else:
        turn.emit(StepSucceeded(block.path, "success", turn.values.put_list(parts)))


def is_complete(items: Items) -> bool:
    """Whether every item has ended, and none has stopped the list by failing or being cancelled."""
    return not items.open and items.made == items.count and items.stopped_by is None


def _unstored(state: RunState, block: Step) -> list[Finished]:
    return [state.results[block.path, number] for number in range(progress_of(block).unstored)]


def _part_for(result: Finished, node: Node) -> Part:
    """An item's part of the list's output: its output or, if the step is optional, port, output and error."""
    if not node.optional:
        return Part(result.output)
    port, why = (encoded(each).decode() for each in (result.port, result.error and result.error.as_value()))
    return Part(result.output, f'{{"port":{port},"output":', f',"error":{why}}}')


# Folding.


def step_expanded(state: RunState, event: StepExpanded, at: int) -> None:
    block = state.edit(state.step_of(event))
    block.is_counted = True  # its items count against the limit, so `move` must not count the list too
    block = graph.move(state, block, "waiting", "items")
    block.items = Items(
        [event.items, *event.later_pages], event.page_items or max(event.count, 1), event.count
    )
    state.run.open_lists += 1
    _make_items(state, block)


def item_ended(state: RunState, item: Step) -> None:
    assert item.path.block is not None
    block, node = state.edit(state.steps[item.path.block]), state.node(item.path)
    items = progress_of(block)
    items.open -= 1
    if items.stopped_by is None:
        if item.state == "succeeded" or (item.state == "failed" and node.optional):
            state.results.put((block.path, items.unstored), item.finished())
            items.unstored += 1
        else:
            items.stopped_by = item.finished()
            state.run.stopping_lists += 1
            if not state.run.is_stopping:
                graph.interrupt(
                    state, (step for step in state.steps.values() if step.path.block == block.path)
                )
    # An item with an inherited result stays, as `inheritance.compensation` may have to find it.
    if not (item.inheriting.entry and node.compensation):
        state.forget(item)
    _make_items(state, block)


def items_stored(state: RunState, event: ItemsStored, at: int) -> None:
    block = state.edit(state.step_of(event))
    _drop_results(state, block)
    progress_of(block).stored = event.page


def list_ended(state: RunState, edited: Step) -> None:
    state.run.open_lists -= 1
    state.run.stopping_lists -= progress_of(edited).stopped_by is not None
    _drop_results(state, edited)


def _drop_results(state: RunState, edited: Step) -> None:
    items = progress_of(edited)
    for number in range(items.unstored):
        state.results.drop((edited.path, number))
    items.unstored = 0


def _make_items(state: RunState, edited: Step) -> None:
    """Make as many items as there are free places. With none open, the list is due to be gathered."""
    items = progress_of(edited)
    if items.stopped_by is None and not state.run.is_stopping:
        concurrency = state.node(edited.path).concurrency
        while items.open < concurrency and items.made < items.count:
            graph.create(state, edited.path.item(items.made))
            items.open, items.made = items.open + 1, items.made + 1
    state.set_due(edited, None if items.open else AT_ONCE)
