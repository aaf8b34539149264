"""The rules for the run as a whole: its start, its outbox, and how it stops."""

from tickseal.base.durations import format_instant
from tickseal.errors import Corrupt
from tickseal.run import graph, tables
from tickseal.run.events import Event
from tickseal.run.rules import shares
from tickseal.run.rules.facts import answer
from tickseal.run.state import RunState


def move_run(state: RunState, to: str) -> None:
    state.run.state = tables.moved(tables.RUN, "The run", state.run.state, to)


def run_started(state: RunState, event: Event, at: int) -> None:
    run = state.run
    if hasattr(run, "started"):
        raise Corrupt("The run starts twice.")
    run.started, run.started_at = event, at
    own = {"id": run.id, "tenant": run.tenant, "actor": event["actor"], "started_at": format_instant(at)}
    run.identity = event.get("identity", own)
    shares.set_limits(state, event.get("share", {}))
    for key in event.get("signal_ids", ()):  # of a redrive of format 1
        state.signal_ids.put(key, "inherited")
    if "ticket" in event:
        run.queued = True
    else:
        _begin(state)


def run_admitted(state: RunState, event: Event, at: int) -> None:
    if not state.run.queued or state.run.stopping:
        raise Corrupt("The run is admitted, but it was not in a queue.")
    state.run.queued = False
    _begin(state)


def cancel_asked(state: RunState, event: Event, at: int) -> None:
    move_run(state, "cancelling")
    state.run.keeps_work = not event["compensate"]
    graph.stop(state, None)


def dismissed(state: RunState, event: Event, at: int) -> None:
    state.run.dismissed = True


def redriven(state: RunState, event: Event, at: int) -> None:
    if not state.ended or state.run.redriven_as:
        raise Corrupt("The run is redriven before its end, or twice.")
    state.run.redriven_as = event["to"]


def message_sent(state: RunState, event: Event, at: int) -> None:
    number = state.run.messages_sent = state.run.messages_sent + 1
    state.outbox.put(str(number), event | {"number": number, "sent_at": at})
    if event["news"] == "start":
        state.run.has_acted = True


def message_delivered(state: RunState, event: Event, at: int) -> None:
    message = state.outbox[str(event["number"])]
    state.outbox.drop(str(event["number"]))
    if "answer" in event:
        answer(state, state.open_step(message), event["answer"])


def run_blocked(state: RunState, event: Event, at: int) -> None:
    state.run.blocked = {key: event[key] for key in ("step", "reason", "cause")}


def run_unblocked(state: RunState, event: Event, at: int) -> None:
    state.run.blocked = None


def run_stopping(state: RunState, event: Event, at: int) -> None:
    graph.stop(state, event["error"])


def run_ended(state: RunState, event: Event, at: int) -> None:
    run = state.run
    if run.open_steps or run.stopping == (event["state"] == "completed"):
        raise Corrupt(f"The run cannot end as {event['state']} here.")
    move_run(state, event["state"])
    run.output, run.queued = event.get("output"), False
    run.uncompensated = event.get("uncompensated", [])


def no_change(state: RunState, event: Event, at: int) -> None:
    """For an event that is there to be read, such as a snapshot."""


def _begin(state: RunState) -> None:
    for node in state.program.roots:
        graph.reach(state, node, runs=True)
