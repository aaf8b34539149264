"""Opens a chat tool with its credentials, which only the gateway can read."""

import re
from functools import partial
from typing import cast, get_args

from tickseal.base.advice import advice
from tickseal.base.clock import Clock
from tickseal.base.values import checked
from tickseal.errors import InvalidInput, NotFound, Unavailable
from tickseal.gateway.channel import Channel, Tool
from tickseal.settings import Settings
from tickseal.store.cached_vault import CachedVault

TOOLS = get_args(Tool)

_CREDENTIAL = re.compile(
    r"chat/(slack/(bot-token|signing-secret)|discord/(bot-token|public-key)"
    r"|telegram/(bot-token|secret-token)|webhook/(secret|callback-secret))"
)


class Channels:
    def __init__(self, vault: CachedVault, settings: Settings, clock: Clock) -> None:
        self._vault = vault
        self._settings = settings
        self._clock = clock
        self._open: dict[str, Channel] = {}

    def get(self, tool: str) -> Channel:
        from tickseal.gateway.chat import open_channel

        if tool not in TOOLS:
            raise NotFound(f"There is no chat tool {tool!r:.70}. Use one of: {', '.join(TOOLS)}.")
        if tool not in self._open:
            credentials = partial(self._credential, tool)
            self._open[tool] = open_channel(cast(Tool, tool), self._settings, credentials, self._clock)
        return self._open[tool]

    def set_credential(self, reference: str, value: str) -> None:
        if not _CREDENTIAL.fullmatch(reference):
            raise InvalidInput(
                f"{reference!r:.70} is no chat credential. The tool's set-up page names them, "
                "like chat/slack/bot-token."
            )
        if not value.strip():
            raise InvalidInput("The credential is empty. Give its value on standard input.")
        checked(value, "The credential")
        self._vault.put(reference, value.strip())

    def _credential(self, tool: str, name: str) -> str:
        reference = f"chat/{tool}/{name}"
        value = self._vault.get(reference)
        if value is None:
            raise Unavailable(
                advice(f"The credential {reference} is not set. Set it with", f"secrets set {reference}")
            )
        return value
