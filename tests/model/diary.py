"""What could be seen from outside during a chain of runs, by the minute."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any


class Disagreement(Exception):
    """The engine did what the documented semantics do not allow."""


def expect(holds, *why):
    if not holds:
        raise Disagreement(" ".join(map(str, why)))


@dataclass
class Answer:
    """What the person did about a wait."""

    minute: int
    reason: str
    action: str
    value: Any = None  # the output or payload that they gave, or the input that they voted on
    effect: Any = None  # the one that they chose
    applied: bool = False  # the model has come to it, before any stop


class Diary:
    def __init__(self):
        self.minute = 0
        self.events = defaultdict(list)  # the provider's calls and the person's answers, by run and step
        self.waits = defaultdict(dict)  # by run and step: its wait at the end of each minute
        self.cancels = {}  # by run: the minute, and whether it was to compensate
        self.statuses = {}  # of each run that has ended
        self.children = defaultdict(list)  # their ids, by run and step
        self.in_order = []

    def note(self, run_id, step, event):
        self.events[run_id, step].append(event)
        self.in_order.append((run_id, step, event))
