"""Operations on the deployment: switching workflows off, checking a registry, secrets and keys."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tickseal.base.values import Json, checked
from tickseal.catalog.names import split_workflow
from tickseal.engine.execution.deployment import Offer
from tickseal.engine.execution.requirements import connection_needs_of, nodes_within
from tickseal.engine.lifecycle.disabling import switch
from tickseal.errors import Corrupt, InvalidInput
from tickseal.journal.journal import Journal
from tickseal.journal.keys import ROLES
from tickseal.operations.base import Base
from tickseal.operations.models import Stranded, Switches
from tickseal.program.compiled import Node, Program
from tickseal.program.problems import validated
from tickseal.program.source import Source
from tickseal.run.events import Role
from tickseal.run.rules import undo
from tickseal.run.state import RunState
from tickseal.run.tables import STEP_OPEN
from tickseal.settings import Settings
from tickseal.store.port import Head, HeadFilter

REASON_CHARS_MAX = 500


class Upkeep(Base):
    def disable(self, workflow: str, reason: str) -> Switches:
        """Refuse starts of `NAME` or `NAME@VERSION`, and block its live runs, until it is enabled."""
        if not 0 < len(reason.strip()) <= REASON_CHARS_MAX:
            raise InvalidInput(
                f"Give a reason of 1 to {REASON_CHARS_MAX} characters, for those who are refused."
            )
        checked(reason, "The reason")
        return self._switch(workflow, reason.strip())

    def enable(self, workflow: str) -> Switches:
        """Undo the `disable` of that same name. Blocked runs go on by themselves."""
        return self._switch(workflow, None)

    def check_deploy(
        self,
        fingerprints: dict[str, str] | None = None,
        connection_needs: dict[str, list[str]] | None = None,
        settings: dict[str, Any] | None = None,
    ) -> list[Stranded]:
        """The latest versions and live runs that these handlers and settings could not finish.

        Each argument stands for what is about to be deployed, and defaults to what is deployed now.
        """
        offered = Offer(
            self.registry.fingerprints() if fingerprints is None else fingerprints,
            connection_needs_of(self.registry) if connection_needs is None else connection_needs,
            self.settings if settings is None else validated(Settings, Source("settings", settings)),
            self.stack_tick_ms,
        )
        versions = self._ledger.versions
        live: dict[tuple[str, int], list[Head]] = defaultdict(list)
        for head in self._store.heads(self.tenant, HeadFilter(live=True)):
            live[head.workflow, head.version].append(head)
        latest = {(version["workflow"], version["version"]) for version in versions.latest(self.tenant)}
        stranded = []
        for workflow, number in sorted(latest | live.keys()):
            program = versions.program_of(versions.get(self.tenant, workflow, number))
            causes = self._causes(program.nodes.values(), offered)
            if causes and (workflow, number) in latest:
                stranded.append(Stranded(workflow=workflow, version=number, run_id=None, causes=causes))
            for head in live[workflow, number] if causes else ():
                try:
                    ahead = self._causes(
                        _nodes_ahead(Journal(self._ledger, head.key).refresh().state), offered
                    )
                except Corrupt:
                    continue  # no registry would help it, and it is listed for review
                if ahead:
                    stranded.append(
                        Stranded(workflow=workflow, version=number, run_id=head.key.run_id, causes=ahead)
                    )
        return stranded

    def set_secret(self, reference: str, value: str) -> None:
        """Store a secret for this tenant. No operation reads one back."""
        self._secrets.set(self.tenant, reference, value)

    def public_keys(self) -> dict[str, str]:
        """Every key that has signed for this store, by signer. An auditor needs these and an export."""
        return self._ledger.keyring.trusted()

    def create_keys(self) -> dict[str, str]:
        """Make the keys that are missing now, and not when each role first signs."""
        for role in ROLES:
            self._ledger.keyring.signer(role)
        return self.public_keys()

    def rotate_key(self, role: Role) -> str:
        """Sign with a new key from now on, for every tenant. Old records still verify. Returns its name."""
        if role not in ROLES:
            raise InvalidInput(f"{role!r:.70} is no role. Give one of: {', '.join(ROLES)}.")
        self._ledger.keyring.create(role, replace=True)
        return self._ledger.keyring.signer(role).name

    # On AWS a function can reach only its own key, so each of these is an operation of its own.
    def rotate_publisher_key(self) -> str:
        """Sign versions with a new key from now on."""
        return self.rotate_key("publisher")

    def rotate_operator_key(self) -> str:
        """Sign starts, signals, cancels and resolutions with a new key from now on."""
        return self.rotate_key("operator")

    def rotate_gateway_key(self) -> str:
        """Sign requests and votes with a new key from now on."""
        return self.rotate_key("gateway")

    def _switch(self, workflow: str, reason: str | None) -> Switches:
        name, number = split_workflow(workflow)
        self._ledger.versions.get(self.tenant, name, number)
        disabled = switch(self._writable_store, self.tenant, name, number, reason)
        return Switches(workflow=name, disabled=disabled)

    def _causes(self, nodes: Iterable[Node], offered: Offer) -> list[str]:
        """Over these steps, their compensations, and the versions that they call or start."""
        within = nodes_within(nodes, self._pinned_program)
        return sorted({fault for node in within for fault in offered.faults(node)})

    def _pinned_program(self, pin: Json) -> Program:
        return self._ledger.versions.program(self.tenant, pin["workflow"], pin["version"], pin["seal"])


def _nodes_ahead(state: RunState) -> Iterator[Node]:
    """Those that the run may yet execute."""
    waiting = [state.node(step) for step in state.steps.values() if step.state in STEP_OPEN]
    waiting += state.program.roots if state.run.queued else []
    waiting += [state.program.node_of(name + undo.SUFFIX) for name in state.undoable.values()]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        yield node
        waiting += node.dependents.keys() - seen
        seen.update(node.dependents)
