"""A tenant's secrets. They resolve under its prefix in the vault, so no reference can name a signing key."""

from tickseal.base.values import checked
from tickseal.catalog.names import is_secret_reference
from tickseal.errors import InvalidInput
from tickseal.store.cached_vault import CachedVault

SECRET_CHARS_MIN = 4


class Secrets:
    def __init__(self, vault: CachedVault) -> None:
        self._vault = vault

    def get(self, tenant: str, reference: str) -> str | None:
        return self._vault.get(_name(tenant, reference))

    def last_read(self, tenant: str, reference: str) -> str:
        return self._vault.last_read(_name(tenant, reference))

    def set(self, tenant: str, reference: str, value: str) -> None:
        if len(value) < SECRET_CHARS_MIN:
            raise InvalidInput(
                f"A secret needs at least {SECRET_CHARS_MIN} characters, to be told from other text. "
                "Give the whole value on standard input."
            )
        checked(value, "The secret")
        if reference.startswith("chat/"):
            raise InvalidInput("No step may read a chat credential. Store it with set_chat_credential.")
        self._vault.put(_name(tenant, reference), value)


def _name(tenant: str, reference: str) -> str:
    if not is_secret_reference(reference):
        raise InvalidInput(
            f"{reference!r} is not a secret reference. Use words joined by /, like shop/api-key."
        )
    return f"secrets/{tenant}/{reference}"
