"""How a log refers to a value. Each kind of reference is tagged, and carries the value's hash."""

from typing import TypeAlias

from msgspec import Raw, Struct, field


class Inline(Struct, tag_field="kind", tag="inline", gc=False):
    """A small value, held in the reference itself."""

    hash: str
    data: Raw = field(name="value")

    @property
    def size_bytes(self) -> int:
        return len(self.data)


class Blob(Struct, tag_field="kind", tag="blob", omit_defaults=True, gc=False):
    """A large value, stored apart from the log."""

    hash: str
    digest: str  # of the stored bytes, whose maps are in order, whereas `hash` is of the sorted value
    size_bytes: int = field(name="bytes")
    owner: str | None = None  # the run that stored it. A blob of format 1 is shared by its whole tenant.

    @property
    def name(self) -> str:
        """Its name in the store."""
        return f"{self.owner}/{self.digest}" if self.owner else self.digest


class Joined(Struct, tag_field="kind", tag="joined", gc=False):
    """A long list's output. Its items are stored already, so it refers to them and is never written whole."""

    hash: str
    size_bytes: int = field(name="bytes")
    parts: Inline | Blob  # a list of `Part`


Ref: TypeAlias = Inline | Blob | Joined


class Part(Struct, array_like=True):
    """One item of a joined list: its JSON is `before`, the value (null if there is none) and `after`."""

    value: Ref | None
    before: str = ""
    after: str = ""


def digest_in(blob_name: str) -> str:
    """The digest that the bytes of this blob must have."""
    return blob_name.rpartition("/")[2]
