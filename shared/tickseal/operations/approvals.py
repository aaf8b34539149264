"""Operations on approval requests."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from tickseal.base.durations import format_instant
from tickseal.errors import Corrupt, Forbidden, InvalidInput, NotFound
from tickseal.gateway.channel import Reply, Verdict
from tickseal.journal.journal import Journal
from tickseal.operations.approval_models import ApprovalRequest
from tickseal.operations.base import Base, paged
from tickseal.operations.models import Page
from tickseal.run.events import Event
from tickseal.run.step import Step
from tickseal.store.port import HeadFilter


class Approvals(Base):
    def approvals(
        self, run_id: str | None = None, cursor: str | None = None, limit: int | None = 100
    ) -> Page[ApprovalRequest]:
        """The open requests, each with the exact input that it would let run."""
        after = tuple((cursor or "").split(",", 1))

        def page_of(requests: Iterator[ApprovalRequest]) -> Page[ApprovalRequest]:
            return paged(requests, limit, lambda request: f"{request.run_id},{request.step}")

        if run_id:
            return page_of(self._requests_of_run(run_id, after))
        if (asking := self._gateway.requests.hints.asking_runs(self.tenant)) is not None:
            with suppress(NotFound):
                return page_of(self._requests_of_runs(asking, after))
        # An entry is damaged or names no run, so the run that it stood for may be any live one.
        live = sorted(head.key.run_id for head in self._store.heads(self.tenant, HeadFilter(live=True)))
        return page_of(self._requests_of_runs(live, after))

    def approve(
        self, run_id: str, step: str, comment: str = "", request: str | None = None
    ) -> ApprovalRequest:
        """Vote for the open request whose id is `request`. Only a step's first request may go unnamed."""
        return self._vote(run_id, [step], "approved", comment, None if request is None else [request])[0]

    def reject(
        self, run_id: str, step: str, comment: str = "", request: str | None = None
    ) -> ApprovalRequest:
        """Vote against an open request, named as for `approve`. One rejection is final."""
        return self._vote(run_id, [step], "rejected", comment, None if request is None else [request])[0]

    def approve_many(
        self, run_id: str, steps: list[str], comment: str = "", requests: list[str] | None = None
    ) -> list[ApprovalRequest]:
        """Vote for these steps' requests, whose ids are `requests`. If any vote is refused, none counts."""
        return self._vote(run_id, steps, "approved", comment, requests)

    def reject_many(
        self, run_id: str, steps: list[str], comment: str = "", requests: list[str] | None = None
    ) -> list[ApprovalRequest]:
        """Vote against these steps' requests, named as for `approve_many`. All votes count, or none."""
        return self._vote(run_id, steps, "rejected", comment, requests)

    def callback(self, tool: str, headers: Mapping[str, str], body: bytes) -> Reply:
        """Answer a chat tool's callback, given its raw bytes and its headers in lower case."""
        return self._gateway.callback(tool, headers, body)

    def set_chat_credential(self, reference: str, value: str) -> None:
        """Store a chat tool's credential, like `chat/slack/bot-token`. It serves every tenant."""
        # Whoever sets a signing secret can sign clicks, so one tenant must not set it for the others.
        if self.tenant != self.settings.tenant:
            raise Forbidden(
                f"Chat credentials serve every tenant. Set them as the tenant {self.settings.tenant}."
            )
        self._gateway.channels.set_credential(reference, value)

    def forget_policy(self) -> None:
        """Accept that a local store's policy is gone on purpose, for each tier that these settings lack."""
        self._policy_mark.forget()

    def receive_for_gateway(self, run_id: str, messages: list[Event]) -> None:
        """Take a run's messages from a tick in another process. They decide nothing."""
        self._gateway.requests.receive(self._key(run_id), messages, is_stack=True)

    def _vote(
        self, run_id: str, steps: list[str], verdict: Verdict, comment: str, requests: list[str] | None
    ) -> list[ApprovalRequest]:
        if isinstance(steps, str) or not steps:
            raise InvalidInput('Give a list of one or more steps, like ["pay[0]", "pay[1]"].')
        if isinstance(requests, str) or not all(isinstance(each, str) for each in requests or ()):
            raise InvalidInput("Give each request's id as text: the `request` that `approvals` lists.")
        journal, names = self._journal(run_id), list(dict.fromkeys(steps))
        decided = self._gateway.decide(journal, names, verdict, self.actor, comment, requests or ())
        return [_request(journal, step) for step in decided]

    def _requests_of_runs(self, run_ids: list[str], after: tuple[str, ...]) -> Iterator[ApprovalRequest]:
        for run_id in run_ids:
            with suppress(Corrupt):  # it is among the dead letters, and must not hide the other requests
                yield from self._requests_of_run(run_id, after)

    def _requests_of_run(self, run_id: str, after: tuple[str, ...]) -> Iterator[ApprovalRequest]:
        if run_id >= after[0]:
            journal, now = self._journal(run_id), self._clock.now_ms()
            for name, step in sorted(journal.state.steps.items()):
                if (run_id, name) > after and step.is_listening("approval", now):
                    yield _request(journal, step)


def _request(journal: Journal, step: Step) -> ApprovalRequest:
    run, node, request = journal.state.run, journal.state.node(step), step.request
    return ApprovalRequest(
        request=request["id"],
        run_id=run.id,
        workflow=run.started["workflow"],
        version=run.started["version"],
        step=step.name,
        uses=node.uses,
        tier=request["tier"],
        message=request["message"],
        input=journal.values.get(request["input"]),
        input_hash=request["input"]["hash"],
        config=node.config,
        asked_at=format_instant(request["asked_at"]),
        expires_at=None if step.until is None else format_instant(step.until),
        votes=request["votes"],
        verdict=step.answer,
    )
