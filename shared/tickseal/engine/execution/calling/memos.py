"""Stores the memo of a `Pending` with references in place of its secrets, and puts them back.

A memo with no secret is stored as it is. Any other is stored as `{_TAG: memo}`, and in that memo's texts
and keys `${SECRET:SPELLING}` is a reference and `$$` is a dollar sign. A user's memo that itself has the
key `_TAG` is stored in the second way too, so no data is ever taken for a reference.
"""

import re
from collections.abc import Callable, Mapping

from tickseal.base.values import Json, checked, leaves, normalised
from tickseal.engine.execution.calling.finder import SecretFinder
from tickseal.engine.execution.calling.spellings import spellings
from tickseal.errors import InvalidInput

_TAG = "tickseal:memo-with-references"
_ESCAPE = re.compile(r"\$\$|\$\{([^:]+):(\w+)\}")


def stored(memo: Json, finder: SecretFinder | None, what: str) -> bytes:
    memo = normalised(memo, what)
    data = checked(memo, what)
    if finder and finder.may_be_in(data):
        for place, leaf in leaves(memo):
            finder.check_unreplaceable(leaf, what, place)
    elif not _is_tagged(memo):
        return data
    return checked({_TAG: _with_texts(memo, lambda text: _referring(text, finder))}, what)


def restored(memo: Json, secrets: Mapping[str, str]) -> Json:
    """The memo as its handler made it. A reference gives what its secret is now."""

    def meaning(escape: re.Match[str]) -> str:
        name, spelling = escape.groups()
        if name is None:
            return "$"
        if name not in secrets:
            raise InvalidInput(
                f"The memo holds the secret `{name}`, which the step no longer has. Restore it."
            )
        return spellings(secrets[name])[spelling]

    return _with_texts(memo[_TAG], lambda text: _ESCAPE.sub(meaning, text)) if _is_tagged(memo) else memo


def _is_tagged(memo: Json) -> bool:
    return isinstance(memo, dict) and _TAG in memo


def _referring(text: str, finder: SecretFinder | None) -> str:
    parts, done = [], 0
    if finder:
        for match in finder.pattern.finditer(text):
            name, spelling = finder.sources[match[0]]
            parts += [text[done : match.start()].replace("$", "$$"), f"${{{name}:{spelling}}}"]
            done = match.end()
    return "".join(parts) + text[done:].replace("$", "$$")


def _with_texts(value: Json, change: Callable[[str], str]) -> Json:
    if isinstance(value, dict):
        return {change(key): _with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
