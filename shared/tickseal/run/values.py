"""Stores and reads the values of one run, by reference."""

import hashlib
import json
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from msgspec import Raw

from tickseal.base.cache import Cache
from tickseal.base.values import Json, canonical, checked, digest, value_hash
from tickseal.run.encoding import decode, encode
from tickseal.run.refs import Blob, Inline, Joined, Part, Ref

T = TypeVar("T")

INLINE_BYTES_MAX = 8 * 1024
COPIED_BYTES_MAX = 8 * 2**20  # a list whose items have more than this in blobs refers to them
CACHE_BYTES_MAX = 32 * 2**20
CACHED_BYTES_MIN = 256  # a smaller value is parsed about as fast as it is looked up

_decode = json.JSONDecoder().raw_decode  # stored JSON has no space around it to skip


class Values:
    """Turns one run's values into references, and references back into values.

    It reads blobs through `fetch`. A blob never changes, so code that reads one is still pure.
    """

    def __init__(
        self, owner: str, fetch: Callable[[str], bytes], shared: Cache | None = None, own: Cache | None = None
    ) -> None:
        """`owner` is the run's id. `shared` and `own` are caches of parsed values.

        `shared` outlives this object, so a run that is loaded again need not parse its input again.
        """
        self._owner = owner
        self._fetch = fetch
        self._shared = shared
        self._own = own or Cache(CACHE_BYTES_MAX)
        self.unsaved: dict[str, bytes] = {}  # by name. The journal stores these before it writes a record.

    def unshared(self) -> "Values":
        """A reader whose values nobody else holds, so that they can be handed to a user."""
        return Values(self._owner, self.blob_named, own=Cache(math.inf))

    def drop_parsed(self) -> None:
        self._own = Cache(CACHE_BYTES_MAX)

    def put(self, value: Json, what: str) -> Inline | Blob:
        """Store a user's value, and return its reference.

        Raises InvalidInput, which names the value as `what`, if it is not JSON or is too large.
        """
        return self.put_encoded(checked(value, what), value_hash(value))

    def put_encoded(self, data: bytes, known_hash: str | None = None) -> Inline | Blob:
        data_hash = known_hash or value_hash(_parsed(data))
        if len(data) <= INLINE_BYTES_MAX:
            return Inline(data_hash, Raw(data))
        blob = Blob(data_hash, digest(data), len(data), self._owner)
        self.unsaved[blob.name] = data
        return blob

    def put_declared(self, value: object) -> Inline | Blob:
        """Store a value of one of the engine's own types."""
        return self.put_own(encode(value))

    def put_own(self, data: bytes) -> Inline | Blob:
        """Store JSON that is no user's value.

        No key or vote is made from it, so its bytes are hashed unsorted.
        """
        return self.put_encoded(data, digest(data))

    def put_list(self, parts: Sequence[Part]) -> Ref:
        """Store the list of these values, with at most one of the large ones in memory at a time."""
        if sum(part.value.size_bytes for part in parts if isinstance(part.value, Blob)) <= COPIED_BYTES_MAX:
            return self.put_encoded(b"[%b]" % b",".join(map(self._data_of_part, parts)))
        hasher = hashlib.sha256()
        for number, part in enumerate(parts):
            hasher.update(b"," if number else b"[")
            hasher.update(canonical(_parsed(self._data_of_part(part))))
        hasher.update(b"]")
        return Joined(f"sha256:{hasher.hexdigest()}", size_of_list(parts), self.put_declared(parts))

    def data(self, ref: Ref | None) -> bytes:
        """The value as JSON."""
        if ref is None:
            return b"null"
        if isinstance(ref, Joined):
            return b"[%b]" % b",".join(map(self._data_of_part, self._parts(ref)))
        return bytes(ref.data) if isinstance(ref, Inline) else self.blob_named(ref.name)

    def get(self, ref: Ref | None) -> Json:
        """The value. Other callers may be given the same object, so do not change it."""
        if ref is None:
            return None
        if isinstance(ref, Inline) and len(ref.data) < CACHED_BYTES_MIN:
            return _decode(str(ref.data, "utf-8"))[0]
        if isinstance(ref, Joined):
            return self._own.get(
                encode(ref.parts), ref.size_bytes, lambda: [*map(self._get_part, self._parts(ref))]
            )
        return self.derived(ref, _parsed)

    def derived(self, ref: Ref, read: Callable[[bytes], T]) -> T:
        """What `read` makes of the value's JSON. It is cached for each `read`, so pass a named function."""
        key: Hashable = read, ref.name if isinstance(ref, Blob) else self.data(ref)

        def make() -> Any:
            if self._shared is None or not isinstance(ref, Blob):
                return read(self.data(ref))
            return self._shared.get(key, ref.size_bytes, lambda: read(self.data(ref)))

        found: T = self._own.get(key, ref.size_bytes, make)
        return found

    def get_declared(self, ref: Ref, kind: type[T]) -> T:
        return decode(self.data(ref), kind)

    def blob_named(self, name: str) -> bytes:
        return self.unsaved.get(name) or self._fetch(name)

    def _parts(self, ref: Joined) -> list[Part]:
        return self.get_declared(ref.parts, list[Part])

    def _data_of_part(self, part: Part) -> bytes:
        return part.before.encode() + self.data(part.value) + part.after.encode()

    def _get_part(self, part: Part) -> Json:
        return _parsed(self._data_of_part(part)) if part.before else self.get(part.value)


def size_of_list(parts: Sequence[Part]) -> int:
    """About how many bytes the list of these values takes."""
    return sum(
        len(part.before) + (part.value.size_bytes if part.value else 0) + len(part.after) for part in parts
    )


def _parsed(data: bytes) -> Json:
    return _decode(data.decode())[0]
