"""What a run does with its inheritance: as it gets it, before each step starts, and when a step ends."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from tickseal.errors import Corrupt, InvalidInput
from tickseal.program.compiled import Node
from tickseal.run import graph, signals
from tickseal.run.events import (
    Event,
    InheritanceAsked,
    Inherited,
    Resolved,
    SignalsFreed,
    StepChecked,
    StepExpanded,
    StepFailed,
    StepSkipped,
    StepSucceeded,
    StepWaiting,
)
from tickseal.run.fields import Hold, InheritanceTerms, Mark, MarkName, error
from tickseal.run.inheritance import holds, marks, matching
from tickseal.run.inheritance.matching import Judgement, Wanted
from tickseal.run.inheritance.tree import (
    Entry,
    Inheritance,
    Item,
    Place,
    current_entries,
    current_places,
    entries_in,
    handler_of,
    index_of,
)
from tickseal.run.lists import items_of
from tickseal.run.messages import LINEAGE, CallChild, InheritanceWanted
from tickseal.run.paths import StepPath
from tickseal.run.refs import Ref
from tickseal.run.state import RunState
from tickseal.run.step import Step
from tickseal.run.turn import Turn

# Deciding.


def ask_for_inheritance(turn: Turn) -> None:
    if not turn.state.run.has_asked_for_inheritance:
        turn.emit(InheritanceAsked())
        turn.send(LINEAGE, InheritanceWanted())


def inherit(
    turn: Turn,
    ref: Ref,
    orphans: Iterable[str] = (),
    terms: InheritanceTerms | None = None,
    *,
    is_unreadable: bool = False,
) -> None:
    """Log the tree at `ref` as this run's inheritance, and mark the orphans that can be foreseen.

    A child run's branch of the tree, and its `terms`, come from `add_branch` in its parent.
    """
    state, index = turn.state, index_of(turn.values, ref)
    tree, is_own = index.tree, index.tree.run == state.run.id
    asks_again = sorted(matching.approvals_to_ask(tree, state.program, state.run.started.input.hash))
    seen = [] if is_own else sorted(matching.signal_keys_taken(tree, state.program))
    event = Inherited(ref, asks_again, seen, is_unreadable=is_unreadable)
    if terms:
        event.marks, event.arbiter, event.watched = terms.marks, terms.arbiter, terms.watched
    turn.emit(event)
    if is_own:
        _skip_own_work(turn, tree)
    else:
        signals.pass_on(turn, tree.unread, tree.run)
    _orphan(turn, (index.entries[entry_id][0] for entry_id in sorted(orphans)))


def _skip_own_work(turn: Turn, tree: Inheritance) -> None:
    """Mark the run's own work as settled, so that it is not also treated as inherited.

    Only a redrive that format 1 started needs this. It gets its inheritance when it is already under way, so
    the tree includes its own steps.
    """
    marks.mark(turn, current_entries(tree.steps.values()), "settled")
    for place in current_places(tree.steps.values()):
        for child in place.current_rounds:
            if not child.is_closed:  # it answers for its own branch
                marks.mark(turn, entries_in(child.steps.values()), "settled")
    _orphan(turn, entries_in(tree.steps[name] for name in tree.finished_wiring if name in tree.steps))


def must_check(state: RunState, step: Step) -> bool:
    """Whether this ready step has yet to be compared with the run's inheritance."""
    if state.run.inheritance is None or step.path.is_compensation:
        return False
    return not (step.inheriting.is_checked or step.attempts.lease or step.call.iteration)


def compare(turn: Turn, step: Step, node: Node, *, is_idempotent: bool) -> bool:
    """Compare a ready step with the earlier entries at its place, and act on what `judge` says.

    True if the step has now inherited a result or waits, and so must not start.
    """
    place = place_of(turn, step.path) or Place()
    try:
        if node.is_list:
            return _take_up_list(turn, step, node, place)
        wanted = matching.wanted_by(node, turn.input_of(step, node))
    except InvalidInput:
        return False  # it fails on that when it starts
    entries = [
        entry
        for entry in place.entries
        if marks.is_free(turn.state, entry) and _is_whole(turn, place.below(entry))
    ]
    if node.id in turn.state.run.asks_again:
        entries = [entry for entry in entries if entry.is_effect]
    judgement = matching.judge(entries, wanted, is_idempotent=is_idempotent, is_item=step.path.is_item)
    entry = judgement.entry
    if entry is None or judgement.action == "new":
        return _run_unless_held(turn, step, place, wanted, judgement, is_idempotent)
    if judgement.action == "hold":
        turn.emit(StepWaiting(step.path, "changed", None, hold=Hold(judgement.cause, entry.id)))
    elif judgement.action == "inherit":
        _take_result(turn, step, place, entry)
    else:
        _resume(turn, step, place, entry, is_in_doubt=True)
        if judgement.action == "resume":
            return False  # it takes the effect when it is leased, as its gate may yet be rejected
        marks.mark(turn, [entry], "resumed")
        why = error("in_doubt", f"It was left in doubt by step {entry.step} of run {entry.run}.")
        turn.emit(StepWaiting(step.path, "outcome_unknown", None, why))
    return True


def _run_unless_held(
    turn: Turn, step: Step, place: Place, wanted: Wanted, judgement: Judgement, is_idempotent: bool
) -> bool:
    run, node, tried = turn.state.run, wanted.node, judgement.entry
    # A redrive of format 1 shares its nonce with the runs before it, so its usual keys may be taken.
    key = tried.key if tried else holds.fresh_key(turn, step) if run.started.is_format_1_redrive else None
    if matching.has_effects(node):
        check = holds.check_for(run.id, step.path, wanted, judgement, is_idempotent=is_idempotent)
        if check.is_consequential:
            _note_items_gone(turn)
        if holds.hold_if_needed(turn, step, check, key):
            return True
    _go_ahead(turn, step, node, place, key, _deadline(tried, node) if tried else None)
    return False


def _deadline(wait: Entry, node: Node) -> int | None:
    """When an inherited wait ends. A changed timeout counts from when the wait first began."""
    if wait.expires_at is None or wait.timeout_ms is None:  # a sleep has no timeout
        return wait.expires_at
    return node.timeout_ms and wait.expires_at - wait.timeout_ms + node.timeout_ms


def _go_ahead(
    turn: Turn, step: Step, node: Node, place: Place, key: str | None, expires_at: int | None = None
) -> None:
    """Let the step run as new work, and mark the earlier entries at its place as replaced or orphaned."""
    _pass_over(turn, place, node)
    if step.state == "waiting" or key or expires_at:
        turn.emit(StepChecked(step.path, key, expires_at))


def _resume(turn: Turn, step: Step, place: Place, entry: Entry, *, is_in_doubt: bool) -> None:
    """Let the step continue this entry's work. If that is an effect in doubt, the step reuses its key."""
    _pass_over(turn, Place([each for each in place.entries if each is not entry]), turn.state.node(step.path))
    key = entry.key if is_in_doubt else None
    turn.emit(StepChecked(step.path, key, resumes=entry.id, may_have_acted=is_in_doubt))


def before_lease(turn: Turn, step: Step) -> None:
    if step.inheriting.resumes:
        marks.mark(turn, [marks.index(turn).entries[step.inheriting.resumes][0]], "resumed")


def _take_up_list(turn: Turn, step: Step, node: Node, place: Place) -> bool:
    entry = matching.standing_failure(place, node)
    if entry is None or not _is_whole(turn, place.below(entry)):
        return False
    scope = turn.scope(node.reads)
    if matching.list_match(node, scope, items_of(node, scope)) not in entry.matches:
        return False
    _take_result(turn, step, place, entry)
    return True


def _take_result(turn: Turn, step: Step, place: Place, entry: Entry) -> None:
    node, result = turn.state.node(step.path), entry.result
    assert result is not None
    marks.mark(turn, [entry], "claimed")
    _pass_over(turn, place, node)
    claim(turn, place.below(entry))
    if result.error:
        turn.emit(
            StepFailed(step.path, result.port, result.error, result.output, inherited=True, entry=entry.id)
        )
    else:
        assert result.output is not None
        turn.emit(StepSucceeded(step.path, result.port, result.output, inherited=True, entry=entry.id))


def claim(turn: Turn, places: list[Place]) -> None:
    """Take the current work below a result that is inherited whole."""
    marks.mark(turn, current_entries(places), "claimed")
    marks.mark(turn, matching.orphans_below(places), "orphan")
    marks.mark(turn, entries_in(places), "replaced")


def _is_whole(turn: Turn, places: list[Place]) -> bool:
    """Whether all the current work at these places is still free to claim.

    It is not if, for example, a person has given some of it to another step.
    """
    return all(marks.is_free(turn.state, entry) for entry in current_entries(places))


def _pass_over(turn: Turn, place: Place, node: Node) -> None:
    """Mark the entries that the step has not taken: its own handler's as replaced, the rest as orphans."""
    handler = handler_of(node.uses)
    marks.mark(turn, (entry for entry in place.entries if entry.handler == handler), "replaced")
    marks.mark(turn, place.entries, "orphan")


def act_on_resolution(turn: Turn, step: Step, node: Node, answer: Resolved) -> None:
    """Carry out a person's resolution of a step that waits as `changed`: run it, or end it with a result."""
    place, hold = place_of(turn, step.path) or Place(), step.inheriting.hold
    if not (answer.port and answer.output):
        _go_ahead(turn, step, node, place, holds.fresh_key(turn, step))
        if answer.action == "release":
            holds.release(turn, handler_of(node.uses))
        return
    entry = turn.values.get_declared(answer.effect, Entry) if answer.effect else None
    if entry:
        marks.mark(turn, [entry], "settled" if hold and hold.effect == entry.id else "moved")
    _pass_over(turn, place, node)
    turn.emit(
        StepSucceeded(step.path, answer.port, answer.output, True, entry.id if entry else None, answer.effect)
    )


def note_orphans(turn: Turn, events: Iterable[Event]) -> None:
    """Mark the entries that, as these events show, no step will claim."""
    for event in events:
        if not isinstance(event, StepSucceeded | StepFailed | StepSkipped | StepExpanded):
            continue
        path = event.step
        is_list_gone = path.block is not None and path.block not in turn.state.steps
        place = None if path.is_compensation or is_list_gone else place_of(turn, path)
        if place is None:
            continue
        if path.is_item:
            _orphan(turn, entries_in([place]))
        elif not isinstance(event, StepExpanded):
            _orphan(turn, entries_in([place]), waits=[place, *(item.place for item in place.items)])
        elif path in turn.state.steps:
            _orphan_items_gone(turn, turn.state.steps[path], place)


def _note_items_gone(turn: Turn) -> None:
    """Mark as orphans the earlier items that are gone from lists which are ready but have not started.

    Ready steps start in order of id. Without this, whether a step is held would depend on whether its id
    sorts before or after the list's.
    """
    for step_id, place in marks.index(turn).lists.items():
        block = turn.state.steps.get(StepPath.of(step_id))
        if block and block.state == "ready" and turn.state.node(block.path).is_list:
            with suppress(InvalidInput):
                _orphan_items_gone(turn, block, place)


def _orphan_items_gone(turn: Turn, block: Step, place: Place) -> None:
    paired = {id(item) for item in _pairs(turn, block, place)}
    gone = [item.place for item in place.items if id(item) not in paired]
    _orphan(turn, entries_in(gone), waits=gone)


def _orphan(turn: Turn, entries: Iterable[Entry], waits: Iterable[Place] = ()) -> None:
    """Mark these entries as orphans. A signal that was taken at one of the `waits` may now be sent again."""
    marks.mark(turn, entries, "orphan")
    unclaimed = (entry for place in waits for entry in place.entries if entry.id not in turn.state.claimers)
    taken = (entry.signal_key for entry in unclaimed if entry.signal_key)
    if freed := [key for key in taken if turn.state.signal_keys.get(key) == "inherited"]:
        turn.emit(SignalsFreed(freed))


def place_of(turn: Turn, path: StepPath) -> Place | None:
    """What the lineage has done at this step, or at the earlier item that this one is."""
    place = marks.index(turn).tree.steps.get(path.id)
    if place is None or path.block is None:
        return place
    item = _pairs(turn, turn.state.find(path.block), place)[path.index_in_block]
    return item.place if item else None


def _pairs(turn: Turn, block: Step, place: Place) -> list[Item | None]:
    pairings, key = marks.index(turn).pairings, (turn.state.run.first_hash, block.path)
    if key not in pairings:
        node = turn.state.node(block.path)
        scope = turn.scope(node.reads)
        items = turn.all_items(block.path) if block.items else items_of(node, scope)
        pairings[key] = matching.pair_items(place.items, node, scope, items, turn.values)
    return pairings[key]


def reopen_call(turn: Turn, step: Step) -> None:
    """Mark a call's earlier entry as resumed, now that the call is about to run its children again.

    The compensation that was worked out for its earlier result may no longer fit.
    """
    place = place_of(turn, step.path) if turn.state.run.inheritance and not step.call.iteration else None
    for entry in place.entries if place else ():
        if place and entry.rounds and entry.compensation and marks.is_free(turn.state, entry):
            marks.mark(turn, [entry], "resumed")
            _resume(turn, step, place, entry, is_in_doubt=False)


def earlier_child(turn: Turn, step: Step, iteration: int) -> Inheritance | None:
    place = place_of(turn, step.path) if turn.state.run.inheritance else None
    return place.rounds[iteration] if place and iteration < len(place.rounds) else None


def take_child_whole(turn: Turn, child: Inheritance, node: Node, value: Ref) -> Ref | None:
    """The earlier child's output, if calling it again would only give that."""
    places = list(child.steps.values())
    if not (child.output and node.child and child.match == matching.round_match(node.child.seal, value.hash)):
        return None
    if not _is_whole(turn, places):
        return None
    claim(turn, places)
    return child.output


def add_branch(turn: Turn, message: CallChild, earlier: Inheritance | None) -> None:
    """Add to the message that starts a child what makes the child a part of the lineage."""
    run = turn.state.run
    watched = holds.watched(turn) if run.inheritance else {}
    if earlier is None and not watched:
        return
    message.inheritance = turn.values.put_declared(earlier or Inheritance())
    message.terms = InheritanceTerms(run.arbiter or run.id, watched, list(_marks_below(turn, earlier)))
    if earlier:
        marks.mark_child(turn, earlier, "open")
        message.redrive_of, message.identity = earlier.run, earlier.identity


def _marks_below(turn: Turn, child: Inheritance | None) -> Iterator[Mark]:
    for entry in entries_in(child.steps.values()) if child else ():
        if name := turn.state.marks.get(entry.id):
            yield marks.mark_of(entry, "moved" if name == "given" else name)


def mark_child_ended(turn: Turn, step: Step, name: MarkName) -> None:
    """Mark how the child that took up an earlier child's work has ended.

    One that was `refused` never ran, so this run must still compensate what that child would have inherited.
    """
    earlier = earlier_child(turn, step, step.call.iteration)
    if earlier and turn.state.marks.get(earlier.run) == "open":
        marks.mark_child(turn, earlier, name)


# Folding.


def inheritance_asked(state: RunState, event: InheritanceAsked, at: int) -> None:
    state.run.has_asked_for_inheritance = True


def inherited(state: RunState, event: Inherited, at: int) -> None:
    run = state.run
    if run.inheritance:
        raise Corrupt("The run inherits twice.")
    run.inheritance, run.asks_again = event.inheritance, event.asks_again
    run.arbiter, run.watched = event.arbiter, event.watched
    seen = set(event.signal_ids)
    for key in seen:
        state.signal_keys.put(key, "inherited")
    for name, early in list(state.early_signals.items()):  # drop the repeats that came before this event
        state.early_signals.put(name, [signal for signal in early if signal.key not in seen])
    if event.is_unreadable:
        run.is_lineage_unreadable = True
        state.uncompensated.put("the work of the earlier runs", True)
    marks.note(state, event.marks)


def signals_freed(state: RunState, event: SignalsFreed, at: int) -> None:
    for key in event.signal_ids:
        state.signal_keys.drop(key)


def step_checked(state: RunState, event: StepChecked, at: int) -> None:
    before = state.step_of(event)
    if before.state == "ready":
        step = state.edit(before)
    elif before.reason in ("checking", "changed"):
        step = graph.move(state, before, "ready")
        step.has_waited_for_resolve = before.reason == "changed"
    else:
        raise Corrupt(f"Step {before.path} is checked after it has started.")
    inheriting = step.inheriting
    inheriting.is_checked, inheriting.key = True, event.key or inheriting.key
    step.expires_at = event.expires_at or step.expires_at
    step.attempts.may_have_acted |= event.may_have_acted
    if event.resumes:
        inheriting.resumes = event.resumes
        state.claimers.put(event.resumes, step.path)


def note_result(state: RunState, step: Step, event: StepSucceeded | StepFailed) -> Step:
    """If the step ends with an inherited result, note that. Returns the step as it now is."""
    if not event.inherited:
        return step
    if not (state.run.inheritance or state.run.started.is_format_1_redrive):
        raise Corrupt(f"Step {step.path} inherits a result, but the run is no redrive.")
    step = state.edit(step)
    step.is_counted = True  # it did not run, so `move` must not count it against the limit
    step.inheriting.has_result, step.inheriting.entry = True, event.entry
    if event.entry:
        state.claimers.put(event.entry, step.path)
        if isinstance(event, StepSucceeded) and event.effect:
            state.gifts.put(event.entry, event.effect)
    return step


def settle_resumed(state: RunState, edited: Step, node: Node) -> None:
    """A step has succeeded. If it went on with an entry, decide whose work it now is to compensate."""
    entry_id = edited.inheriting.resumes
    if entry_id is None:
        return
    if node.calls and not edited.call.has_acted:  # its children only took up the earlier work, so that stands
        edited.inheriting.entry = entry_id
        state.marks.put(entry_id, "claimed")
    elif not node.calls and node.compensation and edited.inheriting.entry is None:  # it is this run's own
        state.marks.put(entry_id, "settled")
