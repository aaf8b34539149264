"""Turns what a handler returned into the bytes that are stored, or says why it cannot."""

from typing import Any

from pydantic import BaseModel

from tickseal.base.values import checked, too_deep, value_hash
from tickseal.catalog.handler import Handler
from tickseal.engine.execution.calling.arguments import validated
from tickseal.engine.execution.calling.changes import Made, check_unchanged, check_writable
from tickseal.engine.execution.calling.finder import SecretFinder
from tickseal.engine.execution.calling.iterators import make_rereadable
from tickseal.errors import InvalidInput


def stored(handler: Handler, answer: Any, finder: SecretFinder | None) -> tuple[str, bytes, str]:
    """The output's port, its bytes and its hash."""
    what = f"The output of {handler.uses}"
    port, answer = _port_of(handler, answer, what)
    # The port's own serialiser, so that a subclass cannot add fields to the contract.
    dump = handler.ports[port].__pydantic_serializer__.to_python
    make_rereadable(answer)
    try:
        value = dump(answer, mode="json", by_alias=True, warnings="error")
    except ValueError as fault:
        if "depth exceeded" in str(fault):  # pydantic's own bound, which is far above ours
            raise too_deep(what) from None
        check_writable(Made(answer, dump).values, fault, what)
        raise
    data = checked(value, what)
    made = Made(answer, dump)  # second, as a serialiser may use up what it reads, such as a file
    check_unchanged(made, value, what)
    if finder and finder.may_be_in(data):
        finder.check(value, what)
    return port, data, value_hash(value)


def _port_of(handler: Handler, answer: Any, what: str) -> tuple[str, BaseModel]:
    for kind in type(answer).__mro__:
        for port, model in handler.ports.items():
            if model is kind:
                return port, answer
    if len(handler.ports) == 1 and (answer is None or isinstance(answer, dict)):
        [(port, model)] = handler.ports.items()
        return port, validated(model, answer or {}, what)
    expected = " or ".join(model.__name__ for model in handler.ports.values())
    raise InvalidInput(f"{handler.uses} returned {type(answer).__name__}. Return {expected}.")
