"""Storage: the port, its two stores and their vaults. Each is imported only when a location names it."""

import os
import re
from pathlib import Path

from tickseal.errors import InvalidInput
from tickseal.store.port import Store, Vault

_URL = re.compile(r"\s*[A-Za-z][A-Za-z0-9+.-]*://")
_DYNAMODB = re.compile(
    r"\s*(?i:dynamodb)://(?P<table>[A-Za-z0-9_.-]{3,255})/?(\?bucket=(?P<bucket>[a-z0-9.-]{3,63}))?\s*"
)


def open_store(location: str) -> tuple[Store, Vault]:
    """The store and vault at a file path, or at `dynamodb://TABLE[?bucket=NAME]`."""
    if match := _DYNAMODB.fullmatch(location):
        return _open_dynamodb(match["table"], match["bucket"])
    if _URL.match(location) or not location or "\0" in location:
        raise InvalidInput(
            f"{location!r} is not a store's location. Give a file path, "
            "dynamodb://TABLE or dynamodb://TABLE?bucket=NAME."
        )
    from tickseal.store.file_vault import FileVault
    from tickseal.store.sqlite import SqliteStore

    # Every spelling of one database, links included, must find the same keys.
    path = Path(os.path.realpath(os.path.expanduser(location)))  # noqa: PTH111 (pathlib raises on ~nobody)
    return SqliteStore(path), FileVault(f"{path}.keys")


def _open_dynamodb(table: str, bucket: str | None) -> tuple[Store, Vault]:
    try:
        from tickseal.store.aws import parameter_prefix
        from tickseal.store.dynamodb import DynamoStore
        from tickseal.store.parameter_vault import ParameterVault
    except ModuleNotFoundError as error:
        raise InvalidInput(
            f"A DynamoDB store needs {error.name}. Install it with: pip install 'tickseal[aws]'"
        ) from None
    return DynamoStore(table, bucket), ParameterVault(parameter_prefix(table))
