"""The rules for `for_each.key`, which says what a redrive knows each item of a list by."""

from tickseal.program.definition import ForEach
from tickseal.program.expressions import ExpressionError, compile_template, variables_read
from tickseal.program.problems import Problems
from tickseal.program.source import Path

KEY_TYPE = {"type": ["string", "integer"]}


def check_item_key(for_each: ForEach, at: Path, problems: Problems) -> None:
    """Refuses a key that reads `index`, and one that repeats among items that the program spells out."""
    variables = variables_read(for_each.key)
    if "index" in variables:
        cause = "A key cannot read `index`, as an item keeps its key when the list changes around it."
        problems.add(at, cause, "Use a field of the item, as in ${{ item.id }}, or remove the key.")
        return
    if variables - {"item"} or variables_read(for_each.items):
        return
    try:
        key_of = compile_template(for_each.key)
        keys = [key_of({"item": item}) for item in compile_template(for_each.items)({})]
    except ExpressionError as error:
        problems.add(at, "Not every item has a key.", str(error))
        return
    seen = set()
    for key in keys:
        if not (type(key) in (str, int) or (type(key) is float and key.is_integer())):
            problems.add(at, f"An item has the key {key!r:.70}.", "Give each one text or a whole number.")
            return
        if key in seen:
            problems.add(at, f"Two items have the key {key!r:.70}.", "Use a field that tells them apart.")
            return
        seen.add(key)
