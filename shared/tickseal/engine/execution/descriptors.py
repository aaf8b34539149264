"""Cuts a forked process off from the connections that it inherited.

Two processes that read one connection get each other's replies. So each inherited socket is replaced by one
that is already at end of file. A connection pool takes that for a dropped connection, and opens a new one.
Only the descriptor is replaced and nothing is sent, so the parent's connection and its TLS session go on.

Locked files, and files and pipes that are only written to, stay shared. The worker's lock, the logs and any
queue to the parent depend on that.
"""

import fcntl
import gc
import logging
import logging.handlers
import os
import selectors
import socket
import stat
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

_STANDARD_STREAMS = (0, 1, 2)


def part_from_worker(own: Collection[int]) -> None:
    """Cut a new child of the worker off from the sockets, pipes and event loops that it inherited.

    If a handler forks later, the sockets of its children are replaced in the same way.
    """
    handlers = _log_handlers()
    kept = {*own, *map(_lambda_log, handlers)}
    _replace_sockets(lambda inherited: inherited.fileno() in kept)
    for handler in handlers:
        if isinstance(handler, logging.handlers.SocketHandler) and handler.sock:
            handler.sock.close()
            handler.sock = None  # or it would drop a record before it connected again
    _reopen_read_files()
    _end_read_pipes(own)
    _renew_event_loops()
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


def _end_read_pipes(kept: Collection[int]) -> None:
    """Replace each pipe that is open for reading with /dev/null.

    A pipe from a helper process is a connection too, and two readers would take each other's data.
    """
    with open(os.devnull, "rb", buffering=0) as ended:  # noqa: PTH123
        for number in list(_descriptors(stat.S_ISFIFO)):
            if number not in kept and fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                os.dup2(ended.fileno(), number, os.get_inheritable(number))


def _reopen_read_files() -> None:
    """Give each file that can be read a position of its own. Only Linux can."""
    for number in list(_descriptors(stat.S_ISREG)):
        with suppress(OSError):
            flags = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_SYNC)
            position = os.lseek(number, 0, os.SEEK_CUR)
            if not _must_stay_shared(number, flags, position):
                own = os.open(f"/proc/self/fd/{number}", flags)
                os.lseek(own, position, os.SEEK_SET)
                os.dup2(own, number, os.get_inheritable(number))
                os.close(own)


def _must_stay_shared(number: int, flags: int, position: int) -> bool:
    if flags & os.O_ACCMODE != os.O_RDWR:
        return flags & os.O_ACCMODE == os.O_WRONLY
    if not flags & os.O_APPEND and position == os.fstat(number).st_size:
        return True  # it is written in sequence, so processes with their own positions would overwrite it
    # A `flock`, as the worker's is, belongs to the open file. SQLite's locks belong to the parent alone.
    details = Path(f"/proc/self/fdinfo/{number}").read_text()
    return "FLOCK" in details or "OFDLCK" in details


def _renew_event_loops() -> None:
    """Give each asyncio loop its own list of watched sockets, its own wake-up pair and its own threads."""
    events = sys.modules.get("asyncio.selector_events")
    if events is None or not _has_epoll():  # the search below takes milliseconds
        return
    kinds = [events.BaseSelectorEventLoop]
    for kind in kinds:
        kinds += kind.__subclasses__()
    for loop in gc.get_referrers(*kinds):
        if type(loop) not in kinds or loop.is_closed() or loop.is_running():
            continue
        shared, loop._selector = loop._selector, selectors.DefaultSelector()
        for key in shared.get_map().values():
            if key.fd != loop._ssock.fileno():
                with suppress(OSError):  # a pipe that was put at its end cannot be watched
                    loop._selector.register(key.fileobj, key.events, key.data)
        for inherited in (shared, loop._ssock, loop._csock):
            inherited.close()
        loop._make_self_pipe()
        loop._default_executor = None


def _has_epoll() -> bool:
    for number in _descriptors(lambda _: True):
        with suppress(OSError):
            if "eventpoll" in str(Path(f"/proc/self/fd/{number}").readlink()):
                return True
    return False
