"""Runs in which release 0.1.0 stored a caller's value of the wrong type, which later releases refuse.

Run under that release, from `tests/`, this file writes them: `python -m frozen.loose_types FOLDER`.
"""

import sys
from contextlib import suppress
from pathlib import Path

from frozen.missions import FROZEN_AT, call, freeze, open_engine, wait, work
from tickseal import ManualClock

ACTOR = "${{ run.actor == '42' ? 'text' : 'number' }}"
PROGRAMS = {
    "child": {"a": work("child")},
    "parent": {"call": call("child"), "hold": wait("call")},
    "retry": {"a": work(f"retry {ACTOR}", trouble="raise", retry={"backoff": "1h"})},
    "redriven": {"a": work(f"redriven {ACTOR}", trouble="refuse")},
    "voted": {"a": work("voted", uses="m.gated@1")},
}


def fill(folder):
    with open_engine(folder, ManualClock(FROZEN_AT), is_mended=False) as engine:
        numbered = engine.acting(actor=42)
        for name, steps in PROGRAMS.items():
            engine.publish({"name": name, "steps": steps})
            if name != "child":
                numbered.start(name, id=name)
        engine.run_workflow_tick()
        numbered.redrive("redriven")
        with suppress(ValueError):  # raised after the vote was stored
            engine.acting(actor="local:lead").approve("voted", "a", [])


if __name__ == "__main__":
    freeze(Path(sys.argv[1]), fill)
