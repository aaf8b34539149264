"""How a log refers to a value. Both kinds of reference carry the value's hash.

    {"hash", "value"}           a small value, inline
    {"hash", "blob", "bytes"}   a large one, in the blob whose name is the digest of its stored bytes

Format 1 stored values in canonical form, so its references have no `blob`: the hash is the name.
"""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

from tickseal.base.values import Json, checked, digest, value_hash

Ref: TypeAlias = dict[str, Any]

INLINE_BYTES_MAX = 8 * 1024
CACHE_BYTES_MAX = 64 * 2**20
CACHE_VALUES_MIN = 4  # whatever their size, or each item of a long list would load that list again


def blob_name(ref: Ref) -> str | None:
    """None for a value that is inline."""
    return None if "value" in ref else str(ref.get("blob", ref["hash"]))


def ref_to(data: bytes) -> Ref:
    """The reference to an encoded value. If it names a blob, the caller must store that."""
    value = json.loads(data.decode())
    if len(data) <= INLINE_BYTES_MAX:
        return {"hash": value_hash(value), "value": value}
    return {"hash": value_hash(value), "blob": digest(data), "bytes": len(data)}


class Values:
    """The values of one run. A blob never changes, so reading through `fetch` keeps its callers pure."""

    def __init__(self, fetch: Callable[[str], bytes]) -> None:
        self._fetch = fetch
        self._parsed: dict[str, tuple[Json, int]] = {}
        self._parsed_bytes = 0
        self.derived: dict[str, Any] = {}  # what callers have worked out from a value, by its hash
        self.unsaved: dict[str, bytes] = {}  # the journal stores these before the record that names them

    def put(self, value: Json, what: str) -> Ref:
        return self.put_encoded(checked(value, what))

    def put_encoded(self, data: bytes) -> Ref:
        ref = ref_to(data)
        if "blob" in ref:
            self.unsaved[ref["blob"]] = data
        return ref

    def drop_parsed(self) -> None:
        self._parsed, self._parsed_bytes, self.derived = {}, 0, {}

    def get(self, ref: Ref | None) -> Json:
        """The value is shared, so callers must not change it."""
        if ref is None:
            return None
        name = blob_name(ref)
        if name is None:
            return ref["value"]
        entry = self._parsed.pop(name, None)
        if entry is None:
            data = self.unsaved.get(name) or self._fetch(name)
            entry = json.loads(data), len(data)
            self._parsed_bytes += len(data)
            while len(self._parsed) >= CACHE_VALUES_MIN and self._parsed_bytes > CACHE_BYTES_MAX:
                self._parsed_bytes -= self._parsed.pop(next(iter(self._parsed)))[1]
        self._parsed[name] = entry  # last, as the most recently used
        return entry[0]
