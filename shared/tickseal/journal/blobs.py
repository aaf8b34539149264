"""Reading a blob, which is trusted only as far as its hash."""

from tickseal.base.values import digest
from tickseal.errors import Corrupt
from tickseal.run.refs import digest_in
from tickseal.store.port import Store


def read_blob(store: Store, tenant: str, name: str) -> bytes:
    data = store.blob(tenant, name)
    if data is None:
        raise Corrupt(f"The stored value {name} is missing.")
    if digest(data) != digest_in(name):
        raise Corrupt(f"The stored value {name} does not match its hash.")
    return data
