"""Delivers one run's messages to another: start it, or give it news of its parent or its child."""

from collections.abc import Callable
from functools import partial

from tickseal.base.values import Json, value_hash
from tickseal.engine.delivery.outbox import Delivery
from tickseal.engine.lifecycle.redrive import link
from tickseal.engine.lifecycle.start import Pin, create, require_enabled
from tickseal.errors import Conflict, InvalidInput, NotFound
from tickseal.journal.cache import JournalCache
from tickseal.journal.journal import Journal, Ledger
from tickseal.run import news, signals
from tickseal.run.events import Event, error, run_named
from tickseal.run.inheritance import steps as inheritance
from tickseal.run.turn import Turn
from tickseal.store.port import RunKey

_STARTS_WITH = ("actor", "starters", "nonce", "share", "redrive_of", "identity")


def receive(ledger: Ledger, recent: JournalCache, sender: RunKey, messages: list[Event]) -> Delivery:
    """A repeat changes nothing, and a receiver that has ended counts as reached."""
    key = RunKey(sender.tenant, run_named(messages[0]["to"]))
    starts = [message for message in messages if message["news"] in ("call", "start")]
    others = [message for message in messages if message["news"] not in ("call", "start")]
    tell = partial(news.take, sender.run_id, others)
    answers = {}
    for message in starts:
        try:
            answer = _start(ledger, sender, key, message, tell)
        except (Conflict, InvalidInput) as fault:
            answer = {"state": "refused", "error": error("input", str(fault))}
        if answer:
            answers[message["number"]] = answer
    if others:
        try:
            journal = recent.take(key).refresh()
            journal.update("engine", tell)
            recent.keep(journal)
        except NotFound:  # its start was refused
            return Delivery(answers)
    return Delivery(answers, [key])


def _start(ledger: Ledger, sender: RunKey, key: RunKey, message: Event, tell: Callable[[Turn], None]) -> Json:
    """A cancel that comes with the start is in the first record, so that child never runs a step."""
    journal, pin = Journal(ledger, key), Pin(**message["pin"])
    origin = {"run": sender.run_id, "step": message["step"], "kind": message["news"]}
    fields: Json = {name: message[name] for name in _STARTS_WITH if name in message}
    fields["origin"] = origin
    value = journal.values.get(message["input"])
    earlier = _earlier_child(ledger, key.tenant, message, fields)

    def begin(turn: Turn) -> None:
        signals.pass_on(turn, turn.values.get(message.get("unread")) or [], sender.run_id)
        if "inheritance" in message:
            inheritance.inherit(turn, message["inheritance"], **message["terms"])
        tell(turn)

    if message["news"] == "start" and ledger.store.head(key) is None:
        require_enabled(ledger, key.tenant, pin)
    is_new = create(ledger, journal, pin, value, fields, begin)
    if earlier:
        link(earlier, key.run_id, {"origin": origin})
    if message["news"] == "call":
        return None
    is_ours = is_new or journal.refresh().state.run.started["nonce"] == message["nonce"]
    return {"state": "success" if is_ours else "exists"}


def _earlier_child(ledger: Ledger, tenant: str, message: Event, fields: Json) -> Journal | None:
    """The child that this one takes up. A message of format 1 gives only its id, so this adds to `fields`."""
    if "redrive_of" not in message:
        return None
    key = RunKey(tenant, message["redrive_of"])
    if ledger.store.head(key) is None:  # its start was refused
        del fields["redrive_of"]
        return None
    earlier = Journal(ledger, key).refresh()
    if "inheritance" not in message:
        fields.update(identity=earlier.state.run.identity, nonce=value_hash(message["to"])[-32:])
    return earlier
