"""The one place where a vote is checked against the policy and signed, whichever way it came."""

from collections.abc import Mapping, Sequence

from tickseal.base.advice import advice
from tickseal.errors import Conflict, Corrupt, Forbidden, InvalidInput, NotFound
from tickseal.gateway.channel import REQUEST_ID, Click, Reply
from tickseal.gateway.channels import Channels
from tickseal.gateway.chat.text import is_cut, listing_command
from tickseal.gateway.policy import Rules
from tickseal.gateway.policy_mark import PolicyMark
from tickseal.gateway.requests import Requests
from tickseal.journal.journal import Journal, Ledger
from tickseal.run import approvals
from tickseal.run.approvals import request_of
from tickseal.run.fields import Verdict
from tickseal.run.step import Step, Vote
from tickseal.run.turn import Turn
from tickseal.settings import Settings
from tickseal.store.cached_vault import CachedVault
from tickseal.store.port import RunKey

_CLOSED = "This request is already decided, expired or cancelled. Nothing was changed."


class Gateway:
    def __init__(
        self, ledger: Ledger, vault: CachedVault, settings: Settings, mark: PolicyMark, *, is_local: bool
    ) -> None:
        self._ledger = ledger
        self._rules = Rules(settings, mark, is_local=is_local)
        self.channels = Channels(vault, settings, ledger.clock)
        self.requests = Requests(ledger, self._rules, self.channels)

    def vote_on(
        self,
        journal: Journal,
        names: Sequence[str],
        verdict: Verdict,
        identity: str,
        comment: str,
        requests: Sequence[str],
    ) -> list[Step]:
        """Vote on each step, for a caller whose identity the front end has proven. All count, or none.

        `requests` are the ids of the requests that the caller was shown.
        """

        def vote(turn: Turn, step: Step) -> Step:
            shown = {"message": request_of(step).message, "input_hash": request_of(step).input.hash}
            return self._vote(turn, step, Click(request_of(step).id, verdict, identity, comment), shown)

        def vote_on_all(turn: Turn) -> list[Step]:
            steps = [approvals.open_request(turn, name) for name in names]
            _require_named(journal.key, steps, requests)
            return [vote(turn, step) for step in steps]

        return journal.update("gateway", vote_on_all).outcome

    def callback(self, tool: str, headers: Mapping[str, str], body: bytes) -> Reply:
        """Verify a chat tool's callback, and count the vote in it.

        If the callback is authentic and the vote is refused, the reply tells the voter why, and nothing is
        raised.
        """
        channel = self.channels.get(tool)
        click = channel.read(headers, body)
        if isinstance(click, Reply):
            return click
        try:
            step = self._vote_by_click(tool, click)
        except (Conflict, Corrupt, Forbidden, InvalidInput, NotFound) as refusal:
            return channel.answer(click, str(refusal), is_counted=False)
        text = (
            f"Step {step.path} is {step.answer}."
            if step.answer
            else "Your vote is in. It needs another approver."
        )
        return channel.answer(click, text, is_counted=True)

    def _vote_by_click(self, tool: str, click: Click) -> Step:
        found = (
            self.requests.hints.target_of_button(click.request)
            if REQUEST_ID.fullmatch(click.request)
            else None
        )
        if found is None:
            raise NotFound(
                advice(
                    "This button leads to no request of this deployment. Nothing was changed. "
                    "List the open ones with",
                    "approvals",
                )
            )
        key, name = found
        journal = Journal(self._ledger, key).refresh()

        def vote(turn: Turn) -> Step:
            try:
                step = approvals.open_request(turn, name)
            except Conflict:
                raise Conflict(_CLOSED) from None
            # The id derives from the run, the step and the asking, so a handle cannot be pointed elsewhere.
            if request_of(step).id != click.request:
                raise Conflict(_CLOSED)
            shown = self.requests.shown(journal, step, tool)
            # A click need not come from a button that was posted, or from the tool that it was posted in.
            here = shown["text"] if shown["tool"] == tool else self.requests.text(journal, step, tool)
            if click.verdict == "approved" and (is_cut(shown["text"]) or is_cut(here)):
                raise Forbidden(
                    "The message cannot show all of this request, so a click cannot approve it. "
                    f"See and decide it with: {listing_command(*key)}"
                )
            return self._vote(turn, step, click, shown)

        return journal.update("gateway", vote).outcome

    def _vote(self, turn: Turn, step: Step, click: Click, shown: object) -> Step:
        """Check one vote against the policy, and emit it. Returns the step as it then is."""
        run = turn.state.run
        terms = self._rules.terms(run, step)
        approver = self._rules.approver(run, step, click.identity, click.comment)
        if terms.until is not None and turn.now >= terms.until:
            raise Conflict(f"The request for step {step.path} has expired. Nothing was changed.")
        voters = {approver, *terms.approvers, *(vote.approver for vote in request_of(step).votes)}
        if click.verdict == "approved" and len(voters) < terms.quorum:
            raise Forbidden(
                f"Step {step.path} was asked with a quorum of {terms.quorum}, and this policy has too few "
                "approvers for that. Vote from the project's own folder. If the team has shrunk, reject the "
                "request and redrive the run, which asks under today's policy."
            )
        approvals.vote(
            turn, step, Vote(approver, click.verdict, click.comment), click.identity, terms.quorum, shown
        )
        return turn.state.steps[step.path]


def _require_named(key: RunKey, steps: list[Step], requests: Sequence[str]) -> None:
    """Refuse votes that may have been meant for other requests than the open ones."""
    named, open_ids = set(requests), {request_of(step).id for step in steps}
    way_forward = advice("Nothing was changed. See what is asked now with", f"approvals {key.run_id}")
    if stale := named - open_ids:
        which = f"step {steps[0].path}" if len(steps) == 1 else "any of these steps"
        raise Conflict(f"{min(stale)!r:.70} is not the open request of {which}. " + way_forward)
    for step in steps:
        # A step asks again only after an attempt, so until then there is one request that a vote can mean.
        if step.attempts.lease and request_of(step).id not in named:
            raise Conflict(
                f"Step {step.path} has asked again, so a vote must name its request. " + way_forward
            )
