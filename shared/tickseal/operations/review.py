"""Operations on runs that need a person: listing them, resolving, redriving and dismissing."""

from collections.abc import Callable
from typing import Any, Literal, get_args

from tickseal.base.values import normalised
from tickseal.catalog.names import split_workflow
from tickseal.engine.execution.deployment import Deployment
from tickseal.engine.lifecycle.concurrency import note_abandoned
from tickseal.engine.lifecycle.redrive import prepare, redrive
from tickseal.errors import Conflict, Corrupt, InvalidInput
from tickseal.journal.journal import Journal
from tickseal.operations.effects import Effects, plan_of
from tickseal.operations.models import Affected, Page, RedrivePlan, RunStateName, RunSummary
from tickseal.operations.runs import Runs, summary_of
from tickseal.run import facts
from tickseal.run.resolution import Resolution
from tickseal.store.port import HeadFilter

Action = Literal["output", "retry", "fail", "keep", "release"]


class Review(Runs):
    def dead_letters(self, cursor: str | None = None, limit: int | None = 100) -> Page[RunSummary]:
        """The runs that need a person: failed, unreadable, or with a step to resolve."""
        return self._list(HeadFilter(in_review=True), cursor, limit)

    def resolve(
        self,
        run_id: str,
        step: str,
        action: Action,
        output: Any = None,
        port: str | None = None,
        attempt: int | None = None,
        effect: str | None = None,
    ) -> RunSummary:
        """Settle a step that waits as `outcome_unknown` or `changed`, at the attempt that was shown."""
        if action not in get_args(Action):
            raise InvalidInput(
                f"{action!r} is no way to resolve a step. Give one of: {', '.join(get_args(Action))}."
            )
        answer = Resolution(step, action, self.actor, attempt, normalised(output, "The output"), port)
        journal = self._journal(run_id)
        Effects(self._ledger, journal).resolve(answer, effect)
        return summary_of(journal.head)

    def dismiss(self, run_id: str) -> RunSummary:
        """Take a run off the dead letters. Its log stays."""
        journal = Journal(self._ledger, self._key(run_id))
        try:
            journal.refresh()
        except Corrupt:
            if not hasattr(journal, "head"):
                raise
            self._policy_mark.require()
            journal.abandon()
            note_abandoned(self._ledger, journal.key, journal.head.workflow)
        else:
            journal.update("operator", lambda turn: facts.dismiss(turn, self.actor))
        return summary_of(journal.head)

    def redrive(self, run_id: str, version: int | None = None) -> RunSummary:
        """Start the one new run that takes up a failed run's work, on its own version or on that one."""
        return summary_of(redrive(self._ledger, self._key(run_id), version, self.actor).head)

    def plan_redrive(self, run_id: str, version: int | None = None) -> RedrivePlan:
        """What a redrive would inherit, run and hold, as far as can be known. It changes nothing."""
        deployment = Deployment(self._ledger, self.registry, self.settings, self._secrets)
        return plan_of(
            self._ledger, prepare(self._ledger, self._key(run_id), version), deployment.is_idempotent
        )

    def redrive_all(
        self,
        workflow: str | None = None,
        version: int | None = None,
        dry_run: bool = False,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Page[Affected]:
        """Redrive each failed run among the dead letters, or those of `NAME` or `NAME@VERSION`."""
        name, number = (None, None) if workflow is None else split_workflow(workflow)
        if version is not None and name is None:
            raise InvalidInput("A version belongs to one workflow. Name that workflow too.")

        def act(run_id: str) -> Affected:
            plan = self.plan_redrive(run_id, version)
            key = self._key(run_id)
            new = (
                prepare(self._ledger, key, version)
                if dry_run
                else redrive(self._ledger, key, version, self.actor)
            )
            return Affected(run_id=run_id, new_run_id=new.key.run_id, plan=plan)

        return _each(self._list(HeadFilter(name, "failed", in_review=True), cursor, limit, None, number), act)

    def cancel_all(
        self,
        workflow: str | None = None,
        state: RunStateName | None = None,
        compensate: bool = True,
        dry_run: bool = False,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> Page[Affected]:
        """Cancel each live run that the filters of `runs` match. At least one filter must be given."""
        if workflow is None and state is None:
            raise InvalidInput("This would cancel every run. Give a workflow or a state.")

        def act(run_id: str) -> Affected:
            if not dry_run:
                self.cancel(run_id, compensate)
            return Affected(run_id=run_id)

        return _each(self._matching(workflow, state, cursor, limit, only_live=True), act)


def _each(runs: Page[RunSummary], act: Callable[[str], Affected]) -> Page[Affected]:
    """A run that is refused does not stop the rest."""
    affected = []
    for run in runs.items:
        try:
            affected.append(act(run.run_id))
        except (Conflict, Corrupt, InvalidInput) as refusal:
            affected.append(Affected(run_id=run.run_id, refusal=str(refusal)))
    return Page(items=affected, cursor=runs.cursor)
