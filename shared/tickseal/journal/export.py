"""A run's whole evidence as JSON Lines.

    {"export": 2, "tenant", "run", "version": STATEMENT, "program": TEXT}
    {"blob": NAME, "data": TEXT}            before the first record that names it
    {"record": TEXT, "signature": HEX}      in order
    {"child": RUN, "input": TEXT, "version": STATEMENT, "program": TEXT or null if it came before}
    ...                                     that child's blobs, records and children
    {"child_end": RUN}
    {"end": STATEMENT}                      the operator's, over every tip, so that a cut shows

A child follows the record that holds its end or, if it is still running, its parent's last record. So a
reader holds one run for each level of calls, however many children there are.

Signed and hashed bytes travel as text, so no tool can change them by writing JSON its own way.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tickseal.base.values import Json, canonical, digest
from tickseal.errors import Corrupt, NotFound
from tickseal.journal import statements
from tickseal.journal.blobs import read_blob
from tickseal.journal.chain import LOG_FORMAT, Chain, Link
from tickseal.journal.journal import Journal, Ledger
from tickseal.run.events import Event, blobs_of, run_named
from tickseal.run.state import RunState
from tickseal.store.port import RunKey


def export(ledger: Ledger, key: RunKey) -> Iterator[bytes]:
    writer, journal = Writer(ledger), Journal(ledger, key, whole=True)
    for line in writer.lines(journal):
        yield canonical(line) + b"\n"
    end = statements.signed(ledger.keyring.signer("operator"), "export", end_of(journal.chain, writer.tips))
    yield canonical({"end": end}) + b"\n"


class Call(NamedTuple):
    """What a parent's log says of one child."""

    sent: Event
    ended: Event | None = None

    @property
    def child(self) -> str:
        return run_named(self.sent["to"])


class Calls:
    """Which children an export holds, and where. Its writer and its reader both go by this."""

    def __init__(self) -> None:
        self._open: dict[str, Event] = {}  # by step

    def ended_in(self, link: Link) -> list[Call]:
        ended = []
        for event in link.events:
            if event["type"] == "message_sent" and event["news"] == "call":
                self._open[event["step"]] = event
            elif event["type"] == "child_ended":
                ended.append(Call(self._open.pop(event["step"]), event))
        return ended

    def running(self, state: RunState) -> list[Call]:
        """Not those whose start was refused or is still in the outbox, as they may not exist."""
        unsent = {message["to"] for message in state.outbox.values() if message["news"] == "call"}
        return [
            Call(sent)
            for name, sent in self._open.items()
            if sent["to"] not in unsent
            and name in state.steps
            and state.steps[name].awaits(run_named(sent["to"]))
        ]


class Writer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._seals: set[str] = set()
        self.tips = ""  # a digest of the children's

    def lines(self, journal: Journal, call: Call | None = None) -> Iterator[Json]:
        calls = Calls()
        sent: set[str] = set()
        for link in journal.replay(every_signature=True):
            if link.record.seq == 0:
                yield self._header(journal, link.events[0], call)
            again = needed_at_hand(link)
            for name in dict.fromkeys(link.blobs()):
                if name not in sent or name in again:
                    sent.add(name)
                    yield {"blob": name, "data": self._text(journal, name)}
            yield {"record": link.record.body.decode(), "signature": link.record.signature.hex()}
            yield from self._children(journal.key, calls.ended_in(link))
        yield from self._children(journal.key, calls.running(journal.state))

    def _children(self, parent: RunKey, calls: list[Call]) -> Iterator[Json]:
        for call in calls:
            journal = Journal(self._ledger, RunKey(parent.tenant, call.child), whole=True)
            try:
                yield from self.lines(journal, call)
            except NotFound as fault:
                raise Corrupt(f"The child {call.child} of run {parent.run_id} is missing. {fault}") from None
            self.tips = with_tip(self.tips, journal.chain)
            yield {"child_end": call.child}

    def _header(self, journal: Journal, started: Event, call: Call | None) -> Json:
        tenant, run_id = journal.key
        seal = started["seal"]
        pin = {
            "version": self._ledger.versions.get(tenant, started["workflow"], started["version"]),
            "program": None if seal in self._seals else self._text(journal, seal),
        }
        self._seals.add(seal)
        if call is None:
            return {"export": LOG_FORMAT, "tenant": tenant, "run": run_id, **pin}
        return {"child": run_id, "input": canonical(journal.values.get(call.sent["input"])).decode(), **pin}

    def _text(self, journal: Journal, name: str) -> str:
        return read_blob(self._ledger.store, journal.key.tenant, name).decode()


def needed_at_hand(link: Link) -> set[str]:
    """A reader keeps no blob past its record, so a record's events and what approvers saw come each time."""
    asking = (event for event in link.events if "request" in event or "binding" in event)
    named = {name for event in asking for name in blobs_of(event)}
    return named | {link.events_blob} if link.events_blob else named


def with_tip(tips: str, child: Chain) -> str:
    return digest(f"{tips} {child.tip}".encode())


def end_of(chain: Chain, tips: str) -> Json:
    tenant, run_id = chain.key
    return {"tenant": tenant, "run": run_id, "records": chain.next_seq, "tip": chain.tip, "children": tips}
