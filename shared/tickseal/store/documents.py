"""Reads a document's JSON and checks its shape, so that damage to one is never an unexpected error.

The caller decides what damage means. A hint is rebuilt and written over, at the revision that was found.
Whatever carries authority is refused.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, Generic, NamedTuple

from pydantic import TypeAdapter, ValidationError

from tickseal.store.port import Document, DocumentKey, LostBody, Store, T


class Found(NamedTuple, Generic[T]):
    key: DocumentKey
    revision: int  # 0 if there is no such document
    value: T | None  # None if there is no such document, or it is damaged

    @property
    def is_damaged(self) -> bool:
        return self.revision > 0 and self.value is None


def read_document(store: Store, key: DocumentKey, shape: type[T]) -> Found[T]:
    """`shape` is any type that pydantic can check, such as `dict[str, str]` or a dataclass."""
    try:
        document = store.document(key)
    except LostBody as lost:
        return Found(key, lost.revision, None)
    return parse_document(document, shape) if document else Found(key, 0, None)


def read_documents(
    store: Store, tenant: str, kind: str, shape: type[T], prefix: str = "", reverse: bool = False
) -> Iterator[Found[T]]:
    """Lazily, in order of name. A damaged one does not hide those after it."""
    after = None
    while True:
        try:
            for document in store.documents(tenant, kind, prefix, after, reverse):
                yield parse_document(document, shape)
            return
        except LostBody as lost:
            after = lost.key.name
            yield Found(lost.key, lost.revision, None)


def parse_document(document: Document, shape: type[T]) -> Found[T]:
    try:
        value = _adapter(shape).validate_json(document.body, strict=True)  # type: ignore[arg-type]
    except ValidationError:
        value = None
    return Found(document.key, document.revision, value)


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
