"""Times tickseal beside its peers, and prints a Markdown table. Progress goes to standard error.

make bench BENCH="[ROUNDS] [--only ROWS] [--engines ENGINES] [--plot] [--ways] [--without-temporal]"

Every trial has a new process and a new store, under TMPDIR, which must be on a real disk. Imports,
publishing or compiling, and a warm-up of ten small runs come before the clock starts, except in the row that
times a process's start. The clock runs from the first start until the last run has durably ended. Memory is
taken after the 200 runs. Linux only, for the proportional set size.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import chdir
from itertools import product
from pathlib import Path

import report
import trial
from report import ROWS, Series
from servers import server_for
from ways import WAYS

Results = dict[tuple[str, str, str], list[float]]  # by row, engine and way, with a value for each round
TRIAL_S_MAX = 600
PLOT = Path(__file__).resolve().parents[1] / "docs/performance.svg"


def measure(engine: str, way: str, task: str) -> dict[str, float]:
    """Run one trial, and give its figures by row."""
    print(f"{engine} {task} ({way})", end=": ", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), server_for(engine, way) as variables:
        if task == "restart":
            trial.crash(engine, way)
        ended = subprocess.run(
            [sys.executable, trial.__file__, engine, way, task],
            env=os.environ | variables | {"BENCH_SPAWNED_S": str(time.monotonic())},
            stdout=subprocess.PIPE,
            timeout=TRIAL_S_MAX,
            check=False,
        )
    if ended.returncode:
        sys.exit(f"The trial of {engine} failed, so there is no table.")
    figures = json.loads(ended.stdout)
    print(f"{figures[task]:,.3f} {ROWS[task].unit}", file=sys.stderr)
    return figures


def compare(rounds: int, rows: list[str], engines: list[str], tries_every_way: bool) -> Results:
    """Run the trials. Each round starts with another engine, so that none is always first."""
    tasks = dict.fromkeys("runs" if row == "memory" else row for row in rows)
    results: Results = defaultdict(list)
    for number in range(rounds):
        first = number % len(engines)
        for task, engine in product(tasks, engines[first:] + engines[:first]):
            if engine == "temporal" and number > 0:  # its one round takes longer than all the others
                continue
            ways = WAYS[engine].get(task, [])
            for way in ways if tries_every_way or engine == "tickseal" else ways[:1]:
                for row, figure in measure(engine, way, task).items():
                    results[row, engine, way].append(figure)
    return results


def shown(results: Results, row: str, engine: str) -> list[Series]:
    """What the table shows of an engine in a row: every way of tickseal's, or a peer's best."""
    ways = [Series(engine, key[2], values) for key, values in results.items() if key[:2] == (row, engine)]
    if engine == "tickseal":
        return ways
    ways.sort(key=lambda series: series.median)
    if ways[1:]:
        print(engine, row, *(f"{series.way}={series.median:.3f}" for series in ways), file=sys.stderr)
    return ways[:1]


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    """A parser of names with commas between them, which gives them in the order of `known`."""

    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is unknown. Choose from: {', '.join(known)}.")
        return [name for name in known if name in names]

    return parse


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time tickseal beside its peers.")
    parser.add_argument("rounds", nargs="?", type=int, default=3)
    parser.add_argument("--only", type=some_of(ROWS), default=list(ROWS), help=f"some of {','.join(ROWS)}")
    parser.add_argument("--engines", type=some_of(WAYS), help=f"some of {','.join(WAYS)}")
    parser.add_argument("--plot", action="store_true", help="write docs/performance.svg too")
    parser.add_argument("--ways", action="store_true", help="run each peer in every way, and keep its best")
    parser.add_argument("--without-temporal", action="store_true", help="even if it is on the PATH")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("At least 1 round is needed.")
    has_temporal = shutil.which("temporal") and not options.without_temporal
    if options.engines is None:
        options.engines = [engine for engine in WAYS if engine != "temporal" or has_temporal]
    elif "temporal" in options.engines and not has_temporal:
        parser.error("To time Temporal, put `temporal` on the PATH and do not pass --without-temporal.")
    return options


def main() -> None:
    options = parse_options()
    os.environ["LANGSMITH_TRACING"] = os.environ["LANGSMITH_TRACING_V2"] = "false"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # pip compiled the peers, but not an editable tickseal
    results = compare(options.rounds, options.only, options.engines, options.ways)
    if not results:
        sys.exit("None of these engines is timed in these rows. Choose others with --engines or --only.")
    figures = {
        row: [series for engine in options.engines for series in shown(results, row, engine)]
        for row in options.only
    }
    print(report.table(figures))
    if options.plot:
        PLOT.write_text(report.plot({row: series for row, series in figures.items() if series}))


if __name__ == "__main__":
    main()
