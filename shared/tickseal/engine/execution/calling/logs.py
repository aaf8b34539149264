"""Masks secrets in what a call logs and prints. A record that holds none is left exactly as it is."""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from tickseal.engine.execution.calling.masks import MASK, MaskedStream, Masker, StreamMasker

# The fields that `logging` fills in itself. Any other came from `extra` or a filter.
_STANDARD_FIELDS = frozenset(vars(logging.LogRecord("", 0, "", 0, "", None, None))) - {"stack_info"}
_DEPTH_MAX = 20


@contextmanager
def masked_logs(masker: Masker) -> Iterator[None]:
    """Mask secrets in both standard streams and in every logger, as a library may log a URL or a header."""
    call_handlers = logging.Logger.callHandlers

    # A record factory would run too early: `extra` is added after it.
    def call_with_masked(self: logging.Logger, record: logging.LogRecord) -> None:
        _mask_record(record, masker)
        call_handlers(self, record)

    out, err = (cast(TextIO, MaskedStream(each, StreamMasker(masker))) for each in (sys.stdout, sys.stderr))
    logging.Logger.callHandlers = call_with_masked  # type: ignore[method-assign]
    try:
        with redirect_stdout(out), redirect_stderr(err):
            yield
    finally:
        logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]


def _mask_record(record: logging.LogRecord, masker: Masker) -> None:
    with suppress(Exception):  # `logging` reports a bad format itself, and goes on
        text = record.getMessage()
        if isinstance(record.msg, str) and (masked := masker.text(text)) != text:
            record.msg, record.args = masked, ()
    fields = vars(record)
    for name in (fields.keys() - _STANDARD_FIELDS) | {"msg", "args"}:
        fields[name] = _masked(fields[name], masker, _DEPTH_MAX)
    fault = record.exc_info[1] if isinstance(record.exc_info, tuple) else None
    if isinstance(fault, BaseException):
        text = "".join(traceback.format_exception(fault)).removesuffix("\n")
        if (masked := masker.text(text)) != text:
            stand_in = _stand_in(fault, masker, _DEPTH_MAX)
            record.exc_info, record.exc_text = (type(stand_in), stand_in, fault.__traceback__), masked


def _masked(value: Any, masker: Masker, depth: int) -> Any:
    """The value itself if it shows no secret, and otherwise a masked copy."""
    if isinstance(value, str):
        masked = masker.text(value)
        return value if masked == value else masked
    if not _shows_secret(value, masker):
        return value
    if depth and isinstance(value, dict):
        return {_masked(key, masker, 0): _masked(item, masker, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple):
        items = [_masked(item, masker, depth - 1) for item in value]
        return items if isinstance(value, list) else tuple(items)
    with suppress(Exception):
        return masker.text(str(value))
    return MASK


def _shows_secret(value: Any, masker: Masker) -> bool:
    for show in (repr, str):
        with suppress(Exception):
            if masker.text(text := show(value)) != text:
                return True
    # A container shows its members by `repr`, and a formatter may use `str`.
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(not isinstance(each, dict | list | tuple) and _shows_secret(each, masker) for each in members)


def _stand_in(fault: BaseException, masker: Masker, depth: int) -> BaseException:
    """An exception like this one, with masked text, for formatters that read `exc_info` themselves."""
    kind, text = type(fault), MASK
    try:
        text = masker.text(str(fault))
        copy = kind(text)
        str(copy)
    except Exception:  # it cannot be made from text alone
        copy = type(kind.__name__, (Exception,), {"__module__": kind.__module__})(text)
    if depth and fault.__cause__:
        copy.__cause__ = _stand_in(fault.__cause__, masker, depth - 1)
    elif depth and fault.__context__ and not fault.__suppress_context__:
        copy.__context__ = _stand_in(fault.__context__, masker, depth - 1)
    return copy.with_traceback(fault.__traceback__)
