"""A worker's handler processes: starting them, ending them, and carrying frames to and from them."""

import math
import select
import time
from collections.abc import Iterator
from pathlib import Path

from tickseal.catalog.registry import Registry
from tickseal.engine.execution.handler_process import HandlerProcess
from tickseal.engine.execution.processes import Reaper
from tickseal.engine.execution.starters import Forker, Spawner, Starter
from tickseal.engine.execution.worker_lock import WorkerLock
from tickseal.run.attempts import Group


class Crew:
    def __init__(self, registry: Registry, locks: Path | None, *, spawns: bool) -> None:
        self._registry = registry
        self._locks = locks
        self._spawns = spawns
        self._held_lock: WorkerLock | None = None
        self._starter: Starter | None = None
        self._handlers = len(registry)
        self._reaper: Reaper | None = None
        self._by_socket: dict[int, HandlerProcess] = {}
        self._by_relay: dict[int, HandlerProcess] = {}  # those that have had a secret
        self._poll = select.poll()
        self.processes = self._by_socket.values()

    @property
    def lock(self) -> WorkerLock:
        """It is taken on first use, as most engines never tick."""
        self._held_lock = self._held_lock or WorkerLock(self._locks)
        return self._held_lock

    def outdated(self) -> list[HandlerProcess]:
        """The processes that lack a handler, as one has been registered since the last call of this."""
        if self._handlers == len(self._registry):
            return []
        self._handlers, self._starter = len(self._registry), None
        return list(self.processes)

    def start(self, group: Group | None) -> HandlerProcess:
        self._reaper = self._reaper or Reaper(spawns=self._spawns)
        if self._starter is None:
            registry = self._registry
            self._starter = Spawner(registry, self.lock.descriptors) if self._spawns else Forker(registry)
        process = HandlerProcess(self._starter, group)
        self._by_socket[process.channel.stream.fileno()] = process
        self._poll.register(process.channel.stream, select.POLLIN)
        self._tell_reaper()
        self.flush(process)
        return process

    def end(self, process: HandlerProcess, *, thoroughly: bool) -> int:
        """Kill it, and return its exit code."""
        code = process.child.end(thoroughly=thoroughly)
        process.relay.pass_on()
        self._stop_relaying(process.relay.reader.fileno())
        self._poll.unregister(process.channel.stream)
        del self._by_socket[process.channel.stream.fileno()]
        process.close()
        self._tell_reaper()
        return code

    def close(self) -> None:
        for process in list(self.processes):
            self.end(process, thoroughly=False)
        if self._reaper:
            self._reaper.end()
        if self._held_lock:
            self._held_lock.release()
        self._reaper = self._held_lock = self._starter = None

    def hide(self, process: HandlerProcess, secrets: list[str]) -> None:
        """Pass on what the process writes, with these masked."""
        process.relay.hide(secrets)
        self._by_relay[process.relay.reader.fileno()] = process
        self._poll.register(process.relay.reader, select.POLLIN)

    def flush(self, process: HandlerProcess) -> None:
        """Send what its socket takes now. `readable` sends the rest."""
        unsent_bytes = process.channel.unsent_bytes
        process.flush()
        if process.channel.unsent_bytes:
            self._poll.modify(process.channel.stream, select.POLLIN | select.POLLOUT)
            if process.channel.unsent_bytes < unsent_bytes:
                process.moved_at_s = time.monotonic()

    def readable(self, wait_s: float) -> Iterator[HandlerProcess]:
        """Wait up to that long for any socket or pipe to be ready, and give the processes that have news."""
        for descriptor, events in self._poll.poll(max(0, math.ceil(wait_s * 1000))):
            if process := self._by_socket.get(descriptor):
                if events & select.POLLOUT:
                    process.moved_at_s = time.monotonic()
                    self._poll.modify(descriptor, select.POLLIN)
                    self.flush(process)
                if events != select.POLLOUT:
                    yield process
            elif descriptor in self._by_relay and not self._by_relay[descriptor].relay.pass_on():
                self._stop_relaying(descriptor)

    def _stop_relaying(self, descriptor: int) -> None:
        if self._by_relay.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def _tell_reaper(self) -> None:
        if self._reaper:
            self._reaper.watch([process.child.pid for process in self.processes])
