"""Large graphs and long runs. Costs are counted, never timed."""

import json
import random
from pathlib import Path

import pytest

from support import tamper
from support.world import chain, on_sqlite, step, value, wait
from tickseal.store import sqlite_file

# Task graphs of real workflows, as {"parents": {TASK: [TASK]}}. Their licence keeps them out of this tree.
DAGS = Path(__file__).parents[3] / "shared" / "dags"


def check_each_task_runs_once_after_its_parents(world, parents):
    run = world.start({task: step(needs=needs) for task, needs in parents.items()})
    assert world.settle(run).state == "completed"
    called = world.steps_called()
    assert sorted(called) == sorted(parents)
    place = {task: number for number, task in enumerate(called)}
    leased, ended = ({e.step: e.seq for e in world.events(run, k)} for k in ("step_leased", "step_succeeded"))
    for task, needs in parents.items():
        assert all(place[parent] < place[task] and ended[parent] <= leased[task] for parent in needs)
    assert world.engine.audit_verify(run).ok


@pytest.mark.parametrize(
    ("name", "location"),
    [
        *((name, "sqlite") for name in ("srasearch", "atacseq", "1000genome", "montage")),
        *((name, "dynamodb") for name in ("srasearch", "atacseq")),
    ],
    indirect=["location"],
)
def test_a_real_graph_runs_each_task_once_after_its_parents(world, name):
    path = DAGS / f"{name}.json"
    if not path.exists():
        pytest.skip(f"There is no {path}.")
    check_each_task_runs_once_after_its_parents(world, json.loads(path.read_text())["parents"])


def test_a_generated_graph_runs_each_task_once_after_its_parents(world):
    draw = random.Random(2)
    tasks = [f"t{number}" for number in draw.sample(range(80), 80)]
    parents = {task: draw.sample(tasks[:at], min(at, draw.randint(0, 4))) for at, task in enumerate(tasks)}
    check_each_task_runs_once_after_its_parents(world, parents)


@on_sqlite
def test_a_chain_takes_one_commit_a_step(world, monkeypatch):
    run = world.start(chain(1000), output="${{ steps.s00999.output.n }}")
    statements, execute = [], sqlite_file.SqliteFile.execute

    def counted(file, sql, *values):
        statements.append(sql)
        return execute(file, sql, *values)

    monkeypatch.setattr(sqlite_file.SqliteFile, "execute", counted)
    assert world.tick().steps == 1000
    assert statements.count("COMMIT") == 1001  # the first lease, then each result with the next lease
    assert world.engine.status(run).output == 1000


@pytest.mark.parametrize("location", ["dynamodb"], indirect=True)
def test_a_chain_takes_one_write_unit_a_step(world, aws):
    world.start(chain(50))
    with aws.meter() as meter:
        world.tick()
    writes = [request for request in meter.requests if request.write_units]
    assert len(writes) == 51
    assert {(request.operation, request.write_units) for request in writes[:-1]} == {("PutItem", 1)}


@on_sqlite
def test_snapshot_bytes_stay_linear_when_every_output_is_kept(world):
    def snapshot_bytes(width):
        steps = {f"v{number}": value("x" * 200) for number in range(width)}
        run = world.start(steps, output=[f"${{{{ steps.{name}.port }}}}" for name in steps])
        assert world.settle(run).state == "completed"
        hashes = [entry.details["hash"] for entry in world.events(run, "snapshot_taken")]
        return sum(len(world.store.blob("default", name)) for name in hashes)

    assert 0 < snapshot_bytes(4000) < 6 * snapshot_bytes(1000)  # quadratic growth would give 16


def test_resuming_does_not_read_the_history(world, monkeypatch):
    steps = {name: body | {"with": {"text": "x" * 7000}} for name, body in chain(50).items()}
    run = world.start(steps | {"hold": wait("go", ["s00049"]), "last": step(needs=["hold"])})
    world.tick()
    assert len(tamper.records(world, run)) > 50
    seen, read = set(), type(world.store).read

    def counted(*arguments):
        for page in read(*arguments):
            seen.update(record.seq for record in page)
            yield page

    monkeypatch.setattr(type(world.store), "read", counted)
    world.restart()
    world.engine.signal(run, "go")
    world.tick()
    assert world.steps_called()[-1] == "last"
    assert min(seen) >= 40
