"""The inheritance: a tree of all that a lineage has done, which a redrive is given as one value.

It has the shape of the programs. An `Inheritance` is what one run, with the runs that it redrives, leaves
behind, and has a `Place` for each step. A place holds the step's own entries, a place for each item, and an
`Inheritance` for each child run.

Work is **current** if the latest run made it or inherited it, and the same is true of every list and call
above it. When the result of a list or a call is inherited whole, only the current work below it is claimed
with it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Raw, Struct, field

from tickseal.run.encoding import decode
from tickseal.run.fields import Error, Identity, Pin, Signal
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref
from tickseal.run.values import Values

START = "core.start@1"


class _Part(Struct, omit_defaults=True):
    """A part of the tree. `derive` changes these as it builds them, and nothing may after that."""


class Result(_Part):
    port: str
    output: Ref | None = None
    error: Error | None = None


class Effect(_Part):
    config: Raw
    input: Ref
    likeness: str  # a hash of the input, or of the run id for `core.start`. It leaves out the config.
    is_consequential: bool = False
    is_idempotent: bool = False
    in_doubt: bool = False


class Compensation(_Part):
    """How the version that did the work would compensate it."""

    pin: Pin
    step: str
    input: Ref | None = None  # None if it cannot be worked out, as when the step gave no output
    message: str | None = None  # for its approvers
    covers: list[str] = []  # for a call, the ids of its children's entries, which this compensates too


class Entry(_Part):
    """What one step did in one run."""

    id: str
    run: str
    step: StepPath
    uses: str
    # A step matches this entry if the digest of its contract, config and input is one of these. The first is
    # that of the step that made the entry, and any others are of steps that took it with `--keep` or
    # `--output`.
    matches: list[str]
    order: int  # higher for a step that ended later. Compensating an entry gives it a new, higher one.
    key: str | None = None
    result: Result | None = None  # if it may be inherited
    effect: Effect | None = None
    compensation: Compensation | None = None
    expires_at: int | None = None  # of a wait that was cut short
    timeout_ms: int | None = None  # of that wait
    signal_key: str | None = None  # of the signal that it took
    rounds: int = 0  # how many child runs a call or a loop had
    is_list: bool = False  # it is of a whole `for_each` step
    is_stale: bool = False  # it came after work that has been compensated since
    is_compensated: bool = False
    is_released: bool = False

    @property
    def handler(self) -> str:
        return handler_of(self.uses)

    @property
    def is_effect(self) -> bool:
        return self.effect is not None and not self.is_compensated

    @property
    def must_not_repeat(self) -> bool:
        """Whether it is an effect that must not be repeated: a consequential one, or a started run."""
        return self.effect is not None and (self.effect.is_consequential or self.uses == START)

    @property
    def is_lasting(self) -> bool:
        """Whether it stays in the tree when its step runs again."""
        return self.effect is not None or self.compensation is not None


class Place(_Part):
    """All that has happened at one step or item."""

    entries: list[Entry] = []
    items: list["Item"] = []
    rounds: list["Inheritance"] = []  # a call has one
    is_reached: bool = False  # by the latest run
    current: str | None = None  # the entry of the last run that reached it

    @property
    def current_entry(self) -> Entry | None:
        return next((entry for entry in self.entries if entry.id == self.current), None)

    @property
    def current_rounds(self) -> list["Inheritance"]:
        entry = self.current_entry if self.rounds else None
        return self.rounds[: entry.rounds] if entry else []

    def below(self, entry: Entry) -> list["Place"]:
        """The places of the work that one of its entries stands for: a list's items, or children's steps."""
        if entry.is_list:
            return [item.place for item in self.items]
        return [place for child in self.rounds[: entry.rounds] for place in child.steps.values()]


class Item(_Part):
    value: Ref
    index: int
    key: str | None = None
    place: Place = field(default_factory=Place)


class Inheritance(_Part):
    run: str = ""  # the latest
    identity: Identity | None = None  # what expressions see as `run`
    input_hash: str = ""
    steps: dict[str, Place] = {}
    # By id, the `wiring_of` each step that was skipped or whose result may be inherited.
    finished_wiring: dict[str, str] = {}
    signal_keys: list[str] = []
    unread: list[Signal] = []
    # Of a child.
    match: str = ""  # a digest of its seal and the input that it was sent
    output: Ref | None = None  # if it completed, and all of its work still stands
    # It completed, or its parent went on from its failure. So its work is compensated only by the
    # `compensate` of the step that called it.
    is_closed: bool = False


def handler_of(uses: str) -> str:
    return uses.partition("@")[0]


def places_in(places: Iterable[Place]) -> Iterator[Place]:
    """These places and all below them."""
    for place in places:
        yield place
        yield from places_in(item.place for item in place.items)
        for child in place.rounds:
            yield from places_in(child.steps.values())


def entries_in(places: Iterable[Place]) -> Iterator[Entry]:
    return (entry for place in places_in(places) for entry in place.entries)


def current_places(places: Iterable[Place]) -> Iterator[Place]:
    for place in places:
        if place.is_reached:
            yield place
            if (place.items or place.rounds) and (entry := place.current_entry):
                yield from current_places(place.below(entry))


def current_entries(places: Iterable[Place]) -> Iterator[Entry]:
    return (entry for place in current_places(places) for entry in place.entries if entry.id == place.current)


class Index:
    """An inheritance, with the lookups that a run needs. It is cached and shared, so never change it."""

    def __init__(self, tree: Inheritance) -> None:
        self.tree = tree
        self.entries: dict[str, tuple[Entry, Place]] = {}
        self.by_handler: dict[str, list[Entry]] = defaultdict(list)
        self.alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        self.consequential: set[str] = set()  # the handlers with an effect that must not be repeated
        self.lists = {step_id: place for step_id, place in tree.steps.items() if place.items}
        self.pairings: dict[tuple[str, str], list[Item | None]] = {}  # by run and list, once worked out
        for place in places_in(tree.steps.values()):
            for entry in place.entries:
                self.entries[entry.id] = entry, place
                if entry.effect and entry.is_effect:
                    self.by_handler[entry.handler].append(entry)
                    self.alike[entry.handler, entry.effect.likeness].append(entry)
                    if entry.must_not_repeat:
                        self.consequential.add(entry.handler)


def index_of(values: Values, ref: Ref) -> Index:
    return values.derived(ref, _indexed)


def _indexed(data: bytes) -> Index:
    return Index(decode(data, Inheritance))
