"""One tick for each invocation, within the time that Lambda gives it. The watchdog or the queue starts it."""

from typing import Any

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit
from aws_lambda_powertools.utilities.typing import LambdaContext

from tickseal.aws.container import Handler, logged, open_log
from tickseal.aws.queue import wake_of
from tickseal.aws.tick_time import tick_ms
from tickseal.base.values import Json
from tickseal.engine.scheduling.options import TickResult
from tickseal.errors import Unavailable
from tickseal.journal.wakeups import Wake
from tickseal.operations.engine import Engine
from tickseal.operations.ticks import report_of
from tickseal.store.port import RunKey

STEPS_MAX = 100_000


def tick_handler(engine: Engine) -> Handler:
    log = open_log()

    def log_events(key: RunKey, events: list[dict[str, Json]]) -> None:
        """Names only. An event's other fields hold inputs, outputs and the text of errors."""
        for event in events:
            names = {name: event[name] for name in ("step", "outcome", "state") if event.get(name)}
            if event["type"] != "snapshot_taken":
                log.info(event["type"], extra=key._asdict() | names)

    def tick(wakes: list[Wake], context: LambdaContext) -> TickResult:
        max_ms = tick_ms(context.get_remaining_time_in_millis())
        result = engine.tick_for(wakes, STEPS_MAX, max_ms, log_events)
        log.info("Ticked.", extra=report_of(result).model_dump())
        _count(
            context,
            Steps=result.steps,
            DeadLetters=len(result.dead_letters),
            BlockedRuns=len(result.blocked),
        )
        return result

    def answer_queue(records: list[dict[str, Any]], context: LambdaContext) -> Json:
        """One tick serves the whole batch. A message that it could not serve stays on the queue."""
        wakes: dict[str, Wake] = {}
        for record in records:
            try:
                wakes[record["messageId"]] = wake_of(record["body"])
            except ValueError:
                log.error("A message is not a wake-up.", extra={"message_id": record["messageId"]})
        try:
            unwritten = tick(list(wakes.values()), context).unwritten
            served = {name for name, wake in wakes.items() if wake.key not in unwritten}
        except Unavailable as outage:
            log.error("The tick could do nothing. %s", outage)
            served = set()
        names = (record["messageId"] for record in records)
        return {"batchItemFailures": [{"itemIdentifier": name} for name in names if name not in served]}

    def handler(event: dict[str, Any], context: LambdaContext) -> Json:
        if "Records" in event:
            return answer_queue(event["Records"], context)
        if event.get("rotate_key") is True:
            return engine.rotate_key("engine")
        engine.send_coming_wakeups()  # first, as the tick may last until the next firing
        report = report_of(tick([Wake(None, 0)], context))
        _count(context, WatchdogTicks=1)
        return report.model_dump()

    return logged(handler)


def _count(context: LambdaContext, **counts: int) -> None:
    """Zeros are left out, as a metric is billed for each hour in which it has a value."""
    metrics = EphemeralMetrics(namespace="tickseal", service=context.function_name)
    for name, count in counts.items():
        if count:
            metrics.add_metric(name, MetricUnit.Count, count)
    if any(counts.values()):
        metrics.flush_metrics()
