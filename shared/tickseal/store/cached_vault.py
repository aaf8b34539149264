"""Remembers what a vault holds for a minute, as Parameter Store allows an account about 40 reads a second."""

from collections.abc import Callable

from tickseal.base.clock import Clock, has_come
from tickseal.store.port import Vault

CACHE_MS = 60_000


class CachedVault:
    def __init__(self, vault: Vault, clock: Clock, before_write: Callable[[], object] = bool) -> None:
        self._before_write = before_write  # it may refuse
        self._vault = vault
        self._clock = clock
        self._read: dict[str, tuple[str, int]] = {}

    def get(self, name: str) -> str | None:
        now = self._clock.now_ms()
        if name not in self._read or has_come(self._read[name][1], now, CACHE_MS):
            value = self._vault.get(name)
            if value is None:
                return None
            self._read[name] = value, now + CACHE_MS
        return self._read[name][0]

    def last_read(self, name: str) -> str:
        return self._read[name][0]

    def put(self, name: str, value: str) -> None:
        self._before_write()
        self._vault.put(name, value, replace=True)
        self._read[name] = value, self._clock.now_ms() + CACHE_MS
