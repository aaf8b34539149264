"""The model of a step that calls a handler or starts a run. See "How an attempt ends" in docs/handlers.md."""

from model import holds
from model.diary import expect
from model.memory import Work
from model.programs import ATTEMPTS, DEADLINE, IDEMPOTENT
from model.provider import Call
from model.steps import Cut


def act(one):
    if one.effect and not IDEMPOTENT[one.uses]:  # it has inherited a doubt
        one.fate = "held"
        one.take(one.effect)
        if result := _unknown(one):
            return result
    while True:
        if result := holds.for_other_effects(one):
            return result
        if one.step.asks:
            if (port := one.gate()) != "success":
                return one.work(port)
            if result := holds.for_other_effects(one):
                return result
        if result := _start(one) if one.step.kind == "start" else _attempts(one) or _unknown(one):
            return result


def _start(one):
    if one.cancelled:
        raise Cut(one.minute)
    one.begins()
    output = {"run_id": one.input["id"]}
    if one.input["id"] in one.model.started:
        one.node.completed = one.work("exists", output)
        one.node.completed.has_two_ages = True
        return one.node.completed
    one.model.started.add(one.input["id"])
    expect(one.children and one.children.pop().run_id == one.input["id"], one, "has not started its run")
    return _succeed(one, output)


def _attempts(one):
    """Its result, or None if the outcome is unknown."""
    first, failures, polling, tried = one.minute, 0, False, one.node.tried
    key = tried.key if tried and tried.call == one.call and tried.is_whole else None
    key = one.effect.key if one.effect else key
    while one.minute < first + DEADLINE:
        call = _next_call(one, key, polling)
        key, polling = call.key, polling or call.answer == "pending"
        if call.answer in ("ok", "refused"):
            return _succeed(one, call.output) if call.answer == "ok" else one.work("error")
        if call.answer not in ("pending", "busy"):
            if not IDEMPOTENT.get(one.uses, True):
                return None
            failures, one.bad_output = failures + 1, call.answer == "bad output"
            if one.bad_output or failures == ATTEMPTS:
                return one.work("timeout" if call.answer == "timed out" else "error")
        if not one.events and one.minute not in one.waits:  # it shows as failed if its run was stopping
            one.cancelled = True
            raise Cut(one.minute)
        one.shows(None, one.minute + 1)
        one.advance(one.minute + 1)
    if one.cancelled and not polling:
        raise Cut(one.minute)
    return one.work("timeout")


def _next_call(one, key, polling):
    if not (one.events and isinstance(one.events[0], Call)):
        expect(not polling, one, "has a job that is not polled")
        raise Cut(one.minute)
    call, wanted = one.events.pop(0), (one.minute, *one.call)
    expect((call.minute, call.uses, {"mode": call.mode}, call.input) == wanted, one, call, "is not", wanted)
    expect(key in (None, call.key), one, "has lost its idempotency key")
    if not one.has_job:
        one.begins()
    one.has_job |= call.answer == "pending"
    if one.effect:
        one.take(one.effect).after |= one.after
    one.node.tried = Work(*one.call, key=call.key, after=one.after, claimed=one.minute)
    if one.uses != "calc@1" and call.answer not in ("refused", "busy"):
        effect, one.node.tried = _may_have_acted(one), None
        effect.key, effect.made = call.key, one.moment
        effect.deeds |= {call.deed} - {None}
    return call


def _may_have_acted(one):
    if one.effect is None:
        for old in one.node.effects:
            old.replaced |= old.handler == one.uses.partition("@")[0]
        one.effect = one.take(one.work())
        one.effect.was_consequential = one.step.consequential
        one.node.effects.append(one.effect)
    return one.effect


def _succeed(one, output):
    one.node.tried = None
    if one.uses == "calc@1":
        return one.work("success", output)
    effect = _may_have_acted(one)
    effect.port, effect.output, effect.made, effect.after = "success", output, one.advance(), one.after
    effect.undo_dropped = bool(effect.undo and not one.step.undo)
    effect.undo = one.step.undo and (one.step.undo, one.item, output)
    return effect


def _unknown(one):
    """Its result, or None if the person has it run again."""
    answer = one.wait("outcome_unknown")
    if answer.action == "output":
        return _succeed(one, answer.value)
    for deed in one.effect.deeds:
        deed.waived = True
    one.node.effects.remove(one.effect)
    one.effect, one.fate = None, "held"
    return one.work("error") if answer.action == "fail" else None
