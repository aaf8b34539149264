"""The vault on AWS: one Parameter Store parameter for each name, so that IAM can grant them apart."""

import base64
import re

from tickseal.errors import Corrupt, InvalidInput
from tickseal.store.aws import Refused, Service

VALUE_BYTES_MAX = 8192

# Parameter Store allows 15 levels and 1,011 characters, of which the ARN's start takes some.
_PATH = re.compile(r"(?=.{,900}\Z)(/[A-Za-z0-9_.-]+){1,15}")
_ENCODED = "tickseal:base64:"


class ParameterVault:
    def __init__(self, prefix: str) -> None:
        self._prefix = f"/{prefix.strip('/')}/"
        self._ssm = Service("ssm", f"the parameters under {self._prefix}")

    def __str__(self) -> str:
        return f"Parameter Store under {self._prefix}"

    def get(self, name: str) -> str | None:
        path = self._prefix + name
        if not _PATH.fullmatch(path):  # it cannot exist, and `name:1` would select an old version
            return None
        try:
            reply = self._ssm.call("get_parameter", "ParameterNotFound", Name=path, WithDecryption=True)
        except Refused:
            return None
        return _decoded(reply["Parameter"]["Value"], path)

    def put(self, name: str, value: str, *, replace: bool) -> bool:
        path, stored = self._prefix + name, _encoded(value)
        if not _PATH.fullmatch(path):
            raise InvalidInput(
                f"Parameter Store cannot hold the name {path!r}. Use letters, digits, '_', '.' and '-', "
                "in at most 15 parts between slashes and 900 characters."
            )
        if (size := len(stored.encode())) > VALUE_BYTES_MAX:
            raise InvalidInput(
                f"The value of {name} takes {size:,} bytes, over Parameter Store's limit of "
                f"{VALUE_BYTES_MAX:,}. Split it into several values."
            )
        try:
            self._ssm.call(
                "put_parameter",
                "ParameterAlreadyExists",
                Name=path,
                Value=stored,
                Type="String" if name.startswith("public/") else "SecureString",
                Overwrite=replace,
                Tier="Intelligent-Tiering",  # the free tier, unless the value is over 4 KB
            )
        except Refused as refused:
            return refused.repeated and self.get(name) == value
        return True

    def names(self, folder: str) -> list[str]:
        request = {"Path": (self._prefix + folder).rstrip("/")}
        names: list[str] = []
        while _PATH.fullmatch(request["Path"]):
            reply = self._ssm.call("get_parameters_by_path", Recursive=True, **request)
            names += [parameter["Name"].removeprefix(self._prefix) for parameter in reply["Parameters"]]
            if not reply.get("NextToken"):
                break
            request["NextToken"] = reply["NextToken"]
        return sorted(names)


def _encoded(value: str) -> str:
    """Plain where Parameter Store allows it, so that a value put there by other tools reads the same."""
    if value.strip() and "{{" not in value and "\0" not in value and not value.startswith(_ENCODED):
        return value
    return _ENCODED + base64.b64encode(value.encode()).decode()


def _decoded(stored: str, path: str) -> str:
    if not stored.startswith(_ENCODED):
        return stored
    try:
        return base64.b64decode(stored.removeprefix(_ENCODED), validate=True).decode()
    except ValueError:
        raise Corrupt(f"The parameter {path} is damaged. Set it again.") from None
