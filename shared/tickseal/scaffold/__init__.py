"""Writes a new project from the files in files/.

In a checkout, template.yaml, functions and handlers there are links to the repository's own, so that each
exists once. A wheel holds them as real files.
"""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from tickseal.base.advice import advice
from tickseal.errors import Conflict, InvalidInput

FILES = Path(__file__).with_name("files")

# Named one by one, as the linked folders can also hold what a build or an import left there.
_PATTERNS = [
    "README.md",
    "gitignore",
    "tickseal.toml",
    "workflows/*.yaml",
    "handlers/__init__.py",
    "tests/test_hello.py",
    "template.yaml",
    "functions/Makefile",
    "functions/requirements.txt",
    "functions/*/*.py",
]
_RENAMED = {"gitignore": ".gitignore"}  # packaging tools drop hidden files


def write_project(folder: Path) -> list[str]:
    """Write every file or none, and return their names."""
    contents = _contents()
    # A handlers.py would stay, but the new package would hide it.
    taken = [name for name in [*contents, "handlers.py"] if os.path.lexists(folder / name)]
    if taken:
        raise Conflict(
            advice(
                f"{folder.absolute()} already has {', '.join(taken)}, so nothing was written. "
                "Move them away, or name a new folder",
                "init NAME",
            )
        )
    with ExitStack() as undo:
        for name, data in contents.items():
            path = folder / name
            _make_folder(path.parent, undo)
            with path.open("xb") as file:
                undo.callback(path.unlink)
                file.write(data)
        undo.pop_all()
    return list(contents)


def _contents() -> dict[str, bytes]:
    contents = {}
    for pattern in _PATTERNS:
        paths = sorted(FILES.glob(pattern))
        if not paths:
            raise InvalidInput(f"This copy of tickseal lacks {FILES / pattern}. Install it again.")
        for path in paths:
            name = path.relative_to(FILES).as_posix()
            contents[_RENAMED.get(name, name)] = path.read_bytes()
    return contents


def _make_folder(folder: Path, undo: ExitStack) -> None:
    if folder.is_dir():
        return
    if os.path.lexists(folder):
        raise Conflict(f"{folder} is not a folder, so nothing was written. Move it away, or name another.")
    _make_folder(folder.parent, undo)
    folder.mkdir(exist_ok=True)  # `new/..` exists as soon as `new` does
    undo.callback(_remove_if_empty, folder)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
