"""What a step type promises. A sealed program carries the contract of every type that it uses."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Literal

from tickseal.base.values import Json, value_hash

Tier = Literal["T0", "T1", "T2", "T3"]
Effect = Literal["pure", "external"]


@dataclass(frozen=True)
class Contract:
    """The schemas hold no titles or descriptions, so that only a change of meaning moves the fingerprint."""

    input: Json
    config: Json
    ports: dict[str, Json]
    secrets: list[str]
    tier: Tier
    effect: Effect
    idempotent: bool
    waits: bool
    retries: bool

    @cached_property
    def fingerprint(self) -> str:
        return value_hash(asdict(self))
