"""A lineage's effects as people see and settle them: in a status, in a dry run and in a resolution."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from tickseal.base.advice import advice
from tickseal.base.values import copied, encoded
from tickseal.engine.lifecycle.lineage import inheritance_of
from tickseal.engine.lifecycle.redrive import Redrive
from tickseal.errors import Conflict, Corrupt, InvalidInput, NotFound
from tickseal.journal.journal import Journal, Ledger
from tickseal.operations.models import Change, Effect, RedrivePlan, Wait
from tickseal.program.compiled import Node
from tickseal.program.inputs import accepted
from tickseal.run import fold, resolutions
from tickseal.run.fields import Hold, HoldCause
from tickseal.run.inheritance import holds, marks
from tickseal.run.inheritance.preview import PlanContext, preview
from tickseal.run.inheritance.tree import Entry, handler_of
from tickseal.run.resolutions import Resolution
from tickseal.run.step import Step
from tickseal.run.values import Values
from tickseal.store.port import RunKey


class Effects:
    """The effects of one run's lineage. The runs above it are loaded when they are first needed."""

    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        self._ledger = ledger
        self._journals = [journal]  # the run, its parent, and so on up to the arbiter
        self._orphans_shown: set[str] = set()  # by handler

    def change_of(self, step: Step) -> Change:
        """Why this step waits as `changed`."""
        journal = self._journals[0]
        node = journal.state.node(step.path)
        cause, _ = _hold_of(step)
        entries: list[Entry] = []
        with suppress(Corrupt, NotFound):  # its arbiter is damaged, which that run's own status says
            cause, entries = self._obstacles(step)
            handler = handler_of(node.uses)
            if cause == "orphan" and handler not in self._orphans_shown:  # as `--release` frees them all
                self._orphans_shown.add(handler)
                arbiter = self._arbiter()
                entries = list(holds.orphans(arbiter.state, marks.index(arbiter.view), handler))
        arguments = journal.view.input_of(step, node)
        effects = [_shown(entry, journal.values) for entry in entries]
        return Change(
            cause=cause, effects=effects, uses=node.uses, config=copied(node.config), input=copied(arguments)
        )

    def unclaimed(self) -> list[Effect]:
        """The earlier effects that no step took up.

        A failed run has none, as its redrive may yet claim them.
        """
        journal = self._journals[0]
        state, run = journal.state, journal.state.run
        if run.state not in ("completed", "cancelled") or not run.inheritance or run.arbiter:
            return []
        listed = []
        for entry in (
            entry for effects in marks.index(journal.view).by_handler.values() for entry in effects
        ):
            mark = state.marks.get(entry.id)
            is_harmless = mark == "replaced" and not entry.must_not_repeat
            if mark not in marks.TAKEN and not is_harmless:
                listed.append(entry)
        return [_shown(entry, journal.values) for entry in sorted(listed, key=lambda entry: entry.order)]

    def resolve(self, answer: Resolution, effect_id: str | None) -> None:
        journal = self._journals[0]
        turn = fold.new_turn(journal.state, journal.values, self._ledger.clock.now_ms())
        step = resolutions.step_to_resolve(turn, answer)
        takes_effect = step.reason == "changed" and answer.action in ("keep", "output")
        if effect_id is not None and not takes_effect:
            raise InvalidInput("An effect goes with --keep or --output, for a step that waits as `changed`.")
        effect = self._chosen(step, effect_id, answer.action) if takes_effect else None
        if effect:
            resolutions.result_for(turn, step, answer, effect)  # so that a refusal comes before any write
            holder = next(each for each in self._upwards() if effect.id in marks.index(each.view).entries)
            to = f"{journal.key.run_id} {step.path}"
            holder.update("operator", partial(resolutions.give, effect=effect, to=to, actor=answer.actor))
        journal.update("operator", partial(resolutions.resolve, resolution=answer, effect=effect))

    def _chosen(self, step: Step, effect_id: str | None, action: str) -> Entry | None:
        run_id = self._journals[0].key.run_id
        cause, entries = self._obstacles(step)
        if effect_id is None:
            if cause == "orphan" and len(entries) > 1:
                if action == "output":
                    return None
                raise InvalidInput(
                    advice("Several effects hold it up. Name one with --effect. See", f"status {run_id}")
                )
            if not entries:
                raise Conflict(advice(f"Nothing holds step {step.path} up any more. See", f"status {run_id}"))
            return entries[0]
        arbiter = self._arbiter()
        handler = handler_of(self._journals[0].state.node(step.path).uses)
        for entry in (*entries, *marks.index(arbiter.view).by_handler.get(handler, ())):
            if entry.id == effect_id:
                return entry
        raise NotFound(
            advice(f"The lineage has no effect {effect_id!r:.70} of {handler}. See", f"status {run_id}")
        )

    def _obstacles(self, step: Step) -> tuple[HoldCause, list[Entry]]:
        """Its cause as things stand now, and the first few effects that hold it up."""
        cause, hold = _hold_of(step)
        if hold.check is None:
            return cause, [marks.index(self._journals[0].view).entries[str(hold.effect)][0]]
        arbiter = self._arbiter()
        return holds.obstacles(arbiter.state, marks.index(arbiter.view), hold.check) or (cause, [])

    def _arbiter(self) -> Journal:
        return list(self._upwards())[-1]

    def _upwards(self) -> Iterator[Journal]:
        for journal in self._journals:
            yield journal
            run = journal.state.run
            if journal is self._journals[-1] and run.arbiter and run.parent:
                self._journals.append(Journal(self._ledger, RunKey(run.tenant, run.parent)).refresh())


def plan_of(ledger: Ledger, redrive: Redrive, is_idempotent: Callable[[Node], bool]) -> RedrivePlan:
    old, values = redrive.old, redrive.old.values
    tree = inheritance_of(ledger, old.key, lambda value: values.put_encoded(encoded(value)))
    program = ledger.versions.program(
        old.key.tenant, redrive.pin.workflow, redrive.pin.version, redrive.pin.seal
    )
    given = values.get(old.state.run.started.input)
    run_input = accepted(program.sealed["input"], given, "The run's input", program.converts_integers)
    plan = preview(tree, program, run_input, PlanContext(values, old.state.child_program, is_idempotent))
    held = []
    for step, reason, cause, entries in plan.held:
        effects = [_shown(entry, values) for entry in entries[: holds.EFFECTS_SHOWN_MAX]]
        held.append(
            Wait(step=step, reason=reason, change=Change(cause=cause, effects=effects) if cause else None)
        )
    unclaimed = [_shown(entry, values) for entry in plan.unclaimed]
    return RedrivePlan(
        inherited=plan.inherited, runs=plan.runs, held=held, unknown=plan.unknown, unclaimed=unclaimed
    )


def _hold_of(step: Step) -> tuple[HoldCause, Hold]:
    hold = step.inheriting.hold
    assert hold is not None and hold.cause is not None, "a step that waits as `changed` has a cause"
    return hold.cause, hold


def _shown(entry: Entry, values: Values) -> Effect:
    effect = entry.effect
    assert effect is not None
    return Effect(
        id=entry.id,
        run_id=entry.run,
        step=entry.step,
        uses=entry.uses,
        config=json.loads(bytes(effect.config)),
        input=copied(values.get(effect.input)),
        in_doubt=effect.in_doubt,
    )
