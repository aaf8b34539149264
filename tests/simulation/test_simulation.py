"""The quick batch. `make simulate` plays a long one, and `tests/mutations.py` shows that it can fail."""

import os
import subprocess
import sys
from collections import Counter

from mutations import PACKAGE, ROOT
from simulation.faults import RATES_MAX
from simulation.history import History
from simulation.scheduler import Broken

QUICK_BATCH = 300


def played(seed):
    try:
        return History(seed).play()
    except (Broken, Exception) as fault:
        raise AssertionError(f"{fault}\nReplay it with: make simulate FIRST={seed} COUNT=1") from fault


def test_every_promise_holds_under_every_kind_of_fault():
    met = sum((played(seed).weather.counts for seed in range(QUICK_BATCH)), Counter())
    assert met.keys() >= {*RATES_MAX, "stale index", "repeated wake-up", "deploy", "publish", "damaged run"}


def test_a_seed_gives_one_history_whatever_was_played_before():
    first = [played(seed).store.logs for seed in range(12)]
    assert [played(seed).store.logs for seed in reversed(range(12))] == first[::-1]
    assert played(1000).store.logs != first[0]  # the same program


def test_a_seed_gives_one_history_in_any_process():
    script = "from simulation.history import History as H; print([H(n).play().store.logs for n in range(25)])"

    def logs(hash_seed):
        path = os.pathsep.join([str(PACKAGE.parent), str(ROOT / "tests")])
        environment = os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-c", script], env=environment)

    assert logs("1") == logs("2")
