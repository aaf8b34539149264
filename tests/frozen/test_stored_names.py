"""Renaming an attribute must not change what is stored.

`stored_names.txt` lists each declared type of a log with its stored fields. A line may gain a field that
has a default, and the file may gain lines. Anything else needs a new format.
"""

import hashlib
from pathlib import Path

from msgspec import inspect

from tickseal.journal.records import Body
from tickseal.run import fold, snapshot
from tickseal.run.fields import Page, Signal
from tickseal.run.inheritance.tree import Inheritance
from tickseal.run.refs import Part

# The format of a snapshot, and the digest of its layout. Change both, or neither.
SNAPSHOT = (5, "02c655f2a703db67")


def structs_in(roots):
    found, waiting = {}, list(inspect.multi_type_info(roots))
    while waiting:
        info = waiting.pop()
        if isinstance(info, inspect.StructType) and info.cls not in found:
            found[info.cls] = info
            waiting += [field.type for field in info.fields]
        elif not isinstance(info, inspect.StructType):
            waiting += parts_of(info)
    return found.values()


def parts_of(info):
    single = (getattr(info, name, None) for name in ("item_type", "key_type", "value_type"))
    return [*filter(None, single), *getattr(info, "types", ()), *getattr(info, "item_types", ())]


def line_for(info):
    """A tagged type is known by its tag, and any other by its fields alone."""
    names = [field.encode_name + "?" * (not field.required) for field in info.fields]
    if info.array_like:
        return f"[{len(names)} fields]"
    return (f"{info.tag_field}={info.tag}: " if info.tag else "") + " ".join(sorted(names))


def stored_names():
    return sorted(
        {line_for(info) for info in structs_in([Body, Page, Part, Signal, Inheritance, *fold.RULES])}
    )


def snapshot_digest():
    def described(info):
        kind = info.cls.__name__ if isinstance(info, inspect.StructType) else type(info).__name__
        return [kind, *map(described, [] if isinstance(info, inspect.StructType) else parts_of(info))]

    layout = sorted(
        repr([info.tag, [(field.name, field.encode_name, described(field.type)) for field in info.fields]])
        for info in structs_in([snapshot.Snapshot])
    )
    return hashlib.sha256("".join(layout).encode()).hexdigest()[:16]


def test_the_stored_names_are_those_that_are_written_down():
    assert stored_names() == Path(__file__).with_name("stored_names.txt").read_text().splitlines()


def test_a_snapshot_changes_its_layout_only_with_its_format():
    assert (snapshot.FORMAT, snapshot_digest()) == SNAPSHOT
