"""Seals a program for one tenant, finding its children among the programs beside it or in the store."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from tickseal.catalog.registry import Registry
from tickseal.errors import InvalidFile, NotFound
from tickseal.journal.versions import Versions
from tickseal.program.children import Child
from tickseal.program.seal import Sealed, seal
from tickseal.program.source import Source, parse_source


class Sealer:
    def __init__(
        self,
        versions: Versions,
        tenant: str,
        registry: Registry,
        may_read: Callable[[str, str], bool],
        beside: Sequence[str],
    ) -> None:
        self._versions = versions
        self._tenant = tenant
        self._registry = registry
        self._may_read = may_read
        self._beside = beside
        self._unpublished: dict[str, Child | None] = {}  # None while it is being sealed, or if that failed

    def seal(self, source: Source, *, as_new: bool = False) -> Sealed:
        """With `as_new`, it is held to every rule even if it is its workflow's latest version."""
        return seal(source, self._registry, self._may_read, self._lookup, None if as_new else self._is_latest)

    def _is_latest(self, sealed: Sealed) -> bool:
        latest = self._versions.newest(self._tenant, sealed.name)
        return latest is not None and latest["seal"] == sealed.seal

    @cached_property
    def _sources(self) -> dict[str, Source]:
        sources = {}
        for text in self._beside:
            with suppress(InvalidFile):  # its faults are reported when it is validated itself
                source = parse_source(text, "<program>")
                if isinstance(source.data, dict) and isinstance(source.data.get("name"), str):
                    sources[source.data["name"]] = source
        return sources

    def _lookup(self, name: str, number: int | None) -> Child:
        if number is None and name in self._sources:
            return self._as_if_published(name)
        version = self._versions.get(self._tenant, name, number)
        program = self._versions.program_of(version)
        return Child(version["version"], program.seal, program.sealed)

    def _as_if_published(self, name: str) -> Child:
        if name not in self._unpublished:
            self._unpublished[name] = None
            with suppress(InvalidFile):
                sealed = self.seal(self._sources[name])
                latest = self._versions.newest(self._tenant, name)
                number = latest["version"] + (latest["seal"] != sealed.seal) if latest else 1
                self._unpublished[name] = Child(number, sealed.seal, sealed.document)
        if child := self._unpublished[name]:
            return child
        raise NotFound(f"The program of {name} has faults, or calls this one in turn. Correct that first.")
