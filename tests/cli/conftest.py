"""A project folder, and the command line in it: in this process for speed, or in a process of its own."""

import io
import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tickseal import Engine
from tickseal.api.http import handle
from tickseal.api.server import serving
from tickseal.cli import main
from tickseal.operations.engine import local_identity


class Result(NamedTuple):
    code: int
    out: str
    err: str


class Cli:
    def __init__(self, capfd, monkeypatch):
        self._capfd = capfd
        self._monkeypatch = monkeypatch
        self.processes = []

    def __call__(self, line, *more, stdin=b"", code=0):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        sys.modules.pop("handlers", None)
        result = Result(main([*shlex.split(line), *more]), *self._capfd.readouterr())
        assert result.code == code, result
        return result

    def json(self, line, *more, **options):
        return json.loads(self(line, *more, "--json", **options).out)

    def spawn(self, line, *python_flags, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [sys.executable, *python_flags, "-m", "tickseal", *shlex.split(line)]
        self.processes.append(subprocess.Popen(command, text=True, **pipes | options))
        return self.processes[-1]

    def program(self, *uses, text="${{ input.text }}", **keys):
        """Writes flow.yaml: a chain of the steps a, b, c, which are all given one text."""
        names = "abc"[: len(uses)]
        steps = {
            name: {"uses": f"{kind}@1", "needs": list(names[:place][-1:]), "with": {"text": text}, **keys}
            for place, (name, kind) in enumerate(zip(names, uses, strict=True))
        }
        schema = {"type": "object", "properties": {"text": {"type": "string", "default": "hi"}}}
        output = {"text": f"${{{{ steps.{names[-1]}.output.text }}}}"}
        self.write({"name": "flow", "input": schema, "steps": steps, "output": output})

    def write(self, program):
        Path("flow.yaml").write_text(json.dumps(program, indent=1))

    def calls(self):
        return Path("calls.txt").read_text().split() if Path("calls.txt").exists() else []

    def wait_for_call(self):
        give_up_at = time.monotonic() + 60
        while not self.calls():
            assert time.monotonic() < give_up_at
            time.sleep(0.01)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    for name in [name for name in os.environ if name.startswith("TICKSEAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    # The repository's own `handlers` package, if a test has loaded it, comes back afterwards.
    monkeypatch.setitem(sys.modules, "handlers", None)
    shutil.copy(Path(__file__).with_name("project_handlers.py"), "handlers.py")
    Path("tickseal.toml").write_text('handlers = "handlers:registry"\n')
    cli = Cli(capfd, monkeypatch)
    cli.program("t.echo", "t.echo")
    yield cli
    for process in cli.processes:
        with process:
            process.kill()
    sys.modules["handlers"] = None


@pytest.fixture
def on_each_store(cli, location, monkeypatch):
    monkeypatch.setenv("TICKSEAL_STORE", location)
    if location.startswith("dynamodb:"):  # a shared store has no owner, so someone must be named
        with Path("tickseal.toml").open("a") as file:
            file.write(f'people.me.local = "{local_identity().partition(":")[2]}"\n')
            file.write('approvals.T2 = {approvers = ["me"], self_approval = true}\n')


@pytest.fixture
def api(cli, tmp_path, capfd):
    """A stack on stack.db that ticks before each request, as if it had been woken."""
    registry = runpy.run_path("handlers.py")["registry"]
    capfd.readouterr()
    Path("layout.yaml").write_text("{nodes: {a: {x: 1, y: 2}}, viewport: {x: 0, y: 5, zoom: 2}}")
    with Engine.open(tmp_path / "stack.db", registry) as engine:

        def app(request):
            engine.run_workflow_tick()
            return handle(engine, None, request._replace(actor=engine.actor))

        with serving(app) as server:
            yield server.url
