"""The tokens of an expression, where it ends, and the values of its literals."""

import re
from math import isfinite

from tickseal.program.expressions.budget import INT_MAX, INT_MIN, LENGTH_MAX
from tickseal.program.expressions.faults import Failure, shown
from tickseal.program.expressions.unsupported import SYNTAX, unsupported

OPEN, CLOSE = "${{", "}}"

_UNSUPPORTED = "|".join(f"(?P<{name}>{pattern})" for name, (pattern, _, _) in SYNTAX.items())
_UNSUPPORTED_TOKEN = re.compile(_UNSUPPORTED, re.ASCII)
_TOKEN = re.compile(
    r"""\s*+(
        [A-Za-z_]\w*
      | 0[xX][0-9a-fA-F]+ | (?:\d*\.)?\d+(?:[eE][+-]?\d+)?
      | "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+'
      | [=!<>]= | && | \|\|
      | . | \Z
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r"\\([xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.)", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))


def scan(text: str, start: int) -> tuple[list[str], int]:
    """The tokens from `start` on, and where the `}}` that ends them is. The last token is that `}}`."""
    tokens: list[str] = []
    open_maps = 0
    stop = start + LENGTH_MAX + len(CLOSE)
    for match in _TOKEN.finditer(text, start, stop):
        token = match[1]
        # With no }} to come, this is more likely the text after an expression that was never closed.
        if (found := _UNSUPPORTED_TOKEN.match(text, match.start(1))) and CLOSE in text[found.end() : stop]:
            raise unsupported(*SYNTAX[str(found.lastgroup)][1:])
        if token == "}":
            if not open_maps and text.startswith(CLOSE, match.start(1), stop):
                return [*tokens, CLOSE], match.start(1)
            open_maps = max(open_maps - 1, 0)
        elif token == "{":
            open_maps += 1
        elif token in ("'", '"'):
            break
        tokens.append(token)
    if len(text) > stop:
        raise Failure(
            f"it does not end within the limit of {LENGTH_MAX:,} characters.",
            "Close it with }}, or split it over several steps.",
        )
    if token:
        raise Failure("some quoted text is never closed.", f"Add the closing {token}.")
    raise Failure(
        "it is never closed.",
        "Close each map with } and the expression with }}. For a plain ${{, write ${{ '${{' }}.",
    )


def number(token: str, sign: int) -> int | float:
    is_hex = token[:2] in ("0x", "0X")
    if is_hex or token.isdigit():
        digits = token[2 * is_hex :].lstrip("0")[:21] or "0"  # any 21 digits are out of range
        whole = sign * int(digits, 16 if is_hex else 10)
        if INT_MIN <= whole <= INT_MAX:
            return whole
    elif isfinite(real := sign * float(token)):
        return real
    raise Failure(
        f"the number {shown(token)} does not fit in 64 bits.", "Use a smaller one, or quote it as text."
    )


def string(token: str) -> str:
    return _ESCAPE.sub(_unescaped, token[1:-1]) if "\\" in token else token[1:-1]


def _unescaped(match: re.Match[str]) -> str:
    escape = match[1]
    if escape in _ESCAPED:
        return _ESCAPED[escape]
    if len(escape) > 1:
        code = int(escape, 8) if escape.isdigit() else int(escape[1:], 16)
        if code < 0xD800 or 0xDFFF < code <= 0x10FFFF:
            return chr(code)
    raise Failure(
        f"a backslash before {shown(escape)} stands for no character.",
        "Write \\\\ for a backslash, or write the character itself.",
    )
