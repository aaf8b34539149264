"""The fixes for what typing and pasting usually do to a line of JSON or TOML."""

import re

_PASTED = {
    "^```": "Remove the Markdown fence around the document.",
    "[\u2018\u2019\u201c\u201d]": "Replace the curly quotes with straight ones.",
    "[\xa0\u200b\ufeff]": "Remove the non-breaking or invisible spaces.",
}
_NOT_JSON = {
    "#|//|/\\*": "Remove the comment.",
    "'": "Put double quotes around keys and text.",
    "True|False|None": "Write true, false and null.",
}


def fix_for_pasted_text(written: str) -> str | None:
    return next((fix for pattern, fix in _PASTED.items() if re.search(pattern, written)), None)


def fix_for_json(text: str, at: int) -> str | None:
    """`at` is where the parser stopped. No fix quotes the text, which may hold a secret."""
    before, rest = text[:at].rstrip(), text[at : at + 5]
    if not before and not rest:
        return "It is empty. Write {} for no values."
    if rest.startswith(("]", "}", ",]", ",}")) and "," in (before[-1:], rest[0]):
        return "Remove the comma after the last item."
    if rest.startswith("\\"):
        return "Write each backslash twice."
    fixes = (fix for pattern, fix in _NOT_JSON.items() if re.match(pattern, rest))
    return next(fixes, None) or fix_for_pasted_text(rest)
