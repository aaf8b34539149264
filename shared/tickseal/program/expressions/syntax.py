"""Parses a template's string into text and expression trees.

Parsing never raises. What is wrong becomes a `fault` node, which the checker reports beside the
expression's other faults and the compiler refuses.

    literal  the value          variable  its name      bound   the comprehension's level, from 0
    select   the field's name   has       the same      call    the function's or operator's name
    list     its items          object    key, value, key, ...  fault   (cause, fix)
    &&  ||  ?:                  map, filter, all, exists: the level, over the target and then the body
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from tickseal.program.expressions.budget import NESTING_MAX
from tickseal.program.expressions.faults import Failure, shown, suggestion
from tickseal.program.expressions.tokens import CLOSE, OPEN, number, scan, string
from tickseal.program.expressions.unsupported import NAMESPACES, unsupported, unsupported_function

Node: TypeAlias = tuple[str, Any, tuple["Node", ...]]  # its kind, its own value and its operands

_PRECEDENCE = {
    operator: level
    for level, operators in enumerate(["||", "&&", "== != < <= > >= in", "+ -", "* / %"], start=1)
    for operator in operators.split()
}
_CONSTANTS = {"true": True, "false": False, "null": None}
_COMPREHENSIONS = ("map", "filter", "all", "exists")
# Each function's usage, and its shapes: whether it follows a dot, and how many arguments it takes.
_FUNCTIONS = {
    "has": ("has(value.field)", [(False, 1)]),
    "size": ("size(value)", [(False, 1), (True, 0)]),
    **{name: (f"{name}(value)", [(False, 1)]) for name in ("int", "double", "string", "bool")},
    **{name: (f"text.{name}(part)", [(True, 1)]) for name in ("contains", "startsWith", "endsWith")},
    **{name: (f"list.{name}(x, condition)", [(True, 2)]) for name in ("filter", "all", "exists")},
    "map": ("list.map(x, value)", [(True, 2), (True, 3)]),
}
_HABITS = {
    "=": "Compare with ==.",
    "and": "Write && for and.",
    "&": "Write && for and.",
    "or": "Write || for or.",
    "|": "Write || for or.",
    "if": "Write condition ? this : that.",
    "$": "Expressions do not nest: remove the inner ${{ and }}.",
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "Use straight quotes."),
}
_CACHED_CHARACTERS_MAX = 2**21


class Expression(NamedTuple):
    source: str
    tree: Node
    steps: tuple[str, ...]


Parts: TypeAlias = tuple[str | Expression, ...]


class _Cache(dict[str, Parts]):
    """Bounded by the length of its strings, since a count would let a few long ones fill the memory."""

    characters = 0

    def __missing__(self, text: str) -> Parts:
        self.characters += len(text)
        if self.characters > _CACHED_CHARACTERS_MAX:
            self.clear()
            self.characters = len(text)
        parts = tuple(_parts(text))
        solid = tuple(part for part in parts if not (isinstance(part, str) and part.isspace()))
        self[text] = parts = solid if len(solid) == 1 else parts
        return parts


_cache = _Cache()


def parse(text: str) -> Parts:
    """The parts of a string that holds `${{`. One expression amid whitespace is the only part."""
    return _cache[text]


def levels(tree: Node) -> Iterator[list[Node]]:
    level = [tree]
    while level:
        yield level
        level = [operand for node in level for operand in node[2]]


def _parts(text: str) -> Iterator[str | Expression]:
    position = 0
    while (opening := text.find(OPEN, position)) >= 0:
        if opening > position:
            yield text[position:opening]
        start = opening + len(OPEN)
        end = len(text)
        try:
            tokens, end = scan(text, start)
            parser = _Parser(tokens)
            yield Expression(text[start:end], parser.whole(), tuple(parser.steps))
        except Failure as failure:
            yield Expression(
                text[start:end].rstrip().removesuffix(CLOSE), _fault(failure.cause, failure.fix), ()
            )
        position = end + len(CLOSE)
    if position < len(text):
        yield text[position:]


def _fault(cause: str, fix: str, *operands: Node) -> Node:
    return ("fault", (cause, fix), operands)


def _too_deep() -> Failure:
    return Failure(f"it is nested deeper than the limit of {NESTING_MAX}.", "Split it over several steps.")


def _unexpected(token: str, wanted: str) -> Failure:
    found = "the end" if token == CLOSE else shown(token)
    return Failure(f"expected {wanted}, but found {found}.", _HABITS.get(token, "Correct the syntax there."))


def _is_name(token: str) -> bool:
    return token.isidentifier() and token.isascii()


def _is_number(token: str) -> bool:
    return token[0] in "0123456789." and token != "."


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens[::-1]  # the next one is last
        self.bound: list[str] = []
        self.steps: list[str] = []
        self.nesting = 0

    def whole(self) -> Node:
        could_be_deep = len(self.tokens) > NESTING_MAX
        tree = self.expression()
        self.expect(CLOSE, "an operator or }}")
        if could_be_deep and sum(1 for _ in levels(tree)) > NESTING_MAX:
            raise _too_deep()
        return tree

    def accept(self, token: str) -> bool:
        if self.tokens[-1] != token:
            return False
        self.tokens.pop()
        return True

    def expect(self, token: str, wanted: str) -> None:
        if not self.accept(token):
            raise _unexpected(self.tokens[-1], wanted)

    def expression(self, level_min: int = 0) -> Node:
        self.nesting += 1
        if self.nesting > NESTING_MAX:
            raise _too_deep()
        left = self.operand()
        while (level := _PRECEDENCE.get(self.tokens[-1], -1)) >= level_min:
            operator = self.tokens.pop()
            operands = (left, self.expression(level + 1))
            left = (operator, None, operands) if operator in ("&&", "||") else ("call", operator, operands)
        if not level_min and self.accept("?"):
            chosen = self.expression()
            self.expect(":", "the : of condition ? this : that")
            left = ("?:", None, (left, chosen, self.expression()))
        self.nesting -= 1
        return left

    def operand(self) -> Node:
        token = self.tokens.pop()
        if token == "-" and _is_number(self.tokens[-1]):
            return self.members(("literal", number(self.tokens.pop(), -1), ()))
        if token in ("!", "-"):
            return ("call", "!" if token == "!" else "negate", (self.expression(len(_PRECEDENCE)),))
        return self.members(self.primary(token))

    def primary(self, token: str) -> Node:
        if _is_name(token) and token != "in":
            return self.named(token)
        if _is_number(token):
            return ("literal", number(token, 1), ())
        if token[0] in "'\"":
            return ("literal", string(token), ())
        if token == "(":
            inner = self.expression()
            self.expect(")", "a closing )")
            return inner
        if token == "[":
            return ("list", None, self.sequence("]"))
        if token == "{":
            return ("object", None, self.sequence("}"))
        if token == "." and _is_name(self.tokens[-1]):
            raise unsupported("names with a leading dot", "Remove the dot.")
        raise _unexpected(token, "a value")

    def named(self, name: str) -> Node:
        if name in _CONSTANTS:
            return ("literal", _CONSTANTS[name], ())
        if self.accept("("):
            return self.call(name, ())
        if name in self.bound:
            return ("bound", len(self.bound) - 1 - self.bound[::-1].index(name), ())
        variable: Node = ("variable", name, ())
        if name != "steps":
            return variable
        step = self.member(variable)
        if step and step[0] == "select":
            self.steps.append(step[1])
            return step
        return _fault("steps must be followed by one step's id.", 'Write steps.ID or steps["ID"].')

    def members(self, target: Node) -> Node:
        while member := self.member(target):
            target = member
        if self.tokens[-1] == "{" and target[0] in ("variable", "select"):
            raise unsupported("messages, as in Name{field: 1},", 'Write a map, as in {"field": 1}.')
        return target

    def member(self, target: Node) -> Node | None:
        if self.accept("."):
            name = self.tokens.pop()
            if not _is_name(name):
                raise _unexpected(name, "a field's name")
            return self.call(name, (target,)) if self.accept("(") else ("select", name, (target,))
        if self.accept("["):
            key = self.expression()
            self.expect("]", "a closing ]")
            is_field = key[0] == "literal" and type(key[1]) is str
            return ("select", key[1], (target,)) if is_field else ("call", "[]", (target, key))
        return None

    def sequence(self, closing: str) -> tuple[Node, ...]:
        items = []
        while not self.accept(closing):
            items.append(self.expression())
            if closing == "}":
                self.expect(":", "a : after the key")
                items.append(self.expression())
            if self.tokens[-1] != closing:
                self.expect(",", f"a comma or a closing {closing}")
        return tuple(items)

    def call(self, name: str, target: tuple[Node, ...]) -> Node:
        first = self.tokens[-1]
        binds = _is_name(first) and first not in _CONSTANTS and self.tokens[-2] == ","
        binds = binds and bool(target) and (name in _COMPREHENSIONS or name not in _FUNCTIONS)
        level = len(self.bound)
        if binds:
            self.bound.append(first)
        arguments = self.sequence(")")
        del self.bound[level:]
        is_qualified = bool(target) and target[0][0] == "variable" and target[0][1] in NAMESPACES
        if left_out := unsupported_function(name, target[0][1] if is_qualified else None):
            return _fault(left_out.cause, left_out.fix)
        if name in ("all", "exists") and binds and len(arguments) == 3:
            raise unsupported(
                "macros with two variables", f"Write map.{name}(k, condition), and read map[k]."
            )
        if name not in _FUNCTIONS:
            fix = "Write size(value)." if name in ("len", "length") else suggestion(name, _FUNCTIONS, "")
            return _fault(f"there is no function {shown(name)}.", fix, *target, *arguments)
        usage, shapes = _FUNCTIONS[name]
        if (bool(target), len(arguments)) in shapes:
            if binds:
                return _comprehension(name, level, target[0], arguments[1:])
            if name == "has" and arguments[0][0] == "select":
                return ("has", arguments[0][1], arguments[0][2])
            if name != "has" and name not in _COMPREHENSIONS:
                return ("call", name, target + arguments)
        return _fault(f"{name} cannot be called like this.", f"Write {usage}.", *target)


def _comprehension(name: str, level: int, target: Node, bodies: tuple[Node, ...]) -> Node:
    if len(bodies) == 2:  # map(x, condition, value)
        target = ("filter", level, (target, bodies[0]))
    return (name, level, (target, bodies[-1]))
