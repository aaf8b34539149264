"""URLs, reduced to one reading, so that what is checked is what is sent."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from urllib3.util import parse_url

from tickseal import Permanent

URL_CHARS_MAX = 16_384

_PORTS = {"http": 80, "https": 443}
_PATH_PUNCTUATION = "/%:@!$&'()*+,;="
_HOST = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*\.?|\[[0-9a-f:.]+\]")
_DECODINGS_MAX = 4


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

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"


def parse(text: str, relative_to: Url | None = None) -> Url:
    if len(text) > URL_CHARS_MAX:
        raise Permanent(f"The URL is longer than {URL_CHARS_MAX:,} characters. Shorten it.")
    try:
        parts = urlsplit(urljoin(str(relative_to), text) if relative_to else text.strip())
        # Python's own codec has the old rules for names, which would send faß.de to fass.de.
        authority = parse_url(f"http://{parts.netloc}")
    except ValueError:
        raise Permanent("The URL has no valid host and port. Write it like https://example.com/.") from None
    host, port = authority.host or "", authority.port
    if parts.scheme not in _PORTS or "@" in parts.netloc or authority.path or not _HOST.fullmatch(host):
        raise Permanent("The URL must be http or https, with a host and no user, like https://example.com/.")
    return Url(
        parts.scheme,
        host,
        _PORTS[parts.scheme] if port is None else port,
        quote(parts.path or "/", _PATH_PUNCTUATION),
        quote(parts.query, _PATH_PUNCTUATION + "?[]"),
    )


def below(base: Url, path: str | list[str | int], query: str) -> Url:
    """A list is a path's segments, each of which stays one segment whatever it holds."""
    if isinstance(path, list):
        if "" in path:
            raise Permanent(
                "A segment of the path is empty, so it would name something else. Give it a value."
            )
        path = "/".join(quote(str(segment), safe="") for segment in path)
    if re.search(r"^//|://|[?#]", path):
        raise Permanent("The path holds a host, ? or #. Give a path below the base URL, and use `query`.")
    url = base._replace(query=query)
    if path:
        url = url._replace(path=f"{base.path.rstrip('/')}/{quote(path.removeprefix('/'), _PATH_PUNCTUATION)}")
    if len(url.target) > URL_CHARS_MAX:
        raise Permanent(f"The path and query are longer than {URL_CHARS_MAX:,} characters. Shorten them.")
    if not is_within(base, url):
        raise Permanent("The path could lead off the base URL. Remove its dot segments and control codes.")
    return url


def is_within(base: Url, url: Url) -> bool:
    folder = base.path.rstrip("/") + "/"
    if (url.scheme, url.host, url.port) != (base.scheme, base.host, base.port):
        return False
    return f"{url.path}/".startswith(folder) and not _may_climb(url.path[len(folder) :])


def _may_climb(path: str) -> bool:
    """Servers differ: some decode more than once, take a backslash for a slash, or drop `;parameters`."""
    for _ in range(_DECODINGS_MAX):
        path = unquote(path)
    segments = {segment.partition(";")[0].strip() for segment in re.split(r"[/\\]", path)}
    return path != unquote(path) or bool(segments & {".", ".."} or re.search(r"[\x00-\x1f]", path))
