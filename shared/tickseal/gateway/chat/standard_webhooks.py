"""Standard Webhooks signatures (`v1`, HMAC-SHA256), for approvals and for inbound hooks."""

import base64
import hmac
import re
from collections.abc import Mapping

from tickseal.errors import Forbidden, Unavailable
from tickseal.gateway.chat.callbacks import fresh_timestamp, header, require_match

KEY_BYTES_MIN = 16  # the specification asks for 24, but Svix's published key has 18
ID_CHARS_MAX = 256

# Visible ASCII without the dot, which would let text move between the id, the timestamp and the body.
_ID = re.compile(rf"[!-\-/-~]{{1,{ID_CHARS_MAX}}}")


def sign(secret: str, id: str, timestamp_s: int, body: bytes) -> str:
    """The value of the header `webhook-signature`."""
    mac = hmac.digest(_key(secret), f"{id}.{timestamp_s}.".encode() + body, "sha256")
    return "v1," + base64.b64encode(mac).decode()


def verify(secret: str, headers: Mapping[str, str], body: bytes, now_ms: int) -> str:
    """Verify a webhook's signature and timestamp, and return its `webhook-id`.

    Header names are in lower case. It raises Forbidden for a bad request, and Unavailable if our own secret
    is malformed.
    """
    event_id = header(headers, "webhook-id")
    if not _ID.fullmatch(event_id):
        raise Forbidden(f"The header webhook-id may have {ID_CHARS_MAX} characters, and no dot or space.")
    timestamp_s = int(fresh_timestamp(headers, "webhook-timestamp", now_ms))
    require_match(sign(secret, event_id, timestamp_s, body), header(headers, "webhook-signature").split())
    return event_id


def _key(secret: str) -> bytes:
    text = secret.strip().removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < KEY_BYTES_MIN:
        raise Unavailable(
            f"The webhook's secret is not whsec_ and the base64 of at least {KEY_BYTES_MIN} bytes. "
            'Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return key
