"""Seals a program for one tenant, and refuses one that this deployment could never finish.

Its children are found among the programs beside it, or in the store.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from tickseal.catalog.registry import Registry
from tickseal.engine.execution.requirements import (
    connection_fault,
    connection_meant,
    nodes_within,
    timeout_fault,
)
from tickseal.errors import InvalidFile, NotFound
from tickseal.journal.versions import Versions
from tickseal.program.children import Child
from tickseal.program.compiled import ChildPin, Node, Program
from tickseal.program.problems import Problems
from tickseal.program.seal import Sealed, seal
from tickseal.program.source import Path, Source, parse_source
from tickseal.settings import Settings


class Sealer:
    def __init__(
        self,
        versions: Versions,
        tenant: str,
        registry: Registry,
        settings: Settings,
        stack_tick_ms: int | None,
        beside: Sequence[str],
    ) -> None:
        self._versions = versions
        self._tenant = tenant
        self._registry = registry
        self._settings = settings
        self._stack_tick_ms = stack_tick_ms
        self._beside = beside
        self._programs: dict[str, Program] = {}  # by seal, those sealed here, which may not be published
        self._unpublished: dict[str, Child | None] = {}  # None while it is being sealed, or if that failed

    def seal(self, source: Source, *, as_new: bool = False) -> Sealed:
        """Check and seal a program. Raises InvalidFile with every fault.

        A program that is already its workflow's latest version is spared some rules, unless `as_new` is set.
        """
        is_published = None if as_new else self._is_latest
        sealed = seal(source, self._registry, self._settings.may_read, self._lookup, is_published)
        self._programs[sealed.seal] = program = Program(sealed.document, sealed.seal)
        self._refuse_what_would_block(program, Problems(source))
        return sealed

    def _refuse_what_would_block(self, program: Program, problems: Problems) -> None:
        child_faults: dict[str, list[str]] = {}  # by seal
        for node in program.nodes.values():
            for action, at in (
                (node, ("steps", node.id)),
                (node.compensation, ("steps", node.id, "compensate")),
            ):
                for place, fault in self._faults(action) if action else ():
                    problems.add((*at, *place), *_cause_and_fix(fault))
            if child := node.child:
                if child.seal not in child_faults:
                    within = nodes_within([node], self._pinned_program)
                    child_faults[child.seal] = [fault for one in within for _, fault in self._faults(one)]
                for fault in child_faults[child.seal]:
                    cause, fix = _cause_and_fix(fault)
                    cause = f"A step of {child.workflow}@{child.version} would block. {cause}"
                    problems.add(("steps", node.id, "config", "workflow"), cause, fix)
        if problems:
            raise problems.error()

    def _faults(self, node: Node) -> Iterator[tuple[Path, str]]:
        """What would block the step, each with its place in the step."""
        if fault := timeout_fault(node, self._stack_tick_ms):
            yield ("timeout",), fault
        handler = self._registry.get(node.uses)
        if handler is None or handler.connection is None:
            return
        # Off a stack, the worker may have other settings than this process. So only a misspelling is refused.
        if self._stack_tick_ms is None and not connection_meant(self._settings, node):
            return
        if fault := connection_fault(self._settings, node, handler.connection.needs):
            yield ("config", "connection"), fault

    def _pinned_program(self, pin: ChildPin) -> Program:
        known = self._programs.get(pin.seal)
        return known or self._versions.program(self._tenant, pin.workflow, pin.version, pin.seal)

    def _is_latest(self, sealed: Sealed) -> bool:
        latest = self._versions.newest(self._tenant, sealed.name)
        return latest is not None and latest.seal == sealed.seal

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
        return Child(version.number, program.seal, program.sealed)

    def _as_if_published(self, name: str) -> Child:
        if name not in self._unpublished:
            self._unpublished[name] = None
            with suppress(InvalidFile):
                sealed = self.seal(self._sources[name])
                latest = self._versions.newest(self._tenant, name)
                number = latest.number + (latest.seal != sealed.seal) if latest else 1
                self._unpublished[name] = Child(number, sealed.seal, sealed.document)
        if child := self._unpublished[name]:
            return child
        raise NotFound(f"The program of {name} has faults, or calls this one in turn. Correct that first.")


def _cause_and_fix(fault: str) -> tuple[str, str]:
    """The first sentence, and the rest."""
    cause, _, fix = fault.partition(". ")
    return f"{cause}.", fix
