"""Every pair of states, and the events that the fold must refuse."""

from itertools import product

import pytest
from msgspec import Raw

from support.shop import program
from support.transcripts import begun
from tickseal.errors import Corrupt
from tickseal.run import events, fold, tables
from tickseal.run.events import (
    CancelAsked,
    CompensableRecalled,
    CompensationBegun,
    Event,
    Resolved,
    RunEnded,
    StepCancelled,
    StepLeased,
    StepSkipped,
    StepSucceeded,
    StepWaiting,
    StepWoken,
    Voted,
)
from tickseal.run.paths import parse
from tickseal.run.refs import Inline

OUTCOMES = "succeeded polled deferred refused raised timed_out crashed expired displaced cancelled"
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
        ("none polled deferred refused raised timed_out crashed expired displaced", "leased"),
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


A = parse("a")
EMPTY = Inline("h", Raw(b"{}"))


def leased(lease=1, step=A):
    return StepLeased(step, lease, 9, "h", "w", "code", False)


def succeeded(**fields):
    return StepSucceeded(A, "success", EMPTY, **fields)


def begin():
    return begun(program("a: {uses: shop.get_order@1}", "b: {uses: shop.get_order@1, needs: a}"))


CANCELLED = [CancelAsked(compensate=True), StepCancelled(A), RunEnded("cancelled")]
IN_DOUBT = [leased(), StepWaiting(A, "outcome_unknown", None, lease=1, outcome="crashed")]
REFUSED = {
    "starts twice": [begin().run.started],
    "which is not open": [leased(step=parse("b"))],
    "from leased to leased": [leased(), leased(2)],
    "not from its lease": [leased(), succeeded(lease=2, outcome="succeeded")],
    "without having run": [succeeded()],
    "from ready to skipped": [StepSkipped(A)],
    "from running to cancelled": [leased(), StepCancelled(A)],
    "repeated while its outcome is unknown": [*IN_DOUBT, StepWoken(A)],
    "was not in doubt": [Resolved(A, "retry", "local:ada")],
    "matches no open request": [Voted(A, None, "approved", "lead", "local:lead", 1, "", EMPTY)],
    "cannot be compensated here": [CANCELLED[0], StepCancelled(A), CompensationBegun(A)],
    "recalled out of turn": [CompensableRecalled([], None)],
    "cannot end as completed": [RunEnded("completed")],
    "follows the end": [*CANCELLED, leased()],
}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_fold_refuses_an_event_out_of_place(cause):
    state, (*before, last) = begin(), REFUSED[cause]
    for event in before:
        fold.apply(state, event, 0)
    with pytest.raises(Corrupt, match=cause):
        fold.apply(state, last, 0)


def test_every_event_has_a_rule():
    declared = {kind for kind in vars(events).values() if isinstance(kind, type) and issubclass(kind, Event)}
    assert {kind for kind in declared if not kind.__subclasses__()} == fold.RULES.keys()
