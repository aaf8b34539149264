"""The record of a lineage: a tree with the shape of its programs, which a redrive is given as one value.

An `Inheritance` is what one run, with the runs that it redrives, leaves behind. It has a `Place` for each
step. A place holds entries for the step itself, a place for each item, and an inheritance for each child.

Work is **current** if the latest run at each level above it made it or took it up. Only current work goes
with a result that is inherited whole, such as that of a call.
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
    """A part of the record. `derive` changes these as it builds them, and nothing may after that."""


class Result(_Part):
    port: str
    output: Ref | None = None
    error: Error | None = None


class Effect(_Part):
    config: Raw
    input: Ref
    likeness: str  # equal for two calls of one handler that ask for the same thing
    is_consequential: bool = False
    is_idempotent: bool = False
    in_doubt: bool = False


class Compensation(_Part):
    """How the version that did the work would compensate it."""

    pin: Pin
    step: str
    input: Ref | None = None  # None if it cannot be worked out, as when the step gave no output
    message: str | None = None  # for its approvers
    covers: list[str] = []  # a call's: the entries of its children, by id


class Entry(_Part):
    """What one step did in one run."""

    id: str
    run: str
    step: StepPath
    uses: str
    matches: list[str]  # digests of contract, config and input: its own, and those that it was kept for
    order: int  # rises with the time at which the step ended or, if it was, was compensated
    key: str | None = None
    result: Result | None = None  # if it may be inherited
    effect: Effect | None = None
    compensation: Compensation | None = None
    expires_at: int | None = None  # of a wait that was cut short
    timeout_ms: int | None = None  # of that wait
    signal_key: str | None = None  # of the signal that it took
    rounds: int = 0  # how many children a call or a loop came to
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
    def matters(self) -> bool:
        """Whether it is an effect that no other step may repeat, and that is listed if none claims it."""
        return self.effect is not None and (self.effect.is_consequential or self.uses == START)

    @property
    def is_lasting(self) -> bool:
        """Whether it stays in the record when its step runs again."""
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
    settled: dict[str, str] = {}  # steps with nothing left to do, and their wiring
    signal_keys: list[str] = []
    unread: list[Signal] = []
    # Of a child.
    match: str = ""  # a digest of its seal and the input that it was sent
    output: Ref | None = None  # if it completed, and all of its work still stands
    is_closed: bool = False  # its parent went on, so only the call's own `compensate` is for its work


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
    """A record, with the lookups that a run needs. It is shared, so nothing may change the record."""

    def __init__(self, record: Inheritance) -> None:
        self.record = record
        self.entries: dict[str, tuple[Entry, Place]] = {}
        self.by_handler: dict[str, list[Entry]] = defaultdict(list)
        self.alike: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        self.consequential: set[str] = set()  # the handlers with an effect that must not be repeated
        self.lists = {step_id: place for step_id, place in record.steps.items() if place.items}
        self.pairings: dict[tuple[str, str], list[Item | None]] = {}  # by run and list, once worked out
        for place in places_in(record.steps.values()):
            for entry in place.entries:
                self.entries[entry.id] = entry, place
                if entry.effect and entry.is_effect:
                    self.by_handler[entry.handler].append(entry)
                    self.alike[entry.handler, entry.effect.likeness].append(entry)
                    if entry.matters:
                        self.consequential.add(entry.handler)


def index_of(values: Values, ref: Ref) -> Index:
    return values.derived(ref, _indexed)


def _indexed(data: bytes) -> Index:
    return Index(decode(data, Inheritance))
