"""What a handler's process shares with the worker, and what one call leaves to the next."""

import asyncio
import contextvars
import decimal
import fcntl
import importlib
import logging.handlers
import multiprocessing
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from types import SimpleNamespace
from typing import Any

import pytest
from pydantic import BaseModel

from support.world import Args, eventually, on_sqlite, step, waits
from tickseal import Permanent, RetryAfter

pytestmark = on_sqlite


class Anything(BaseModel):
    v: Any = None


def register(world, act, idempotent=True):
    """`act` is given the step's `n`, and may be async."""

    async def awaited(coroutine):
        return Anything(v=await coroutine)

    @world.registry.handler("t.own", version=1, effect="external", tier="T1", idempotent=idempotent)
    def own(args: Args, ctx) -> Anything:
        answer = act(args.n)
        return awaited(answer) if asyncio.iscoroutine(answer) else Anything(v=answer)


def in_turn(world, act, calls=2):
    """What each of several calls gave, one after another."""
    register(world, act)
    ends = [world.run({"a": step("t.own@1", keys={"retry": {"attempts": 1}}, n=n)}) for n in range(calls)]
    assert [end.error for end in ends] == [None] * calls
    return [end.steps["a"].output["v"] for end in ends]


@pytest.fixture
def echo():
    class Echo(socketserver.BaseRequestHandler):
        def handle(self):
            while data := self.request.recv(100):
                self.request.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server.server_address
        server.shutdown()


def test_an_inherited_connection_is_at_its_end_and_the_workers_goes_on(world, echo):
    with socket.create_connection(echo) as connection:
        connection.sendall(b"for the worker")
        assert in_turn(world, lambda _: connection.recv(100).decode(), 1) == [""]
        assert connection.recv(100) == b"for the worker"


def test_a_helper_process_of_the_workers_answers_no_handler(world):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as helper:
        helper.stdin.write(b"for the worker")
        assert in_turn(world, lambda _: helper.stdout.read(100).decode(), 1) == [""]
        assert helper.stdout.read(100) == b"for the worker"
        helper.kill()


def test_a_call_that_forks_shares_no_connection_with_its_child(world, echo):
    def act(_):
        connection, (ours, theirs) = socket.create_connection(echo), multiprocessing.Pipe()
        connection.sendall(b"for the call")
        multiprocessing.get_context("fork").Process(target=lambda: theirs.send(connection.recv(100))).start()
        return ours.recv() or [b"", connection.recv(100)]

    assert in_turn(world, act, 1) == [["", "for the call"]]


def test_datagrams_still_arrive_from_a_socket_of_the_handlers_own(world):
    with socket.socket(type=socket.SOCK_DGRAM) as server, socket.socket(type=socket.SOCK_DGRAM) as metrics:
        server.bind(("127.0.0.1", 0))
        metrics.connect(server.getsockname())
        in_turn(world, lambda _: metrics.send(b"count"), 1)
        data, sender = server.recvfrom(100)
        assert (data, sender == metrics.getsockname()) == (b"count", False)


def test_logs_that_go_to_a_socket_still_arrive(world, monkeypatch):
    runtime, sink = socket.socketpair()  # as Lambda may give its runtime
    with runtime, sink, socket.create_server(("127.0.0.1", 0)) as collector:
        collector.settimeout(20)
        framed, remote = logging.Handler(), logging.handlers.SocketHandler(*collector.getsockname())
        framed.log_sink = SimpleNamespace(fd=sink.fileno())
        framed.emit = lambda record: sink.send(record.msg.encode())
        remote.createSocket()
        collector.accept()[0].close()
        monkeypatch.setattr(logging.getLogger("own"), "handlers", [framed, remote])
        in_turn(world, lambda _: logging.getLogger("own").error("paid"), 1)
        remote.close()
        with collector.accept()[0] as own:
            assert (runtime.recv(100), b"paid" in own.recv(1000)) == (b"paid", True)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can open a descriptor anew.")
def test_an_inherited_file_is_read_from_a_position_of_its_own(world, tmp_path):
    (tmp_path / "rows").write_text("abc")
    with (tmp_path / "rows").open("rb", buffering=0) as file:
        file.read(1)
        assert in_turn(world, lambda _: file.read(), 1) == ["bc"]
        assert file.read() == b"bc"


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can open a descriptor anew.")
@pytest.mark.parametrize(
    ("mode", "start", "is_locked", "is_shared"),
    [("r+b", 1, False, False), ("a+b", 3, False, False), ("r+b", 3, False, True), ("r+b", 1, True, True)],
)
def test_a_writable_file_has_its_own_position_unless_locked_or_written_in_sequence(
    world, tmp_path, mode, start, is_locked, is_shared
):
    (tmp_path / "rows").write_text("abc")
    with (tmp_path / "rows").open(mode, buffering=0) as file:
        file.seek(start)
        if is_locked:
            fcntl.flock(file, fcntl.LOCK_EX)
        assert in_turn(world, lambda _: [file.tell(), file.write(b"x")], 1) == [[start, 1]]
        assert file.tell() == start + is_shared


def test_an_inherited_event_loop_works_in_the_handler_and_in_the_worker(world):
    async def work():
        return await asyncio.wait_for(asyncio.to_thread(threading.Event().wait, 0.01), 20)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(work())
    assert in_turn(world, lambda _: loop.run_until_complete(work())) == [False, False]
    assert loop.run_until_complete(work()) is False
    loop.close()


@pytest.mark.parametrize("left", ["executor", "stdout", "path", "limiter"])
def test_nothing_that_a_call_shut_or_took_fails_the_next(world, left):
    limiter = asyncio.Semaphore(1)

    async def act(_):
        loop = asyncio.get_running_loop()
        await asyncio.to_thread(print, end="")
        seen = [limiter.locked(), "customer" in sys.path]
        if left == "executor":
            await loop.shutdown_default_executor()
        elif left == "stdout":
            sys.stdout.close()
        elif left == "path":
            sys.path.append("customer")
        else:
            await limiter.acquire()
            loop.call_later(60, limiter.release)
        return seen

    assert in_turn(world, act) == [[False, False]] * 2


def test_no_process_starts_with_a_module_that_another_thread_has_half_imported(world, tmp_path, monkeypatch):
    (tmp_path / "slow_module.py").write_text("import sys\nsys.fork_waits.wait(20)\nREADY = True\n")
    # The import goes on only once the worker has paused for it.
    monkeypatch.setattr(sys, "fork_waits", threading.Event(), raising=False)
    pausing = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: sys.fork_waits.set())
    monkeypatch.setattr("tickseal.engine.execution.processes.time", pausing)
    monkeypatch.syspath_prepend(tmp_path)
    register(world, lambda _: hasattr(sys.modules["slow_module"], "READY"))
    run = world.start({"a": step("t.own@1")})
    threading.Thread(target=importlib.import_module, args=["slow_module"]).start()
    eventually(lambda: "slow_module" in sys.modules)
    assert world.ticked(run).steps["a"].output == {"v": True}
    del sys.modules["slow_module"]


def test_an_async_connection_outlives_a_call(world, echo):
    streams = []

    async def act(n):
        streams.extend(streams or await asyncio.open_connection(*echo))
        streams[1].write(b"%d" % n)
        return [await streams[0].read(1), streams[1].get_extra_info("sockname")]

    first, second = in_turn(world, act)
    assert (first[0], second) == ("0", ["1", first[1]])


@pytest.mark.parametrize("left", ["task", "stubborn task", "timer"])
def test_nothing_that_a_call_left_on_the_loop_acts_in_a_later_call(world, tmp_path, left):
    later, acted, tasks = tmp_path / "later", tmp_path / "acted", []

    def look():
        if later.exists():
            acted.touch()
        asyncio.get_running_loop().call_later(0.001, look)

    async def watch():
        try:
            while not later.exists():
                await asyncio.sleep(0.001)
            acted.touch()
        except asyncio.CancelledError:
            if left == "stubborn task":
                await watch()

    async def act(n):
        if n:
            later.touch()
        elif left == "timer":
            look()
        else:
            tasks.append(asyncio.create_task(watch()))
        await asyncio.sleep(0.02)
        return os.getpid()

    first, second = in_turn(world, act)
    assert (acted.exists(), first == second) == (False, False)


def test_no_call_leaves_its_settings_to_the_next(world, tmp_path):
    customer = contextvars.ContextVar("customer", default=None)

    def act(_):
        seen = [os.getpid(), os.path.abspath("."), os.getenv("CUSTOMER"), os.getenv("PATH"), os.umask(0o777)]  # noqa: PTH100
        seen += [customer.get(), decimal.getcontext().prec, socket.getdefaulttimeout(), sys.stdout is None]
        seen.append(signal.signal(signal.SIGALRM, signal.SIG_IGN) == signal.SIG_DFL)
        seen.append(logging.root.manager.disable)
        logging.disable()
        os.chdir(tmp_path)
        os.environ["CUSTOMER"] = "a"
        del os.environ["PATH"]
        customer.set("a")
        decimal.getcontext().prec = 2
        socket.setdefaulttimeout(1)
        sys.stdout = None
        return seen

    first, second = in_turn(world, act)
    assert first == second


def test_what_a_handler_printed_outlives_its_process(world, capfd, monkeypatch):
    def act(_):
        print("half a line", end="")
        os.kill(os.getpid(), signal.SIGKILL)

    register(world, act, idempotent=False)
    with open(1, "w", closefd=False) as buffered:
        monkeypatch.setattr(sys, "stdout", buffered)
        assert waits(world.ticked(world.start({"a": step("t.own@1")}))) == {"a": "outcome_unknown"}
        monkeypatch.undo()
    assert capfd.readouterr().err == "half a line"


@pytest.mark.parametrize(
    ("faults", "outcome", "kind"),
    [
        ([Permanent("closed")], "refused", "permanent"),
        ([RetryAfter(5, "closed"), RetryAfter(9)], "deferred", "retry_after"),
        ([RetryAfter(5), ExceptionGroup("inner", [Permanent("closed")])], "refused", "permanent"),
        ([Permanent("no"), Permanent("closed", may_have_acted=True)], "refused", "output"),
        ([Permanent("no"), OSError("closed")], "raised", "exception"),
        ([RetryAfter(5), OSError("closed")], "raised", "exception"),
    ],
)
def test_a_task_group_ends_as_its_members_say(world, faults, outcome, kind):
    async def fail(fault):
        raise fault

    async def act(_):
        async with asyncio.TaskGroup() as group:
            for fault in faults:
                group.create_task(fail(fault))

    register(world, act)
    run = world.start({"a": step("t.own@1")})
    world.tick()
    [attempt] = world.engine.attempts(run, "a")
    assert (attempt.outcome, attempt.error.kind, "closed" in attempt.error.message) == (outcome, kind, True)
