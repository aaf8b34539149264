"""A message that ends with a command to type."""


class Advice(str):
    """A message that also knows the command at its end, so that a front end can add flags or style it.

    `"..." + advice` keeps the command. An f-string gives only the text.
    """

    __slots__ = ("command",)

    command: str  # what follows `tickseal`

    def __radd__(self, before: str) -> str:
        return with_command(f"{before}{self}", self.command)

    def with_flags(self, flags: str) -> str:
        """The text, with these flags before the command's name."""
        return f"{self.removesuffix(self.command)}{flags}{self.command}"


def advice(lead: str, command: str) -> str:
    """`advice("See", "status r1")` reads `See: tickseal status r1`."""
    return with_command(f"{lead}: tickseal {command}", command)


def with_command(text: str, command: str | None) -> str:
    """Put together again a message and the command that it ends with, which were stored or sent apart."""
    if not (command and text.endswith(command)):
        return text
    joined = Advice(text)
    joined.command = command
    return joined


def command_of(text: str) -> str | None:
    return text.command if isinstance(text, Advice) else None
