"""The parts of `tickseal.toml` that say which services handlers may reach, and with which credential."""

import base64
import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from tickseal.base.values import Json
from tickseal.catalog.context import Connection
from tickseal.catalog.names import is_secret_reference
from tickseal.program.problems import Strict, Texts

_HOST = r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?"
_BASE_URL = re.compile(rf"https?://{_HOST}(/[A-Za-z0-9_.~%!$&'()*+,;=:@/-]*)?")
_HEADER = r"[A-Za-z0-9_-]+"

HeaderName = Annotated[str, Field(pattern=rf"^{_HEADER}$")]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Prices(Strict):
    """For a million tokens."""

    input: Price
    output: Price


class ConnectionSettings(Strict):
    url: str
    secret: str | None = None
    auth: str | None = None
    headers: dict[HeaderName, Annotated[str, Field(pattern=r"^[ -~]*$")]] = {}
    deduplicates: bool = False
    key_header: HeaderName = "Idempotency-Key"
    handlers: Texts | None = None
    protocol: Literal["openai", "anthropic"] | None = None
    model: str | None = None
    prices: Prices | None = None
    options: dict[str, str | bool | int | Annotated[float, Field(allow_inf_nan=False)]] = {}

    @field_validator("url")
    @classmethod
    def _is_base_url(cls, url: str) -> str:
        if not _BASE_URL.fullmatch(url) or urlsplit(url).port == 0:  # never quoted: it may hold a password
            raise ValueError(
                "This is no base URL. Write it like https://api.example.com/v1/, with no user or query."
            )
        return url

    @field_validator("secret")
    @classmethod
    def _is_reference(cls, text: str | None) -> str | None:
        if text is not None and (not is_secret_reference(text) or text.startswith("chat/")):
            raise ValueError(
                "This must name a stored secret outside chat/. Write a reference, like ci/token."
            )
        return text

    @field_validator("auth")
    @classmethod
    def _is_scheme(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(rf"bearer|basic|header:{_HEADER}", text):
            raise ValueError("This is no way to send a credential. Write bearer, basic or header:NAME.")
        return text

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.auth and not self.secret:
            raise ValueError('There is no credential for `auth` to send. Add one, like secret = "ci/token".')
        if bool(self.protocol) != bool(self.model):
            raise ValueError("A language model needs both `protocol` and `model`. Add the other.")
        if self.protocol and self.prices is None:
            raise ValueError(
                "Without `prices` no cost limit could hold. Give them for a million tokens, "
                "like prices = { input = 3, output = 15 }, or zeros if the model is free."
            )
        return self

    def is_granted(self, name: str, handler: str) -> bool:
        """By default the plain HTTP handlers get no model, as they would spend without charging."""
        shipped = ["llm.complete"] if self.protocol else ["http.get", "http.send"]
        own = [] if name in ("http", "llm") else [f"{name}.*"]
        patterns = shipped + own if self.handlers is None else self.handlers
        return any(fnmatchcase(handler, pattern) for pattern in patterns)

    def all_options(self) -> dict[str, Json]:
        named = self.model_dump(include={"protocol", "model", "prices"}, exclude_none=True)
        return self.options | named

    def opened(self, name: str, credential: str | None) -> Connection:
        headers = {key.lower(): value for key, value in self.headers.items()}
        if credential:
            credential = credential.strip()
            headers |= self._carrying(credential)
        return Connection(
            name, self.url, credential, headers, self.deduplicates, self.key_header, self.all_options()
        )

    def _carrying(self, credential: str) -> dict[str, str]:
        auth = self.auth or ("header:x-api-key" if self.protocol == "anthropic" else "bearer")
        if auth == "bearer":
            return {"authorization": f"Bearer {credential}"}
        if auth == "basic":
            return {"authorization": f"Basic {base64.b64encode(credential.encode()).decode()}"}
        return {auth.removeprefix("header:").lower(): credential}


class FetchSettings(Strict):
    private_hosts: Texts = []

    @field_validator("private_hosts")
    @classmethod
    def _are_hosts(cls, hosts: list[str]) -> list[str]:
        if not all(re.fullmatch(_HOST, host) for host in hosts):
            raise ValueError("Each must be a HOST or HOST:PORT. Write it like wiki.internal:8080.")
        return [host.lower() for host in hosts]
