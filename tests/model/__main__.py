"""Plays a batch of random programs on the engine and on the model, and goes on past those that disagree.

    PYTHONPATH=tests python -m model FIRST COUNT [--processes 2]

A batch of one also prints its programs, and all that the provider and the person saw.
"""

import argparse
import sys
import time
import traceback
from collections import Counter
from itertools import groupby
from multiprocessing import Pool

import yaml

from model.chain import Chain
from model.diary import Disagreement

REPORT_EVERY = 1000


def play(seed, inspect=False):
    """The seed, its fault if it has one, and its counts."""
    chain, fault = Chain(seed), None
    try:
        chain.play()
    except Exception as error:
        fault = str(error) if isinstance(error, Disagreement) else traceback.format_exc()
    if inspect:
        show(chain)
    return seed, fault, chain.counts


def show(chain):
    for run_id, edits, programs in chain.story:
        print(f"# {run_id}, after the edits {edits}")
        print(yaml.safe_dump_all(programs, default_flow_style=None, sort_keys=False, width=200))
    for run_id, step, event in chain.diary.in_order:
        print(run_id, step, event)
    for status in chain.diary.statuses.values():
        print(
            status.run_id,
            status.state,
            {name: step.port or step.state for name, step in status.steps.items()},
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m model", description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many programs to play")
    parser.add_argument("--processes", type=int, default=1, help="how many to play at a time")
    options = parser.parse_args()
    totals, failed, began = Counter(), [], time.monotonic()
    with Pool(options.processes) as pool:
        seeds = range(options.first, options.first + options.count)
        results = [play(options.first, inspect=True)] if options.count == 1 else pool.imap(play, seeds, 5)
        for played, (seed, fault, counts) in enumerate(results, 1):
            totals.update(counts)
            if fault:
                failed.append(seed)
                print(
                    f"Seed {seed} fails. {fault}\nInspect it with: make model FIRST={seed} COUNT=1",
                    flush=True,
                )
            if played % REPORT_EVERY == 0 or played == options.count:
                print(
                    f"{played:,} programs, {len(failed)} failed, {time.monotonic() - began:.0f} s", flush=True
                )
    for group, names in groupby(sorted(totals), lambda name: name.partition(": ")[0]):
        print(f"{group}:", ", ".join(f"{name.partition(': ')[2]} {totals[name]:,}" for name in names))
    return f"These seeds fail: {failed}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
