"""Verifies a run and its children from the lines that `export` describes, and public keys alone."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tickseal.base.values import Json, digest, value_hash
from tickseal.errors import Corrupt, InvalidInput
from tickseal.journal import statements
from tickseal.journal.chain import Chain
from tickseal.journal.export import ChildRun, ChildRuns, Writer, end_of, needed_at_hand, with_tip
from tickseal.journal.journal import Journal, Ledger
from tickseal.journal.keys import PublicKeys
from tickseal.journal.records import LOG_FORMAT, Link
from tickseal.journal.versions import verify_version
from tickseal.program.compiled import Program
from tickseal.program.inputs import accepted
from tickseal.run.fields import Called
from tickseal.run.messages import CallChild
from tickseal.run.refs import Blob, Ref, digest_in
from tickseal.run.snapshot import snapshot_of
from tickseal.run.values import Values
from tickseal.store.port import Record, RunKey


class Verified(NamedTuple):
    chain: Chain
    link: Link
    blobs: dict[str, bytes]
    callers: tuple[str, ...]  # the steps that lead from the exported run to this one

    def value(self, ref: Ref) -> Json:
        """One of the values that an export gives with each record that names them."""
        return Values(self.chain.key.run_id, self.blobs.__getitem__).get(ref)


def verify_stored(ledger: Ledger, key: RunKey, keys: PublicKeys) -> Iterator[Verified]:
    """Verify a stored run and its children as their export would be verified, and against their heads."""
    reader = _Reader(keys)
    for line in Writer(ledger).lines(Journal(ledger, key, whole=True)):
        yield from reader.take(line)


def verify_export(lines: Iterable[bytes], keys: PublicKeys) -> Iterator[Verified]:
    """Each record as it passes. The export is whole only if this ends without raising `Corrupt`."""
    reader = _Reader(keys)
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            yield from reader.take(json.loads(text))
        except Corrupt as fault:
            raise Corrupt(f"Line {number}: {fault}") from None
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
            raise Corrupt(
                f"Line {number}, at record {reader.next_seq}, is not a line of an export."
            ) from None
    if not reader.is_closed:
        raise Corrupt(f"The export is cut off at record {reader.next_seq}: its signed end is missing.")


class _Reader:
    def __init__(self, keys: PublicKeys) -> None:
        self._keys = keys
        self._programs: dict[str, Program] = {}  # by seal
        self._runs: list[_RunReader] = []  # from the exported run down to the child being read
        self._tips = ""
        self.is_closed = False

    @property
    def next_seq(self) -> int:
        return self._runs[-1].next_seq if self._runs else 0

    def take(self, line: Json) -> Iterator[Verified]:
        shape = sorted(line)
        if self.is_closed:
            raise Corrupt("It follows the signed end of the export.")
        if not self._runs:
            self._begin(line)
            return
        run = self._runs[-1]
        if shape == ["record", "signature"]:
            yield run.record(line)
        elif shape == ["blob", "data"]:
            run.blob(line)
        elif shape == ["child", "input", "program", "version"]:
            self._runs.append(run.child(line))
        elif line == {"child_end": run.chain.key.run_id} and run.callers:
            self._runs.pop().close()
            self._tips = with_tip(self._tips, run.chain)
        elif shape == ["end"] and not run.callers:
            run.close()
            self._close(run, line["end"])
        else:
            raise ValueError(shape)

    def _begin(self, header: Json) -> None:
        if sorted(header) != ["export", "program", "run", "tenant", "version"]:
            raise Corrupt("The header is missing, so record 0 has no program.")
        if header["export"] not in range(1, LOG_FORMAT + 1):
            raise Corrupt(f"The export has the unknown format {header['export']!r:.20}. Upgrade tickseal.")
        key = RunKey(header["tenant"], header["run"])
        self._runs.append(_RunReader(self._keys, self._programs, key, header))

    def _close(self, run: "_RunReader", end: Json) -> None:
        try:
            statements.verify(self._keys, "operator", "export", end, end_of(run.chain, self._tips))
        except Corrupt as fault:
            raise Corrupt(f"The signed end does not belong before record {run.next_seq}. {fault}") from None
        self.is_closed = True


class _RunReader:
    """Verifies the lines of one run. A child's reader also has its `parent`, and the parent's `call`."""

    def __init__(
        self,
        keys: PublicKeys,
        programs: dict[str, Program],
        key: RunKey,
        header: Json,
        parent: "_RunReader | None" = None,
        call: ChildRun | None = None,
    ) -> None:
        self._keys, self._programs, self._header = keys, programs, header
        self._parent, self._call = parent, call
        self.callers: tuple[str, ...] = (*parent.callers, call.sent.step) if parent and call else ()
        self.chain = Chain(key, keys, self._program, Values(key.run_id, self._blob), archive=False)
        self.next_seq = 0
        self._blobs: dict[str, bytes] = {}  # since the last record
        self._blobs_seen: set[str] = set()
        self._calls = ChildRuns()
        self._owed: deque[ChildRun] = deque()  # the children that must come next
        self._is_past_records = False

    def blob(self, line: Json) -> None:
        data = line["data"].encode()
        if digest(data) != digest_in(line["blob"]):
            raise Corrupt(f"A value of record {self.next_seq} does not match its hash.")
        self._blobs[line["blob"]] = data

    def child(self, header: Json) -> "_RunReader":
        tenant, run_id = self.chain.key
        self._owe_running()
        if not self._owed or self._owed[0].child != header["child"]:
            self._require_children()
            raise Corrupt(f"Run {run_id} called no child {header['child']!r:.200} here.")
        call = self._owed.popleft()
        return _RunReader(self._keys, self._programs, RunKey(tenant, call.child), header, self, call)

    def close(self) -> None:
        if self._blobs or not self.next_seq:
            raise Corrupt(f"Record {self.next_seq} of run {self.chain.key.run_id} is missing.")
        self._owe_running()
        self._require_children()
        run, ended = self.chain.state.run, self._call.ended if self._call else None
        if ended and (ended.state, ended.output, ended.error) != (run.state, run.output, run.error):
            raise Corrupt(f"The child {run.id} does not end with the result that its parent logged.")

    def _owe_running(self) -> None:
        if not (self._owed or self._is_past_records):
            self._is_past_records = True
            self._owed += self._calls.running(self.chain.state)

    def _require_children(self) -> None:
        if self._owed:
            raise Corrupt(f"The child {self._owed[0].child} of run {self.chain.key.run_id} is missing.")

    def _require_called(self, parent: str, sent: CallChild) -> None:
        """Refuse a child that is not the one that this message started."""
        state = self.chain.state
        started, text = state.run.started, self._header["input"]
        # In format 1, a redriven child has the nonce of the one that it takes up.
        is_linked = (
            started.redrive_of == sent.redrive_of if started.redrive_of else started.nonce == sent.nonce
        )
        if not (is_linked and started.pin == sent.pin and started.origin == Called(parent, sent.step)):
            raise Corrupt(f"Run {state.run.id} is not the child that step {sent.step} of {parent} called.")
        with suppress(InvalidInput):
            if digest(text.encode()) == sent.input.hash:
                converts = "converts_integers" in self._header["version"]
                with_defaults = accepted(
                    state.program.sealed["input"], json.loads(text), "The input", converts
                )
                if value_hash(with_defaults) == started.input.hash:
                    return
        raise Corrupt(f"The child {state.run.id} does not have the input that its parent sent.")

    def _program(self, tenant: str, workflow: str, number: int, seal: str) -> Program:
        version, text = self._header["version"], self._header["program"]
        verify_version(self._keys, version, tenant, workflow, number)
        is_known = text is None and seal in self._programs
        if seal != version["seal"] or not (is_known or seal == digest(text.encode())):
            raise Corrupt("The program does not match the seal that the run is pinned to.")
        if not is_known:
            self._programs[seal] = Program(json.loads(text), seal)
        return self._programs[seal]

    def _blob(self, name: str) -> bytes:
        if name not in self._blobs:
            raise Corrupt(f"The value {name} is missing.")
        return self._blobs[name]

    def record(self, line: Json) -> Verified:
        chain = self.chain
        self._require_children()
        if self._is_past_records:
            raise Corrupt(f"Record {self.next_seq} of run {chain.key.run_id} follows its running children.")
        [link] = chain.read(
            [Record(self.next_seq, line["record"].encode(), bytes.fromhex(line["signature"]))]
        )
        named = set(link.blob_names())
        if self._blobs.keys() != (named - self._blobs_seen) | needed_at_hand(link):
            raise Corrupt(f"Record {self.next_seq} does not come with the values that it names.")
        if link.snapshot and _digest_of(link.snapshot, chain) != digest(snapshot_of(chain.state)):
            raise Corrupt(f"The snapshot in record {self.next_seq} is not the fold of the records before it.")
        if self._parent and self._call and self.next_seq == 0:
            self._require_called(self._parent.chain.key.run_id, self._call.sent)
        self._owed += self._calls.ended_in(link)
        self._blobs_seen |= named
        blobs, self._blobs = self._blobs, {}
        self.next_seq += 1
        return Verified(chain, link, blobs, self.callers)


def _digest_of(stored: Ref, chain: Chain) -> str:
    return stored.digest if isinstance(stored, Blob) else digest(chain.values.data(stored))
