"""Keeps a forked child from waiting for ever on a lock that another thread of its parent held.

A child gets every lock as it was, but none of the other threads. So a fork first gives a thread that has only
just started a moment to finish, or to reach its wait for the network, where it holds no lock. Logging and
imports, which a thread may be in at any time, are also made safe outright. The stores see to their own locks.
"""

import importlib
import logging
import os
import sys
import threading
import time
import weakref
from typing import Any

SETTLE_S = 0.1
LOG_WAIT_S = 1

_settled_at: "weakref.WeakKeyDictionary[threading.Thread, float]" = weakref.WeakKeyDictionary()
_forking = threading.local()  # the locks that this thread took in order to fork


def watch(thread: threading.Thread) -> None:
    """Have a fork wait until this thread has ended or has run for `SETTLE_S`. Call it once it has started."""
    _settled_at[thread] = time.monotonic() + SETTLE_S


def _before_fork() -> None:
    threads = [thread for thread in threading.enumerate() if thread in _settled_at]
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(max(0, _settled_at[thread] - time.monotonic()))
    # A line that is being logged holds its stream's lock, which Python does not renew in the child.
    handlers = [*logging.getLogger("tickseal").handlers, *logging.root.handlers, logging.lastResort]
    locks = [handler.lock for handler in handlers if handler and handler.lock] if threads else []
    _forking.locks = [lock for lock in locks if lock.acquire(timeout=LOG_WAIT_S)]


def _in_parent() -> None:
    for lock in vars(_forking).pop("locks", ()):
        lock.release()


def _in_child() -> None:
    """Forget the imports that other threads had begun, so that the child makes them anew."""
    bootstrap: Any = importlib._bootstrap
    for name, reference in list(bootstrap._module_locks.items()):
        lock = reference()
        if lock is not None and lock.owner != threading.get_ident():
            del bootstrap._module_locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
