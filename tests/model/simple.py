"""The model of the built-ins that have neither an effect nor a child."""

from math import inf

from model.memory import Work


def result(one):
    kind, given = one.step.kind, one.input
    if one.waits or not one.cancelled:
        one.begins()
    match kind:
        case "sleep" | "wait":
            return _timed(one)
        case "approval":
            port = one.gate()
            return one.work(port, None if port == "expired" else {"approvers": ["lead"], "comment": ""})
        case "branch":
            return one.work("branch_true" if given["condition"] else "branch_false", {})
        case "switch":
            return one.work(given["value"] if given["value"] in ("c0", "c1") else "default", {})
    return one.work("success", given) if kind == "value" else one.work("error")


def _timed(one):
    step, unread, until = one.step, one.run.node.unread, _deadline(one)
    if one.events:
        unread[step.tag] = one.events[0].value
    if one.cancelled or one.events or step.tag not in unread:
        one.wait("timer" if step.kind == "sleep" else "event", until)
    one.node.tried = None
    if step.tag in unread:
        return one.work("success", {"payload": unread.pop(step.tag)})
    return one.work("success", {}) if step.kind == "sleep" else one.work("timeout")


def _deadline(one):
    """It keeps the one that it had. If it was cut in the minute of its start, it may not have had one."""
    step, node = one.step, one.node
    fresh = one.minute + (1 + step.salt if step.kind == "sleep" else step.timeout or inf)
    earlier = node.deadlines if node.tried and node.tried.call == one.call and node.tried.is_whole else {None}
    possible = {fresh if each is None else each for each in earlier}
    node.tried = Work(*one.call, after=one.after)
    node.deadlines = possible if one.waits else possible | earlier
    return next((each for each in possible if max(each, one.minute) == one.last_seen + 1), max(possible))
