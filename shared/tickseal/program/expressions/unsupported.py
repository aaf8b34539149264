"""Names the parts of CEL that expressions leave out, so that valid CEL is never called a syntax error."""

from tickseal.program.expressions.faults import Failure, shown

_IN_A_HANDLER = "Do this in a handler."
_TEST_WITH_HAS = "Test with has(), as in has(a.b) ? a.b : 0."
_QUOTE_PLAINLY = "Use plain quotes, and write \\\\ for a backslash."

# The pattern that begins each construct, its name and its fix. No supported expression has such a token.
SYNTAX = {
    "bytes": (r"""(?:[bB][rR]?|[rR][bB])["']""", "bytes", "Write text, in plain quotes."),
    "raw": (r"""[rR]["']""", "raw strings", _QUOTE_PLAINLY),
    "triple": ("\"\"\"|'''", "triple-quoted strings", "Use plain quotes, which may hold a line break."),
    "uint": (r"(?:0[xX][0-9a-fA-F]+|\d+)[uU]\b", "unsigned integers", "Remove the u."),
    "optional": (r"[.\[{,]\s*\?", "optional values", _TEST_WITH_HAS),
    "comment": ("//", "comments", "Remove the comment. To divide, write one /."),
    "backquoted": (r"\.\s*`", "backquoted fields", 'Write a["b-c"].'),
}

_FUNCTION_FIXES = {
    name: fix
    for names, fix in {
        "matches": "Use contains, startsWith or endsWith, or do this in a handler.",
        "exists_one existsOne": "Write size(list.filter(x, condition)) == 1.",
        "uint": "Use int().",
        "dyn": "Remove it, and keep its argument.",
        "type": "Declare the type in the schema.",
        "or orValue hasValue value optMap optFlatMap": _TEST_WITH_HAS,
        "bind": "Give the value a name with a core.value step.",
        "bytes timestamp duration getDate getDayOfMonth getDayOfWeek getDayOfYear getFullYear getHours "
        "getMilliseconds getMinutes getMonth getSeconds "
        # Those of CEL's extensions for text and lists.
        "charAt format indexOf join lastIndexOf lowerAscii replace reverse split substring trim "
        "upperAscii distinct first flatten last slice sort sortBy transformList transformMap "
        "transformMapEntry": _IN_A_HANDLER,
    }.items()
    for name in names.split()
}
NAMESPACES = ("optional", "math", "strings", "lists", "sets", "base64", "regex", "cel")
TYPE_NAMES = ("int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type")


def unsupported(what: str, fix: str) -> Failure:
    return Failure(f"CEL's {what} are not supported here.", fix)


def unsupported_function(name: str, namespace: str | None) -> Failure | None:
    """The fault of calling one of CEL's functions or macros that is left out. None for any other name."""
    if name not in _FUNCTION_FIXES and namespace is None:
        return None
    whole = f"{namespace}.{name}" if namespace else name
    fix = _TEST_WITH_HAS if namespace == "optional" else _FUNCTION_FIXES.get(name, _IN_A_HANDLER)
    return Failure(
        f"there is no function {shown(whole)} here: it is a part of CEL that is not supported.", fix
    )
