"""The ways to run each engine at each task. A way is words joined by `+`, which the engine's module explains.

A peer's fastest way comes first, and only `--ways` times the others. All of tickseal's ways are always timed.
A task that an engine does not list is a dash in the table.
"""

RESTATE = ["service+one-partition", "workflow+one-partition", "service", "workflow"]
WAYS = {
    "tickseal": {
        "calls": ["async"],
        "turns": ["loop", "unrolled"],
        "children": ["async"],
        "runs": ["plain", "async"],
        "chain": ["plain", "async"],
        "fan_out": ["plain", "async"],
        "resume": ["plain"],
        "restart": ["plain"],
    },
    # Restate's server retries a crashed run on a timer, so resume and restart would only time that setting.
    "restate": {
        "calls": RESTATE,
        "turns": RESTATE,
        "children": ["service+one-partition+ungathered", "service+one-partition+batches", *RESTATE],
        "runs": RESTATE,
        "chain": RESTATE,
        "fan_out": ["service+one-partition+batches", "workflow+batches", *RESTATE],
    },
    "dbos": {
        "calls": ["async+one-connection", "async", "started+one-connection", "started"],
        "turns": ["wide+one-connection", "wide", "async+one-connection", "async"],
        "children": ["started+one-connection", "plain", "started", "polled", "async+one-connection", "async"],
        "runs": ["threads", "plain", "threads+one-connection", "async", "async+one-connection"],
        "chain": ["plain", "async"],
        "fan_out": ["plain", "async", "async+one-connection"],
        "resume": ["polled", "plain"],
        "restart": ["polled", "plain"],
    },
    "langgraph": {
        "calls": ["wide", "wide+static", "async", "async+static", "async+tasks", "wide+tasks"],
        "turns": ["wide+static", "wide", "async+static", "async"],
        "children": ["static", "narrow", "static+narrow", "plain", "async+tasks", "async", "tasks"],
        "runs": ["threads+static", "threads", "static", "plain", "async", "async+static"],
        "chain": ["plain", "async"],
        "fan_out": ["static", "plain", "narrow", "tasks", "tasks+narrow", "async", "async+static"],
        "resume": ["plain"],
        "restart": ["plain"],
    },
    "temporal": {task: ["async"] for task in ("runs", "chain", "fan_out", "resume", "restart")},
}
