"""The forms in which a secret can appear in text."""

import base64
import html
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from urllib.parse import quote, quote_plus

# Fewer characters than this turn up by chance inside other text, such as an account number.
TELLING_CHARS_MIN = 8

_PERCENT_ESCAPE = re.compile("%[0-9A-F]{2}")
# What `requests` leaves as it is in a whole URL, without and with a stray `%`, and what JavaScript leaves.
_KEPT_IN_URLS = {"url": "!#$%&'()*+,/:;=?@[]", "url_percent": "!#$&'()*+,/:;=?@[]", "component": "!'()*"}


@lru_cache(maxsize=32)
def spellings(secret: str) -> Mapping[str, str]:
    """The secret as it is, and as requests and errors tend to quote it.

    Stored memos refer to these names, so a name must keep its meaning.
    """
    data = secret.encode()
    found = {
        "plain": secret,
        "trimmed": secret.strip() or secret,
        "repr": repr(secret)[1:-1],
        "bytes": repr(data)[2:-1],
        "json": json.dumps(secret)[1:-1],
        "json_unicode": json.dumps(secret, ensure_ascii=False)[1:-1],
        "json_slashes": json.dumps(secret)[1:-1].replace("/", "\\/"),
        "html": html.escape(secret),
    }
    in_urls = {"path": quote(secret), "segment": quote(secret, safe=""), "query": quote_plus(secret)}
    in_urls |= {name: quote(secret, safe=kept) for name, kept in _KEPT_IN_URLS.items()}
    for name, text in in_urls.items():
        found[name] = text
        found[f"{name}_lower"] = _PERCENT_ESCAPE.sub(lambda escape: escape[0].lower(), text)
    for name, alphabet in (("base64", b"+/"), ("base64url", b"-_")):
        found[name] = base64.b64encode(data, alphabet).decode()
        found[f"{name}_unpadded"] = found[name].rstrip("=")
        for offset in range(3):
            found[f"{name}_inside_{offset}"] = _inside_base64(data, alphabet, offset)
    for name, text in list(found.items()):
        if name.startswith("base64"):
            in_path = text.replace("+", "%2B").replace("=", "%3D")
            found[f"{name}_in_path"], found[f"{name}_in_query"] = in_path, in_path.replace("/", "%2F")
    return found


def _inside_base64(data: bytes, alphabet: bytes, offset: int) -> str:
    """The characters that the data alone decides, when it follows `offset` other bytes in a Base64 text.

    A character holds 6 bits, so the one at each edge may also hold bits of a neighbour.
    """
    text = base64.b64encode(bytes(offset) + data, alphabet).decode()
    return text[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
