"""Live progress on standard error: a line for each change, once it is durable."""

from typing import TYPE_CHECKING

from tickseal.base.advice import advice
from tickseal.cli.invocation import Invocation
from tickseal.cli.terminal import Span
from tickseal.cli.views import counted, state

if TYPE_CHECKING:
    from tickseal.base.values import Json
    from tickseal.engine.scheduling.options import Observer
    from tickseal.store.port import RunKey

_STATES = {
    "step_leased": "running",
    "step_waiting": "waiting",
    "step_succeeded": "succeeded",
    "step_failed": "failed",
    "step_skipped": "skipped",
    "step_cancelled": "cancelled",
    "step_expanded": "running",
    "compensation_begun": "compensating",
    "run_blocked": "blocked",
}
ITEMS_SHOWN = 20  # of each list; after them, one in ITEMS_PER_LINE
ITEMS_PER_LINE = 1000
CHILD_LINES_MAX = 200
_PERSONS_REASONS = ("approval", "outcome_unknown", "changed")  # the waits that only a person ends


def progress(call: Invocation, driven: str | None = None) -> "Observer":
    """Each line names its run, unless that is the one being `driven`. Any other is then a child of it."""
    child_lines = 0

    def is_shown(event: "dict[str, Json]", *, is_child: bool) -> bool:
        nonlocal child_lines
        if _needs_a_person(event):
            return True
        if event.get("reason") == "checking" or not _is_sampled(event):
            return False
        child_lines += is_child
        return not is_child or child_lines <= CHILD_LINES_MAX

    def observe(key: "RunKey", events: "list[dict[str, Json]]") -> None:
        tenant = "" if key.tenant == call.settings.tenant else f"{key.tenant}/"  # a tick serves them all
        names_run = key.run_id != driven
        is_child = names_run and driven is not None
        prefix = Span(("  " if driven else "") + (f"{tenant}{key.run_id} " if names_run else ""), "dim")
        see = advice(". See", f"status {key.run_id}{f' --tenant {key.tenant}' if tenant else ''}")
        lines = []
        for event in events:
            if event["type"] in _STATES and is_shown(event, is_child=is_child):
                name = Span(f"{event['step']} ")
                # `run` ends with the status itself.
                pointer = call.hint(see) if driven is None and _waits_on_others(event) else ""
                detail = _detail(event).removesuffix(".") + pointer if pointer else _detail(event)
                lines.append([prefix, name, state(_STATES[event["type"]]), Span(detail)])
            elif event["type"] == "run_queued":
                lines.append([prefix, state("waiting"), Span(" (capacity)")])
            elif event["type"] == "run_ended" and driven is None:
                pointer = call.hint(see) if event["state"] == "failed" or event.get("uncompensated") else ""
                lines.append([prefix, state(event["state"]), Span(pointer)])
        if lines:
            call.err.lines(lines)

    return observe


def _needs_a_person(event: "dict[str, Json]") -> bool:
    return event.get("reason") in _PERSONS_REASONS or event["type"] in ("step_failed", "run_blocked")


def _waits_on_others(event: "dict[str, Json]") -> bool:
    return event.get("reason") in (*_PERSONS_REASONS, "event", "blocked")


def _is_sampled(event: "dict[str, Json]") -> bool:
    index = event["step"].partition("[")[2].partition("]")[0]
    if not index or int(index) < ITEMS_SHOWN:
        return True
    return int(index) % ITEMS_PER_LINE == 0 and event["type"] == "step_succeeded"


def _detail(event: "dict[str, Json]") -> str:
    if event["type"] == "step_expanded":
        return f" ({counted(event['count'], 'item')})"
    if "child" in event:
        return f" (run {event['child']})"
    if "inherited" in event:
        return " (inherited)"
    label = event.get("reason") or event.get("port", "success")
    text = "" if label in ("success", "error", "blocked") else f" ({label})"
    return f"{text}: {event['error']['message']}" if event.get("error") else text
