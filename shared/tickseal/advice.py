"""Rewords the advice to run a tick or a worker, which a stack refuses, as it runs its own ticks."""

import re

_TO_TICK = re.compile(r"(?:(When [a-z ]+, )|[A-Z])[a-z, ]+: tickseal (?:tick|worker)$", re.MULTILINE)


def for_a_stack(text: str) -> str:
    return _TO_TICK.sub(_reworded, text)


def _reworded(advice: re.Match[str]) -> str:
    return f"{advice[1]}the stack moves it on." if advice[1] else "The stack moves it on."
