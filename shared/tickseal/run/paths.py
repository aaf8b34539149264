"""Which instance of a step something is about: `pay`, `pay[3]` or `pay[3].compensate`."""

import re
from functools import lru_cache

_WRITTEN = re.compile(r"([^.\[\]]+)(?:\[(0|[1-9][0-9]{0,8})\])?(\.compensate(?:~(\w+))?)?")


class StepPath(str):
    """A path is its own text, as logs and people write it, and also holds its parts.

    Code builds paths with the methods below and reads their attributes. Only `parse` reads the text.
    """

    __slots__ = ("block", "id", "index_in_block", "is_compensation", "is_item")

    id: str  # of the step in the program
    block: "StepPath | None"  # the `for_each` step that this is in
    index_in_block: int  # -1 outside a block
    is_compensation: bool
    is_item: bool  # it is in a block, and is no compensation

    @staticmethod
    @lru_cache(4096)
    def of(step_id: str) -> "StepPath":
        return _path(step_id, step_id, None, -1, is_compensation=False)

    def item(self, index: int) -> "StepPath":
        return _path(f"{self}[{index}]", self.id, self, index, is_compensation=False)

    def compensation(self, tag: str | None = None) -> "StepPath":
        """The path of this step's compensation. `tag` tells a second one from the first."""
        text = f"{self}.compensate~{tag}" if tag else f"{self}.compensate"
        return _path(text, self.id, self.block, self.index_in_block, is_compensation=True)

    @property
    def order(self) -> tuple[str, int]:
        """Ready steps start in this order, and waiting steps take signals in it."""
        return self.id, self.index_in_block

    @property
    def phase(self) -> str:
        """`undo` for a compensation and `do` for any other step, as idempotency keys and votes spell it.

        Stored keys and votes were made with these words, so they must never change.
        """
        return "undo" if self.is_compensation else "do"


def parse(text: str) -> StepPath:
    """Raises ValueError for text that is no path."""
    written = _WRITTEN.fullmatch(text)
    if written is None:
        raise ValueError(f"{text!r:.80} is not the path of a step")
    step_id, index, compensation, tag = written.groups()
    path = StepPath.of(step_id) if index is None else StepPath.of(step_id).item(int(index))
    return path.compensation(tag) if compensation else path


def _path(text: str, step_id: str, block: StepPath | None, index: int, *, is_compensation: bool) -> StepPath:
    path = StepPath(text)
    path.id, path.block, path.index_in_block, path.is_compensation = step_id, block, index, is_compensation
    path.is_item = block is not None and not is_compensation
    return path
