"""What the model remembers of a lineage: a tree of steps, items and rounds, with the work done at each."""

from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from model.programs import FAILURES


class Moment(NamedTuple):
    """Within one minute, things happen in any order unless one led to the other."""

    minute: float
    past: frozenset = frozenset()

    def precedes(self, other):
        return self.minute < other.minute or (self.minute == other.minute and self.past <= other.past)

    def next(self, minute=0):
        return Moment(max(minute, self.minute), self.past | {object()})


NEVER = Moment(inf)


def latest(*moments):
    return Moment(max(each.minute for each in moments), frozenset().union(*(each.past for each in moments)))


def earliest(*moments):
    minute = min(each.minute for each in moments)
    first = [each.past for each in moments if each.minute == minute]
    return (
        Moment(minute, first[0]) if len(first) == 1 else Moment(minute, frozenset.intersection(*first)).next()
    )


@dataclass(eq=False)
class Work:
    """A step's result. An effect that may have happened is one with no port yet."""

    uses: str
    config: dict
    input: Any
    port: str | None = None
    output: Any = None
    key: str | None = None
    first_call: tuple = ()  # as it was made, before a person gave it to another call
    began: int = 0
    made: Moment = NEVER
    ages: tuple = ()  # when the children that it was made in ended, outermost first
    after: frozenset = frozenset()  # the work that it came after
    holds: frozenset = frozenset()  # a call's or a list's: the work inside it
    sites: list = field(default_factory=list)  # the runs and steps that have had it
    deeds: set = field(default_factory=set)  # for the oracle alone
    has_two_ages: bool = False  # a start or a call that was done again, with no new effect
    is_list: bool = False
    is_left: bool = False  # in a child whose failure the program went on from, until that child runs again
    consequential: bool = False
    replaced: bool = False  # its own step has since called the same handler again
    released: bool = False  # as an orphan, in an earlier run
    may_be_released: bool = False
    unsure: bool = False  # a routed failure, which the program may have stopped too soon to go on from
    # Its compensation.
    undo: tuple | None = None  # the tag, item and output that it reads
    covers: frozenset = frozenset()  # if it is an earlier run's, the work that it was for
    undo_dropped: bool = False  # it began under a version with one, and ended under a version without
    undone: bool = False
    undone_at: float = inf  # or when that was last tried
    # These are of the present run.
    was_consequential: bool = False  # when that began
    was_undone: bool = False
    was_given: bool = False  # by a person, to a step
    claimed: float = inf
    orphaned: Moment = NEVER

    @property
    def call(self):
        return self.uses, self.config, self.input

    @property
    def handler(self):
        return self.first_call[0].partition("@")[0]

    @property
    def is_whole(self):
        """No earlier run has compensated anything in it or before it."""
        inner = self.holds | {self}
        # The child of a failed call may have compensated some steps, and so left others after them.
        has_failed = self.port in FAILURES and self.port != "exhausted"
        before = self.after if has_failed else [each for work in inner for each in work.after]
        return not any(each.was_undone for each in (*inner, *before))

    def follow(self, after):
        """A step has taken it, so it comes after that step's ancestors too."""
        self.after = frozenset(work for work in self.after | after if not work.undone)

    def precedes(self, other):
        """Whether it is surely the older. A child's work counts from when that child ended."""
        ages = zip([*self.ages, self.made], [*other.ages, other.made], strict=False)
        return next((mine.precedes(its) for mine, its in ages if mine is not its), False)


@dataclass(eq=False)
class Node:
    effects: list = field(default_factory=list)
    given: list = field(default_factory=list)  # its effects that a person gave to another step in this run
    last: Work | None = None  # its latest result that is no effect
    tried: Work | None = None  # its latest call that came to nothing
    parts: dict = field(default_factory=dict)  # a run's steps by id, and a loop's rounds by number
    items: list = field(default_factory=list)
    item: Any = None
    index: int = 0
    deadlines: set = field(default_factory=set)  # that its wait may have. None stands for one not yet begun.
    unread: dict = field(default_factory=dict)  # a run's signals
    completed: Work | None = None  # a call's, loop's or round's latest success, until its child runs again
    superseded: Work | None = None  # that success, from then until the next
    unfinished: Work | None = (
        None  # work that its children completed with, and that it has no result to undo by
    )

    def part(self, name):
        return self.parts.setdefault(name, Node())

    def below(self):
        return [*self.parts.values(), *self.items]

    def walk(self):
        yield self
        for node in self.below():
            yield from node.walk()

    def works(self):
        return [*self.effects, *filter(None, (self.last, self.tried, self.completed, self.unfinished))]

    def claimed(self):
        """The work below it that the present run has made or taken."""
        works = [work for part in self.below() for node in part.walk() for work in node.works()]
        return frozenset(work for work in works if work.claimed < inf and not work.undone)

    def standing(self):
        return [effect for node in self.walk() for effect in node.effects if not effect.undone]

    def orphan(self, moment):
        for effect in [*self.standing(), *(effect for node in self.walk() for effect in node.given)]:
            effect.orphaned = earliest(effect.orphaned, moment) if effect.orphaned is not NEVER else moment

    def match(self, items, key):
        """A node for each item, and those left over."""

        def identity(item):
            return repr(item[key] if key else item)

        nodes = [Node() for _ in items]
        for name in {identity(item) for item in items}:
            free = [index for index, item in enumerate(items) if identity(item) == name]
            # Among equal items, those that did the most work match first, and then position decides.
            equal = sorted((node for node in self.items if identity(node.item) == name), key=Node.rank)
            free = free[: len(equal)]
            chosen = sorted(equal[: len(free)], key=lambda node: (node.index not in free, node.index))
            for node in chosen:
                nodes[free.pop(free.index(node.index) if node.index in free else 0)] = node
        left = [node for node in self.items if node not in nodes]
        for index, node in enumerate(nodes):
            node.item, node.index = items[index], index
        self.items = nodes + left
        return nodes, left

    def rank(self):
        return -len(self.standing()), -sum(bool(node.last) for node in self.walk())
