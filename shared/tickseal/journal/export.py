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
from tickseal.journal.chain import Chain
from tickseal.journal.journal import Journal, Ledger
from tickseal.journal.records import LOG_FORMAT, Link
from tickseal.run.events import ChildEnded, MessageSent, RequestSigned, StepWaiting, Voted
from tickseal.run.messages import CallChild, run_named
from tickseal.run.state import RunState
from tickseal.store.port import RunKey


def export(ledger: Ledger, key: RunKey) -> Iterator[bytes]:
    writer, journal = Writer(ledger), Journal(ledger, key, whole=True)
    for line in writer.lines(journal):
        yield canonical(line) + b"\n"
    end = statements.signed(ledger.keyring.signer("operator"), "export", end_of(journal.chain, writer.tips))
    yield canonical({"end": end}) + b"\n"


class ChildRun(NamedTuple):
    """What a parent's log says of one child."""

    child: str
    sent: CallChild
    ended: ChildEnded | None = None


class ChildRuns:
    """Which children an export holds, and where. Its writer and its reader both go by this."""

    def __init__(self) -> None:
        self._open: dict[str, ChildRun] = {}  # by step

    def ended_in(self, link: Link) -> list[ChildRun]:
        """Take the next record, and return the children whose ends it holds."""
        ended = []
        for event in link.events:
            if isinstance(event, MessageSent) and isinstance(event.message, CallChild):
                self._open[event.message.step] = ChildRun(run_named(event.to), event.message)
            elif isinstance(event, ChildEnded):
                ended.append(self._open.pop(event.step)._replace(ended=event))
        return ended

    def running(self, state: RunState) -> list[ChildRun]:
        """The children that have not ended.

        One whose start was refused, or is in the outbox, may not exist.
        """
        unsent = {run_named(each.to) for each in state.outbox.values() if isinstance(each.message, CallChild)}
        return [
            call
            for call in self._open.values()
            if call.child not in unsent
            and (step := state.steps.get(call.sent.step))
            and step.awaits(call.child)
        ]


class Writer:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._seals: set[str] = set()
        self.tips = ""  # a running digest of the last record's hash of each child written so far

    def lines(self, journal: Journal, call: ChildRun | None = None) -> Iterator[Json]:
        calls = ChildRuns()
        sent: set[str] = set()
        for link in journal.replay(every_signature=True):
            if link.record.seq == 0:
                yield self._header(journal, call)
            again = needed_at_hand(link)
            for name in dict.fromkeys(link.blob_names()):
                if name not in sent or name in again:
                    sent.add(name)
                    yield {"blob": name, "data": self._text(journal, name)}
            yield {"record": link.record.body.decode(), "signature": link.record.signature.hex()}
            yield from self._children(journal.key, calls.ended_in(link))
        yield from self._children(journal.key, calls.running(journal.state))

    def _children(self, parent: RunKey, calls: list[ChildRun]) -> Iterator[Json]:
        for call in calls:
            journal = Journal(self._ledger, RunKey(parent.tenant, call.child), whole=True)
            try:
                yield from self.lines(journal, call)
            except NotFound as fault:
                raise Corrupt(f"The child {call.child} of run {parent.run_id} is missing. {fault}") from None
            self.tips = with_tip(self.tips, journal.chain)
            yield {"child_end": call.child}

    def _header(self, journal: Journal, call: ChildRun | None) -> Json:
        (tenant, run_id), started = journal.key, journal.state.run.started
        seal = started.seal
        pin = {
            "version": self._ledger.versions.get(tenant, started.workflow, started.version).statement,
            "program": None if seal in self._seals else self._text(journal, seal),
        }
        self._seals.add(seal)
        if call is None:
            return {"export": LOG_FORMAT, "tenant": tenant, "run": run_id, **pin}
        return {"child": run_id, "input": canonical(journal.values.get(call.sent.input)).decode(), **pin}

    def _text(self, journal: Journal, name: str) -> str:
        return read_blob(self._ledger.store, journal.key.tenant, name).decode()


def needed_at_hand(link: Link) -> set[str]:
    """The blobs that come with this record even if an earlier one named them, as a reader keeps none.

    They are the record's events, and what approvers were asked and shown.
    """
    asking = (
        event
        for event in link.events
        if isinstance(event, RequestSigned | Voted) or (isinstance(event, StepWaiting) and event.request)
    )
    named = {blob.name for event in asking for blob in event.blobs()}
    return named | {link.body.events_blob.name} if link.body.events_blob else named


def with_tip(tips: str, child: Chain) -> str:
    return digest(f"{tips} {child.tip}".encode())


def end_of(chain: Chain, tips: str) -> Json:
    tenant, run_id = chain.key
    return {"tenant": tenant, "run": run_id, "records": chain.next_seq, "tip": chain.tip, "children": tips}
