"""The SQLite store as `open_store` gives it."""

from tickseal.store.sqlite import SqliteStore


class LocalStore(SqliteStore):
    def tenants(self) -> list[str]:
        """Every tenant that has published. This is outside the port, as DynamoDB would need a scan."""
        return [tenant for (tenant,) in self._file.rows("SELECT DISTINCT tenant FROM documents")]
