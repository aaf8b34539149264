"""Reads a project's settings and handlers for a test."""

import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType

from tickseal.catalog.registry import Registry
from tickseal.settings import Settings
from tickseal.settings.handlers import load_registry


def without_chat(settings: Settings) -> Settings:
    """A copy whose policy names no channel, so that no request is posted anywhere."""
    settings = settings.model_copy(deep=True)
    for tier, policy in settings.approvals.items():
        narrowed = {name: one.model_copy(update={"channel": None}) for name, one in policy.workflows.items()}
        settings.approvals[tier] = policy.model_copy(update={"channel": None, "workflows": narrowed})
    return settings


@contextmanager
def registry_in(folder: Path, reference: str | None) -> Iterator[Registry]:
    """Load the project's registry, and restore `sys.modules` afterwards.

    Several projects in one test session may each have a module named `handlers`.
    """
    package = (reference or "").partition(":")[0].partition(".")[0]
    before = _modules_of(package)
    files = (getattr(module, "__file__", None) for module in before.values())
    homes = (folder / package, folder / f"{package}.py")
    # A test that imported it holds its models, which must stay the same classes.
    if not any(file and any(map(Path(file).resolve().is_relative_to, homes)) for file in files):
        _replace_modules(package, {} if any(map(Path.exists, homes)) else before)
    sys.path.insert(0, str(folder))
    try:
        with chdir(folder):
            registry = load_registry(reference)
        yield registry
    finally:
        sys.path.remove(str(folder))
        if any(map(Path.exists, homes)):
            _replace_modules(package, before)


def _modules_of(package: str) -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] == package}


def _replace_modules(package: str, modules: dict[str, ModuleType]) -> None:
    for name in _modules_of(package):
        del sys.modules[name]
    sys.modules.update(modules)
