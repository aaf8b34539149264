"""What an exception from a handler means, and how its error reads."""

import traceback
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from tickseal.catalog.context import Permanent, RetryAfter
from tickseal.errors import InvalidInput
from tickseal.run.tables import Outcome


class Failure(NamedTuple):
    outcome: Outcome  # a state of the attempt table
    kind: str
    message: str
    after_s: float | None = None


def judged(fault: BaseException) -> Failure:
    """The outcome of an attempt whose handler raised this.

    An exception group, as from a `TaskGroup`, counts as `Permanent` or `RetryAfter` only if every member is
    one of the two. Otherwise it counts as an ordinary exception.
    """
    members, message = _members(fault), described(fault)
    waits = [each for each in members if isinstance(each, RetryAfter)]
    refusals = [each for each in members if isinstance(each, Permanent)]
    after_s = max((each.seconds for each in waits if each.seconds is not None), default=None)
    if len(waits) + len(refusals) < len(members) or any(each.may_have_acted for each in waits):
        return Failure("raised", "exception", message, after_s)
    if not refusals:
        return Failure("deferred", "retry_after", message, after_s)
    may_have_acted = any(each.may_have_acted for each in refusals)
    return Failure("refused", "output" if may_have_acted else "permanent", message)


def described(fault: BaseException) -> str:
    return "; ".join(dict.fromkeys(map(_described, _members(fault))))


def _members(fault: BaseException) -> list[BaseException]:
    if isinstance(fault, BaseExceptionGroup):
        return [member for each in fault.exceptions for member in _members(each)]
    return [fault]


def _described(fault: BaseException) -> str:
    if isinstance(fault, ValidationError):
        # Without the values, which may be private or very long.
        errors = fault.errors(include_input=False)
        text = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in errors)
        return f"{fault.title}: {text}"
    if isinstance(fault, Permanent | RetryAfter | InvalidInput):
        return str(fault)
    # The formatter, unlike str(), survives an exception whose own __str__ raises.
    text = "".join(traceback.format_exception_only(fault)).strip()
    if fault.__traceback__ is None:  # it was put in a group, and never raised
        return text
    *_, (frame, line) = traceback.walk_tb(fault.__traceback__)
    return f"{text} ({Path(frame.f_code.co_filename).name}:{line})"
