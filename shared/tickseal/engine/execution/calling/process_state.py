"""Puts back the settings of the process that a call changed, so that the next call does not get them."""

import _signal  # type: ignore[import-not-found]  # `signal` spends most of its time making enums
import decimal
import locale
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any


def _folder() -> str | None:
    try:
        return os.getcwd()  # noqa: PTH109 - on the path of every step, where a Path would show
    except OSError:  # it was deleted
        return None


def _environment() -> dict[bytes, bytes]:
    # The dict behind `os.environ`, which copies a hundred times faster than `os.environ` does.
    return dict(vars(os.environ)["_data"])


def _set_environment(variables: dict[bytes, bytes]) -> None:
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables)
    time.tzset()


_last_umask = 0o022


def _umask() -> int:
    """It can be read only by setting it. So it is set to what it last was, which no other thread notices."""
    global _last_umask
    mask = os.umask(_last_umask)
    if mask != _last_umask:
        os.umask(mask)
        _last_umask = mask
    return mask


def _set_streams(streams: tuple[Any, Any, Any]) -> None:
    sys.stdin, sys.stdout, sys.stderr = streams


# How to read each setting, and how to write it.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (_folder, os.chdir),
    (_environment, _set_environment),
    (_umask, os.umask),
    (lambda: (sys.stdin, sys.stdout, sys.stderr), _set_streams),
    (partial(locale.setlocale, locale.LC_ALL), partial(locale.setlocale, locale.LC_ALL)),
    (socket.getdefaulttimeout, socket.setdefaulttimeout),
    (lambda: logging.root.manager.disable, logging.disable),
    (sys.getrecursionlimit, sys.setrecursionlimit),
    *(
        (partial(_signal.getsignal, number), partial(signal.signal, number))
        for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM, signal.SIGCHLD, signal.SIGPIPE)
    ),
]


def read_settings() -> list[Any]:
    return [read() for read, _ in _SETTINGS]


def isolated(function: Callable[..., bytes], *args: Any) -> bytes:
    """Call the function with its own context variables, and restore the process's settings afterwards."""
    before = read_settings()
    try:
        with decimal.localcontext():
            return copy_context().run(function, *args)
    finally:
        if (after := read_settings()) != before:
            for (_, write), old, new in zip(_SETTINGS, before, after, strict=True):
                if old != new:
                    with suppress(OSError, TypeError, ValueError):  # such as a folder that is gone
                        write(old)
