"""A step on its way from definition to seal. Each pass of `seal` fills in a part."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tickseal.base.values import Json
from tickseal.catalog.contract import Contract
from tickseal.catalog.handler import Handler
from tickseal.program.definition import StepDefinition
from tickseal.program.source import Path

if TYPE_CHECKING:
    from tickseal.program.children import Child


@dataclass(slots=True)
class Step:
    """What an earlier fault left unknown is None, and later passes say nothing about it."""

    id: str
    path: Path
    definition: StepDefinition
    lost: set[str | int]  # the keys that were misshapen, and so are not in `definition`
    contract: Contract | None = None
    accepts: Contract | None = None  # the contract, widened to all that the handler's models accept
    handler: Handler | None = None
    config: Json = None
    ports: list[str] | None = None
    needs: list[tuple[str, str]] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    child: "Child | None" = None
    compensation: "Step | None" = None  # it has the id of the step that it compensates

    @property
    def uses(self) -> str:
        return self.definition.uses

    @property
    def has_items(self) -> bool:
        return self.definition.for_each is not None or "for_each" in self.lost

    @property
    def approval_tier(self) -> str | None:
        if self.uses == "core.approval@1" and self.config:
            return str(self.config["tier"])
        if self.contract and self.contract.tier in ("T2", "T3"):
            return self.contract.tier
        return "T2" if self.definition.approval else None

    def at(self, *keys: str | int) -> Path:
        return (*self.path, *keys)
