"""One use of the command line: its settings, its engine and its two streams."""

import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tickseal.base.advice import Advice, advice
from tickseal.cli.terminal import Line, LogHandler, Stream
from tickseal.errors import InvalidInput

if TYPE_CHECKING:
    from tickseal import Engine, Settings
    from tickseal.operations.protocol import Operations


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    REFUSED = 2
    WAITS = 3
    INTERRUPTED = 130


class Invocation:
    def __init__(self) -> None:
        self.flags: dict[str, str] = {}
        self.wants_json = False
        self.is_remote = False  # until a client is opened
        self.out = Stream(sys.stdout)
        self.err = Stream(sys.stderr, is_essential=False)
        self.resources = ExitStack()
        self.likely_causes: list[str] = []  # shown if the command is refused or finds nothing

    @cached_property
    def settings(self) -> "Settings":
        from tickseal.settings import load_settings

        names = ("store", "handlers", "tenant", "api")
        environment = {name: value for name in names if (value := os.environ.get(f"TICKSEAL_{name.upper()}"))}
        if self.flags.get("api") and "store" in self.flags:
            raise InvalidInput("--api and --store name two places. Give one of them.")
        settings = load_settings()
        for given in (environment, self.flags):
            # Someone who names a store must not reach a stack that a weaker source names.
            settings = settings.model_copy(update=({"api": None} if "store" in given else {}) | given)
        return settings

    def engine(self, *, handlers: bool = False, creates: bool = False, stores: bool = True) -> "Operations":
        """An engine on the store or, with --api, a client of the stack. The command's end closes it."""
        if not self.settings.api:
            return self.local_engine(handlers=handlers, creates=creates, stores=stores)
        from tickseal import Client

        self.is_remote = True
        return self.resources.enter_context(Client(self.settings.api, tenant=self.settings.tenant))

    def local_engine(self, *, handlers: bool = False, creates: bool = False, stores: bool = True) -> "Engine":
        """An engine on the store, for a command that has no meaning on a stack.

        Only a command that `creates` makes a missing store. The others see an empty one that is thrown
        away, so that a command typed in the wrong folder leaves nothing there.
        """
        settings, location = self.settings, self.settings.store
        from tickseal import Engine
        from tickseal.settings.handlers import load_registry

        self._show_logs()
        registry = load_registry(settings.handlers) if handlers and settings.handlers else None
        if not stores:
            location = self._empty_store()
        elif not creates and _is_missing(location):
            self.likely_causes.append(
                advice(
                    f"There is no store at {Path(location).absolute()}. "
                    "Go to the project's folder or give --store. To make one",
                    "publish FILE",
                )
            )
            location = self._empty_store()
        return self.resources.enter_context(Engine.open(location, registry, settings=settings))

    def refuse_api(self, command: str) -> None:
        if self.settings.api:
            raise InvalidInput(
                f"`{command}` executes steps here, and the stack at {self.settings.api} runs its own ticks. "
                "To work on a store, give --store, or remove --api, TICKSEAL_API or the key api."
            )

    def show(self, result: Any, lines: Callable[[], Iterable[Line]]) -> None:
        """A command's result, as JSON or for a person."""
        if self.wants_json:
            self.out.json(result)
        else:
            self.out.lines(lines())
        self.err.lines(map(self.hint, self.likely_causes))

    def hint(self, text: str) -> str:
        """Add this call's global flags to the command that a message ends with, so that it works as typed."""
        flags = "".join(f"--{name} {shlex.quote(value)} " for name, value in self.flags.items())
        return text.with_flags(flags) if isinstance(text, Advice) else text

    def moving_on(
        self, how: str, command: str = "tick", *, on_a_stack: str = "The stack moves it on."
    ) -> str:
        """The advice to run a tick or a worker. A stack runs its own, and refuses those commands."""
        return on_a_stack if self.is_remote else self.hint(advice(how, command))

    def suspect_missing_handlers(self) -> None:
        if not self.settings.handlers and not self.is_remote:
            self.likely_causes.append(
                "No handlers are loaded, so only the core.* steps are known. "
                'Give --handlers MODULE:NAME, or put handlers = "MODULE:NAME" in tickseal.toml.'
            )

    def _empty_store(self) -> str:
        from tempfile import TemporaryDirectory

        return f"{self.resources.enter_context(TemporaryDirectory(prefix='tickseal-'))}/empty.db"

    def _show_logs(self) -> None:
        logger, handler = logging.getLogger("tickseal"), LogHandler(self.err)
        self.resources.callback(logger.setLevel, logger.level)
        self.resources.callback(setattr, logger, "propagate", logger.propagate)
        self.resources.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False  # or a module that calls basicConfig would print each line again, raw
        logger.addHandler(handler)


def _is_missing(location: str) -> bool:
    return "://" not in location and not Path(os.path.expanduser(location)).exists()  # noqa: PTH111
