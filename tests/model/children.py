"""The model of `core.call` and `core.loop`."""

from dataclasses import replace
from math import inf

from model.memory import Work
from model.programs import FAILURES, config_of
from model.steps import Cut, Scope


def call(one):
    step, node = one.step, one.node
    if step.asks and (port := one.gate()) != "success":
        return one.work(port)
    scope = Scope(one.scope)
    scope.own.append((one.minute + (inf if step.asks else step.timeout or inf), True))
    for name, part in node.parts.items():
        if isinstance(name, int) != (step.kind == "loop"):
            part.orphan(one.moment)
    if one.children:
        one.begins()
        if node.completed and node.completed.undo and not node.completed.undone:
            node.superseded, node.unfinished = node.completed, replace(node.completed, port=None)
        else:
            node.superseded = node.unfinished
        for work in node.last.holds if node.last and node.last.port in FAILURES else ():
            work.is_left = True
        node.last = node.completed = None
    work = one.work(*_rounds(one, scope) if step.kind == "loop" else _child(one, node, one.input, scope))
    work.holds = node.claimed()
    if work.port == "success":
        _pass_on_compensation(one, work)
        node.completed = work
    return work


def _pass_on_compensation(one, work):
    """The earlier one holds if the child has made no new effect. Otherwise the new one must cover all."""
    node, old, effects = one.node, one.node.superseded, one.node.standing()
    work.has_two_ages = bool(old) and all(effect.began <= old.made.minute for effect in effects)
    if not old or old.undone:
        node.unfinished = None
    elif old.port and work.has_two_ages:
        work.undo, work.covers, node.unfinished = old.undo, old.holds | old.covers, None
    elif one.step.undo and all(effect in work.holds for effect in old.holds if effect in effects):
        node.unfinished = None
    else:
        node.unfinished = replace(old, port=None)
    node.superseded = None


def _rounds(one, scope):
    given = one.input
    one.children.sort(key=lambda status: status.output["next"]["n"] if status.output else inf)
    for number in range(one.step.config):
        port, output = _round(one, number, given, scope)
        if port != "success":
            return port, None
        if one.step.undo:  # until the loop succeeds, nothing can undo this round
            one.node.unfinished = one.take(one.work())
            one.node.unfinished.holds = one.node.claimed()
        if output["done"]:
            break
        given = output["next"]
    for name, part in one.node.parts.items():
        if isinstance(name, int) and name > number:
            part.orphan(one.moment)
    return "success" if output["done"] else "exhausted", {"last": output, "iterations": number + 1}


def _round(one, number, given, scope):
    """A round that stands is inherited whole, or has a child that inherits its steps."""
    node, call = one.node.part(number), ("round", config_of(one.step)["workflow"], given)
    coming = one.children and one.children[0].output
    stands = node.completed and node.completed.call == call and node.completed.is_whole
    if not stands or (coming and coming["next"]["n"] == number + 1):
        port, output = _child(one, node, given, scope, f"#{number}")
        if port != "success":
            return port, None
        node.completed = Work(*call, port, output, after=one.after, holds=node.claimed())
    one.after |= one.take(node.completed).holds
    node.completed.undo = None
    return "success", node.completed.output


def _child(one, node, given, scope, suffix=""):
    deadline = scope.own[0][0]
    if not one.children:
        if one.minute >= deadline and not one.cancelled:
            return "timeout", None
        raise Cut(one.minute)
    node.completed = None
    for work in (work for each in node.walk() for work in each.works()):
        work.is_left = False
    run = one.run.child(one.step.child, given, one.children.pop(0).run_id, node, scope, one.name + suffix)
    run.play(one.advance(), one.after)
    one.shows("child", run.finished.minute)
    one.moment, state = run.finished, run.status.state
    for work in node.claimed():
        work.consequential |= state == "completed" and one.step.consequential
        if work.made.minute >= one.model.minute:
            work.ages = (run.finished, *work.ages)
    if state == "completed":
        return "success", run.status.output
    if one.cancelled or (state == "cancelled" and one.minute < deadline):
        raise Cut(one.minute)
    timed_out = state == "cancelled" or (deadline <= one.minute and one.shown.port == "timeout")
    return "timeout" if timed_out else "error", None
