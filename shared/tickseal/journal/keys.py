"""One Ed25519 key for each role. A signer is named `ROLE/KEY_ID`, and old public keys are never removed."""

import re
from collections.abc import Callable
from typing import NamedTuple, cast, get_args

from nacl.bindings import crypto_sign, crypto_sign_seed_keypair
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from tickseal.base.advice import advice
from tickseal.base.values import digest
from tickseal.errors import Corrupt, Unavailable
from tickseal.journal.survey import Survey
from tickseal.run.fields import Role
from tickseal.store.port import Vault

ROLES: tuple[Role, ...] = get_args(Role)
_SIGNER = re.compile(rf"({'|'.join(ROLES)})/[0-9a-f]{{16}}")
_SEED = re.compile("[0-9a-fA-F]{64}")


class KeysLost(Unavailable):
    """The vault lacks keys that the store has had. Its runs are healthy, and only wait for them."""


class Signer(NamedTuple):
    name: str
    secret: bytes

    def sign(self, data: bytes) -> bytes:
        return crypto_sign(data, self.secret)[:64]


class PublicKeys:
    """Checks signatures against the keys that `find` trusts, which it gives in hex."""

    def __init__(self, find: Callable[[str], str | None]) -> None:
        self._find = find
        self._keys: dict[str, VerifyKey] = {}

    def verify(self, signer: str, role: str, data: bytes, signature: bytes) -> None:
        if not _SIGNER.fullmatch(signer) or not signer.startswith(f"{role}/"):
            raise Corrupt(f"It is not signed by the {role}.")
        if signer not in self._keys:
            public = self._find(signer)
            if public is None:
                raise Corrupt(f"It is signed with the key {signer}, which is not among the trusted keys.")
            self._keys[signer] = VerifyKey(bytes.fromhex(public))
        try:
            self._keys[signer].verify(data, signature)
        except (CryptoError, ValueError):
            raise Corrupt("Its signature is wrong.") from None


class Keyring:
    """The signing keys in a vault, one for each role.

    A role's key is read, or made, only when that role first signs, so each Lambda function needs access only
    to its own. Given a `Survey`, it raises `KeysLost` for a key that the store has had, and does not make a
    new one in its place.
    """

    def __init__(self, vault: Vault, survey: Survey | None = None) -> None:
        self._vault = vault
        self._survey = survey
        self._signers: dict[Role, Signer] = {}
        self._roles_seen: set[str] = set()  # on records and versions whose public keys the vault has
        self._roles_checked: set[Role] = set()  # by `require_key`
        self.public = PublicKeys(self._public_key)
        # Called before a role's key is first used or made. It may raise to refuse.
        self.before_first_use: Callable[[], object] = bool

    def signer(self, role: Role) -> Signer:
        signer = self._signers.get(role)
        if signer is None:
            if not self._roles_seen:
                self.require_own_vault()
            seed = self._seed(role)
            self.before_first_use()
            while seed is None:
                self.create(role, replace=False)  # whoever wins a race, the next read gets their key
                seed = self._get(f"private/{role}")
            signer = _signer(role, seed)
            if self._survey and not self._survey.is_local and self._get(_in_use(role)) is None:
                self._vault.put(_in_use(role), "yes", replace=False)
            self._signers[role] = signer
        return signer

    def create(self, role: Role, *, replace: bool) -> None:
        self.require_own_vault()
        self.before_first_use()
        key = SigningKey.generate()
        public = bytes(key.verify_key)
        # Public first, so that no signature can exist that cannot be checked.
        self._vault.put(f"public/{_name(role, public)}", public.hex(), replace=False)
        self._vault.put(f"private/{role}", bytes(key).hex(), replace=replace)
        self._signers.pop(role, None)

    def trusted(self) -> dict[str, str]:
        self.require_own_vault()
        signers = (name.removeprefix("public/") for name in self._vault.names("public"))
        return {name: self._vault.get(f"public/{name}") or "" for name in signers if _SIGNER.fullmatch(name)}

    def require_own_vault(self) -> None:
        """Refuse a vault that has none of the keys that the store's versions are signed with."""
        unknown: set[str] = set()
        for signer in filter(_SIGNER.fullmatch, self._survey.publishers() if self._survey else ()):
            if signer not in unknown and self._get(f"public/{signer}") is not None:
                return
            unknown.add(signer)
        if unknown:
            raise KeysLost(
                f"The store holds signed work, and its keys are not in {self._vault}: that is missing, "
                "emptied or another store's. Restore it from a backup, or use a new store. "
                "Nothing was changed."
            )

    def require_key(self, role: Role) -> None:
        """Refuse if this role could not sign for lack of its keys. Makes none."""
        if role not in self._roles_checked:
            self.require_own_vault()
            if self._seed(role):
                self._roles_checked.add(role)

    def _public_key(self, signer: str) -> str | None:
        public, role = self._get(f"public/{signer}"), cast(Role, signer.partition("/")[0])
        if public is not None:
            self._roles_seen.add(role)
            return public
        # An unknown key is the record's fault only if the vault is whole. Only a local one shows every role.
        self.require_own_vault()
        seed = self._get(f"private/{role}") if self._survey and self._survey.is_local else None
        if seed and _SEED.fullmatch(seed) and _signer(role, seed).name == signer:
            raise KeysLost(
                f"The public key {signer} is missing from {self._vault}. Restore it from a backup."
            )
        return None

    def _seed(self, role: Role) -> str | None:
        """The role's private key, or None if it has never had one."""
        seed = self._get(f"private/{role}")
        if seed is None:
            if not self._has_had_key(role):
                return None
            seed = self._get(f"private/{role}")  # another process may have made it just now
        if seed is None or not _SEED.fullmatch(seed):
            raise KeysLost(
                advice(
                    f"The private key of the {role} is missing or damaged in {self._vault}. Restore it from "
                    f"a backup, or replace it with",
                    f"keys --rotate {role}",
                )
            )
        return seed

    def _has_had_key(self, role: Role) -> bool:
        """Whether this role has ever had a private key for this store.

        A public key in the vault does not prove it, as that is stored a moment before its private key.
        """
        survey = self._survey
        if survey is None:
            return False
        if role in self._roles_seen or (role == "publisher" and any(survey.publishers())):
            return True
        if survey.is_local:
            return bool(self._vault.names(f"public/{role}")) and survey.has_record_by(role)
        return self._get(_in_use(role)) is not None  # a function may list neither keys nor all runs

    def _get(self, name: str) -> str | None:
        try:
            return self._vault.get(name)
        except Corrupt as fault:  # the vault is damaged and not a run, so no run should be set aside
            raise KeysLost(str(fault)) from None


def _signer(role: Role, seed: str) -> Signer:
    public, secret = crypto_sign_seed_keypair(bytes.fromhex(seed))
    return Signer(_name(role, public), secret)


def _in_use(role: Role) -> str:
    """The entry that says that a role has had a key, in a folder that its function may write."""
    return f"public/{role}/in-use"


def _name(role: Role, public: bytes) -> str:
    return f"{role}/{digest(public)[-16:]}"
