"""A YAML or JSON file as JSON data that remembers its line numbers."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tickseal.base.advice import command_of, with_command
from tickseal.base.values import VALUE_DEPTH_MAX, Json, canonical, normalised
from tickseal.errors import InvalidFile, InvalidInput, Problem
from tickseal.program.tokens import Token, Unreadable, plain_value, tokens, too_deep

Path: TypeAlias = Sequence[str | int]

SOURCE_BYTES_MAX = 8 * 2**20

_MERGE = object()  # stands for an unquoted `<<` key, as a quoted one is an ordinary key


@dataclass(frozen=True)
class Source:
    """`Source(file, data)` serves for data without line numbers. Aliases share objects: never mutate it."""

    file: str
    data: Json
    # By the id() of each map and list, the line of each of its keys or items.
    lines: dict[int, dict[str | int, int]] = field(default_factory=dict, repr=False)

    def line(self, path: Path) -> int | None:
        """The line of the value at `path`, or else of the nearest thing that encloses it."""
        value, line = self.data, 1 if self.lines else None
        for key in path:
            lines = self.lines.get(id(value), {}) if isinstance(value, dict | list) else {}
            if key not in lines:
                break
            value, line = value[key], lines[key]
        return line


def parse_source(data: bytes | str, file: str) -> Source:
    reader = _Reader(file)
    try:
        text, reader.size_bytes = _decoded(data)
        value = reader.read(tokens(text, file))
    except Unreadable as fault:
        raise InvalidFile([*reader.repeats, fault.problem(file)]) from None
    if reader.repeats:
        raise InvalidFile(reader.repeats)
    return Source(file, value, reader.lines)


def decoded(data: bytes, file: str) -> str:
    try:
        return _decoded(data)[0]
    except Unreadable as fault:
        raise InvalidFile([fault.problem(file)]) from None


def source_of(data: Json, file: str = "<program>") -> Source:
    """A copy of a caller's Python data, under the same limits as a file."""
    try:
        copy = normalised(data, "This")
    except InvalidInput as error:
        raise InvalidFile([Problem(file, None, *cause_and_fix(str(error)))]) from None
    if len(canonical(copy)) > SOURCE_BYTES_MAX:
        raise InvalidFile([_too_large(None).problem(file)])
    return Source(file, copy)


def cause_and_fix(message: str) -> tuple[str, str]:
    """The two parts of a message whose last sentence is its fix."""
    cause, _, fix = message.rpartition(". ")
    return (
        (f"{cause}.", with_command(fix, command_of(message)))
        if cause
        else (f"{message.rstrip('.')}.", "Correct it.")
    )


def _decoded(data: bytes | str) -> tuple[str, int]:
    """The text, and its size in UTF-8."""
    if len(data) > 4 * SOURCE_BYTES_MAX:  # no encoding takes more than four bytes a character
        raise _too_large(None)
    try:
        text = (
            data.removeprefix("\ufeff") if isinstance(data, str) else data.decode(json.detect_encoding(data))
        )
        size_bytes = len(text.encode())
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise Unreadable(line, "This line is not Unicode text.", "Save the file as UTF-8.") from None
    if size_bytes > SOURCE_BYTES_MAX:
        raise _too_large(None)
    return text, size_bytes


def _too_large(line: int | None) -> Unreadable:
    limit = f"{SOURCE_BYTES_MAX // 2**20} MiB"
    return Unreadable(line, f"This is over the limit of {limit}, with aliases expanded.", "Make it smaller.")


def _refuse_joined(key: Json, line: int) -> None:
    """YAML reads `{amount:5}` as the key "amount:5" with no value."""
    if isinstance(key, str) and ":" in key:
        fix = "Put a space after the colon, or write null as its value."
        raise Unreadable(line, f"{key!r:.70} is read as one key with no value.", fix)


@dataclass(slots=True)
class _Open:
    """A map or list whose end has not been read yet."""

    value: Json
    line: int
    anchor: str | None
    start_bytes: int
    lines: dict[Json, int]
    key: Json = None  # in a map, the key that waits for its value
    height: int = 0  # of its tallest member


class _Reader:
    def __init__(self, file: str) -> None:
        self.file = file
        self.lines: dict[int, dict[str | int, int]] = {}
        self.repeats: list[Problem] = []
        self.size_bytes = 0  # of the text, and of what its aliases stand for
        self._read_bytes = 0  # of the values so far, so that an anchor's size is a difference
        self._anchors: dict[str, tuple[Json, int, int]] = {}  # the value, its bytes and its height
        self._stack = [_Open([], 1, None, 0, {})]  # at the bottom is the list of documents

    def read(self, stream: Iterable[Token]) -> Json:
        stack = self._stack
        for kind, text, line, anchor in stream:
            top = stack[-1]
            self._read_bytes += len(text) + 1
            if kind == "end":
                self._close()
            elif top.key is None and type(top.value) is dict:
                self._key(top, kind, text, line, anchor)
            elif kind == "text" or kind == "plain":
                value = text if kind == "text" else plain_value(text, line)
                if value is None and not text:
                    _refuse_joined(top.key, line)
                if anchor:
                    self._anchors[anchor] = (value, len(text.encode()) + 1, 0)
                self._put(value, line, 0)
            elif kind == "alias":
                value, height = self._alias(text, line)
                self._put(value, line, height)
            else:
                self._check_depth(1, line)
                stack.append(_Open({} if kind == "map" else [], line, anchor, self._read_bytes, {}))
        return self._document()

    def _document(self) -> Json:
        top = self._stack[0]
        filled = [index for index, document in enumerate(top.value) if document is not None]
        if not filled:
            raise Unreadable(1, "The file is empty.", "Write a YAML or JSON document in it.")
        if len(filled) > 1:
            raise Unreadable(top.lines[filled[1]], "A second document starts here.", "Give it its own file.")
        self.lines[id(top.value)] = top.lines  # so that a document of one scalar has a line too
        return top.value[filled[0]]

    def _key(self, top: _Open, kind: str, text: str, line: int, anchor: str | None) -> None:
        """A key is its text as written, so `on`, `true` and `404` are all names."""
        key = self._alias(text, line)[0] if kind == "alias" else text
        if kind in ("map", "list") or not isinstance(key, str):
            raise Unreadable(line, "A key here is not text.", 'Write an expression like "${{ input.id }}".')
        if anchor:
            self._anchors[anchor] = (key, len(key.encode()) + 1, 0)
        top.key = _MERGE if kind == "plain" and key == "<<" else key
        if top.key in top.lines:
            cause = f"The key {key!r:.70} is on line {top.lines[top.key]} and again on line {line}."
            self.repeats.append(Problem(self.file, line, cause, "Remove or rename one of them."))
        top.lines.setdefault(top.key, line)

    def _put(self, value: Json, line: int, height: int) -> None:
        top = self._stack[-1]
        if top.key is None:
            top.lines[len(top.value)] = line
            top.value.append(value)
        else:
            top.value[top.key] = value
            top.key = None
        if height > top.height:
            top.height = height

    def _close(self) -> None:
        done = self._stack.pop()
        if _MERGE in done.lines:
            self._merge(done)
        self.lines[id(done.value)] = done.lines
        if done.anchor:
            self._anchors[done.anchor] = (done.value, self._read_bytes - done.start_bytes, done.height + 1)
        self._put(done.value, done.line, done.height + 1)

    def _merge(self, into: _Open) -> None:
        merged, line = into.value.pop(_MERGE), into.lines.pop(_MERGE)
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise Unreadable(line, "Only maps can be merged.", "Write `<<: *name`, with a map's anchor.")
            for key, value in other.items():
                into.value.setdefault(key, value)
                into.lines.setdefault(key, self.lines[id(other)][key])

    def _alias(self, name: str, line: int) -> tuple[Json, int]:
        if name not in self._anchors:
            raise Unreadable(
                line,
                f"The alias *{name:.60} has no finished anchor above it.",
                "Define the anchor first, or quote text that starts with an asterisk.",
            )
        value, size_bytes, height = self._anchors[name]
        self._read_bytes += size_bytes
        self.size_bytes += size_bytes
        if self.size_bytes > SOURCE_BYTES_MAX:
            raise _too_large(line)
        self._check_depth(height, line)
        return value, height

    def _check_depth(self, height: int, line: int) -> None:
        if len(self._stack) - 1 + height > VALUE_DEPTH_MAX:
            raise too_deep(line)
