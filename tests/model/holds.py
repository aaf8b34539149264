"""The model of docs/redrive.md: when a step takes earlier work, and when it waits as `changed`."""

from dataclasses import replace
from itertools import count, takewhile
from math import inf

from model.diary import Answer, expect


def earlier_work(one):
    """Its result, if its own earlier work or a person gives it one."""
    step, node = one.step, one.node
    own = [each for each in node.effects if not each.undone]
    same = [each for each in own if one.call in (each.call, each.first_call)]
    same = [each for each in same if step.kind == "start" or each.is_whole]
    results = [each for each in same if each.port] + [w for w in (node.last, node.completed) if one.stands(w)]
    # Whether anything "may yet run" after an approval is checked by whether anything did.
    if results and (step.kind != "approval" or (one.shown and one.shown.inherited)):
        return one.inherit(results[0])
    if same:
        one.effect = same[-1]
        return None
    own += [each for each in node.given if each.claimed > one.minute]
    if step.kind == "start":
        own = [each for each in node.effects if each.input["id"] == one.input["id"]] or own
    if any(step.consequential or each.was_consequential for each in own):
        one.fate = "held"
        return _settle(one, one.wait("changed"))
    return None


def for_other_effects(one):
    """A step may wait for another step's effect. Gives its result, if a person gives it one.

    The other steps decide whether it should wait, and for how long, so that is checked when all have ended.
    """
    if one.effect or one.uses == "calc@1" or one.fate == "held":
        return None
    reached, answer = one.moment, None
    undone = [each for each in one.node.effects if each.undone]
    since = max((each.undone_at + 1 for each in undone), default=0)
    held = list(takewhile(lambda at: getattr(one.waits.get(at), "change", None), count(one.minute)))
    if held:
        since_same = max((each.undone_at for each in undone if each.call == one.call), default=0)
        one.model.checks += [lambda at=at: _check_held(one, at, since_same) for at in held]
        one.fate = "held"
        answered = one.events and getattr(one.events[0], "reason", None) == "changed"
        answer = one.wait("changed", inf if answered else held[-1] + 1)
    if answer:
        return _settle(one, answer)
    if one.events or not one.cancelled:
        went_on = one.minute
        one.model.checks.append(lambda: _check_free(one, reached, went_on, since))
    return None


def _check_held(one, minute, since):
    """An orphan may be foreseen, so any effect that its own step does not take may be one."""

    def may_be_orphan(effect):
        return (effect.claimed == inf or effect.was_given) and not is_released(one.model, effect, minute)

    found = [each for each in _reasons(one, minute, may_be_orphan) if each.made.minute >= since]
    expect(found, one, "is held for nothing in minute", minute, one.waits[minute])


def _check_free(one, reached, minute, since):
    def is_orphan(effect):
        is_known = effect.orphaned.minute < minute or effect.orphaned.precedes(reached)
        return is_known and not (
            effect.replaced or effect.may_be_released or releases(one.model, effect, minute)
        )

    found = [each.sites for each in _reasons(one, minute, is_orphan) if each.began >= since]
    expect(not found, one, "should be held for", found)


def _reasons(one, minute, is_orphan):
    """The effects that hold it up at the end of that minute."""
    mine = one.step.consequential
    for effect in one.model.earlier:
        if effect.handler == one.uses.partition("@")[0] and effect.claimed > minute:
            if effect.undone and effect.undone_at <= minute:
                continue
            theirs = effect.first_call[2]
            is_same = theirs["id"] == one.input["id"] if one.step.kind == "start" else theirs == one.input
            if (mine or effect.was_consequential) if is_same else (mine and is_orphan(effect)):
                yield effect


def is_released(model, effect, minute):
    """Surely so: it was known to be an orphan by then, and no stop came before the answer took effect."""
    answers = releases(model, effect, minute)
    return effect.released or any(each.applied and effect.orphaned.minute < each.minute for each in answers)


def releases(model, effect, minute):
    """The answers in the present run, up to this minute, that released its handler's orphans."""
    return [
        answer
        for *_, answer in model.diary.in_order
        if isinstance(answer, Answer)
        and answer.action == "release"
        and answer.effect.uses.startswith(f"{effect.handler}@")
        and model.minute <= answer.minute <= min(minute, effect.claimed)
    ]


def _settle(one, answer):
    """Its result, or None if the person has it run."""
    one.node.tried, answer.applied = None, True
    if answer.action == "fail":
        return one.work("error")
    if answer.action in ("retry", "release"):
        return None
    node, effect = _chosen(one, answer.effect)
    if effect.undone:  # only a start is offered after its compensation
        effect = replace(effect, undone=False, was_undone=False, undo=None, claimed=inf, has_two_ages=True)
    else:
        node.effects.remove(effect)
        node.given.append(effect)
        for each in one.model.root.walk() if node is not one.node else ():
            _void_compensation(each, effect)
        for work in (work for each in one.model.root.walk() for work in each.works()):
            work.holds -= {effect}
    expect(effect.claimed == inf, one, "was offered an effect that another step has:", answer.effect)
    one.node.effects.append(effect)
    if not effect.port:
        effect.undo_dropped, effect.undo = bool(effect.undo and not one.step.undo), None
    effect.uses, effect.config, effect.input = one.call
    effect.port, effect.output = "success", answer.value or effect.output
    effect.was_given, effect.replaced = True, False
    effect.follow(one.after)
    consequential = effect.consequential or one.step.asks or bool(one.step.undo)  # its handler is what it was
    one.take(effect).consequential = consequential
    return effect


def _void_compensation(node, effect):
    """A call can no longer be undone as it was to be, once another step has one of its effects."""
    for work in (node.completed, node.superseded):
        if work and work.port and work.undo and not work.undone and effect in work.holds | work.covers:
            node.unfinished = replace(work, port=None)
            node.superseded = node.superseded and node.unfinished
            work.undo, work.covers = None, frozenset()


def _chosen(one, shown):
    site = (shown.run_id, shown.step)
    found = [(node, each) for node in one.model.root.walk() for each in node.effects if site in each.sites]
    expect(found, one, "was shown an effect that never was:", shown)
    return found[-1]
