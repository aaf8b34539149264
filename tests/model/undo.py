"""The model of compensation: what a run that stops undoes, in which order, and what it must name instead."""

from itertools import combinations

from model.diary import expect
from model.programs import FAILURES
from model.provider import Call


def compensate(run):
    seen, owed = _compensations(run), _owed(run)
    compensates = bool(seen or run.status.uncompensated)
    if compensates or owed:
        run.model.checks.append(lambda: _check_allowed(run, compensates, owed))
    if not compensates:
        return
    done = []
    for name, (given, succeeded, minute) in seen.items():
        fitting = [work for work in owed if work.port and work not in done and _input(work) == given]
        expect(fitting, run.id, name, "undoes", given, "but owes", [_input(work) for work in owed])
        done.append(work := max(fitting, key=lambda work: (work.made.minute, len(work.made.past))))
        for each in [work, *(work.covers or work.holds)]:
            each.undone, each.undone_at = each.undone or succeeded, minute
            run.model.undone.append(each)
        whose = "its own" if work.made.minute >= run.model.minute else "inherited"
        run.model.counts[f"compensation: {whose if succeeded else 'failed'}"] += 1
    missed = [work.sites for work in owed if work.port and work not in done and not work.undone]
    expect(not missed, run.id, "does not compensate", missed)
    for one, other in combinations([work for work in done if not work.has_two_ages], 2):
        in_order = _input(one) == _input(other) or not one.precedes(other)
        expect(in_order, run.id, "undoes", one.sites, "before", other.sites)
    doubts = [work.sites for work in owed if not work.port]
    failed = sum(not succeeded for _, succeeded, _ in seen.values())
    may_be_named = failed + sum(effect.undo_dropped for effect in run.node.standing())
    named = run.status.uncompensated
    expect(0 <= len(named) - len(doubts) <= may_be_named, run.id, "names", named, "for", doubts)
    run.left_undone = bool(doubts or failed)
    run.model.undo_failed |= bool(failed)
    run.model.counts["compensation: named as impossible"] += len(doubts)


def _check_allowed(run, compensates, owed):
    allowed = {wanted for minute, wanted in run.scope.causes if minute == run.scope.stop}
    expect(compensates in allowed, run.id, "undoes" if compensates else "leaves", [w.sites for w in owed])


def _owed(run):
    """The work that stands and has a compensation. A child that has failed or stopped sees to its own."""
    stopped = [child.node for child in run.family()[1:] if child.status.state != "completed"]
    inside = {node for child in stopped for part in child.parts.values() for node in part.walk()}
    nodes = [node for part in run.node.parts.values() for node in part.walk() if node not in inside]
    left_to_calls = set()
    for node in nodes:
        if node.completed:
            below = [
                each.unfinished
                for part in node.below()
                for each in part.walk()
                if each.last in node.completed.holds
            ]
            left_to_calls |= node.completed.holds | node.completed.covers | set(below)
        if node.last and node.last.uses in ("core.call@1", "core.loop@1") and node.last.port in FAILURES:
            left_to_calls |= node.last.holds - {work for item in node.items for work in item.works()}
    works = [work for node in nodes for work in (*node.effects, node.completed, node.unfinished) if work]
    return [
        work for work in works if work.undo and not (work.undone or work.is_left or work in left_to_calls)
    ]


def _input(work):
    return dict(zip(("tag", "item", "data"), work.undo, strict=True), salt=0, scope=None)


def _compensations(run):
    """In their order, by name: the input of each, whether it succeeded, and when."""
    seen = {}
    for run_id, name, event in run.model.diary.in_order:
        if run_id == run.id and isinstance(event, Call) and event.uses == "undo@1":
            seen[name] = (event.input, event.answer == "ok", event.minute)
        elif run_id == run.id and name.endswith(".compensate"):
            seen[name] = ({"salt": 0, "scope": None} | event.value, False, event.minute)
    return seen
