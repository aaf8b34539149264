"""The spelling of the names that handlers, programs, runs and settings share."""

import re

from tickseal.errors import InvalidInput

IDENTIFIER_RULE = "at most 64 ASCII letters, digits and underscores, not starting with a digit"
NAME_RULE = "at most 64 ASCII letters, digits, dots, underscores and hyphens, from a letter or digit"
PORT_RULE = "at most 64 ASCII letters, digits, underscores and hyphens"

# The engine leaves a step by these when it does not succeed, so no handler or switch case may take them.
FAILURE_PORTS = ("error", "timeout", "rejected", "expired")

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_PORT = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_REFERENCE = re.compile(r"[A-Za-z0-9_.-]+(/[A-Za-z0-9_.-]+)*")
_REFERENCE_CHARS_MAX = 256
# `~` is kept for the ids that the engine derives, so that no caller can take one first.
NEW_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@=+-]{0,127}")
STORED_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@=+~-]{0,255}")  # given by a caller, or derived
_WORKFLOW = re.compile(r"(?P<name>[^@]*)(@v?(?P<version>[0-9]{1,9}))?")


def is_identifier(text: object) -> bool:
    """A step id or a secret slot."""
    return isinstance(text, str) and bool(_IDENTIFIER.fullmatch(text))


def is_port(text: object) -> bool:
    return isinstance(text, str) and bool(_PORT.fullmatch(text))


def is_name(text: object) -> bool:
    """The name of a workflow, a handler or a signal."""
    return isinstance(text, str) and bool(_NAME.fullmatch(text))


def is_secret_reference(text: object) -> bool:
    """Words joined by `/`. No reference can climb out of the prefix that it is resolved under."""
    return (
        isinstance(text, str)
        and len(text) <= _REFERENCE_CHARS_MAX
        and bool(_REFERENCE.fullmatch(text))
        and ".." not in text
        and "." not in text.split("/")
    )


def check_run_id(run_id: str) -> str:
    """An id that a caller gives to a new run."""
    return _check_id(run_id, NEW_RUN_ID, "at most 128 ASCII letters, digits and _ . : @ = + -")


def check_stored_run_id(run_id: str) -> str:
    """An id that names an existing run, which the engine may have derived."""
    return _check_id(run_id, STORED_RUN_ID, "at most 256 ASCII letters, digits and _ . : @ = + ~ -")


def _check_id(run_id: str, spelling: re.Pattern[str], rule: str) -> str:
    if not spelling.fullmatch(run_id):
        raise InvalidInput(f"{run_id!r:.200} cannot be a run's id. Use {rule}, from a letter or digit.")
    return run_id


def split_workflow(text: str) -> tuple[str, int | None]:
    """`NAME` or `NAME@VERSION`."""
    match = _WORKFLOW.fullmatch(text)
    if match is None or not is_name(match["name"]):
        raise InvalidInput(
            f"{text!r:.200} does not name a workflow. Write NAME or NAME@VERSION, like refund@2."
        )
    return match["name"], int(match["version"]) if match["version"] else None


def check_tenant(tenant: str) -> str:
    if not is_name(tenant):
        raise InvalidInput(f"{tenant!r:.200} cannot be a tenant. Use {NAME_RULE}.")
    if tenant == "transfers":  # a tenant's values lie under its name, and that folder expires
        raise InvalidInput("'transfers' cannot be a tenant, as the name is reserved. Choose another.")
    return tenant
