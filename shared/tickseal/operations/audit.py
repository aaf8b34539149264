"""Operations that prove what happened."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from tickseal.base.advice import advice
from tickseal.errors import Corrupt, InvalidInput
from tickseal.journal import audit
from tickseal.journal.export import export
from tickseal.journal.keys import Keyring, PublicKeys
from tickseal.operations.approval_models import ApprovalEvidence
from tickseal.operations.evidence import approvals_of
from tickseal.operations.models import Verification
from tickseal.operations.session import Session


def audit_export(session: Session, run_id: str) -> Iterator[bytes]:
    # An export changes nothing, so it is signed by a keyring that does not ask for the policy.
    return export(
        replace(session.ledger, keyring=Keyring(session.vault, session.survey)), session.key(run_id)
    )


def audit_verify(session: Session, run_id: str, keys: Mapping[str, str] | None = None) -> Verification:
    trusted = session.ledger.keyring.public if keys is None else _trusting(keys)
    return _tally(audit.verify_stored(session.ledger, session.key(run_id), trusted))


def audit_show(session: Session, run_id: str, step: str) -> list[ApprovalEvidence]:
    return approvals_of(
        audit.verify_stored(session.ledger, session.key(run_id), session.ledger.keyring.public), step
    )


def show_export(lines: Iterable[bytes], keys: Mapping[str, str], step: str) -> list[ApprovalEvidence]:
    """`audit_show` from an export and public keys alone."""
    return approvals_of(audit.verify_export(lines, _trusting(keys)), step)


def verify_export(lines: Iterable[bytes], keys: Mapping[str, str]) -> Verification:
    """Check an export against public keys that came by another way. It needs no store."""
    return _tally(audit.verify_export(lines, _trusting(keys)))


def _trusting(keys: Mapping[str, str]) -> PublicKeys:
    try:
        if all(len(bytes.fromhex(key)) == 32 for key in keys.values()):
            return PublicKeys(keys.get)
    except (AttributeError, TypeError, ValueError):
        pass
    raise InvalidInput(advice("These are not public keys. Write them to a file with", "keys --json"))


def _tally(verified: Iterator[audit.Verified]) -> Verification:
    result = Verification(ok=True)
    try:
        for chain, link, _, callers in verified:
            if not callers:
                result.run_id, result.state, result.tip = chain.key.run_id, chain.state.run.state, link.hash
            result.records += 1
            result.events += len(link.events)
    except Corrupt as fault:
        result.ok, result.fault = False, str(fault)
    return result
