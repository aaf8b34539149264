"""Shows where tickseal's time goes in each shape of `make bench`, in its faster way.

    python benchmarks/floors.py

It times the calls that keep the promises: SQLite's, with its syncs, and the signatures. The rest of the
worker's CPU time is Python: deciding, folding, encoding and scheduling. Each figure is a median of five.
"""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from statistics import median
from typing import Any

from on_tickseal import Contender
from trial import run_checked, warm_up
from work import LOADS

from tickseal.journal.keys import PublicKeys, Signer
from tickseal.store.sqlite_file import SqliteFile

ROUNDS = 5
WAYS = {
    "calls": "async",
    "turns": "loop",
    "children": "async",
    "runs": "async",
    "chain": "plain",
    "fan_out": "async",
}
PARTS = ("In all", "SQLite", "Signatures", "Python")

spent: Counter[str] = Counter()


def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        began, cpu = time.perf_counter(), time.thread_time()
        try:
            return function(*arguments)
        finally:
            spent["Python"] -= time.thread_time() - cpu
            spent[part] += time.perf_counter() - began

    return call


def parts_of(task: str) -> Counter[str]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        contender = Contender(Path(folder), {WAYS[task]})
        warm_up(contender, LOADS[task].shape)
        run, parts = contender.run, Counter[str]()

        def measured(run_ids: list[str]) -> Any:
            spent.clear()
            cpu, outputs = time.thread_time(), run(run_ids)
            parts.update(spent)
            parts["Python"] += time.thread_time() - cpu
            return outputs

        contender.run = measured
        parts["In all"] = run_checked(contender, LOADS[task], "timed")
        contender.close()
    return parts


if __name__ == "__main__":
    SqliteFile.execute = timed("SQLite", SqliteFile.execute)
    Signer.sign, PublicKeys.verify = timed("Signatures", Signer.sign), timed("Signatures", PublicKeys.verify)
    print(f"| Shape, in ms | {' | '.join(PARTS)} |\n|---|{'--:|' * len(PARTS)}")
    for name in WAYS:
        rounds = [parts_of(name) for _ in range(ROUNDS)]
        cells = (f"{median(each[part] for each in rounds) * 1000:,.0f}" for part in PARTS)
        print(f"| `{name}` | {' | '.join(cells)} |")
