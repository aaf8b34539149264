"""Masks secrets in text that people read: errors, and whatever a handler prints."""

import codecs
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from tickseal.engine.execution.calling.spellings import TELLING_CHARS_MIN, spellings

MASK = "[secret]"


class Masker:
    """Masks each spelling of a secret, and any 8 characters in a row of one, as errors often cut text."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.secrets = frozenset(secrets)

    @cached_property
    def _pieces(self) -> dict[int, set[str]]:
        """What to look for, by its length."""
        pieces: dict[int, set[str]] = {len(MASK): {MASK}}  # so that masking twice changes nothing
        for text in {text for secret in self.secrets for text in spellings(secret).values()}:
            size = min(len(text), TELLING_CHARS_MIN)
            runs = (text[start : start + size] for start in range(len(text) - size + 1))
            pieces.setdefault(size, set()).update(run for run in runs if run.strip())
        return pieces

    def text(self, text: str, before: str = "") -> str:
        """The text with its secrets masked.

        `before` is what was written just ahead of it, so that a secret which begins there is found too.
        """
        whole = before + text
        spans = sorted(
            (start, start + size)
            for size, pieces in self._pieces.items()
            for start in range(max(0, len(before) - size + 1), len(whole) - size + 1)
            if whole[start : start + size] in pieces
        )
        parts: list[str] = []
        done = len(before)
        for start, end in spans:
            if start >= done or not parts:
                parts += [whole[done:start], MASK]
            done = max(done, end)
        return "".join(parts) + whole[done:]


class StreamMasker:
    """Masks text or bytes that come in pieces. It holds no text back, as its writer may be killed."""

    def __init__(self, masker: Masker) -> None:
        self.masker = masker
        self._before = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")

    def text(self, text: str) -> str:
        masked = self.masker.text(text, self._before)
        self._before = (self._before + text)[-TELLING_CHARS_MIN:]
        return masked

    def data(self, data: bytes) -> bytes:
        return self.text(self._decoder.decode(data)).encode(errors="surrogateescape")


class MaskedStream:
    """Stands in for `sys.stdout`, `sys.stderr` or the `buffer` of either."""

    def __init__(self, stream: Any, masker: StreamMasker) -> None:
        self._stream = stream
        self._masker = masker

    def write(self, piece: Any) -> int:
        self._stream.write(self._masker.text(piece) if isinstance(piece, str) else self._masker.data(piece))
        return len(piece)

    def writelines(self, pieces: Iterable[Any]) -> None:
        if pieces := list(pieces):
            self.write("".join(pieces) if isinstance(pieces[0], str) else b"".join(pieces))

    @property
    def buffer(self) -> "MaskedStream":
        return MaskedStream(self._stream.buffer, self._masker)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
