"""Every route: the table's, and the two that the API has for its own sake."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from tickseal.api.openapi import document
from tickseal.api.table import BODY_BYTES_MAX, OPERATIONS, Operation
from tickseal.api.transfers import Transfers, Upload


@dataclass(frozen=True)
class Api:
    """Serves the two routes that are not engine operations: the OpenAPI document, and transfers."""

    transfers: Transfers

    def openapi(self) -> dict[str, Any]:
        """This API as an OpenAPI 3.1 document."""
        return document(ROUTES)

    def begin_transfer(self, size_bytes: Annotated[int, Field(ge=1, le=BODY_BYTES_MAX)]) -> Upload:
        """Get a URL to PUT a large body to. Then send the request with `?transfer=ID` and no body."""
        return self.transfers.begin(size_bytes)


BEGIN_TRANSFER = Operation(Api.begin_transfer, "POST", "transfers", "runs")
OWN_ROUTES = (Operation(Api.openapi, "GET", "openapi.json", "runs"), BEGIN_TRANSFER)
ROUTES = (*OPERATIONS, *OWN_ROUTES)
