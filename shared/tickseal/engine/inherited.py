"""Parts a forked process from the connections that it inherited.

Two processes that read one connection get each other's replies. So each inherited socket is replaced by one
that is at its end, which a pool takes for a dropped connection and opens anew. Only the descriptor is
replaced: nothing is sent, so the parent's connection and its TLS session go on. Files and pipes that are open
for writing stay as they are, as the worker's lock, SQLite and queues to the parent need.
"""

import fcntl
import logging
import logging.handlers
import os
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress

_STANDARD_STREAMS = (0, 1, 2)


def part_from_worker(own_pipe: int) -> None:
    """For a new child of the worker. A call that forks later gets the same for its own children."""
    handlers = _log_handlers()
    kept = {own_pipe, *map(_lambda_log, handlers)}
    _replace_sockets(lambda inherited: inherited.fileno() in kept)
    for handler in handlers:
        if isinstance(handler, logging.handlers.SocketHandler) and handler.sock:
            handler.sock.close()
            handler.sock = None  # or it would drop a record before it connected again
    _reopen_read_files()
    _end_read_pipes()
    os.register_at_fork(after_in_child=lambda: _replace_sockets(_is_meant_for_child))


def _log_handlers() -> list[logging.Handler]:
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return [handler for logger in loggers for handler in getattr(logger, "handlers", ())]


def _lambda_log(handler: logging.Handler) -> int | None:
    """The descriptor of the Lambda runtime's log. It may be a socket, and counts as a standard stream."""
    return getattr(getattr(handler, "log_sink", None), "fd", None)


def _is_meant_for_child(inherited: socket.socket) -> bool:
    """Whether it is a pair, as `multiprocessing` makes to talk to its children, or a listener."""
    try:
        return not inherited.getpeername()
    except OSError:
        return True


def _descriptors(is_kind: Callable[[int], bool]) -> Iterator[int]:
    # Lambda has no /dev/fd, and macOS no /proc.
    folder = "/proc/self/fd" if os.path.isdir("/proc/self/fd") else "/dev/fd"  # noqa: PTH112
    for number in map(int, os.listdir(folder)):  # noqa: PTH208
        with suppress(OSError):  # the listing's own descriptor is closed by now
            if number not in _STANDARD_STREAMS and is_kind(os.fstat(number).st_mode):
                yield number


def _replace_sockets(is_kept: Callable[[socket.socket], bool]) -> None:
    # With a default timeout, wrapping a descriptor would make it non-blocking for the parent too.
    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)
    for number in list(_descriptors(stat.S_ISSOCK)):
        inherited = socket.socket(proto=0, fileno=number)
        try:
            if not is_kept(inherited):
                with _replacement(inherited) as replacement:
                    replacement.setblocking(os.get_blocking(number))
                    os.dup2(replacement.fileno(), number, os.get_inheritable(number))
        finally:
            inherited.detach()
    socket.setdefaulttimeout(timeout)


def _replacement(inherited: socket.socket) -> socket.socket:
    if inherited.type == socket.SOCK_DGRAM:
        # Senders of metrics and logs never reconnect, so they get a socket of their own to the same place.
        with suppress(OSError):
            fresh = socket.socket(inherited.family, socket.SOCK_DGRAM)
            with suppress(OSError):  # it has no peer, and names one with each datagram
                fresh.connect(inherited.getpeername())
            return fresh
    ended, other_end = socket.socketpair()
    other_end.close()
    return ended


def _end_read_pipes() -> None:
    """Put each pipe that is open for reading at its end. One from a helper process is a connection too."""
    with open(os.devnull, "rb", buffering=0) as ended:  # noqa: PTH123
        for number in list(_descriptors(stat.S_ISFIFO)):
            if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                os.dup2(ended.fileno(), number, os.get_inheritable(number))


def _reopen_read_files() -> None:
    """Give each file that is open for reading a position of its own. Only Linux can."""
    for number in list(_descriptors(stat.S_ISREG)):
        with suppress(OSError):
            if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                with open(f"/proc/self/fd/{number}", "rb", buffering=0) as own:  # noqa: PTH123
                    own.seek(os.lseek(number, 0, os.SEEK_CUR))
                    os.dup2(own.fileno(), number, os.get_inheritable(number))
