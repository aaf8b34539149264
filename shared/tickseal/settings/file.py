"""A deployment's configuration, as `tickseal.toml` gives it. It is trusted, unlike programs and run data."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from tickseal.base.values import Json
from tickseal.errors import InvalidInput
from tickseal.program.problems import Texts, validated
from tickseal.program.source import SOURCE_BYTES_MAX
from tickseal.program.toml_source import parse_toml
from tickseal.settings.approvals import ApprovalSettings
from tickseal.settings.connections import ConnectionSettings, FetchSettings
from tickseal.settings.hooks import Hook, Name, Tenant
from tickseal.settings.throttles import ThrottleSettings, matches

SETTINGS_FILE = Path("tickseal.toml")


def _as_typed(location: str) -> str:
    if any(character < " " for character in location):
        raise ValueError("A backslash in double quotes made a control character. Use single quotes.")
    return location


def _undotted(grants: Json) -> Json:
    """TOML reads the bare key shop.refund as a table within a table."""
    if not isinstance(grants, dict):
        return grants
    flat: dict[str, Json] = {}
    for key, value in grants.items():
        inner = _undotted(value) if isinstance(value, dict) else None
        for name, patterns in (
            {f"{key}.{rest}": one for rest, one in inner.items()} if inner else {key: value}
        ).items():
            if name in flat:
                raise ValueError(f"{name!r:.70} is here twice, with and without quotes. Remove one.")
            flat[name] = patterns
    return flat


class Settings(ApprovalSettings):
    handlers: str | None = None
    store: Annotated[str, AfterValidator(_as_typed)] = ".tickseal/state.db"
    tenant: Tenant = "default"
    api: str | None = None
    processes: int = Field(default=8, ge=1, le=256)
    calls: int = Field(default=1000, ge=1, le=100_000)
    start_method: Literal["fork", "spawn"] | None = None  # unset, it is whichever is safe on this system
    grants: Annotated[dict[Name, Texts], BeforeValidator(_undotted)] = {}
    hooks: dict[Name, Hook] = {}
    connections: dict[Name, ConnectionSettings] = {}
    fetch: FetchSettings = FetchSettings()
    throttles: dict[Name, ThrottleSettings] = {}

    @field_validator("throttles")
    @classmethod
    def _name_connections(
        cls, throttles: dict[str, ThrottleSettings], info: ValidationInfo
    ) -> dict[str, ThrottleSettings]:
        """A misspelt connection would leave its calls unthrottled."""
        for name, throttle in throttles.items():
            for connection in throttle.connections:
                if connection not in info.data.get("connections", [connection]):
                    raise ValueError(
                        f"The throttle {name} names the connection {connection!r:.70}, and there is none. "
                        "Correct it, or add it under [connections]."
                    )
        return throttles

    def throttle_fault(self, step_types: Iterable[str]) -> str | None:
        """What to say of a pattern that matches none of these handlers, and so throttles nothing."""
        known = list(step_types) if self.throttles else []
        for name, throttle in self.throttles.items():
            for pattern in throttle.handlers:
                if not any(matches(uses, pattern) for uses in known):
                    return (
                        f"[throttles.{name}] in tickseal.toml names {pattern!r:.70}, which matches no "
                        'handler. Correct it, as in "bank.pay" or "bank.*", or remove it.'
                    )
        return None

    def may_read(self, handler: str, reference: str) -> bool:
        """Unless `[grants]` says otherwise, a handler `shop.x` may be given `shop/*` and nothing else."""
        patterns = self.grants.get(handler, [handler.partition(".")[0] + "/*"])
        return any(fnmatchcase(reference, pattern) for pattern in patterns)


def load_settings(path: Path = SETTINGS_FILE) -> Settings:
    """The defaults, if there is no such file."""
    try:
        with path.open("rb") as file:
            data = file.read(4 * SOURCE_BYTES_MAX + 1)
    except FileNotFoundError:
        return Settings()
    except OSError as fault:
        raise InvalidInput(
            f"{path}: Cannot read it: {fault.strerror}. Make it a file that you can read."
        ) from None
    return validated(Settings, parse_toml(data, str(path)))
