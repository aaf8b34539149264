"""A signed statement outside any run's chain: a published version, or the end of an export."""

from tickseal.base.values import Json, canonical
from tickseal.errors import Corrupt
from tickseal.journal.keys import PublicKeys, Signer
from tickseal.run.fields import Role


def signed(signer: Signer, kind: str, fields: Json) -> Json:
    statement = {**fields, "statement": kind, "signer": signer.name}
    return {**statement, "signature": signer.sign(canonical(statement)).hex()}


def verify(keys: PublicKeys, role: Role, kind: str, document: Json, expected: Json) -> None:
    try:
        statement = {key: value for key, value in document.items() if key != "signature"}
        keys.verify(document["signer"], role, canonical(statement), bytes.fromhex(document["signature"]))
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Corrupt("It is not a signed statement.") from None
    for key, value in {**expected, "statement": kind}.items():
        if statement.get(key) != value:
            raise Corrupt(f"It was signed for another {key}.")
