"""Loads the user's registry from `module:attribute`."""

import sys
import sysconfig
import traceback
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tickseal.catalog.registry import Registry
from tickseal.errors import InvalidInput, TicksealError


def load_registry(reference: str | None) -> Registry:
    if not reference:
        return Registry()
    name, _, attribute = reference.partition(":")
    likely = name.removesuffix(".py").strip("./").replace("/", ".")
    if not (name and attribute.isidentifier()) or name != likely:
        raise InvalidInput(
            f"{reference!r} does not name the handlers. "
            f"Write MODULE:ATTRIBUTE, like {likely or 'handlers'}:{attribute or 'registry'}."
        )
    module = _imported(name)
    registry = getattr(module, attribute, None)
    if not isinstance(registry, Registry):
        found = [f"{name}:{key}" for key, value in vars(module).items() if isinstance(value, Registry)]
        fix = f"Use {' or '.join(found)}." if found else f"Add `{attribute} = tickseal.Registry()` to it."
        raise InvalidInput(
            f"{getattr(module, '__file__', None) or name} has no Registry named {attribute}. {fix}"
        )
    return registry


def _imported(name: str) -> ModuleType:
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):  # its prints must not mix with a command's result
            return import_module(name)
    except (Exception, SystemExit) as fault:
        if isinstance(fault, ModuleNotFoundError) and f"{name}.".startswith(f"{fault.name}."):
            raise InvalidInput(
                f"There is no module {name} in {folder}. Go to the project's folder, or correct --handlers."
            ) from None
        raise InvalidInput(f"Cannot load the handlers. {_place(fault) or name}: {_cause(fault)}") from None


def _place(fault: BaseException) -> str | None:
    """The last line of the user's own code that the fault passed, or else the first of any module."""
    if isinstance(fault, SyntaxError) and fault.filename:
        return f"{fault.filename}:{fault.lineno}"
    frames = [frame for frame in traceback.extract_tb(fault.__traceback__) if frame.filename[0] != "<"]
    libraries = [str(Path(__file__).parents[1]), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))]
    own = [frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, libraries))]
    candidates = [*reversed(own), *(frame for frame in frames if frame.name == "<module>")]
    return next((f"{frame.filename}:{frame.lineno}" for frame in candidates), None)


def _cause(fault: BaseException) -> str:
    if isinstance(fault, TicksealError):
        return str(fault)
    return f"{type(fault).__name__}: {fault.msg if isinstance(fault, SyntaxError) else fault}"
