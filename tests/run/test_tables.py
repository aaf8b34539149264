"""Every pair of states, and the events that the fold must refuse."""

from itertools import product

import pytest

from support.shop import program, sealed
from tickseal.errors import Corrupt
from tickseal.program.compiled import Program
from tickseal.run import fold, tables
from tickseal.run.events import SIGNERS
from tickseal.run.state import RunState

OUTCOMES = "succeeded polled deferred refused raised timed_out crashed expired"
LEGAL = {
    "RUN": [
        ("pending waiting", "running"),
        ("running", "waiting"),
        ("pending running waiting", "cancelling"),
        ("running waiting", "completed failed"),
        ("cancelling", "cancelled"),
    ],
    "STEP": [
        ("pending", "skipped"),
        ("pending waiting", "ready"),
        ("ready", "running"),
        ("ready running waiting", "waiting succeeded failed"),
        ("pending ready waiting", "cancelled"),
        ("succeeded", "compensated"),
    ],
    "ATTEMPT": [
        ("none polled deferred refused raised timed_out crashed expired", "leased"),
        ("leased", OUTCOMES),
    ],
}


@pytest.mark.parametrize("name", LEGAL)
def test_only_the_legal_pairs_of_states_pass(name):
    table = getattr(tables, name)
    legal = {pair for olds, news in LEGAL[name] for pair in product(olds.split(), news.split())}
    assert set(table) == {state for pair in legal for state in pair}
    for old, new in product(table, table):
        if (old, new) in legal:
            assert tables.moved(table, "It", old, new) == new
        else:
            with pytest.raises(Corrupt, match=f"cannot go from {old} to {new}"):
                tables.moved(table, "It", old, new)


def event(kind, step="a", **fields):
    return {"type": kind, "step": step, **fields}


def leased(lease=1, step="a"):
    return event("step_leased", step, lease=lease, until=9, worker="w", input_hash="h", idempotent=False)


def succeeded(**fields):
    return event("step_succeeded", port="success", output={"hash": "h", "value": {}}, **fields)


STARTED = event("run_started", actor="local:ada")
CANCELLED = [
    event("cancel_asked", compensate=True),
    event("step_cancelled"),
    event("run_ended", state="cancelled"),
]
IN_DOUBT = [leased(), event("step_waiting", reason="outcome_unknown", until=None, lease=1, outcome="crashed")]
REFUSED = {
    "starts twice": [STARTED],
    "which is not open": [leased(step="b")],
    "from leased to leased": [leased(), leased(2)],
    "not from its lease": [leased(), succeeded(lease=2, outcome="succeeded")],
    "without having run": [succeeded()],
    "from ready to skipped": [event("step_skipped")],
    "from running to cancelled": [leased(), event("step_cancelled")],
    "repeated while its outcome is unknown": [*IN_DOUBT, event("step_woken")],
    "was not in doubt": [event("resolved")],
    "matches no open request": [event("voted")],
    "cannot end as completed": [event("run_ended", state="completed")],
    "follows the end": [*CANCELLED, leased()],
}


def folded(events):
    flow = sealed(program("a: {uses: shop.get_order@1}", "b: {uses: shop.get_order@1, needs: a}"))
    state = RunState(Program(flow.document, flow.seal), None, "default", "r1")
    for each in [STARTED, *events]:
        fold.apply(state, each, 0)
    return state


@pytest.mark.parametrize("cause", REFUSED)
def test_the_fold_refuses_an_event_out_of_place(cause):
    *before, last = REFUSED[cause]
    state = folded(before)
    with pytest.raises(Corrupt, match=cause):
        fold.apply(state, last, 0)


def test_every_event_has_a_signer_and_a_rule():
    assert SIGNERS.keys() == fold._RULES.keys()
