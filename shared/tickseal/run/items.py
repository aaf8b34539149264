"""The items of a `for_each` step: what their expressions see, and what each is known by."""

from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.compiled import ITEMS_MAX, Node


def items_of(node: Node, scope: Json) -> list[Json]:
    """The step's list, once it is known to be one, within the limit and with no repeated key."""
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


def scope_of_item(scope: Json, item: Json, index: int) -> Json:
    return {**scope, "item": item, "index": index}


def key_of(node: Node, scope: Json) -> str | None:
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
