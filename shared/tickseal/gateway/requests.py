"""Tells approvers of requests: keeps the list of open ones, and posts and closes their chat messages."""

from collections.abc import Sequence
from contextlib import suppress

from tickseal.base.values import Json
from tickseal.errors import Forbidden, Unavailable
from tickseal.gateway.channel import Notice
from tickseal.gateway.channels import Channels
from tickseal.gateway.chat_calls import ChatCalls
from tickseal.gateway.hints import Hints, Listing, RequestEntry
from tickseal.gateway.policy import Rules, Terms
from tickseal.journal.journal import Journal, Ledger
from tickseal.run import approvals
from tickseal.run.approvals import request_of
from tickseal.run.messages import (
    RequestApproved,
    RequestCancelled,
    RequestClosed,
    RequestExpired,
    RequestOpened,
    ToGateway,
)
from tickseal.run.step import Step
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey

# Start no more chat calls for one batch of messages after this long, as a tick waits for it.
BATCH_MS_MAX = 4_000


class Requests:
    def __init__(self, ledger: Ledger, rules: Rules, channels: Channels) -> None:
        self._ledger = ledger
        self.hints = Hints(ledger.store)
        self._rules = rules
        self._channels = channels
        self._calls = ChatCalls(ledger.clock)

    def receive(self, key: RunKey, messages: Sequence[ToGateway], *, is_stack: bool = False) -> None:
        """Open and close a run's requests.

        If posting one fails, the later ones are not posted either. All are still listed and signed, and
        closing goes ahead. The error is then raised, so that the run sends these messages again.

        `is_stack` says that this is a stack's approval function, whose policy is the deployed one even if it
        is empty. In any other process, a missing policy may only mean that its settings were not found.
        """
        give_up_at = self._ledger.clock.now_ms() + BATCH_MS_MAX
        asked = [message for message in messages if isinstance(message, RequestOpened)]
        try:
            if asked:
                self._open(Journal(self._ledger, key).refresh(), asked, give_up_at, is_stack)
        finally:
            for message in messages:
                if not isinstance(message, RequestOpened):
                    self._close(key, message, give_up_at)

    def shown(self, journal: Journal, step: Step, tool: str) -> Json:
        """The `tool` and `text` of the request's message, as posted or else as it is about to be.

        `tool` stands in for the policy's, if that names none.
        """
        if posted := request_of(step).shown:
            return journal.values.get(posted)
        tool = (self._rules.terms(journal.state.run, step).channel or tool).partition(":")[0]
        return {"tool": tool, "text": self.text(journal, step, tool)}

    def text(self, journal: Journal, step: Step, tool: str) -> str:
        return self._channels.get(tool).render(self._notice(journal, step))

    def _open(self, journal: Journal, asked: list[RequestOpened], give_up_at: int, is_stack: bool) -> None:
        now = self._ledger.clock.now_ms()
        steps = [step for message in asked if (step := _still_open(journal, message, now))]
        # All are listed before any is posted, so that an outage hides none from the command line.
        listings = [self._list(journal.key, step) for step in steps]
        refusal = None
        shown: dict[str, Json] = {}

        def sign(turn: Turn) -> None:
            for message in asked:
                if (step := _still_open(journal, message, turn.now)) and step.path in terms_of:
                    terms = terms_of[step.path]
                    approvals.sign_request(
                        turn, step, terms.approvers, terms.quorum, terms.until, shown.get(step.path)
                    )

        terms_of: dict[str, Terms] = {}
        for step in steps:
            try:
                if not is_stack:
                    self._rules.require_for_tick(request_of(step).tier)
                terms_of[step.path] = self._rules.terms(journal.state.run, step)
            except Forbidden as fault:  # left for a gateway that has the policy of its tier
                refusal = fault
        try:
            for step, listing in zip(steps, listings, strict=True):
                channel = terms_of[step.path].channel if step.path in terms_of else None
                if channel and request_of(step).shown is None:
                    shown[step.path] = self._post(journal, step, listing, channel, give_up_at)
        finally:
            journal.update("gateway", sign)
        if refusal:
            raise refusal

    def _list(self, key: RunKey, step: Step) -> Listing:
        entry = RequestEntry(run=key.run_id, step=step.path)
        if self.hints.put_entry(key.tenant, request_of(step).id, entry, 0):
            return Listing(entry, 1)
        return self.hints.listing(key.tenant, request_of(step).id)

    def _post(self, journal: Journal, step: Step, listing: Listing, channel: str, give_up_at: int) -> Json:
        key, request_id = journal.key, request_of(step).id
        tool, _, target = channel.partition(":")
        shown = self.shown(journal, step, tool)
        if listing.entry and listing.entry.text == shown["text"]:
            return shown  # posted by a gateway that stopped before it could sign
        self._check_time(give_up_at)
        self.hints.put_handle(request_id, key, step.path)
        with self._calls.calling(channel):
            reference = self._channels.get(tool).post(target, self._notice(journal, step), shown["text"])
        entry = RequestEntry(
            run=key.run_id, step=step.path, channel=channel, reference=reference, text=shown["text"]
        )
        if not self.hints.put_entry(key.tenant, request_id, entry, listing.revision):
            # Another tick has posted it too, or it has closed meanwhile.
            with suppress(Unavailable), self._calls.calling(channel):
                self._channels.get(tool).close(target, reference, shown["text"], "This copy is out of date.")
        return shown

    def _close(self, key: RunKey, message: RequestClosed, give_up_at: int) -> None:
        while True:
            entry, revision = self.hints.listing(key.tenant, message.request)
            if entry and entry.channel:
                self._check_time(give_up_at)
                tool, _, target = entry.channel.partition(":")
                # A damaged reference names no message to close.
                with suppress(LookupError, TypeError), self._calls.calling(entry.channel):
                    self._channels.get(tool).close(target, entry.reference, entry.text, _outcome(message))
            if not revision or self.hints.delete_entry(key.tenant, message.request, revision):
                return

    def _check_time(self, give_up_at: int) -> None:
        if self._ledger.clock.now_ms() >= give_up_at:
            raise Unavailable("The chat tool is slow, so some messages are left for later.")

    def _notice(self, journal: Journal, step: Step) -> Notice:
        run, node, request = journal.state.run, journal.state.node(step.path), request_of(step)
        terms = self._rules.terms(run, step)
        return Notice(
            request=request.id,
            tenant=run.tenant,
            workflow=run.started.workflow,
            version=run.started.version,
            run_id=run.id,
            step=step.path,
            uses=node.uses,
            tier=request.tier,
            message=request.message,
            input=journal.values.get(request.input),
            input_hash=request.input.hash,
            config=node.config,
            quorum=terms.quorum,
            expires_at=terms.until,
        )


def _still_open(journal: Journal, message: RequestOpened, now: int) -> Step | None:
    step = journal.state.steps.get(message.step)
    is_open = (
        step is not None and step.is_listening("approval", now) and request_of(step).id == message.request
    )
    return step if is_open else None


def _outcome(message: RequestClosed) -> str:
    if isinstance(message, RequestExpired):
        return "Expired: nobody decided in time."
    if isinstance(message, RequestCancelled):
        return "Cancelled: the run is stopping, and this step will not run."
    verdict = "Approved" if isinstance(message, RequestApproved) else "Rejected"
    return f"{verdict} by {', '.join(message.approvers)}. {message.comment}".strip()
