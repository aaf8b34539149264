"""The errors that users see. Each message names its cause and its fix, so front ends print it as it is."""

from collections.abc import Sequence
from dataclasses import dataclass


class TicksealError(Exception):
    """Anything that tickseal refuses or cannot do."""

    @property
    def message(self) -> str:
        """The same text as `str` gives. If that is an `Advice`, this still knows its command."""
        return self.args[0] if len(self.args) == 1 and isinstance(self.args[0], str) else str(self)


class InvalidInput(TicksealError):
    """An argument, value or file is wrong. Nothing was written."""


class NotFound(TicksealError):
    """No such run, workflow, step or request."""


class Conflict(TicksealError):
    """The request is well formed, but what is stored rules it out."""


class Forbidden(TicksealError):
    """The caller lacks the authority."""


class Corrupt(TicksealError):
    """A seal, hash, signature or transition is wrong, so nothing may run on it."""


class Unavailable(TicksealError):
    """A store or service failed. A write in flight may or may not have landed."""


@dataclass(frozen=True)
class Problem:
    """One fault in a file. `line` counts from 1, and is None where there was no text."""

    file: str
    line: int | None
    cause: str
    fix: str
    step: str | None = None  # the id of the step that it is in
    command: str | None = None  # the one that the fix ends with, after `tickseal`
    unknown_type: str | None = None  # the step's `uses`, if no handler has that name

    def __str__(self) -> str:
        place = self.file if self.line is None else f"{self.file}:{self.line}"
        return f"{place}: {self.cause} {self.fix}"


class InvalidFile(InvalidInput):
    """Every fault in a program, layout or settings file, at once."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = list(problems)
