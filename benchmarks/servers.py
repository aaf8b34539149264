"""Starts the server of a peer that has one, on free loopback ports, with its data in the current folder."""

import os
import socket
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from http.client import HTTPConnection
from pathlib import Path

Variables = dict[str, str]  # what a trial needs in its environment to find the server
START_S_MAX = 60
# The program itself. The command that npm links starts it from Node.js, whose memory is not Restate's.
RESTATE_PROGRAM = "restate/node_modules/@restatedev/restate-server-*/bin/restate-server"


def server_for(engine: str, way: str) -> AbstractContextManager[Variables]:
    if engine == "restate":
        return restate(way)
    return temporal() if engine == "temporal" else nullcontext({})


@contextmanager
def restate(way: str) -> Iterator[Variables]:
    program = next(Path(sys.prefix).glob(RESTATE_PROGRAM), None)
    if program is None:
        sys.exit("Restate's server is not installed. Run `make bench`, or leave it out with --engines.")
    node, admin, ingress = free_ports(3)
    options = f"""--bind-ip 127.0.0.1 --advertised-host 127.0.0.1 --bind-port {node} --listen-mode tcp
        --base-dir restate-data --no-logo --log-filter error"""
    if "one-partition" in way:  # in place of 24, so that more steps share each sync of its log
        options += " --default-num-partitions 1"
    command = [str(program), *options.split()]
    # Nothing is inherited, so that no setting of the caller's changes the server.
    variables = {
        "DO_NOT_TRACK": "true",
        "RESTATE_ADMIN__BIND_ADDRESS": f"127.0.0.1:{admin}",
        "RESTATE_INGRESS__BIND_ADDRESS": f"127.0.0.1:{ingress}",
    }
    config = tomllib.loads(subprocess.check_output([*command, "--dump-config"], env=variables, text=True))
    if (
        config["bifrost"]["default-provider"] != "replicated"
        or config["log-server"]["rocksdb-disable-wal-fsync"]
    ):
        sys.exit("This Restate server may not sync each commit. Use the version that `make bench` installs.")

    def is_ready() -> bool:
        return answers(admin, "/deployments") and answers(ingress, "/restate/health")

    with running(command, variables, is_ready) as found:
        yield found | {
            "BENCH_RESTATE_ADMIN": f"http://127.0.0.1:{admin}",
            "BENCH_RESTATE_INGRESS": f"http://127.0.0.1:{ingress}",
        }


@contextmanager
def temporal() -> Iterator[Variables]:
    (port,) = free_ports(1)
    address = f"127.0.0.1:{port}"
    Path("address").write_text(address)
    command = f"""temporal server start-dev --headless --ip 127.0.0.1 --port {port} --db-filename db
        --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL --log-level never"""
    ask = f"temporal operator namespace describe --namespace default --address {address}"

    def is_ready() -> bool:
        return subprocess.run(ask.split(), capture_output=True, check=False).returncode == 0

    with running(command.split(), dict(os.environ), is_ready) as found:
        yield found


@contextmanager
def running(command: list[str], variables: Variables, is_ready: Callable[[], bool]) -> Iterator[Variables]:
    """Start a server and wait until it is ready. It is killed at the end, since its data is thrown away."""
    log = Path("server.log")
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=variables, stdout=output, stderr=output) as server,
    ):
        try:
            deadline_s = time.monotonic() + START_S_MAX
            while not is_ready():
                if server.poll() is not None or time.monotonic() > deadline_s:
                    name = Path(command[0]).name
                    sys.exit(f"{log.read_text()}\n{name} did not start. Leave it out with --engines.")
                time.sleep(0.1)
            yield {"BENCH_SERVER": str(server.pid)}
        finally:
            server.kill()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:  # all are held at once, so that they differ
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def answers(port: int, path: str) -> bool:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except OSError:
        return False
