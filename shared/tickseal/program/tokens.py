"""YAML or JSON text as one flat stream of tokens with line numbers.

Nothing here recurses, and libyaml's recursive composer is not used, so no nesting can overflow a stack.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tickseal.base.typing_mistakes import fix_for_json, fix_for_pasted_text
from tickseal.base.values import VALUE_DEPTH_MAX, Json
from tickseal.errors import Problem

if TYPE_CHECKING:
    import yaml

# A token is a kind, a text, a line and an anchor. A `plain` scalar is unquoted, so its spelling gives its
# type. A `text` scalar is text whatever it looks like.
Kind: TypeAlias = Literal["map", "list", "end", "plain", "text", "alias"]
Token: TypeAlias = tuple[Kind, str, int, str | None]


class Unreadable(Exception):
    """The text cannot be read past this line."""

    def __init__(self, line: int | None, cause: str, fix: str) -> None:
        self.line, self.cause, self.fix = line, cause, fix

    def problem(self, file: str) -> Problem:
        return Problem(file, self.line, self.cause, self.fix)


def too_deep(line: int) -> Unreadable:
    return Unreadable(line, f"This is nested deeper than the limit of {VALUE_DEPTH_MAX}.", "Flatten it.")


_WORDS: dict[str, Json] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
# YAML 1.2's numbers, less those with a leading zero: 010 is 8 to some readers and 10 to others.
_NUMBER = re.compile(
    r"(?P<int>[-+]?(0|[1-9][0-9]*)|0x[0-9a-fA-F]+|0o[0-7]+)"
    r"|(?P<float>[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
)
_NUMBER_CHARS_MAX = 1000
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}\n]|[^][{}\s,:"]++')
_JSON_KINDS: dict[str, Kind] = {"{": "map", "[": "list", "}": "end", "]": "end"}
_COLOUR = re.compile(r":[ \t]+#([0-9a-fA-F]{3}|[0-9a-fA-F]{6}|[0-9]+)[ \t\r]*$", re.MULTILINE)  # or a ticket
_YAML_FIX = "Check the indentation, brackets and quotes, and quote text that holds a colon."
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {f"{_TAG}int": int, f"{_TAG}float": float, f"{_TAG}bool": bool, f"{_TAG}null": type(None)}


def plain_value(text: str, line: int) -> Json:
    if text in _WORDS:
        return _WORDS[text]
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    if len(text) <= _NUMBER_CHARS_MAX:
        if number["int"]:
            return int(text, 0)
        if number["float"] and math.isfinite(float(text)):
            return float(text)
    raise Unreadable(line, f"The number {text:.40} is too large or not finite.", "Quote it to make it text.")


def tokens(text: str, file: str) -> Iterator[Token]:
    """JSON is read as JSON under any file name, as libyaml refuses or changes some valid JSON."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        if not file.lower().endswith(".json") or not text.strip():
            return _yaml_tokens(text)
        raise Unreadable(
            error.lineno,
            f"This is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}.",
            fix_for_json(text, error.pos) or "Use double quotes, and no comments or trailing commas.",
        ) from None
    except RecursionError:
        pass  # the reader of the tokens refuses the nesting, and knows the line
    return _json_tokens(text)


def _json_tokens(text: str) -> Iterator[Token]:
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        word = match[0]
        if word == "\n":
            line += 1
        elif word[0] == '"':
            yield "text", _json_string(word, line), line, None
        elif word in ("NaN", "Infinity", "-Infinity"):
            raise Unreadable(line, f"{word} is not a finite number.", "Quote it to make it text.")
        else:
            yield _JSON_KINDS.get(word, "plain"), word, line, None


def _json_string(word: str, line: int) -> str:
    if "\\" not in word:
        return word[1:-1]
    text: str = json.loads(word)
    if re.search("[\ud800-\udfff]", text):
        raise Unreadable(line, "This text holds half of a surrogate pair.", "Complete the pair or remove it.")
    return text


def _yaml_tokens(text: str) -> Iterator[Token]:
    import yaml  # late: most commands read no YAML

    may_have_slips = "\u201c" in text or bool(_COLOUR.search(text))
    lines = re.split("\r\n|[\r\n\x85\u2028\u2029]", text) if may_have_slips else []  # as libyaml counts them
    try:
        event: Any
        for event in iter(yaml.CBaseLoader(text).get_event, None):
            kind, line = type(event), event.start_mark.line + 1
            if kind is yaml.ScalarEvent:
                if event.tag is None:
                    if may_have_slips and not event.style:
                        _refuse_slip(event.value, lines, event.start_mark)
                    yield "text" if event.style else "plain", event.value, line, event.anchor
                else:
                    yield _tagged_scalar(event.tag, event.value, line), event.value, line, event.anchor
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                yield "end", "", line, None
            elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
                if event.tag not in (None, f"{_TAG}map", f"{_TAG}seq"):
                    raise _unknown_tag(event.tag, line)
                yield "map" if kind is yaml.MappingStartEvent else "list", "", line, event.anchor
            elif kind is yaml.AliasEvent:
                yield "alias", event.anchor, line, None
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise Unreadable(line, "This line holds a control character.", "Remove it.") from None


def _refuse_slip(plain: str, lines: list[str], start: Any) -> None:
    """Valid YAML that would silently mean something other than it seems to."""
    if re.fullmatch("\u201c[^\u201c\u201d]*\u201d", plain):
        raise Unreadable(
            start.line + 1,
            "Curly quotes do not quote text, and would become part of it.",
            "Replace them with straight quotes, or put straight quotes around them.",
        )
    if not plain and start.line < len(lines) and _COLOUR.match(lines[start.line], max(start.column - 1, 0)):
        raise Unreadable(start.line + 1, "A # starts a comment, so this value is empty.", "Put it in quotes.")


def _tagged_scalar(tag: str, text: str, line: int) -> Kind:
    if tag == f"{_TAG}str":
        return "text"
    if type(plain_value(text, line)) is _TAGGED_TYPES.get(tag):
        return "plain"
    raise _unknown_tag(tag, line)


def _unknown_tag(tag: str, line: int) -> Unreadable:
    return Unreadable(
        line,
        f"The tag {tag.replace(_TAG, '!!')!r:.60} cannot be used here.",
        "Remove it, or quote text that starts with an exclamation mark.",
    )


def _syntax_fault(error: "yaml.MarkedYAMLError", text: str) -> Unreadable:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and can meet its own limit first
        return too_deep(line)
    cause = f"This is not YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        cause += f" {error.context} that starts on line {error.context_mark.line + 1}"
    return Unreadable(line, f"{cause}.", _hint(text, line) or _YAML_FIX)


def _hint(text: str, line: int) -> str | None:
    """The fix for the usual slips. A parser can notice one a line late."""
    *before, written = text.split("\n", line)[:line]
    if written.startswith("```"):
        return fix_for_pasted_text(written)
    if "\xa0" in "".join([*before[-1:], written]):
        return "Replace the non-breaking spaces on this line or the one above with plain ones."
    if re.match(r" *\t", written) and not text.lstrip().startswith("{"):
        return "Indent with spaces, not tabs."
    if re.search(r":\s+\$\{\{", written):
        return 'Put quotes around a value that holds an expression, as in "${{ input.id }}".'
    return None
