"""A module for each chat tool, imported only when that tool is used."""

import os
from importlib import import_module

from tickseal.base.advice import advice
from tickseal.base.clock import Clock
from tickseal.errors import Unavailable
from tickseal.gateway.channel import Channel, Credentials, Tool
from tickseal.settings import Settings

URL_VARIABLE = "TICKSEAL_CHAT_URL"


def open_channel(tool: Tool, settings: Settings, credentials: Credentials, clock: Clock) -> Channel:
    """Reads no credential and opens no connection until the channel needs one."""

    def credential(name: str) -> str:
        value = credentials(name).removeprefix("\ufeff").strip()
        # Anyone could sign with an empty secret.
        if not (value and value.isascii() and value.isprintable()):
            raise Unavailable(
                advice(
                    f"The secret chat/{tool}/{name} is empty or is not one line of ASCII. "
                    f"Store it again with",
                    f"secrets set chat/{tool}/{name}",
                )
            )
        return value

    kind = getattr(import_module(f"{__name__}.{tool}"), tool.title())
    channel: Channel = kind(_base(tool, settings), credential, clock)
    return channel


def _base(tool: Tool, settings: Settings) -> str | None:
    """The address that stands in for the tool's own, if there is one."""
    if root := os.environ.get(URL_VARIABLE):
        return f"{root.rstrip('/')}/{tool}"
    url = settings.chat[tool].url if tool in settings.chat else None
    return url.rstrip("/") if url else None
