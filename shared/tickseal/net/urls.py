"""URLs, reduced to one reading, so that what is checked is what is sent."""

import re
from typing import NamedTuple
from urllib.parse import quote, urljoin, urlsplit

from urllib3.util import parse_url

URL_CHARS_MAX = 16_384
LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
PATH_PUNCTUATION = "/%:@!$&'()*+,;="  # which a path may hold unquoted

_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?|\[[0-9a-f:.]+\]")


class BadUrl(Exception):
    """Its message never quotes the URL, which may be a credential."""


class Url(NamedTuple):
    scheme: str
    host: str  # ASCII, in lower case, with an IPv6 address in brackets
    port: int
    path: str
    query: str

    @property
    def authority(self) -> str:
        return self.host if self.port == _PORTS[self.scheme] else f"{self.host}:{self.port}"

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def is_private_in_transit(self) -> bool:
        """Whether what is sent to it is encrypted, or stays on this machine."""
        return self.scheme == "https" or self.host in LOOPBACK

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"


def parse(text: str, relative_to: Url | None = None) -> Url:
    if len(text) > URL_CHARS_MAX:
        raise BadUrl(f"The URL is longer than {URL_CHARS_MAX:,} characters. Shorten it.")
    try:
        parts = urlsplit(urljoin(str(relative_to), text) if relative_to else text.strip())
        # Python's own codec has the old rules for names, which would send faß.de to fass.de.
        authority = parse_url(f"http://{parts.netloc}")
    except ValueError:
        raise BadUrl("The URL has no valid host and port. Write it like https://example.com/.") from None
    host, port = authority.host or "", authority.port
    if parts.scheme not in _PORTS or "@" in parts.netloc or authority.path or not _HOST.fullmatch(host):
        raise BadUrl("The URL must be http or https, with a host and no user, like https://example.com/.")
    return Url(
        parts.scheme,
        host,
        _PORTS[parts.scheme] if port is None else port,
        quote(parts.path or "/", PATH_PUNCTUATION),
        quote(parts.query, PATH_PUNCTUATION + "?[]"),
    )
