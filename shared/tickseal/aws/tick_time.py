"""How much of a Lambda invocation a tick may spend on steps."""

LAMBDA_SECONDS = 900  # the tick function's timeout in template.yaml

# For a call that is being retried as the tick ends, and then for parking its runs.
_MARGIN_MS = 60_000


def tick_ms(invocation_ms: int) -> int:
    return invocation_ms - min(_MARGIN_MS, invocation_ms // 2)
