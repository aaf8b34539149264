"""Stands in for Lambda: each invocation has a process to itself, which stays warm for the next."""

import json
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import NamedTuple

from tickseal.engine.execution.processes import Reaper, kill_tree
from tickseal.errors import InvalidInput, NotFound
from tickseal.sandbox.plan import FunctionSpec, Plan
from tickseal.sandbox.runtime import FAILED, error_payload

PAYLOAD_BYTES_MAX = 6 * 2**20  # Lambda's, each way
CONTAINERS_MAX = 6  # of each function, as they all share one machine
START_SECONDS_MAX = 60

Log = Callable[[str, str], None]  # takes a line's source, and the line


class Outcome(NamedTuple):
    has_failed: bool
    payload: bytes


class _Lost(Exception):
    """The container cannot be used again. The arguments are Lambda's type and message for that."""


class _Container:
    def __init__(self, spec: FunctionSpec, project: Path, environment: dict[str, str], log: Log) -> None:
        self.pipe, theirs = Pipe()
        arguments = [str(theirs.fileno()), spec.handler, str(spec.code), str(project)]
        with theirs:
            # A new program and not a fork, as the sandbox has threads.
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tickseal.sandbox.runtime", *arguments],
                cwd=project,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=self._relay, args=(spec.label, log), daemon=True).start()

    def exchange(self, timeout_s: int, *messages: bytes) -> Outcome:
        try:
            for message in messages:
                self.pipe.send_bytes(message)
            if not self.pipe.poll(timeout_s):
                raise _Lost("Sandbox.Timedout", f"Task timed out after {timeout_s} seconds")
            reply = self.pipe.recv_bytes()
        except (EOFError, OSError):
            raise _Lost("Runtime.ExitError", "The function's process ended") from None
        return Outcome(reply.startswith(FAILED), reply[1:])

    def _relay(self, label: str, log: Log) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                log(label, line.decode(errors="replace").rstrip())


class Functions:
    def __init__(
        self,
        plan: Plan,
        project: Path,
        environment: Callable[[FunctionSpec], dict[str, str]],
        reaper: Reaper,
        log: Log,
    ) -> None:
        self._specs = {spec.arn: spec for spec in plan.functions}
        self._targets = [*self._specs, *plan.aliases]
        self._project = project
        self._environment = environment
        self._reaper = reaper
        self._log = log
        self._slots = {arn: threading.Semaphore(CONTAINERS_MAX) for arn in self._specs}
        self._lock = threading.Lock()  # guards the three below
        self._idle: dict[str, list[_Container]] = {arn: [] for arn in self._specs}
        self._live: set[_Container] = set()
        self._is_closed = False

    def warm_up(self) -> None:
        """So that code which cannot be imported is reported at once."""

        def warm(spec: FunctionSpec) -> None:
            try:
                self._rest(spec, self._started(spec))
            except _Lost as fault:
                raise InvalidInput(
                    f"The {spec.label} function cannot start from {spec.code}. {fault.args[1]}"
                ) from None

        pool = ThreadPoolExecutor()
        try:
            list(pool.map(warm, self._specs.values()))
        finally:
            pool.shutdown(wait=False)  # `close` ends those that are still starting

    def invoke(self, target: str, event: bytes) -> Outcome:
        """`target` is a function's name or ARN, with or without an alias."""
        arn = next((arn for arn in self._targets if target in (arn, arn.split(":", 6)[6])), None)
        if arn is None:
            raise NotFound(f"Function not found: {target}")
        spec = self._specs[":".join(arn.split(":")[:7])]
        try:
            with self._slots[spec.arn]:
                outcome = self._run(spec, arn, event)
        except _Lost as fault:
            outcome = Outcome(True, error_payload(*fault.args))
        if len(outcome.payload) > PAYLOAD_BYTES_MAX:
            outcome = Outcome(True, error_payload("Function.ResponseSizeTooLarge", "The reply is over 6 MiB"))
        if outcome.has_failed and not self._is_closed:
            self._log(spec.label, "error: {errorType}: {errorMessage}".format(**json.loads(outcome.payload)))
        return outcome

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            containers = list(self._live)
        for container in containers:
            self._end(container)

    def _run(self, spec: FunctionSpec, invoked_arn: str, event: bytes) -> Outcome:
        with self._lock:
            container = self._idle[spec.arn].pop() if self._idle[spec.arn] else None
        container = container or self._started(spec)
        context = {
            "function_name": spec.arn.rpartition(":")[2],
            "function_version": "$LATEST",
            "invoked_function_arn": invoked_arn,
            "memory_limit_in_mb": spec.memory_mb,
            "aws_request_id": str(uuid.uuid4()),
            "timeout_s": spec.timeout_s,
        }
        try:
            outcome = container.exchange(spec.timeout_s, json.dumps(context).encode(), event)
        except _Lost:
            self._end(container)
            raise
        self._rest(spec, container)
        return outcome

    def _started(self, spec: FunctionSpec) -> _Container:
        with self._lock:
            if self._is_closed:
                raise _Lost("Sandbox.Stopped", "The sandbox is stopping")
            container = _Container(spec, self._project, self._environment(spec), self._log)
            self._live.add(container)
            self._reaper.watch([each.process.pid for each in self._live])
        try:
            ready = container.exchange(START_SECONDS_MAX)
            if ready.has_failed:
                raise _Lost(*json.loads(ready.payload).values())
        except _Lost:
            self._end(container)
            raise
        return container

    def _rest(self, spec: FunctionSpec, container: _Container) -> None:
        with self._lock:
            self._idle[spec.arn].append(container)

    def _end(self, container: _Container) -> None:
        with self._lock:
            if container in self._live:
                self._live.remove(container)
                kill_tree(container.process.pid, thoroughly=True)
                self._reaper.watch([each.process.pid for each in self._live])
                container.process.wait()
