"""The model of a `for_each` step."""

from model.memory import Node, latest
from model.programs import FAILURES
from model.steps import Cut, Instance, Scope


def each(whole):
    step, node, run = whole.step, whole.node, whole.run
    nodes, gone = node.match(step.items, step.key)
    for part in [*gone, Node(effects=node.effects, parts=node.parts)]:
        part.orphan(whole.moment)
    if whole.stands(node.last) and node.last.port in FAILURES and not whole.cancelled:
        return whole.inherit(node.last)
    scope, played, moment = Scope(whole.scope), [], whole.advance()
    for index, (_, input) in enumerate(whole.input):
        one = Instance(run, step, nodes[index], input, moment, whole.after, scope, index)
        result = run.settle(one)
        if not result:
            one.advance(one.last_seen + 1)
        elif result.port in FAILURES and not step.optional:
            one.node.last = None
            scope.own += [(one.minute, True), (one.minute, not run.flow.keep)]
        played.append((one, result))
        moment = one.moment if step.serial else moment
    whole.moment = latest(whole.moment, *(one.moment for one, _ in played))
    work = whole.work(*_gather(whole, played))
    work.holds = node.claimed()
    return work


def _gather(whole, played):
    """The list's port and output."""
    results = [result for _, result in played]
    failed = [(one, result.port) for one, result in played if result and result.port in FAILURES]
    whole.cancelled |= not (all(results) or (failed and not whole.step.optional))
    if whole.cancelled:
        raise Cut(whole.minute)
    if whole.step.optional:
        errors = [entry["error"] for entry in whole.shown.output or ()]  # their wording is the engine's
        entries = zip(results, errors, strict=True)
        return "success", [{"port": r.port, "output": r.output, "error": error} for r, error in entries]
    if not failed:
        return "success", [result.output for result in results]
    # Of those that fail in one minute, any may be the first.
    first, port = min(failed, key=lambda each: (each[0].minute, each[1] != whole.shown.port))
    whole.bad_output, whole.doomed_at = first.bad_output, first.minute
    return port, None
