"""Commands for secrets and signing keys."""

import re
import sys

import click

from tickseal.base.advice import advice
from tickseal.cli.command import Group, command
from tickseal.cli.invocation import Invocation
from tickseal.cli.reading import contents
from tickseal.cli.views import listing
from tickseal.errors import InvalidInput

_ROLES = ("publisher", "operator", "gateway", "engine")


@command("set")
@click.argument("reference", metavar="REF")
@click.argument("misplaced", metavar="", nargs=-1)  # taken, so that no error repeats a secret
def set_secret(call: Invocation, reference: str, misplaced: tuple[str, ...]) -> None:
    """Store a secret, from standard input or a hidden prompt.

    One trailing newline is dropped. No command reads a secret back.
    """
    if misplaced or "=" in reference:
        raise InvalidInput(
            advice(
                "A secret cannot be an argument, where other users and the shell's history see it. "
                "Pipe or type it into",
                "secrets set REF",
            )
        )
    value = _secret(reference)
    engine = call.engine(creates=True)
    (engine.set_chat_credential if reference.startswith("chat/") else engine.set_secret)(reference, value)
    call.show({"reference": reference}, lambda: [f"Stored the secret {reference}."])


def _secret(reference: str) -> str:
    if sys.stdin and sys.stdin.isatty():
        return str(click.prompt(f"Value of {reference}", hide_input=True, err=True))
    try:
        return re.sub(r"\r?\n\Z", "", contents("-").decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InvalidInput(
            "The secret is not UTF-8 text. Save it as UTF-8, or encode it in base64."
        ) from None


@command()
@click.option("--create", is_flag=True, help="Make the missing keys now, not when each role first signs.")
@click.option("--rotate", type=click.Choice(_ROLES), multiple=True, help="Give this role a new key.")
@click.option("--forget-policy", is_flag=True, help="Accept that an approval policy was removed on purpose.")
def keys(call: Invocation, create: bool, rotate: tuple[str, ...], forget_policy: bool) -> None:
    """List the public keys that have signed for this store, or make new ones.

    With --json, this is the file that `audit verify --keys` takes. Old keys stay, so old records verify.
    """
    if call.settings.api and (create or "engine" in rotate):
        raise InvalidInput(
            "On a stack, each function makes its own key, and no route reaches the tick's. "
            """To rotate that one, invoke the tick function with {"rotate_key": true}."""
        )
    if call.settings.api and forget_policy:
        raise InvalidInput(
            "Only a local store remembers its policy, so a stack has none to forget. Leave out --api."
        )
    local = None if call.settings.api else call.local_engine(creates=create)
    engine = local or call.engine()
    if local and forget_policy:
        local.forget_policy()
        call.err.lines(["The store now needs a policy only for the tiers that have one in tickseal.toml."])
    if local and create:
        local.create_keys()
    rotators = {
        "publisher": engine.rotate_publisher_key,
        "operator": engine.rotate_operator_key,
        "gateway": engine.rotate_gateway_key,
    }
    for role in rotate:
        name = local.rotate_key("engine") if local and role == "engine" else rotators[role]()
        call.err.lines([f"New key: {name}. A process that is running takes it up when it restarts."])
    found = engine.public_keys()
    call.show(found, lambda: listing("SIGNER KEY", list(found.items()), "No keys yet."))


COMMANDS = [Group("secrets", [set_secret], help="Store the secrets that steps are given."), keys]
