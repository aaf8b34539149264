"""Finds a step's secrets in data. Data is never masked, as that would hand on an altered value."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import NoReturn

from tickseal.base.values import Json, Place, at, encoded, leaves
from tickseal.engine.execution.calling.spellings import TELLING_CHARS_MIN, spellings
from tickseal.errors import InvalidInput

# A word starts after anything but an ASCII letter, digit or `_`, and after an escape such as `%3D` or `\n`.
_WORD_START = (
    r"(?a:(?<!\w)|(?<=%[0-9A-Fa-f]{2})|(?<=%25[0-9A-Fa-f]{2})"
    r"|(?<=\\[abfnrtv])|(?<=\\x[0-9A-Fa-f]{2})|(?<=\\u[0-9A-Fa-f]{4}))"
)
_WORD_END = r"(?a:(?!\w))"
_LINE_BREAK = re.compile(r"(?:[\r\n]|\\\\?[rn]|%0[AD]) *")  # also escaped, and with the next line's indent


class SecretFinder:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` are by name, as `Request.all_secrets` gives them."""
        self.secrets = secrets
        self.sources: dict[str, tuple[str, str]] = {}  # by text: the secret's name, and the spelling's
        for name, secret in secrets.items():
            for spelling, text in spellings(secret).items():
                if len(secret) >= TELLING_CHARS_MIN or "inside" not in spelling:
                    self.sources.setdefault(text, (name, spelling))

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches any spelling, and that of a short secret only as a whole word."""
        return re.compile("|".join(map(self._expression, sorted(self.sources, key=len, reverse=True))))

    def may_be_in(self, data: bytes) -> bool:
        """A quick look at an encoded value, which clears nearly all of them."""
        # One encoding serves all spellings. Inside each, a quotation mark is escaped, so `","` parts them.
        if any(text in data for text in encoded(list(self.sources))[2:-2].split(b'","')):
            return True
        return (b"\\" in data or b"%0" in data) and self._wrapped(data.decode()) is not None

    def check(self, value: Json, what: str) -> None:
        """Raises InvalidInput if a key, a text or a number holds a secret."""
        for place, leaf in leaves(value):
            if isinstance(leaf, str) and (match := self.pattern.search(leaf)):
                self._refuse(match[0], what, place)
            self.check_unreplaceable(leaf, what, place)

    def check_unreplaceable(self, leaf: Json, what: str, place: Place) -> None:
        """Refuses what no reference can stand for: a number that is a secret, or Base64 of one in lines."""
        if isinstance(leaf, str) and (text := self._wrapped(leaf)):
            self._refuse(text, what, place)
        if type(leaf) in (int, float) and str(leaf) in self.secrets.values():
            self._refuse(str(leaf), what, place)

    def _wrapped(self, text: str) -> str | None:
        """The Base64 of a long secret that a line break splits in this text."""
        joined, breaks = _LINE_BREAK.subn("", text)
        for each, (_, spelling) in self.sources.items() if breaks else ():
            is_telling = spelling.startswith("base64") and len(each) >= TELLING_CHARS_MIN
            if is_telling and joined.count(each) > text.count(each):
                return each
        return None

    def _refuse(self, text: str, what: str, place: Place) -> NoReturn:
        raise InvalidInput(
            f"{at(what, place)} holds the secret `{self.sources[text][0]}`, so it was not stored. "
            "Leave it out, or store it as a secret only if it is one."
        )

    def _expression(self, text: str) -> str:
        is_short = len(self.secrets[self.sources[text][0]]) < TELLING_CHARS_MIN
        return _WORD_START + re.escape(text) + _WORD_END if is_short else re.escape(text)
