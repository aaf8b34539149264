"""Approvals through a service of the user's own, with Standard Webhooks in both directions.

Each direction has its own secret, so nothing that we sign can come back as a decision.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tickseal.base.clock import Clock
from tickseal.base.durations import format_instant
from tickseal.base.values import Json, encoded
from tickseal.gateway.channel import Click, Credentials, Notice, Reply
from tickseal.gateway.chat import callbacks
from tickseal.gateway.chat.calls import call
from tickseal.gateway.chat.standard_webhooks import sign, verify
from tickseal.gateway.chat.text import render, with_outcome

UNITS_MAX = 8000
VALUES_BYTES_MAX = 64 * 1024

_NAMED = (
    "request",
    "tenant",
    "workflow",
    "version",
    "run_id",
    "step",
    "uses",
    "tier",
    "quorum",
    "input_hash",
)
_MALFORMED = Reply(
    400,
    {
        "error": "The body must be a JSON object with request (32 hex digits), verdict (approved or "
        "rejected), approver (a name), perhaps comment (text), and nothing else."
    },
)


@dataclass(frozen=True)
class Webhook:
    base: str | None
    credentials: Credentials
    clock: Clock

    def render(self, notice: Notice) -> str:
        return render(notice, UNITS_MAX)

    def post(self, target: str, notice: Notice, text: str) -> Json:
        data = {name: getattr(notice, name) for name in _NAMED}
        data["expires_at"] = None if notice.expires_at is None else format_instant(notice.expires_at)
        values = {"input": notice.input, "config": notice.config}
        if len(encoded(values)) <= VALUES_BYTES_MAX:
            data |= values
        self._send(target, "requested", data | {"text": text, "verdicts": list(callbacks.offered(text))})
        return {"request": notice.request}

    def close(self, target: str, reference: Json, text: str, outcome: str) -> None:
        data = reference | {"outcome": outcome, "text": with_outcome(text, outcome)}
        self._send(target, "closed", data, harmless=(410,))

    def read(self, headers: Mapping[str, str], body: bytes) -> Click | Reply:
        verify(self.credentials("callback-secret"), headers, body, self.clock.now_ms())
        match callbacks.json_or_none(body):
            case {"request": str(request), "verdict": str(verdict), "approver": str(approver), **rest}:
                comment = rest.pop("comment", None)
                click = callbacks.pressed(f"{verdict}:{request}", f"webhook:{approver}")
                if click and approver and isinstance(comment, str | None) and not rest:
                    return click._replace(comment=comment or "")
        return _MALFORMED

    def answer(self, click: Click, text: str, *, is_counted: bool) -> Reply:
        """200 even for a refusal, as a sender repeats whatever gets another status."""
        return Reply(200, {"counted": is_counted, "message": text})

    def _send(self, target: str, event: str, data: Json, harmless: tuple[int, ...] = ()) -> None:
        now_ms, event_id = self.clock.now_ms(), f"msg_{data['request']}_{event}"
        body = encoded({"type": f"approval.{event}", "timestamp": format_instant(now_ms), "data": data})
        headers = {
            "webhook-id": event_id,
            "webhook-timestamp": str(now_ms // 1000),
            "webhook-signature": sign(self.credentials("secret"), event_id, now_ms // 1000, body),
        }
        response = call("The webhook", "POST", self.base or target, body, headers)
        if not response.is_success and response.status not in harmless:
            raise response.refusal("The webhook")
