"""The URLs that a step may ask for: those below its connection's base URL."""

import re
from urllib.parse import quote, unquote

from tickseal import Permanent
from tickseal.net import urls
from tickseal.net.urls import PATH_PUNCTUATION, URL_CHARS_MAX, Url

_DECODINGS_MAX = 4


def parse(text: str, relative_to: Url | None = None) -> Url:
    try:
        return urls.parse(text, relative_to)
    except urls.BadUrl as fault:
        raise Permanent(str(fault)) from None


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
        url = url._replace(path=f"{base.path.rstrip('/')}/{quote(path.removeprefix('/'), PATH_PUNCTUATION)}")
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
