"""Operations on the deployment: switching workflows off, checking a registry, secrets and keys."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from tickseal.base.values import checked
from tickseal.catalog.names import split_workflow
from tickseal.engine.execution.deployment import Offer
from tickseal.engine.execution.requirements import connection_needs_of, nodes_within
from tickseal.engine.lifecycle.disabling import switch
from tickseal.errors import Corrupt, InvalidInput
from tickseal.journal.journal import Journal
from tickseal.journal.keys import ROLES
from tickseal.journal.wakeups import Wake
from tickseal.operations.models import Stranded, Switches
from tickseal.operations.session import Session
from tickseal.program.compiled import ChildPin, Node, Program
from tickseal.program.problems import validated
from tickseal.program.source import Source
from tickseal.run.compensation import all_compensable
from tickseal.run.fields import Role
from tickseal.run.tables import STEP_OPEN
from tickseal.run.view import View
from tickseal.settings import Settings
from tickseal.store.port import Head, HeadFilter

REASON_CHARS_MAX = 500


def disable(session: Session, workflow: str, reason: str) -> Switches:
    if not 0 < len(reason.strip()) <= REASON_CHARS_MAX:
        raise InvalidInput(f"Give a reason of 1 to {REASON_CHARS_MAX} characters, for those who are refused.")
    checked(reason, "The reason")
    return _set_disabled(session, workflow, reason.strip())


def enable(session: Session, workflow: str) -> Switches:
    switches = _set_disabled(session, workflow, None)
    _wake_blocked_runs(session)
    return switches


def check_deploy(
    session: Session,
    fingerprints: dict[str, str] | None = None,
    connection_needs: dict[str, list[str]] | None = None,
    settings: dict[str, Any] | None = None,
) -> list[Stranded]:
    offered = Offer(
        session.registry.fingerprints() if fingerprints is None else fingerprints,
        connection_needs_of(session.registry) if connection_needs is None else connection_needs,
        session.settings if settings is None else validated(Settings, Source("settings", settings)),
        session.stack_tick_ms,
    )
    if fault := offered.settings.throttle_fault(offered.fingerprints):
        raise InvalidInput(fault)
    versions = session.ledger.versions
    live: dict[tuple[str, int], list[Head]] = defaultdict(list)
    for head in session.store.heads(session.tenant, HeadFilter(live=True)):
        live[head.workflow, head.version].append(head)
    latest = {(version.workflow, version.number) for version in versions.latest(session.tenant)}
    stranded = []
    for workflow, number in sorted(latest | live.keys()):
        program = versions.program_of(versions.get(session.tenant, workflow, number))
        causes = _causes(session, program.nodes.values(), offered)
        if causes and (workflow, number) in latest:
            stranded.append(Stranded(workflow=workflow, version=number, run_id=None, causes=causes))
        for head in live[workflow, number] if causes else ():
            try:
                ahead = _causes(
                    session, _nodes_ahead(Journal(session.ledger, head.key).refresh().view), offered
                )
            except Corrupt:
                continue  # no registry would help it, and it is listed for review
            if ahead:
                stranded.append(
                    Stranded(workflow=workflow, version=number, run_id=head.key.run_id, causes=ahead)
                )
    return stranded


def set_secret(session: Session, reference: str, value: str) -> None:
    session.secrets.set(session.tenant, reference, value)
    _wake_blocked_runs(session)


def public_keys(session: Session) -> dict[str, str]:
    return session.ledger.keyring.trusted()


def create_keys(session: Session) -> dict[str, str]:
    for role in ROLES:
        session.ledger.keyring.signer(role)
    return public_keys(session)


def rotate_key(session: Session, role: Role) -> str:
    if role not in ROLES:
        raise InvalidInput(f"{role!r:.70} is no role. Give one of: {', '.join(ROLES)}.")
    session.ledger.keyring.create(role, replace=True)
    return session.ledger.keyring.signer(role).name


# On AWS a function can reach only its own key, so each of these is an operation of its own.
def rotate_publisher_key(session: Session) -> str:
    return rotate_key(session, "publisher")


def rotate_operator_key(session: Session) -> str:
    return rotate_key(session, "operator")


def rotate_gateway_key(session: Session) -> str:
    return rotate_key(session, "gateway")


def _wake_blocked_runs(session: Session) -> None:
    session.ledger.wake(Wake(None, session.clock.now_ms(), rechecks=True))


def _set_disabled(session: Session, workflow: str, reason: str | None) -> Switches:
    name, number = split_workflow(workflow)
    session.ledger.versions.get(session.tenant, name, number)
    disabled = switch(session.writable_store, session.tenant, name, number, reason)
    return Switches(workflow=name, disabled=disabled)


def _causes(session: Session, nodes: Iterable[Node], offered: Offer) -> list[str]:
    """What would block these steps, their compensations, or the versions that they call or start."""
    within = nodes_within(nodes, partial(_pinned_program, session))
    return sorted({fault for node in within for fault in offered.faults(node)})


def _pinned_program(session: Session, pin: ChildPin) -> Program:
    return session.ledger.versions.program(session.tenant, pin.workflow, pin.version, pin.seal)


def _nodes_ahead(view: View) -> Iterator[Node]:
    """The steps of its program that the run may yet execute."""
    state = view.state
    waiting = [state.node(step.path) for step in state.steps.values() if step.state in STEP_OPEN]
    waiting += state.program.roots if state.run.is_queued else []
    waiting += {state.node(done.path.compensation()) for done in all_compensable(view)}
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        yield node
        waiting += node.dependents.keys() - seen
        seen.update(node.dependents)
