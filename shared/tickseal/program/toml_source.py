"""A TOML file as data that remembers its line numbers, which `tomllib` does not give."""

import re
import tomllib
from collections.abc import Iterator

from tickseal.base.typing_mistakes import fix_for_pasted_text
from tickseal.base.values import Json
from tickseal.errors import InvalidFile, Problem
from tickseal.program.source import Source, decoded

_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")


def parse_toml(data: bytes, file: str) -> Source:
    text = decoded(data, file).replace("\r\n", "\n")
    try:
        source = Source(file, tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise InvalidFile([_syntax_fault(str(error), text, file)]) from None
    for line, part in _statements(text):
        _place(part, source.data, line, source)
    return source


def _statements(text: str) -> Iterator[tuple[int, Json]]:
    """The first line of each statement, and what it defines. It ends at the first line that completes it."""
    header, statement, first = "", "", 1
    for number, line in enumerate(text.split("\n"), 1):
        is_continued = bool(statement)
        statement += line + "\n"
        if is_continued and not any(end in line for end in ("]", '"""', "'''")):
            continue
        if statement.lstrip().startswith("["):
            header, statement = statement, ""
        try:
            yield first, tomllib.loads(header + statement)
        except tomllib.TOMLDecodeError:
            continue
        statement, first = "", number + 1


def _place(part: Json, whole: Json, line: int, source: Source) -> None:
    if isinstance(part, dict) and isinstance(whole, dict):
        for key, child in part.items():
            source.lines.setdefault(id(whole), {}).setdefault(key, line)
            _place(child, whole[key], line, source)


def _syntax_fault(message: str, text: str, file: str) -> Problem:
    place, lines = _PLACE.search(message), text.rstrip("\n").split("\n")
    line = min(int(place[1] or len(lines)), len(lines)) if place else None
    written = lines[line - 1] if line else ""
    if "twice" in message or "overwrite" in message:
        fix = "Give each key and each table once."
    elif "\\" in written:
        fix = "Put text that holds a backslash in single quotes."
    else:
        fix = fix_for_pasted_text(written) or 'Write each setting like key = "text", with the quotes.'
    return Problem(file, line, f"This is not TOML: {_PLACE.sub('', message)}.", fix)
