"""The `[hooks.NAME]` tables of `tickseal.toml`: what each inbound webhook becomes."""

from collections.abc import Callable
from typing import Annotated, Self

from pydantic import AfterValidator, field_validator, model_validator

from tickseal.base.values import Json
from tickseal.catalog.names import (
    NAME_RULE,
    check_run_id,
    check_stored_run_id,
    check_tenant,
    is_name,
    is_secret_reference,
    split_workflow,
)
from tickseal.errors import InvalidInput
from tickseal.program.expressions import check_template
from tickseal.program.expressions.syntax import parse
from tickseal.program.problems import Strict
from tickseal.program.types import ANY


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError(f"{text!r:.70} is no name. Use {NAME_RULE}.")
    return text


Name = Annotated[str, AfterValidator(_name)]


def _passing(check: Callable[[str], object]) -> AfterValidator:
    def validate(text: str) -> str:
        try:
            check(text)
        except InvalidInput as fault:
            raise ValueError(str(fault)) from None
        return text

    return AfterValidator(validate)


Tenant = Annotated[str, _passing(check_tenant)]


def _sample(template: str) -> str:
    """The template's text, with a digit in place of each expression."""
    return "".join(part if isinstance(part, str) else "0" for part in parse(template))


class Hook(Strict):
    """`run`, `data` and `input` are templates over `body`."""

    secret: str
    tenant: Tenant | None = None
    run: Annotated[str, _passing(lambda text: check_stored_run_id(_sample(text)))] | None = None
    signal: Name | None = None
    data: Json = None
    start: Annotated[str, _passing(split_workflow)] | None = None
    input: Json = None

    @field_validator("secret")
    @classmethod
    def _is_reference(cls, text: str) -> str:
        if text.startswith("whsec_") or not is_secret_reference(text):  # never quoted: it may be the secret
            raise ValueError("This must name a stored secret. Write a reference, like billing/webhook.")
        return text

    @field_validator("run", "data", "input")
    @classmethod
    def _is_template(cls, template: Json) -> Json:
        for fault in check_template(template, {"body": ANY}, ANY).faults:
            raise ValueError(f"{fault.cause} {fault.fix}")
        return template

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if (self.signal is None) == (self.start is None):
            raise ValueError("A hook sends a signal or starts a run. Give either `signal` or `start`.")
        if self.signal and self.run is None:
            raise ValueError('A signal needs a run. Add its id, like run = "order-${{ body.id }}".')
        if self.signal and self.input is not None:
            raise ValueError("A signal has no `input`. Call it `data`.")
        if not self.signal and self.data is not None:
            raise ValueError("A start has no `data`. Call it `input`.")
        if self.run is not None:
            try:
                self.check_run(_sample(self.run))
            except InvalidInput as fault:
                raise ValueError(str(fault)) from None
        return self

    def check_run(self, run_id: str) -> str:
        """Any run can be signalled, but a start may not take an id of the kind that the engine derives."""
        return check_stored_run_id(run_id) if self.signal else check_run_id(run_id)
