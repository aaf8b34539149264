"""The one table of operations. A row gives a route; its arguments and result are its method's signature.

The first segment of a path belongs to one function, so that API Gateway can route by prefix.
Only `keys` is routed by the whole path, as each function rotates its own.
Ticks are absent, as a request has neither the time nor the key to execute steps.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, create_model

from tickseal.operations.protocol import Operations
from tickseal.program.problems import Strict

Function = Literal["publish", "approval", "runs"]

PREFIX = "/v1/tenants/{tenant}/"
PAGE_SIZE_DEFAULT = 100
PAGE_SIZE_MAX = 1000
BRIEF_PAGE_SIZE_MAX = 10_000  # every step of the largest program
BODY_BYTES_MAX = 64 * 2**20  # the largest value, with room for a loose way of writing it

_PageSize = Annotated[
    int, Field(ge=1, description=f"A page holds at most {PAGE_SIZE_MAX}, unless it is brief.")
]
_Count = Annotated[int, Field(ge=0, lt=2**53)]  # which every store can hold
_Version = Annotated[int | None, Field(ge=1, lt=2**53)]


@dataclass(frozen=True)
class Operation:
    call: Callable[..., Any]  # a method of Operations
    method: Literal["GET", "POST", "PUT"]
    path: str  # below PREFIX. Arguments that it does not name are a GET's query, or else a JSON object.
    function: Function

    @property
    def name(self) -> str:
        return self.call.__name__

    @property
    def summary(self) -> str:
        return inspect.getdoc(self.call) or ""

    @property
    def path_names(self) -> list[str]:
        return [segment[1:-1] for segment in self.path.split("/") if segment.startswith("{")]

    @property
    def result(self) -> Any:
        """The type of the reply, which is JSON. `Iterator[bytes]` is JSON Lines."""
        return self._signature.return_annotation

    @property
    def gives_lines(self) -> bool:
        return bool(self.result == Iterator[bytes])

    @cached_property
    def arguments(self) -> type[BaseModel]:
        """A model of all the arguments, the path's among them."""
        _self, *parameters = self._signature.parameters.values()
        fields: dict[str, Any] = {parameter.name: _field(parameter) for parameter in parameters}
        return create_model(f"{self.name}_arguments", __base__=Strict, **fields)

    @property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.call, eval_str=True)


def page_size_max(arguments: dict[str, Any]) -> int:
    return BRIEF_PAGE_SIZE_MAX if arguments.get("brief") else PAGE_SIZE_MAX


def _field(parameter: inspect.Parameter) -> tuple[Any, Any]:
    if parameter.name == "limit":  # a remote caller cannot ask for everything at once
        return _PageSize, PAGE_SIZE_DEFAULT
    if parameter.name == "version" and parameter.annotation == int | None:
        return _Version, None
    default = ... if parameter.default is parameter.empty else parameter.default
    return _Count if parameter.annotation is int else parameter.annotation, default


OPERATIONS = (
    Operation(Operations.publish_text, "POST", "workflows", "publish"),
    Operation(Operations.validate_text, "POST", "workflows/validate", "publish"),
    Operation(Operations.check_text, "POST", "workflows/check", "publish"),
    Operation(Operations.program_text, "POST", "workflows/program", "publish"),
    Operation(Operations.program, "GET", "workflows/{workflow}/program", "publish"),
    Operation(Operations.diff_text, "POST", "workflows/diff", "publish"),
    Operation(Operations.catalog, "GET", "workflows/catalog", "publish"),
    Operation(Operations.schema, "GET", "workflows/schema", "publish"),
    Operation(Operations.diff, "GET", "workflows/{workflow}/diff", "publish"),
    Operation(Operations.workflows, "GET", "workflows", "publish"),
    Operation(Operations.disable, "POST", "workflows/{workflow}/disable", "publish"),
    Operation(Operations.enable, "POST", "workflows/{workflow}/enable", "publish"),
    Operation(Operations.check_deploy, "POST", "deployment/check", "publish"),
    Operation(Operations.versions, "GET", "workflows/{workflow}/versions", "publish"),
    Operation(Operations.draft, "GET", "workflows/{workflow}/draft", "publish"),
    Operation(Operations.save_draft, "PUT", "workflows/{workflow}/draft", "publish"),
    Operation(Operations.layout, "GET", "workflows/{workflow}/layout", "publish"),
    Operation(Operations.set_layout_text, "PUT", "workflows/{workflow}/layout", "publish"),
    Operation(Operations.set_secret, "POST", "secrets", "publish"),
    Operation(Operations.approvals, "GET", "approvals", "approval"),
    Operation(Operations.approve, "POST", "approvals/{run_id}/{step}/approve", "approval"),
    Operation(Operations.reject, "POST", "approvals/{run_id}/{step}/reject", "approval"),
    Operation(Operations.approve_many, "POST", "approvals/{run_id}/approve", "approval"),
    Operation(Operations.reject_many, "POST", "approvals/{run_id}/reject", "approval"),
    Operation(Operations.set_chat_credential, "POST", "chat-credentials", "approval"),
    Operation(Operations.audit_show, "GET", "runs/{run_id}/steps/{step}/approvals", "runs"),
    Operation(Operations.start, "POST", "runs", "runs"),
    Operation(Operations.runs, "GET", "runs", "runs"),
    Operation(Operations.status, "GET", "runs/{run_id}", "runs"),
    Operation(Operations.history, "GET", "runs/{run_id}/history", "runs"),
    Operation(Operations.step, "GET", "runs/{run_id}/steps/{step}", "runs"),
    Operation(Operations.attempts, "GET", "runs/{run_id}/steps/{step}/attempts", "runs"),
    Operation(Operations.resolve, "POST", "runs/{run_id}/steps/{step}/resolve", "runs"),
    Operation(Operations.signal, "POST", "runs/{run_id}/signals/{name}", "runs"),
    Operation(Operations.cancel, "POST", "runs/{run_id}/cancel", "runs"),
    Operation(Operations.redrive, "POST", "runs/{run_id}/redrive", "runs"),
    Operation(Operations.plan_redrive, "GET", "runs/{run_id}/redrive", "runs"),
    Operation(Operations.redrive_all, "POST", "bulk/redrive", "runs"),
    Operation(Operations.cancel_all, "POST", "bulk/cancel", "runs"),
    Operation(Operations.dismiss, "POST", "runs/{run_id}/dismiss", "runs"),
    Operation(Operations.audit_export, "GET", "runs/{run_id}/audit", "runs"),
    Operation(Operations.audit_verify, "POST", "runs/{run_id}/audit/verify", "runs"),
    Operation(Operations.dead_letters, "GET", "dead-letters", "runs"),
    Operation(Operations.public_keys, "GET", "keys", "runs"),
    Operation(Operations.rotate_publisher_key, "POST", "keys/publisher", "publish"),
    Operation(Operations.rotate_operator_key, "POST", "keys/operator", "runs"),
    Operation(Operations.rotate_gateway_key, "POST", "keys/gateway", "approval"),
)
